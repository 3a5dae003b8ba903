"""Write columns of values as the text of a COPY or of arrays, where PostgreSQL reads that as it would the values."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from chainflow.steps.chunk.values.by_column import convert_by_type, texts_of
from chainflow.steps.chunk.writers.columns.postgresql import TEXT_TYPES

_NUMBERS = ("smallint", "integer", "bigint", "numeric", "real", "double precision")
# For each type, the columns in which the text of a value gives what a cast of the value itself would.
_TAKES_TEXT_OF: dict[type, tuple[str, ...]] = {
    int: (*_NUMBERS, *TEXT_TYPES),
    float: ("double precision", "real"),
    Decimal: ("numeric",),
    bool: ("boolean",),
    date: ("date", "timestamp without time zone"),
    datetime: ("timestamp without time zone", "timestamp with time zone"),
    time: ("time without time zone",),
    UUID: ("uuid", *TEXT_TYPES),
    bytes: ("bytea",),
}


class NoLiteral(Exception):
    """A value has no text that is sure to be stored as the value itself would be."""


@dataclass(frozen=True)
class LiteralSyntax:
    """Describes how a value is written among others."""

    null: str
    quote: str
    # The backslash comes first, since the others bring more of them.
    escapes: tuple[tuple[str, str], ...]

    def literals(self, values: list[Any], declared: str) -> list[str]:
        """Return the text of each value for a column of this type. Raises NoLiteral."""

        def convert(given: type, some: list[Any]) -> list[str]:
            if given is type(None):
                return [self.null] * len(some)
            if given is str:
                return self._escaped(some)
            if declared not in _TAKES_TEXT_OF.get(given, ()):
                raise NoLiteral
            if given is bytes:
                return self._escaped([f"\\x{value.hex()}" for value in some])
            if given is float and declared == "real":
                some = _as_reals(some)
            return list(map(str, some)) if given is Decimal else texts_of(given, some)

        return convert_by_type(values, convert)

    def _escaped(self, texts: list[str]) -> list[str]:
        # PostgreSQL holds no NUL, which is therefore free to stand between the values.
        plain = escaped = "\0".join(texts)
        if plain.count("\0") >= len(texts):
            raise NoLiteral
        for character, replacement in self.escapes:
            if character in escaped:
                escaped = escaped.replace(character, replacement)
        if quote := self.quote:
            escaped = quote + escaped.replace("\0", f"{quote}\0{quote}") + quote
        return texts if escaped is plain else escaped.split("\0")


COPY_SYNTAX = LiteralSyntax(r"\N", "", (("\\", r"\\"), ("\t", r"\t"), ("\n", r"\n"), ("\r", r"\r")))
ARRAY_SYNTAX = LiteralSyntax("NULL", '"', (("\\", r"\\"), ('"', r"\"")))


def copy_text(columns: Sequence[list[str]]) -> str:
    return "\n".join(map("\t".join, zip(*columns, strict=True))) + "\n"


def array_text(literals: list[str]) -> str:
    return f"{{{','.join(literals)}}}"


def _as_reals(values: list[float]) -> list[float]:
    """Round as the cast to `real` does. The shortest text of a double can round to the neighbouring one."""
    reals = array("f", values).tolist()
    # The cast refuses a number that would become zero or infinite.
    if any(reals.count(end) != values.count(end) for end in (0, math.inf, -math.inf)):
        raise NoLiteral
    return reals
