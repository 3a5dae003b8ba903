"""Split a table into ranges of a key, one for each part of a partitioned step."""

from dataclasses import dataclass
from time import sleep
from typing import Any

from chainflow.protocols.errors import StepFailed
from chainflow.steps.context import StepContext

_RECONNECT_TRIES = 30
_RECONNECT_SECONDS = 1


@dataclass(frozen=True)
class ByRanges:
    """Plans parts as ranges of a key. The outer ends are open, so a row that arrives later still has a part."""

    connection: str
    table: str
    key: str
    parts: int

    def perform(self, context: StepContext) -> Any:
        from sqlalchemy.exc import DBAPIError

        from chainflow.steps.chunk.errors import describe_error, is_connection_failure
        from chainflow.steps.durations import keep_interval_text
        from chainflow.steps.keyset import split_into_ranges, with_snapshots

        engine = with_snapshots(context.connection(self.connection))
        # Until the database has been reached, a failure to connect is more likely a wrong address than an outage.
        tries_left = None
        while True:
            try:
                with engine.connect() as connection:
                    tries_left = _RECONNECT_TRIES if tries_left is None else tries_left
                    keep_interval_text(connection)
                    ranges = enumerate(split_into_ranges(connection, self.table, self.key, self.parts), 1)
                    return [(str(number), {"low": low, "high": high}) for number, (low, high) in ranges]
            except DBAPIError as error:
                if not (tries_left and is_connection_failure(error)):
                    problem = str(error.orig).strip()
                    raise StepFailed(f"cannot split {self.table} by {self.key}: {problem}") from None
                print(f"reconnecting, after: {describe_error(error)}")
                tries_left -= 1
                sleep(_RECONNECT_SECONDS)
