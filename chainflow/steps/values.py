"""Turn outputs and contexts into the small JSON that the store keeps."""

import json
import os
from collections.abc import Mapping, Set
from datetime import date, time, timedelta
from typing import Any

from chainflow.protocols.errors import StepFailed

MAX_BYTES = 64 * 2**10
# Whoever copies, stores or prints a value recurses into it.
MAX_DEPTH = 200


def storable(value: Any, what: str, limit: int = MAX_BYTES) -> Any:
    """Return the value as it will read back from the store. Raises StepFailed if it cannot be stored."""
    if value is None:
        return None
    try:
        text = json.dumps(value, default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise StepFailed(
            f"{what} cannot be stored: {error}. Use text, numbers, dates, lists and dicts."
        ) from None
    if len(text) > limit:
        raise StepFailed(
            f"{what} is {len(text):,} bytes as JSON, over the limit of {limit:,}."
            " Put the data in a file or a table, and pass on its name."
        )
    stored = json.loads(text, parse_constant=lambda _: None)
    if text.count("[") + text.count("{") > MAX_DEPTH and _depth(stored) > MAX_DEPTH:
        raise StepFailed(f"{what} has lists and dicts nested over the limit of {MAX_DEPTH} deep. Flatten it.")
    return stored


def plain_row(row: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Return a database row as JSON can hold it. A value of any other type becomes its text."""
    return None if row is None else {name: _plain_column(value) for name, value in row.items()}


def cut_to_fit(row: Mapping[str, Any]) -> dict[str, Any]:
    """Drop a plain row's largest columns until it is small enough to store."""
    sizes = {name: len(json.dumps({name: value})) for name, value in row.items()}
    kept, room = set(), MAX_BYTES
    for name in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[name]) >= 0:
            kept.add(name)
    return {name: value for name, value in row.items() if name in kept}


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while containers := [item for item in level if isinstance(item, list | dict)]:
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth


def _plain_column(value: object) -> Any:
    try:
        text = json.dumps(value, default=_plain_or_text, ensure_ascii=False)
    except (TypeError, ValueError):
        text = json.dumps(str(value), ensure_ascii=False)
    # Half of a surrogate pair, which a JSON column can hold, could be neither printed nor passed on.
    return json.loads(text.encode(errors="replace"), parse_constant=lambda _: None)


def _plain_or_text(value: object) -> object:
    try:
        return _plain(value)
    except TypeError:
        return str(value)


def _plain(value: object) -> object:
    from decimal import Decimal
    from uuid import UUID

    match value:
        case date() | time():
            return value.isoformat()
        case Decimal() | UUID() | timedelta() | os.PathLike():
            return str(value)
        case bytes() | memoryview():
            return value.hex()
        case Mapping():
            return dict(value)
        case Set():
            return list(value)
    raise TypeError(f"it holds a {type(value).__name__}")
