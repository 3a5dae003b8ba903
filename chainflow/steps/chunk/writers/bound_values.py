"""Turn a value into one that a driver binds faithfully, when the column that it is meant for is not known."""

import math
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from chainflow.steps.chunk.errors import BadItem
from chainflow.steps.chunk.values.encoding import JsonText, LongFloat, parse_json_text, to_json, to_text
from chainflow.steps.chunk.writers.columns.sqlite import SQLITE_INTEGER_LIMIT
from chainflow.steps.durations import Duration

_BOUND_AS_THEY_ARE = (str, int, bool, bytes, type(None))


def bindable(value: Any, database: str) -> Any:
    """Return the value for the driver of this database. Raises BadItem if it would be altered."""
    if type(value) in _BOUND_AS_THEY_ARE:
        return value
    if isinstance(value, JsonText | str):
        return str(value)
    if isinstance(value, LongFloat):
        value = Decimal(value.text)
    if database == "postgresql":
        return _for_postgresql(value)
    if isinstance(value, dict | list | tuple):
        return to_json(value)
    if isinstance(value, float | Decimal):
        return _number(value, database)
    if isinstance(value, int):
        return int(value)
    if database != "sqlite" and isinstance(value, date | time | timedelta):
        return _without_zone(value) if database in ("mysql", "mariadb") else value
    return bytes(value) if isinstance(value, bytearray | memoryview) else to_text(value)


def _for_postgresql(value: Any) -> Any:
    if isinstance(value, list):
        items = parse_json_text(value)
        return to_json(items) if any(isinstance(each, dict) for each in items) else items
    if isinstance(value, dict):
        return to_json(value)
    return to_text(value) if isinstance(value, Duration) else value


def _number(value: float | Decimal, database: str) -> Any:
    if math.isnan(value) or (math.isinf(value) and database != "sqlite"):
        raise BadItem(f"the database has no {value}. Replace it in the query or in 'process'.")
    if isinstance(value, float):
        return float(value)
    if database != "sqlite":
        return value
    # SQLite has no decimals, and sorts text after every number. So it gets text only if a number would be rounded.
    if value.as_tuple().exponent == 0 and abs(value) < SQLITE_INTEGER_LIMIT:
        return int(value)
    return float(value) if Decimal(f"{float(value):.15g}") == value else to_text(value)


def _without_zone(value: Any) -> Any:
    if not isinstance(value, datetime | time) or value.tzinfo is None:
        return value
    if value.utcoffset():
        raise BadItem(f"{value} would lose its time zone. Convert it to UTC in the query or in 'process'.")
    return value.replace(tzinfo=None)
