"""The audit log records what ran and who did what. The two history views read it."""

from collections.abc import Collection

from sqlalchemy import Connection, insert, select

from chainflow.protocols.records import LogEntry
from chainflow.store.backends.prepared import PreparedStatement
from chainflow.store.schema.catalog import jobs
from chainflow.store.schema.history import log

_ENTRIES = select(*(column for column in log.c if column.name != "id"))
_ADD = PreparedStatement(insert(log), _ENTRIES.selected_columns.keys())


def write(tx: Connection, entries: Collection[LogEntry]) -> None:
    _ADD.run(tx, entries)


def operator_actions(tx: Connection, run_id: int) -> list[LogEntry]:
    """Return the entries on what people did to a run, in order."""
    query = _ENTRIES.where(log.c.run_id == run_id, log.c.user_name.is_not(None)).order_by(log.c.id)
    return [LogEntry(**row) for row in tx.execute(query).mappings()]


def of_job(tx: Connection, job: str, count: int) -> list[LogEntry]:
    """Return the entries about a job that belong to no run, the newest first."""
    query = (
        _ENTRIES.where(log.c.job_name == job, log.c.run_id.is_(None)).order_by(log.c.id.desc()).limit(count)
    )
    return [LogEntry(**row) for row in tx.execute(query).mappings()]


def last_skips(tx: Connection) -> dict[str, LogEntry]:
    """Return, for each job, the entry of its latest skipped firing."""
    skip = log.alias()
    latest = (
        select(skip.c.id)
        .where(skip.c.job_name == jobs.c.name, skip.c.run_id.is_(None), skip.c.operation == "SKIPPED")
        .order_by(skip.c.id.desc())
        .limit(1)
    )
    ids = select(latest.scalar_subquery()).select_from(jobs)
    query = _ENTRIES.where(log.c.id.in_(ids))
    return {row["job_name"]: LogEntry(**row) for row in tx.execute(query).mappings()}


def has_overrun(tx: Connection, run_id: int) -> bool:
    """Return whether the run has been logged as exceeding its job's max_run_duration."""
    return tx.scalar(select(log.c.id).where(log.c.run_id == run_id, log.c.operation == "OVERRAN")) is not None
