"""Convert values for a column of PostgreSQL, or refuse them."""

import re
from datetime import datetime, time
from decimal import Decimal
from functools import partial
from typing import Any

from chainflow.steps.chunk.errors import BadItem
from chainflow.steps.chunk.values.encoding import (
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
from chainflow.steps.durations import Duration

TEXT_TYPES = ("text", "character varying", "character")
_TIME = "time without time zone"
_DOLLARS = re.compile(r"-?\$\d{1,3}(,\d{3})*\.\d\d")


class PostgresqlColumn(TargetColumn):
    """Guards against PostgreSQL's implicit rounding and casts."""

    @property
    def keeps_any_text(self) -> bool:
        return not self.kind and self.declared != _TIME

    def _takes_json_text(self) -> bool:
        return self.declared in ("json", "jsonb", *TEXT_TYPES)

    def _types_to_parse(self) -> set[type]:
        return super()._types_to_parse() | ({datetime} if self.kind == "date" else set())

    def _parse(self, values: list[Any], parser: ValueParser) -> list[Any]:
        if self.declared == "money":
            values = [Decimal(re.sub("[$,]", "", v)) if _DOLLARS.fullmatch(v) else v for v in values]
        return super()._parse(values, parser)

    def _plain(self, values: list[str]) -> list[Any] | None:
        return None if self.kind == "decimal" and self._may_round(" ".join(values)) else values

    def _may_round(self, numbers: str) -> bool:
        if self.scale is None:
            return False
        return self.scale < 0 or bool(re.search(rf"\.\d{{{self.scale}}}0*[1-9]", numbers)) or "E" in numbers

    def _converter_for(self, given: type, parser: ValueParser) -> Converter | None:
        if self.declared in ("json", "jsonb") and given in (dict, list, int, float, bool, JsonString):
            return for_each(to_json)
        if self.kind == "decimal" and given in (int, float, LongFloat, Decimal):
            return self._decimals
        if self.kind == "float" and given is LongFloat:
            return for_each(float)
        if self.kind == "float" and given in (int, Decimal):
            check = integers_for_floats if given is int else decimals_for_floats
            return partial(check, bits=24 if self.declared == "real" else 53)
        if self.kind == "bool" and given in (int, bytes):
            return for_each(to_bool)
        if self.declared.startswith("time") and issubclass(given, datetime | time):
            return for_each(self._time)
        if self.declared == _TIME and given is str:
            return for_each(self._time_text)
        if given is bytes and self.declared in TEXT_TYPES:
            return for_each(_refuse_bytes)
        if given is list:
            element = self.from_declaration(self.name, self.declared.removesuffix("[]"), self.scale)
            return for_each(partial(_array, element, parser))
        is_json_number = given is Decimal and self.declared.startswith("json")
        if is_json_number or given in (JsonText, LongFloat, Duration):
            return for_each(to_text)
        return for_each(to_json) if given is dict else None

    def _decimals(self, values: list[Any]) -> list[Any]:
        # PostgreSQL would cut a float to 15 digits.
        numbers = [Decimal(str(value)) for value in values] if isinstance(values[0], float) else values
        if self.scale is not None and self._may_round(" ".join(map(str, numbers))):
            for value, number in zip(values, numbers, strict=True):
                # What lies beyond a float's 15 digits is noise, as in 0.1 + 0.2.
                meant = Decimal(f"{value:.15g}" if type(value) is float else number)
                if meant.is_finite() and meant and _places(meant) > self.scale:
                    raise BadItem(
                        f"{to_text(number)} would be rounded to {self.scale} decimal places."
                        " Round it in the query or in 'process', or give the column more places."
                    )
        return numbers

    def _time(self, value: datetime | time) -> datetime | time:
        if isinstance(value, datetime) and self.kind != "datetime":
            raise BadItem(f"{value} would lose its date. Make the column a timestamp.")
        if self.scale is not None and value.microsecond % 10 ** (6 - self.scale):
            raise BadItem(
                f"{value} would be rounded to {self.scale} digits of a second."
                " Round it in the query or in 'process', or give the column more digits."
            )
        if value.tzinfo is None or "without" not in self.declared:
            return value
        if value.utcoffset():
            raise BadItem(
                f"{value} would lose its time zone. Make the column one WITH TIME ZONE,"
                " or convert the value with AT TIME ZONE in the query, or in 'process'."
            )
        # PostgreSQL would move it into the session's zone.
        return value.replace(tzinfo=None)

    def _time_text(self, text: str) -> Any:
        try:
            value = time.fromisoformat(text)
        except ValueError:
            return text
        return self._time(value)


def _array(element: TargetColumn, parser: ValueParser, value: Any) -> Any:
    if type(value) is list:
        return [_array(element, parser, each) for each in value]
    if type(value) is str:
        return to_json(value) if element.declared.startswith("json") else value
    return element.convert([value], parser)[0]


def _places(number: Decimal) -> int:
    """Count the decimal places that a number needs: 1 for 1.50, and -2 for 300."""
    _, digits, exponent = number.as_tuple()
    return -int(exponent) - (len(digits) - len(bytes(digits).rstrip(b"\0")))


def _refuse_bytes(value: bytes) -> None:
    raise BadItem("bytes would be stored as hex digits. Decode them in the query, or make the column bytea.")
