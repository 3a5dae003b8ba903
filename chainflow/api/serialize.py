"""Derive JSON from the typed results of use cases.

A result is a dataclass or a named tuple. Its JSON has a key for each field, in order, and then one for each property
whose return type has a `Key`. The annotations below change that for one field.
"""

from dataclasses import dataclass, fields, is_dataclass
from datetime import timedelta
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

_T = TypeVar("_T")
_SCALARS = frozenset({str, int, float, bool, type(None)})


class _Mark(Enum):
    HIDDEN = auto()
    INLINE = auto()
    OMIT_IF_EMPTY = auto()


@dataclass(frozen=True)
class Key:
    """Gives the JSON key of a field or a property: `Annotated[int, Key("run")]`."""

    name: str


# The field is only for text and pages.
Hidden = Annotated[_T, _Mark.HIDDEN]
# The keys of the field's value take the field's place.
Inline = Annotated[_T, _Mark.INLINE]
# The key is left out while the value is empty.
OmitIfEmpty = Annotated[_T, _Mark.OMIT_IF_EMPTY]


def to_json(value: Any) -> Any:
    """Turn a result into dicts and lists. A duration becomes seconds, and dates are left to the encoder."""
    if type(value) in _SCALARS:
        return value
    if layout := _layout(value.__class__):
        entries: dict[str, Any] = {}
        for name, key, mark, is_plain in layout:
            item = getattr(value, name)
            if not is_plain and type(item) not in _SCALARS:
                item = to_json(item)
            if mark is _Mark.INLINE:
                entries.update(item or {})
            elif item or mark is not _Mark.OMIT_IF_EMPTY:
                entries[key] = item
        return entries
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, timedelta):
        return round(value.total_seconds(), 3)
    return str(value) if isinstance(value, Path) else value


def copy_as(result: type[_T], source: object, /, **given: object) -> _T:
    """Make a result, copying each field that is not `given` from the source's attribute of the same name."""
    names = _field_types(cast(type, result))
    return result(**{name: getattr(source, name) for name in names if name not in given}, **given)


@cache
def _field_types(cls: type) -> dict[str, object]:
    if is_dataclass(cls):
        return {field.name: field.type for field in fields(cls)}
    return cls.__annotations__ if hasattr(cls, "_fields") else {}


@cache
def _layout(cls: type) -> list[tuple[str, str, object, bool]]:
    """List each attribute that a class shows, with its key, its mark, and whether it is a user's own JSON."""
    types = dict(_field_types(cls))
    for name, member in vars(cls).items() if types else ():
        if isinstance(member, property) and _mark_of(returns := member.fget.__annotations__["return"]):
            types[name] = returns
    return [
        (name, mark.name if isinstance(mark, Key) else name, mark, annotation is Any)
        for name, annotation in types.items()
        if (mark := _mark_of(annotation)) is not _Mark.HIDDEN
    ]


def _mark_of(annotation: object) -> object:
    return getattr(annotation, "__metadata__", [None])[0]
