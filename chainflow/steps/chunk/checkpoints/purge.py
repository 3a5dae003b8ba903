"""Delete the checkpoints and rejects of steps whose runs are gone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, Table, delete, event, func, inspect, select

from chainflow.connections.locations import CONNECT_SECONDS, sqlite_file
from chainflow.steps.chunk.checkpoints import tables

# A transaction takes the rows of this many steps, so that a live load never waits long.
_BATCH = 200


class PurgedRows(NamedTuple):
    """Counts the rows that were deleted from each table or, in a dry run, would be."""

    checkpoints: int = 0
    rejects: int = 0


def purge_epochs(engine: Engine, epochs: Sequence[str], *, dry_run: bool) -> PurgedRows:
    """Delete by epoch and never by age, since other workspaces may keep their checkpoints in the same tables."""
    if engine.dialect.name == "sqlite":
        file = sqlite_file(engine.url, Path())
        if not (file and file.exists()):
            return PurgedRows()
    elif engine.dialect.name == "postgresql":
        event.listen(engine, "do_connect", _limit_wait)
    counts = dict.fromkeys((tables.checkpoints, tables.rejects), 0)
    with engine.connect().execution_options(writes=not dry_run) as connection:
        present = [table for table in counts if inspect(connection).has_table(table.name)]
        for start in range(0, len(epochs), _BATCH):
            for table in present:
                counts[table] += _remove(connection, table, epochs[start : start + _BATCH], dry_run)
            connection.commit()
    return PurgedRows(*counts.values())


def _remove(connection: Connection, table: Table, epochs: Sequence[str], dry_run: bool) -> int:
    is_purged = table.c.epoch.in_(epochs)
    if dry_run:
        return connection.execute(select(func.count()).where(is_purged)).scalar_one()
    return connection.execute(delete(table).where(is_purged)).rowcount


def _limit_wait(_: Any, __: Any, ___: Any, parameters: dict[str, Any]) -> None:
    parameters.setdefault("connect_timeout", CONNECT_SECONDS)
