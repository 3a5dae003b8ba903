"""Keep the database's own text of an interval or a TIME, which a timedelta alone would alter."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from chainflow.steps.keyset import time_text

_MYSQL_TIME = 11


class Duration(timedelta):
    """This timedelta is written as it was read: `1 mon` or `-00:30:00`, not `30 days` or `-1 day, 23:30:00`."""

    _text = ""

    @classmethod
    def of(cls, value: timedelta, text: str) -> "Duration":
        duration = cls(value.days, value.seconds, value.microseconds)
        duration._text = text
        return duration

    def __str__(self) -> str:
        return self._text or super().__str__()

    def __conform__(self, protocol: object) -> str:
        """Give SQLite's driver a value that it can bind."""
        return str(self)


def keep_interval_text(connection: sa.Connection) -> None:
    """Make a PostgreSQL connection return intervals as Durations."""
    if connection.dialect.driver != "psycopg":
        return
    from psycopg.types.datetime import IntervalLoader

    class DurationLoader(IntervalLoader):
        def load(self, data: Any) -> Duration:
            return Duration.of(super().load(data), bytes(data).decode())

    driver: Any = connection.connection.driver_connection
    driver.adapters.register_loader("interval", DurationLoader)


def with_time_text(rows: list[tuple[Any, ...]], types: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Turn the TIME values in rows from MariaDB into Durations."""
    if _MYSQL_TIME not in types:
        return rows
    return [
        tuple(Duration.of(value, time_text(value)) if type(value) is timedelta else value for value in row)
        for row in rows
    ]
