"""Work out the one Parquet type that holds every value of a column unaltered, widening it chunk by chunk."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple

from chainflow.steps.chunk.errors import BadItem
from chainflow.steps.chunk.values.encoding import DIGITS_OF_A_FLOAT, LongFloat
from chainflow.steps.chunk.values.nanoseconds import NanoTimestamp

NANOSECONDS = 9
_MOST_DIGITS = 76
_MOST_FIELDS = 2000
_YEARS_WITH_NANOSECONDS = range(1678, 2262)
# A subclass comes before its base. Any other value is written as text, as it would be in CSV.
_KINDS: dict[Any, str] = {
    NanoTimestamp: "datetime",
    bool: "bool",
    int: "int",
    float: "float",
    Decimal: "decimal",
    bytes | bytearray | memoryview: "bytes",
    datetime: "datetime",
    date: "date",
    time: "time",
    list | tuple: "list",
    Mapping: "struct",
}
_WORDS = {"str": "text", "zoned": "a datetime with a time zone", "datetime": "a datetime with no time zone"}


class Shape(NamedTuple):
    """What the values of a column have been so far. A checkpoint stores it as JSON."""

    kind: str = "null"
    # The most digits before the point and after it. For a timestamp, `scale` counts digits of a second.
    digits: int = 0
    scale: int = 0
    # Whether a timestamp lies beyond the years that Parquet can count in nanoseconds.
    is_far: bool = False
    # A struct's fields, or a list's element under the name "".
    fields: Mapping[str, "Shape"] = {}

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> "Shape":
        kind, digits, scale, is_far, fields = stored
        return cls(kind, digits, scale, is_far, {name: cls.from_json(each) for name, each in fields.items()})

    def __str__(self) -> str:
        return _WORDS.get(self.kind, f"of the type {self.kind}")


def shape_of(values: Sequence[Any], column: str) -> Shape:
    """Return the shape of these values. Raises BadItem if no one type holds them all."""
    types = set(map(type, values)) - {type(None)}
    shapes = [_shape_of_alike([value for value in values if type(value) is each], column) for each in types]
    return reduce(lambda one, other: merged(one, other, column), shapes, Shape())


def shape_of_struct(fields: Mapping[Any, Sequence[Any]], column: str = "") -> Shape:
    for name in fields:
        if not isinstance(name, str):
            raise BadItem(
                f"{column or 'this item'} has the key {name!r}, but in Parquet a name must be text."
            )
    return Shape(
        "struct", fields={name: shape_of(values, _path(column, name)) for name, values in fields.items()}
    )


def by_field(mappings: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    names = dict.fromkeys(name for mapping in mappings for name in mapping)
    _check_field_count(len(names))
    return {name: [mapping.get(name) for mapping in mappings] for name in names}


def merged(before: Shape, new: Shape, column: str = "") -> Shape:
    """Return the narrowest shape that holds both. Raises BadItem if that would alter a value."""
    kinds = {before.kind, new.kind} - {"null"} or {"null"}
    digits, scale, is_far = (
        max(before.digits, new.digits),
        max(before.scale, new.scale),
        before.is_far or new.is_far,
    )
    if kinds == {"int", "decimal"} or (kinds == {"int", "float"} and digits <= DIGITS_OF_A_FLOAT):
        kinds.remove("int")
    if len(kinds) > 1:
        raise BadItem(
            f"{column}: this value is {new}, but others are {before}, and no Parquet type holds both exactly."
            " Give the column one type, with 'types' under 'read' or in 'process'."
        )
    if digits + scale > _MOST_DIGITS:
        raise BadItem(
            f"{column}: this needs {digits + scale} digits, but Parquet holds {_MOST_DIGITS}. Round it."
        )
    if is_far and scale == NANOSECONDS:
        raise BadItem(f"{column}: a column with nanoseconds holds only the years 1678 to 2261. Make it text.")
    fields = dict(before.fields)
    for name, shape in new.fields.items():
        fields[name] = merged(fields.get(name, Shape()), shape, _path(column, name))
    _check_field_count(len(fields))
    return Shape(kinds.pop(), digits, scale, is_far, fields)


def _shape_of_alike(values: list[Any], column: str) -> Shape:
    first = values[0]
    if isinstance(first, LongFloat):
        raise BadItem(
            f"{column}: a float would round {first!r}. Under 'read', give the column the type decimal."
        )
    kind = next((kind for types, kind in _KINDS.items() if isinstance(first, types)), "str")
    match kind:
        case "int":
            fits = min(values) >= -(2**63) and max(values) < 2**63
            return Shape("int" if fits else "decimal", Decimal(max(map(abs, values))).adjusted() + 1)
        case "decimal":
            if not all(map(Decimal.is_finite, values)):
                raise BadItem(f"{column}: a decimal in Parquet has no NaN or infinity. Replace it.")
            scale = -min(value.as_tuple().exponent for value in values)
            return Shape(kind, max(0, max(map(Decimal.adjusted, values)) + 1), max(0, scale))
        case "datetime":
            return _shape_of_timestamps(values, column)
        case "time" if any(value.tzinfo for value in values):
            raise BadItem(f"{column}: a time of day in Parquet has no time zone. Make it text.")
        case "list":
            return Shape(kind, fields={"": shape_of([each for value in values for each in value], column)})
        case "struct":
            return shape_of_struct(by_field(values), column)
    # A subclass may have months, which are no span of seconds.
    return Shape("timedelta" if type(first) is timedelta else kind)


def _shape_of_timestamps(values: list[Any], column: str) -> Shape:
    scale = NANOSECONDS if isinstance(values[0], NanoTimestamp) else 0
    moments = [value.to_the_microsecond for value in values] if scale else values
    is_far = not all(moment.year in _YEARS_WITH_NANOSECONDS for moment in moments)
    kinds = {"zoned" if moment.tzinfo else "datetime" for moment in moments}
    return merged(Shape(min(kinds), 0, scale, is_far), Shape(max(kinds)), column)


def _check_field_count(count: int) -> None:
    if count > _MOST_FIELDS:
        raise BadItem(
            f"there would be over {_MOST_FIELDS:,} columns, or keys in one column."
            " Choose some with 'columns', or turn a mapping into text in 'process'."
        )


def _path(column: str, field: str) -> str:
    return ".".join(filter(None, (column, field)))
