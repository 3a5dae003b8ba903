"""Turn Arrow's columns into Python's values, where its own conversion would alter or refuse some."""

from collections.abc import Callable
from datetime import time, timedelta
from functools import cache, partial
from typing import Any, NamedTuple

import pyarrow as pa

from chainflow.steps.chunk.values.nanoseconds import from_nanoseconds

_Convert = Callable[[Any], Any]


class _Reading(NamedTuple):
    """The type that a column is cast to, and what then restores each of its values, if anything has to."""

    plain_type: Any
    restore: _Convert | None = None

    def apply(self, value: Any) -> Any:
        return value if value is None or self.restore is None else self.restore(value)


def to_python(array: Any) -> list[Any]:
    """Return a column's values. Raises OverflowError, ValueError or KeyError if Python cannot hold one."""
    reading = _reading(array.type)
    plain = array.cast(reading.plain_type) if reading.restore else array
    # Asking for dicts makes every conversion slower.
    options = {"maps_as_pydicts": "strict"} if pa.types.is_nested(array.type) else {}
    values: list[Any] = plain.to_pylist(**options)
    return list(map(reading.apply, values)) if reading.restore else values


def int96_to_python(in_microseconds: Any, in_nanoseconds: Any) -> list[Any]:
    """Join two readings of an old timestamp: one drops nanoseconds, and the other wraps around after the year 2262."""
    pairs = zip(
        *(array.cast(pa.int64()).to_pylist() for array in (in_microseconds, in_nanoseconds)), strict=True
    )
    return [
        None if coarse is None else from_nanoseconds(_joined(coarse, fine), None) for coarse, fine in pairs
    ]


def _joined(microseconds: int, wrapped: int) -> int:
    rest = (wrapped - microseconds * 1000) % 2**64
    joined = microseconds * 1000 + rest
    # Older releases of Arrow stored a time before 1970 in a way that makes the coarse reading the one that wraps.
    return wrapped if rest and wrapped < 0 and joined == wrapped + 2**64 else joined


@cache
def _reading(kind: Any) -> _Reading:
    if pa.types.is_float32(kind):  # So that 0.1 stays 0.1, and does not become 0.10000000149011612.
        return _Reading(pa.string(), float)
    if getattr(kind, "unit", None) == "ns":
        if pa.types.is_timestamp(kind):
            zone = pa.scalar(0, pa.timestamp("us", kind.tz)).as_py().tzinfo
            return _Reading(pa.int64(), partial(from_nanoseconds, zone=zone))
        return _Reading(pa.int64(), _duration if pa.types.is_duration(kind) else _time_of_day)
    if pa.types.is_struct(kind):
        fields = {field.name: _reading(field.type) for field in kind}
        if any(field.restore for field in fields.values()):
            plain = pa.struct({name: field.plain_type for name, field in fields.items()})
            return _Reading(plain, lambda value: {name: fields[name].apply(value[name]) for name in fields})
    elif pa.types.is_map(kind):
        key, item = _reading(kind.key_type), _reading(kind.item_type)
        if key.restore or item.restore:
            plain = pa.map_(key.plain_type, item.plain_type)
            return _Reading(plain, lambda value: {key.apply(k): item.apply(v) for k, v in value.items()})
    elif pa.types.is_nested(kind) and (element := _reading(kind.value_type)).restore:
        return _Reading(pa.large_list(element.plain_type), lambda value: list(map(element.apply, value)))
    return _Reading(kind)


def _time_of_day(nanoseconds: int) -> time | str:
    moment = from_nanoseconds(nanoseconds, None)
    return moment.partition(" ")[2] if isinstance(moment, str) else moment.time()


def _duration(nanoseconds: int) -> timedelta:
    if nanoseconds % 1000:
        raise ValueError(f"a duration of {nanoseconds:,} nanoseconds would be cut to microseconds")
    return timedelta(microseconds=nanoseconds // 1000)
