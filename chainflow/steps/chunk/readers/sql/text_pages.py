"""Fetch a page from PostgreSQL as one text for each column, for a step that only writes it to CSV.

Most values then need not be parsed and formatted again. A page that might give other cells than its values would is
left to the caller, who reads it row by row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import lt
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.adapt import Transformer
from psycopg.pq import Format
from psycopg.types import TypeInfo

from chainflow.steps.chunk.items import ColumnarRows
from chainflow.steps.chunk.readers.sql.keys import Query

_SEPARATOR = "\x1f"
_INTEGERS = ("int2", "int4", "int8")
# The server writes these as we would, and a spreadsheet takes none for a formula.
_FORMATTED = (*_INTEGERS, "numeric", "date", "uuid")
_TEXT = ("text", "varchar", "bpchar", "name")
# We write these otherwise, so the driver parses them as usual.
_PARSED = ("bool", "float4", "float8", "time", "timestamp", "timestamptz")
# A bad value, which must get its usual message; a text of over 1 GB.
_REFUSALS_OF_A_PAGE = ("22", "54")
_LENGTHS_OF_A_DATE = {0, len("2026-01-31")}


@dataclass(frozen=True)
class TextPages:
    """Reads pages in the order of a key of whole numbers, which can be checked without asking the server."""

    driver: psycopg.Connection[Any]
    columns: Sequence[str]
    types: Sequence[TypeInfo]
    # The places of the key's columns.
    key: Sequence[int]

    @property
    def formatted(self) -> frozenset[int]:
        """Return the places of the columns that stay as the server has written their numbers or dates."""
        return frozenset(
            n for n, each in enumerate(self.types) if each.name in _FORMATTED and n not in self.key
        )

    def read(self, page: Query, fetch: Callable[[Query], Sequence[Sequence[Any]]]) -> ColumnarRows | None:
        """Return the page's rows, in which an empty text may stand for NULL, or None to have it read row by row."""
        # Unlike a cast, concat gives the text that the server would send, and an empty one for NULL.
        joined = (sa.func.string_agg(sa.func.concat(sa.column(name)), _SEPARATOR) for name in self.columns)
        try:
            count, *texts = fetch(sa.select(sa.func.count(), *joined).select_from(page.subquery("page")))[0]
        except sa.exc.DBAPIError as error:
            if (getattr(error.orig, "sqlstate", None) or "").startswith(_REFUSALS_OF_A_PAGE):
                return None
            raise
        try:
            columns = [self._column(index, text or "", count) for index, text in enumerate(texts)]
        except (ValueError, NotImplementedError, psycopg.Error):
            return None
        key = [columns[index] for index in self.key]
        keys = list(zip(*key, strict=True)) if key[1:] else key[0]
        # This finds a repeated key, and also proves the order, which SQL does not promise for an aggregate.
        return ColumnarRows(columns) if all(map(lt, keys, keys[1:])) else None

    def _column(self, index: int, text: str, count: int) -> list[Any]:
        cells, kind = text.split(_SEPARATOR), self.types[index]
        if len(cells) != count:
            raise ValueError("a value holds the separator, or there is no row")
        if kind.name == "numeric" and "-Infinity" in text:
            raise ValueError("as text, this would be taken for a formula")
        if kind.name == "date" and not (self._has_iso_dates and set(map(len, cells)) <= _LENGTHS_OF_A_DATE):
            raise ValueError("a date is in another style, infinite, BC or after the year 9999")
        if index in self.key:
            return list(map(int, cells))
        if kind.name in _PARSED:
            load = Transformer(self.driver).get_loader(kind.oid, Format.TEXT).load
            return [load(cell.encode()) if cell else None for cell in cells]
        return cells

    @property
    def _has_iso_dates(self) -> bool:
        return (self.driver.info.parameter_status("DateStyle") or "").startswith("ISO")


def text_pages_for(
    driver: psycopg.Connection[Any], columns: Sequence[str], oids: Sequence[int], key: Sequence[int]
) -> TextPages | None:
    """Return a reader of such pages, unless a column's type or the key rules them out."""
    known = {each.oid: each for each in driver.adapters.types if each.name in (*_FORMATTED, *_TEXT, *_PARSED)}
    if driver.info.encoding != "utf-8" or not known.keys() >= set(oids):
        return None
    types = [known[oid] for oid in oids]
    return TextPages(driver, columns, types, key) if all(types[n].name in _INTEGERS for n in key) else None
