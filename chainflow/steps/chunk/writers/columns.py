"""Convert values to a form that a target table's column stores unaltered, or refuse them."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network
from typing import Any
from uuid import UUID

from chainflow.steps.chunk.errors import BadItem
from chainflow.steps.chunk.values import encoding
from chainflow.steps.chunk.values.encoding import JsonString, JsonText, LongFloat, to_json, to_text
from chainflow.steps.chunk.values.nanoseconds import NanoTimestamp
from chainflow.steps.chunk.values.parser import ValueParser
from chainflow.steps.durations import Duration

# Takes the values of one type in a column, and gives them as the driver should get them. May raise BadItem.
_Converter = Callable[[list[Any]], list[Any]]

_KINDS = {
    "int": r"(tiny|small|medium|big)?int(eger|[248])?",
    "float": r"real|float\d?|double( precision)?",
    "decimal": r"numeric|decimal|number|money",
    "bool": r"bool(ean)?",
    "date": r"date",
    "datetime": r"datetime|timestamp.*",
}
_ADDRESSES = (IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network)
_DOLLARS = re.compile(r"-?\$\d{1,3}(,\d{3})*\.\d\d")
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,9})?\s*", re.ASCII)
_TEXT = ("text", "character varying", "character")
_TIME = "time without time zone"
_DIGITS_OF_A_FLOAT = 15
_SQLITE_INTEGER_LIMIT = 2**63


@dataclass(frozen=True)
class TargetColumn:
    """A column of the target table. A subclass knows what its database would alter."""

    name: str
    # In lower case, and without its length or precision.
    declared: str
    # The type that text is read as on its way in. Left to itself, SQLite would store '1,5' in a number column.
    kind: str | None
    # The digits that it keeps after the point, of a number or of a second.
    scale: int | None

    @classmethod
    def from_declaration(cls, name: str, declared: str, scale: int | None = None) -> "TargetColumn":
        bare = declared.partition("(")[0].strip().lower()
        kind = next((kind for kind, names in _KINDS.items() if re.fullmatch(names, bare)), None)
        return cls(name, bare, kind, scale)

    @property
    def keeps_any_text(self) -> bool:
        return not self.kind

    def convert(self, values: list[Any], parser: ValueParser) -> list[Any]:
        """Return the values as the driver takes them. It is the same list if none needs converting."""
        if self.kind and parser.is_plain(self.kind, values) and (plain := self._plain(values)):
            return plain if all(values) else [None if value == "" else value for value in plain]
        types = set(map(type, values))
        if NanoTimestamp in types:
            return self.convert([str(v) if type(v) is NanoTimestamp else v for v in values], parser)
        if JsonText in types and not self._takes_json_text():
            return self.convert(encoding.parse_json_text(values), parser)
        if self.kind and (unparsed := types & self._types_to_parse()):
            values = _convert_some(values, types, unparsed, lambda some: self._parse(some, parser))
            types = set(map(type, values))
        for each in types - {type(None)}:
            if converter := self._converter_for(each, parser):
                try:
                    values = _convert_some(values, types, {each}, converter)
                except BadItem as error:
                    # The error of an array's element has the name already.
                    raise BadItem(f"{self.name}: {str(error).removeprefix(f'{self.name}: ')}") from None
        return values

    def _types_to_parse(self) -> set[type]:
        # PostgreSQL would round a fraction to fit a column of whole numbers.
        return {str, JsonString, *((float, LongFloat, Decimal) if self.kind == "int" else ())}

    def _parse(self, values: list[Any], parser: ValueParser) -> list[Any]:
        return parser.parse_all(str(self.kind), values, self.name)

    def _takes_json_text(self) -> bool:
        return not self.kind

    def _plain(self, values: list[str]) -> list[Any] | None:
        """Return plainly written text for the database to parse, or None if it might alter some."""
        raise NotImplementedError

    def _converter_for(self, given: type, parser: ValueParser) -> _Converter | None:
        """Choose the converter for values of a type. None leaves them to the driver."""
        raise NotImplementedError


class SqliteColumn(TargetColumn):
    """Guards against SQLite's type affinity and its 15 digits of a float."""

    @property
    def keeps_any_text(self) -> bool:
        """Tell whether the column has text or blob affinity. Any other turns text like '1' into a number."""
        return "int" not in self.declared and bool(re.search("char|clob|text|blob|^$|^any$", self.declared))

    def _plain(self, values: list[str]) -> list[Any] | None:
        if self.kind not in ("float", "decimal") or max(map(len, values)) <= _DIGITS_OF_A_FLOAT:
            return values
        # SQLite's own reading of a long number may miss the last bit.
        return [value and float(value) for value in values] if self.kind == "float" else None

    def _converter_for(self, given: type, parser: ValueParser) -> _Converter | None:
        is_text = re.search("char|clob|text", self.declared)
        if given is int:
            return _each(str) if is_text else _integers_for_floats if self.kind == "float" else _integers
        if issubclass(given, float) and (is_text or given is float or self.kind == "float"):
            # SQLite's own text of a float has 15 digits.
            return _each(str) if is_text else _without_nan
        if given is Decimal and self.kind == "float":
            return lambda values: _without_nan(list(map(float, _decimals_for_floats(values))))
        if given in (Decimal, LongFloat):
            return _each(to_text if self.keeps_any_text else _sqlite_number)
        if given in (dict, list) or (given is JsonString and self.declared.startswith("json")):
            return _each(to_json)
        if given in (str, JsonString, JsonText) and not self.keeps_any_text:
            return _each(_not_taken_for_a_number)
        if given is bytes and self.kind == "bool":
            return _each(_to_bool)
        is_written_out = given in (UUID, date, datetime, time, JsonText, *_ADDRESSES)
        return _each(to_text) if is_written_out or encoding.is_range_type(given) else None


class PostgresqlColumn(TargetColumn):
    """Guards against PostgreSQL's implicit rounding and casts."""

    @property
    def keeps_any_text(self) -> bool:
        return not self.kind and self.declared != _TIME

    def _takes_json_text(self) -> bool:
        return self.declared in ("json", "jsonb", *_TEXT)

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

    def _converter_for(self, given: type, parser: ValueParser) -> _Converter | None:
        if self.declared in ("json", "jsonb") and given in (dict, list, int, float, bool, JsonString):
            return _each(to_json)
        if self.kind == "decimal" and given in (int, float, LongFloat, Decimal):
            return self._decimals
        if self.kind == "float" and given is LongFloat:
            return _each(float)
        if self.kind == "float" and given in (int, Decimal):
            check = _integers_for_floats if given is int else _decimals_for_floats
            return partial(check, bits=24 if self.declared == "real" else 53)
        if self.kind == "bool" and given in (int, bytes):
            return _each(_to_bool)
        if self.declared.startswith("time") and issubclass(given, datetime | time):
            return _each(self._time)
        if self.declared == _TIME and given is str:
            return _each(self._time_text)
        if given is bytes and self.declared in _TEXT:
            return _each(_refuse_bytes)
        if given is list:
            element = self.from_declaration(self.name, self.declared.removesuffix("[]"), self.scale)
            return _each(partial(_array, element, parser))
        is_json_number = given is Decimal and self.declared.startswith("json")
        if is_json_number or given in (JsonText, LongFloat, Duration):
            return _each(to_text)
        return _each(to_json) if given is dict else None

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


def _convert_some(values: list[Any], types: set[type], chosen: set[type], converter: _Converter) -> list[Any]:
    """Apply a converter to the values of the chosen types."""
    if types <= chosen:
        return converter(values)
    some = [value for value in values if type(value) in chosen]
    if (converted := converter(some)) is some:
        return values
    results = iter(converted)
    return [next(results) if type(value) in chosen else value for value in values]


def _each(convert: Callable[[Any], Any]) -> _Converter:
    return lambda values: list(map(convert, values))


def _places(number: Decimal) -> int:
    """Count the decimal places that a number needs: 1 for 1.50, and -2 for 300."""
    _, digits, exponent = number.as_tuple()
    return -int(exponent) - (len(digits) - len(bytes(digits).rstrip(b"\0")))


def _to_bool(value: int | bytes) -> bool:
    number = int.from_bytes(value) if isinstance(value, bytes) else value
    if number not in (0, 1):
        raise BadItem(f"{number} is neither 0 nor 1. Compare it in the query, or use a column of numbers.")
    return bool(number)


def _refuse_bytes(value: bytes) -> None:
    raise BadItem("bytes would be stored as hex digits. Decode them in the query, or make the column bytea.")


def _without_nan(values: list[float]) -> list[float]:
    if math.isnan(sum(values)) and any(map(math.isnan, values)):
        raise BadItem("SQLite would store NaN as NULL. Replace it in the query or in 'process'.")
    return values


def _integers(values: list[int]) -> list[int]:
    if (value := max(values)) >= _SQLITE_INTEGER_LIMIT or (value := min(values)) < -_SQLITE_INTEGER_LIMIT:
        raise BadItem(f"{value} is too large for a number in SQLite. Make the column TEXT.")
    return values


def _integers_for_floats(values: list[int], bits: int = 53) -> list[Any]:
    if max(map(abs, values)).bit_length() <= bits:
        return values
    for value in values:
        if len(f"{abs(value):b}".rstrip("0")) > bits:
            raise BadItem(f"{value} would be rounded in a column of floats. Use a column of whole numbers.")
    return list(map(float, values))


def _decimals_for_floats(values: list[Decimal], bits: int = 53) -> list[Decimal]:
    whole = [int(value) for value in values if value.adjusted() > 6 and value == value.to_integral_value()]
    _integers_for_floats(whole or [0], bits)
    return values


def _sqlite_number(value: Any) -> Any:
    if len(text := str(value)) <= _DIGITS_OF_A_FLOAT and "e" not in text.lower():
        return text
    number = Decimal(text)
    if number == number.to_integral_value() and number.copy_abs() < _SQLITE_INTEGER_LIMIT:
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
