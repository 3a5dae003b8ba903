"""Turn the values of a key into JSON for a checkpoint, and back."""

import math
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID


def _encode_key(value: Any) -> tuple[str, Any]:
    """Gives the name of the value's type, and the value as a JSON number or as text."""
    if isinstance(value, bytes | bytearray):
        return "bytes", value.hex()
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return type(value).__name__, value if is_number else str(value)


def _decode_key(kind: str, value: Any) -> Any:
    """Undoes `saved`. A value of any other type stays text, which the database reads by its column's type."""
    return _FROM_TEXT[kind](value) if kind in _FROM_TEXT else value


def _parse_timedelta(text: str) -> timedelta:
    """Reads what str() makes of a timedelta, such as `-1 day, 23:30:00.500000`."""
    days, _, clock = text.rpartition(", ")
    hours, minutes, seconds = map(float, clock.split(":"))
    return timedelta(days=int(days.split()[0]) if days else 0, hours=hours, minutes=minutes, seconds=seconds)


_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "timedelta": _parse_timedelta,
    "float": float,
    "Decimal": Decimal,
    "UUID": UUID,
    "bytes": bytes.fromhex,
}
