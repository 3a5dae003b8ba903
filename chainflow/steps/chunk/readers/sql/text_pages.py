"""Fetch a page from PostgreSQL as one text for each column, for a step that only writes it to CSV.

Most values then need not be parsed and formatted again. A page that might give other cells than its values would is
left to the caller, who reads it row by row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from operator import lt
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.adapt import Transformer
from psycopg.pq import Format
from psycopg.types import TypeInfo

from chainflow.steps.chunk.items import ColumnarRows
from chainflow.steps.chunk.readers.sql.keys import Key, Query

_SEPARATOR = "\x1f"
_INTEGERS = ("int2", "int4", "int8")
# The server writes these as we would, and a spreadsheet takes none for a formula.
_FORMATTED = (*_INTEGERS, "numeric", "date", "uuid")
_TEXT = ("text", "varchar", "bpchar", "name")
# We write these otherwise, so the driver parses them as usual.
_PARSED = ("bool", "float4", "float8", "time", "timestamp", "timestamptz")
# A bad value, which must get its usual message; a text of over 1 GB.
_REFUSALS_OF_A_PAGE = ("22", "54")


class TextPage(ColumnarRows):
    """Rows in which an empty text may stand for NULL.

    Its texts are split when they are first used, so that the server can meanwhile be working on the next page.
    """

    def __init__(self, columns: Sequence[str | list[Any]], size: int, last_key: Key) -> None:
        self._unsplit, self._size, self.last_key = columns, size, last_key

    @cached_property
    def columns(self) -> list[list[Any]]:  # type: ignore[override]
        columns = [each.split(_SEPARATOR) if isinstance(each, str) else each for each in self._unsplit]
        for column in columns:
            del column[self._size :]
        return columns

    def __len__(self) -> int:
        return self._size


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
        return frozenset(index for index, kind in enumerate(self.types) if kind.name in _FORMATTED)

    def read(
        self, page: Query, size: int, fetch: Callable[[Query], Sequence[Sequence[Any]]]
    ) -> TextPage | None:
        """Check all the rows of a page and return the first `size`, or None to have it read row by row."""
        # Unlike a cast, concat gives the text that the server would send, and an empty one for NULL.
        joined = (sa.func.string_agg(sa.func.concat(sa.column(name)), _SEPARATOR) for name in self.columns)
        try:
            count, *texts = fetch(sa.select(sa.func.count(), *joined).select_from(page.subquery("page")))[0]
        except sa.exc.DBAPIError as error:
            if (getattr(error.orig, "sqlstate", None) or "").startswith(_REFUSALS_OF_A_PAGE):
                return None
            raise
        if not (count and all(map(self._is_plain, self.types, texts, repeat(count)))):
            return None
        try:
            columns = list(map(self._column, range(len(texts)), texts))
            key = [list(map(int, columns[index])) for index in self.key]
        except (ValueError, NotImplementedError, psycopg.Error):
            return None
        keys = list(zip(*key, strict=True)) if key[1:] else key[0]
        # This finds a repeated key, and also proves the order, which SQL does not promise for an aggregate.
        if not all(map(lt, keys, keys[1:])):
            return None
        size = min(size, count)
        return TextPage(columns, size, [column[size - 1] for column in key])

    def _is_plain(self, kind: TypeInfo, text: str, count: int) -> bool:
        if text.count(_SEPARATOR) != count - 1:
            return False
        if kind.name == "date":
            # A date has five characters to each dash, or more if it is infinite, BC or after the year 9999.
            return self._has_iso_dates and len(text) - (count - 1) == 5 * text.count("-")
        # As text, this one number could be taken for a formula.
        return kind.name != "numeric" or "-Infinity" not in text

    def _column(self, index: int, text: str) -> str | list[Any]:
        if (kind := self.types[index]).name in _PARSED:
            load = Transformer(self.driver).get_loader(kind.oid, Format.TEXT).load
            return [load(cell.encode()) if cell else None for cell in text.split(_SEPARATOR)]
        return text.split(_SEPARATOR) if index in self.key else text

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
