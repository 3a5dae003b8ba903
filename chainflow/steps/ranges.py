"""Split a table into ranges of a key, one for each part of a partitioned step."""

from dataclasses import dataclass
from datetime import date, time, timedelta
from itertools import pairwise
from math import isfinite
from time import sleep
from typing import TYPE_CHECKING, Any

from chainflow.protocols.errors import StepFailed
from chainflow.steps.context import StepContext

if TYPE_CHECKING:
    from sqlalchemy import ColumnElement, Connection

# Without a snapshot, a row that comes or goes between the counts looks like a fault of the key.
_TRIES_AT_COUNTING = 3
_RECONNECT_TRIES = 30
_RECONNECT_SECONDS = 1


@dataclass(frozen=True)
class ByRanges:
    """The ends are open, so that a row that arrives after the plan was made still belongs to a part."""

    connection: str
    table: str
    key: str
    parts: int

    def perform(self, context: StepContext) -> Any:
        from sqlalchemy.exc import DBAPIError

        from chainflow.steps.chunk.errors import describe_error, is_connection_failure
        from chainflow.steps.keyset import with_snapshots

        engine = with_snapshots(context.connection(self.connection))
        # Until the database has been reached, a failure to connect is more likely a wrong address than an outage.
        tries_left = None
        while True:
            try:
                with engine.connect() as connection:
                    tries_left = _RECONNECT_TRIES if tries_left is None else tries_left
                    return self._plan(connection)
            except DBAPIError as error:
                if not (tries_left and is_connection_failure(error)):
                    problem = str(error.orig).strip()
                    raise StepFailed(f"cannot split {self.table} by {self.key}: {problem}") from None
                print(f"reconnecting, after: {describe_error(error)}")
                tries_left -= 1
                sleep(_RECONNECT_SECONDS)

    def _plan(self, connection: "Connection") -> list[tuple[str, dict[str, Any]]]:
        from sqlalchemy import column, select, table

        from chainflow.steps.keyset import is_null

        schema, _, name = self.table.rpartition(".")
        key = table(name, column(self.key), schema=schema or None).c[self.key]
        if connection.execute(select(key).where(is_null(key, connection.dialect.name)).limit(1)).first():
            raise StepFailed(f"{self.table}.{self.key} has NULLs, which no range would hold.")
        ranges = list(pairwise([None, *self._bounds(connection, key), None]))
        self._check_coverage(connection, key, ranges)
        return [(str(number), {"low": low, "high": high}) for number, (low, high) in enumerate(ranges, 1)]

    def _bounds(self, connection: "Connection", key: "ColumnElement[Any]") -> list[Any]:
        """Finds where each range but the first begins, as the parts will get it from the stored plan."""
        from sqlalchemy import func, literal_column, select

        from chainflow.steps.durations import keep_interval_text

        keep_interval_text(connection)
        dialect = connection.dialect.name
        tiles = select(key.label("k"), func.ntile(self.parts).over(order_by=key).label("tile"))
        tiled = tiles.where(key.is_not(None)).subquery()
        # PostgreSQL has no min() of a uuid, a boolean or a bytea.
        first = func.percentile_disc(literal_column("0")).within_group(tiled.c.k)
        lowest = first if dialect == "postgresql" else func.min(tiled.c.k)
        query = select(lowest).group_by(tiled.c.tile).order_by(tiled.c.tile)
        lows = list(dict.fromkeys(_as_json(low, dialect) for low in connection.scalars(query)))
        # JSON has no infinity or NaN. Without that bound, two ranges become one.
        return [low for low in lows[1:] if not isinstance(low, float) or isfinite(low)]

    def _check_coverage(
        self, connection: "Connection", key: "ColumnElement[Any]", ranges: list[tuple[Any, Any]]
    ) -> None:
        """Counts the rows of each range as its part will select them, and refuses ranges that do not add up."""
        from sqlalchemy import func, select

        from chainflow.steps.keyset import in_range

        def count(low: Any, high: Any) -> int:
            return connection.execute(select(func.count(key)).where(*in_range(key, low, high))).scalar_one()

        for _ in range(_TRIES_AT_COUNTING):
            if (total := count(None, None)) == (covered := sum(count(*each) for each in ranges)):
                return
        raise StepFailed(
            f"cannot split {self.table} by {self.key}: the ranges would hold {covered:,} rows, but there are"
            f" {total:,}. As the ends of ranges, its values do not compare as they sort, as happens with an ENUM."
            " Split by another column, or by a view that has a CAST of this one to a number or to text."
        )


def _as_json(value: Any, dialect: str) -> Any:
    from chainflow.steps.keyset import MYSQL, time_text

    match value:
        case int() | float() | str():
            return value
        case date() | time():
            return value.isoformat()
        case bytes():
            return value.hex()
        case timedelta() if dialect in MYSQL:
            return time_text(value)
    return str(value)
