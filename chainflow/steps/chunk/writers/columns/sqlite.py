"""Convert values for a column of SQLite, or refuse them."""

import math
import re
from datetime import date, datetime, time
from decimal import Decimal
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network
from typing import Any
from uuid import UUID

from chainflow.steps.chunk.errors import BadItem
from chainflow.steps.chunk.values import encoding
from chainflow.steps.chunk.values.encoding import (
    DIGITS_OF_A_FLOAT,
    JsonString,
    JsonText,
    LongFloat,
    to_json,
    to_text,
)
from chainflow.steps.chunk.values.parser import ValueParser
from chainflow.steps.chunk.writers.columns.base import (
    Converter,
    TargetColumn,
    decimals_for_floats,
    for_each,
    integers_for_floats,
    to_bool,
)

SQLITE_INTEGER_LIMIT = 2**63
_ADDRESSES = (IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network)
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,9})?\s*", re.ASCII)


class SqliteColumn(TargetColumn):
    """Guards against SQLite's type affinity and its 15 digits of a float."""

    @property
    def keeps_any_text(self) -> bool:
        """Tell whether the column has text or blob affinity. Any other turns text like '1' into a number."""
        return "int" not in self.declared and bool(re.search("char|clob|text|blob|^$|^any$", self.declared))

    def _plain(self, values: list[str]) -> list[Any] | None:
        if self.kind not in ("float", "decimal") or max(map(len, values)) <= DIGITS_OF_A_FLOAT:
            return values
        # SQLite's own reading of a long number may miss the last bit.
        return [value and float(value) for value in values] if self.kind == "float" else None

    def _converter_for(self, given: type, parser: ValueParser) -> Converter | None:
        is_text = re.search("char|clob|text", self.declared)
        if given is int:
            return for_each(str) if is_text else integers_for_floats if self.kind == "float" else _integers
        if issubclass(given, float) and (is_text or given is float or self.kind == "float"):
            # SQLite's own text of a float has 15 digits.
            return for_each(str) if is_text else _without_nan
        if given is Decimal and self.kind == "float":
            return lambda values: _without_nan(list(map(float, decimals_for_floats(values))))
        if given in (Decimal, LongFloat):
            return for_each(to_text if self.keeps_any_text else _sqlite_number)
        if given in (dict, list) or (given is JsonString and self.declared.startswith("json")):
            return for_each(to_json)
        if given in (str, JsonString, JsonText) and not self.keeps_any_text:
            return for_each(_not_taken_for_a_number)
        if given is bytes and self.kind == "bool":
            return for_each(to_bool)
        is_written_out = given in (UUID, date, datetime, time, JsonText, *_ADDRESSES)
        return for_each(to_text) if is_written_out or encoding.is_range_type(given) else None


def _without_nan(values: list[float]) -> list[float]:
    if math.isnan(sum(values)) and any(map(math.isnan, values)):
        raise BadItem("SQLite would store NaN as NULL. Replace it in the query or in 'process'.")
    return values


def _integers(values: list[int]) -> list[int]:
    if (value := max(values)) >= SQLITE_INTEGER_LIMIT or (value := min(values)) < -SQLITE_INTEGER_LIMIT:
        raise BadItem(f"{value} is too large for a number in SQLite. Make the column TEXT.")
    return values


def _sqlite_number(value: Any) -> Any:
    if len(text := str(value)) <= DIGITS_OF_A_FLOAT and "e" not in text.lower():
        return text
    number = Decimal(text)
    if number == number.to_integral_value() and number.copy_abs() < SQLITE_INTEGER_LIMIT:
        return int(number)
    # Programs print a float with the fewest digits that tell it from others, or with 17.
    if number not in (Decimal(repr(nearest := float(number))), Decimal(f"{nearest:.17g}")):
        raise BadItem(
            f"SQLite would round {text} to 15 digits. Make the column TEXT, or round in the query or in 'process'."
        )
    return nearest


def _not_taken_for_a_number(value: Any) -> Any:
    if not _NUMBER.fullmatch(text := str(value)):
        return text
    if re.match(r"\s*(\+|0\d)", text):
        raise BadItem(f"SQLite would store '{text}' as a number. Make the column TEXT.")
    return _sqlite_number(text)
