"""The log of what ran and who did what. The two history views read it."""

from collections.abc import Collection

from sqlalchemy import Connection, insert, select

from chainflow.protocols.records import LogEntry
from chainflow.store.backends.prepared import PreparedStatement
from chainflow.store.schema.history import log

_ADD = PreparedStatement(insert(log), [column.name for column in log.c if column.name != "id"])


def write(tx: Connection, entries: Collection[LogEntry]) -> None:
    _ADD.run(tx, entries)


def operator_actions(tx: Connection, run_id: int) -> list[LogEntry]:
    """What people did to a run, in order."""
    columns = [column for column in log.c if column.name != "id"]
    query = select(*columns).where(log.c.run_id == run_id, log.c.user_name.is_not(None)).order_by(log.c.id)
    return [LogEntry(**row) for row in tx.execute(query).mappings()]
