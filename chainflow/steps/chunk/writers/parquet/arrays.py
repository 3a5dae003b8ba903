"""Build Arrow arrays of a shape, and widen them to the shape that the whole file turns out to have."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from chainflow.steps.chunk.values.encoding import to_text
from chainflow.steps.chunk.values.nanoseconds import to_nanoseconds
from chainflow.steps.chunk.writers.parquet.shapes import NANOSECONDS, Shape

_SIMPLE_TYPES = {
    "null": pa.null(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "str": pa.string(),
    "bytes": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timedelta": pa.duration("us"),
}


def arrow_type(shape: Shape) -> Any:
    match shape.kind:
        case "decimal":
            # The full precision, so that one day's file has the schema of the next.
            is_narrow = shape.digits + shape.scale <= 38
            return pa.decimal128(38, shape.scale) if is_narrow else pa.decimal256(76, shape.scale)
        case "datetime" | "zoned":
            return pa.timestamp(
                "ns" if shape.scale == NANOSECONDS else "us", "UTC" if shape.kind == "zoned" else None
            )
        case "list":
            return pa.list_(arrow_type(shape.fields[""]))
        case "struct":
            fields = {name: arrow_type(field) for name, field in shape.fields.items()}
            # Parquet has no struct without fields, but it has empty maps.
            return pa.struct(fields) if fields else pa.map_(pa.string(), pa.string())
    return _SIMPLE_TYPES[shape.kind]


def to_array(values: Sequence[Any], shape: Shape) -> Any:
    is_plain_text = shape.kind == "str" and set(map(type, values)) <= {str, type(None)}
    if not is_plain_text and (shape.kind in ("str", "list", "struct") or _has_nanoseconds(shape)):
        values = [_prepared(value, shape) for value in values]
    return pa.array(values, arrow_type(shape))


def widened(array: Any, wanted: Any) -> Any:
    """Return the same values in a type that a later chunk has called for."""
    if array.type == wanted:
        return array
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), wanted)
    if pa.types.is_list(wanted):
        elements = widened(array.values, wanted.value_type)
        return pa.ListArray.from_arrays(array.offsets, elements, mask=array.is_null())
    if pa.types.is_struct(wanted):
        present = array.type.names if pa.types.is_struct(array.type) else ()
        children = [
            widened(array.field(field.name) if field.name in present else pa.nulls(len(array)), field.type)
            for field in wanted
        ]
        return pa.StructArray.from_arrays(children, fields=list(wanted), mask=array.is_null())
    if pa.types.is_integer(array.type) and pa.types.is_decimal(wanted):
        array = array.cast(pa.decimal128(19))  # Directly, Arrow would want room for 19 digits, used or not.
    return array.cast(wanted)


def _has_nanoseconds(shape: Shape) -> bool:
    return shape.kind in ("datetime", "zoned") and shape.scale == NANOSECONDS


def _prepared(value: Any, shape: Shape) -> Any:
    if value is None:
        return None
    match shape.kind:
        case "str":
            return to_text(value)
        case "list":
            return [_prepared(each, shape.fields[""]) for each in value]
        case "struct":
            return {name: _prepared(value.get(name), field) for name, field in shape.fields.items()}
    return to_nanoseconds(value) if _has_nanoseconds(shape) else value
