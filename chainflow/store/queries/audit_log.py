"""The audit log records what ran and who did what. The two history views read it."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection, exists, func, insert, select

from chainflow.protocols.records import LogEntry
from chainflow.store.backends.prepared import PreparedStatement
from chainflow.store.schema.catalog import jobs
from chainflow.store.schema.history import log, runs

# The operation by which a job is brought back from the time of a clock that was ahead.
REWIND = "REWIND"
# The operations by which a person changes a run that is there already.
INTERVENTIONS = ("STOP", "ALTER", "RESUME", "WAIVE", "ABANDON")
# Of one job's entries, so that looking for one costs the same with any history.
_MOST_SEARCHED = 2000

_ENTRIES = select(*(column for column in log.c if column.name != "id"))
_ADD = PreparedStatement(insert(log), _ENTRIES.selected_columns.keys())


def write(tx: Connection, entries: Collection[LogEntry]) -> None:
    _ADD.run(tx, entries)


def operator_actions(tx: Connection, run_id: int) -> list[LogEntry]:
    """Return the entries on what people did to a run, in order."""
    query = _ENTRIES.where(log.c.run_id == run_id, log.c.user_name.is_not(None)).order_by(log.c.id)
    return [LogEntry(**row) for row in tx.execute(query).mappings()]


def targets_of_operators(tx: Connection, run_id: int) -> list[tuple[int, str | None]]:
    """Return the run and the step of each thing that people did to a run, or to one nested in it."""
    tree, nested = select(runs.c.id).where(runs.c.id == run_id).cte(recursive=True), runs.alias()
    tree = tree.union_all(select(nested.c.id).where(nested.c.parent_id == tree.c.id))
    query = select(log.c.run_id, log.c.step_name).where(
        log.c.run_id.in_(select(tree.c.id)),
        log.c.user_name.is_not(None),
        log.c.operation.in_(INTERVENTIONS),
    )
    return [(run, step) for run, step in tx.execute(query)]


def last_switch(tx: Connection, job: str | None, chain: str | None) -> int | None:
    """Return the id of the latest entry that enabled or disabled the job or, with no job, the chain."""
    query = select(log.c.id).where(
        log.c.job_name == job, log.c.run_id.is_(None), log.c.operation.in_(["ENABLE", "DISABLE"])
    )
    query = query if job else query.where(log.c.chain_name == chain)
    found: int | None = tx.scalar(query.order_by(log.c.id.desc()).limit(1))
    return found


def of_job(tx: Connection, job: str, count: int) -> list[LogEntry]:
    """Return the entries about a job that belong to no run, the newest first."""
    query = (
        _ENTRIES.where(log.c.job_name == job, log.c.run_id.is_(None)).order_by(log.c.id.desc()).limit(count)
    )
    return [LogEntry(**row) for row in tx.execute(query).mappings()]


def count_of_job(tx: Connection, job: str) -> int:
    return tx.execute(select(func.count()).where(log.c.job_name == job, log.c.run_id.is_(None))).scalar_one()


def why_skipped(tx: Connection, job: str, planned: datetime) -> str | None:
    """Return why a recent firing was skipped, if it was."""
    recent = select(log).where(log.c.job_name == job, log.c.run_id.is_(None)).order_by(log.c.id.desc())
    entries = recent.limit(_MOST_SEARCHED).subquery()
    query = select(entries.c.info).where(entries.c.operation == "SKIPPED", entries.c.planned_at == planned)
    info: str | None = tx.scalar(query.limit(1))
    return info


def first_skipped_after(tx: Connection, job: str, moment: datetime) -> datetime | None:
    """Return the earliest planned time that the job has skipped by a clock past that moment since its last rewind."""
    of_job = log.c.job_name == job, log.c.run_id.is_(None)
    rewound = tx.scalar(select(func.max(log.c.id)).where(*of_job, log.c.operation == REWIND))
    skips = log.c.operation == "SKIPPED", log.c.id > (rewound or 0), log.c.at > moment
    first: datetime | None = tx.scalar(select(func.min(log.c.planned_at)).where(*of_job, *skips))
    return first


def last_skips(tx: Connection) -> dict[str, LogEntry]:
    """Return the entry of each job's latest skipped firing, unless the job has started a run or been rewound since."""
    skip, start = log.alias(), log.alias()
    last_run = select(func.max(runs.c.id)).where(runs.c.job_name == jobs.c.name, runs.c.parent_id.is_(None))
    started = select(func.max(start.c.id)).where(
        start.c.run_id == last_run.correlate(jobs).scalar_subquery(), start.c.operation == "CHAIN_START"
    )
    latest = (
        select(skip.c.id)
        .where(
            skip.c.job_name == jobs.c.name, skip.c.run_id.is_(None), skip.c.operation.in_(["SKIPPED", REWIND])
        )
        # By the order of the log, since its times are only as good as the clock was.
        .where(skip.c.id > func.coalesce(started.correlate(jobs).scalar_subquery(), 0))
        .order_by(skip.c.id.desc())
        .limit(1)
    )
    has_entries = exists().where(skip.c.job_name == jobs.c.name, skip.c.run_id.is_(None)).correlate(jobs)
    ids = select(latest.scalar_subquery()).select_from(jobs).where(has_entries)
    query = _ENTRIES.where(log.c.id.in_(ids), log.c.operation == "SKIPPED")
    return {row["job_name"]: LogEntry(**row) for row in tx.execute(query).mappings()}


def has_overrun(tx: Connection, run_id: int) -> bool:
    """Return whether the run has been logged as exceeding its job's max_run_duration."""
    return tx.scalar(select(log.c.id).where(log.c.run_id == run_id, log.c.operation == "OVERRAN")) is not None
