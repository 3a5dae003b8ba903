"""Hold what the columns of every database do alike."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from chainflow.steps.chunk.errors import BadItem
from chainflow.steps.chunk.values import encoding
from chainflow.steps.chunk.values.encoding import JsonString, JsonText, LongFloat
from chainflow.steps.chunk.values.nanoseconds import NanoTimestamp
from chainflow.steps.chunk.values.parser import ValueParser

# Takes the values of one type in a column, and gives them as the driver should get them. May raise BadItem.
Converter = Callable[[list[Any]], list[Any]]

_KINDS = {
    "int": r"(tiny|small|medium|big)?int(eger|[248])?",
    "float": r"real|float\d?|double( precision)?",
    "decimal": r"numeric|decimal|number|money",
    "bool": r"bool(ean)?",
    "date": r"date",
    "datetime": r"datetime|timestamp.*",
}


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

    def _converter_for(self, given: type, parser: ValueParser) -> Converter | None:
        """Choose the converter for values of a type. None leaves them to the driver."""
        raise NotImplementedError


def _convert_some(values: list[Any], types: set[type], chosen: set[type], converter: Converter) -> list[Any]:
    """Apply a converter to the values of the chosen types."""
    if types <= chosen:
        return converter(values)
    some = [value for value in values if type(value) in chosen]
    if (converted := converter(some)) is some:
        return values
    results = iter(converted)
    return [next(results) if type(value) in chosen else value for value in values]


def for_each(convert: Callable[[Any], Any]) -> Converter:
    return lambda values: list(map(convert, values))


def to_bool(value: int | bytes) -> bool:
    number = int.from_bytes(value) if isinstance(value, bytes) else value
    if number not in (0, 1):
        raise BadItem(f"{number} is neither 0 nor 1. Compare it in the query, or use a column of numbers.")
    return bool(number)


def integers_for_floats(values: list[int], bits: int = 53) -> list[Any]:
    if max(map(abs, values)).bit_length() <= bits:
        return values
    for value in values:
        if len(f"{abs(value):b}".rstrip("0")) > bits:
            raise BadItem(f"{value} would be rounded in a column of floats. Use a column of whole numbers.")
    return list(map(float, values))


def decimals_for_floats(values: list[Decimal], bits: int = 53) -> list[Decimal]:
    whole = [int(value) for value in values if value.adjusted() > 6 and value == value.to_integral_value()]
    integers_for_floats(whole or [0], bits)
    return values
