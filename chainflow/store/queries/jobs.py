"""Store jobs: a copy of each one's definition, and its state."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from types import SimpleNamespace
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from chainflow.protocols.environment import AT_ONCE
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.backends.prepared import PreparedStatement
from chainflow.store.queries.runs import IS_ACTIVE
from chainflow.store.schema.catalog import endings, jobs, marks
from chainflow.store.schema.columns import by_key
from chainflow.store.schema.history import runs
from chainflow.store.schema.rows import run_from_row

# What is remembered of a job that has left the files, since a checkout can take one away for a moment.
_REMOVED_MARK = "removed job "
_TIMES = ("anchor", "next_planned_at")
_COUNTERS = ("broken", "run_count", "failure_count", "firings_run", "failures_in_a_row")

# Built once: these run for every firing.
_THIS = jobs.c.name == bindparam("job")
_ALL = select(*by_key(jobs))
_GET = _ALL.where(_THIS)
_UPDATE = update(jobs).where(_THIS)
_SAVE = PreparedStatement(_UPDATE, [column.key for column in jobs.c if not column.primary_key], job="name")
_MARK_DUE = PreparedStatement(_UPDATE, ["next_check_at"], job="name")
_DUE = select(jobs.c.name).where(jobs.c.next_check_at <= bindparam("now")).order_by(jobs.c.next_check_at)
_COUNT_RUN = _UPDATE.values(
    run_count=jobs.c.run_count + 1, failure_count=jobs.c.failure_count + bindparam("failed")
)
_FIRED_UNTIL = select(jobs.c.fired_until).where(_THIS)
_ADD_ENDING = insert(endings)
_ENDINGS = select(endings.c.run_id).where(endings.c.job_name == bindparam("job"))
_DELETE_ENDINGS = delete(endings).where(endings.c.job_name == bindparam("job"))
# Joining '' to the name keeps the planner on the index of live runs, and off that of the job's whole history.
_LIVE = select(runs).where(IS_ACTIVE, runs.c.job_name + "" == bindparam("job"))


@dataclass(kw_only=True)
class JobRecord:
    """This is a row of the `jobs` table, which explains the fields."""

    name: str
    chain_name: str
    schedule: str | None
    fired_by: str | None
    timezone: str
    starts_at: datetime | None
    ends_at: datetime | None
    enabled: bool
    max_runs: int | None
    max_failures: int | None
    schedule_limit: float | None
    max_run_duration: float | None
    restarts: int
    comments: str | None
    obstacle: str | None
    anchor: datetime
    fired_until: datetime | None = None
    next_planned_at: datetime | None = None
    next_check_at: datetime | None = None
    waiting: str | None = None
    restart_at: datetime | None = None
    broken: str | None = None
    run_count: int = 0
    failure_count: int = 0
    firings_run: int = 0
    failures_in_a_row: int = 0

    @property
    def is_completed(self) -> bool:
        return self.max_runs is not None and self.firings_run >= self.max_runs

    def runs_left(self, most: int) -> int:
        """Return how many more firings `max_runs` allows, up to `most`."""
        return most if self.max_runs is None else min(most, max(0, self.max_runs - self.firings_run))

    @property
    def is_planned(self) -> bool:
        """Return whether firings are planned for it. They are for a BROKEN job, whose deadlines still count."""
        return self.enabled and not self.is_completed

    @property
    def inactive_state(self) -> str | None:
        """Return the state that keeps the job from firing, if it is in one."""
        if not self.enabled:
            return "DISABLED"
        return "BROKEN" if self.broken else "COMPLETED" if self.is_completed else None


def get_all(tx: Connection) -> dict[str, JobRecord]:
    return {row["name"]: JobRecord(**row) for row in tx.execute(_ALL).mappings()}


def names(tx: Connection) -> set[str]:
    return set(tx.scalars(select(jobs.c.name)))


def anchors(tx: Connection) -> dict[str, datetime]:
    """Return when each job was first seen."""
    return dict(tx.execute(select(jobs.c.name, jobs.c.anchor)).all())


def zones(tx: Connection) -> list[str]:
    return list(tx.scalars(select(jobs.c.timezone).distinct()))


def get(tx: Connection, name: str) -> JobRecord | None:
    row = tx.execute(_GET, {"job": name}).mappings().first()
    return JobRecord(**row) if row else None


def add(tx: Connection, records: Collection[JobRecord]) -> None:
    if records:
        tx.execute(insert(jobs), [vars(record) for record in records])
        forget = delete(marks).where(marks.c.name == bindparam("mark"))
        tx.execute(forget, [{"mark": _REMOVED_MARK + record.name} for record in records])


def save(tx: Connection, records: Collection[JobRecord]) -> None:
    _SAVE.run(tx, records)


def drop(tx: Connection, records: Collection[JobRecord]) -> None:
    """Delete the jobs, but remember their state in case they come back."""
    if rows := [{"job": record.name} for record in records]:
        tx.execute(delete(jobs).where(_THIS), rows)
        tx.execute(_DELETE_ENDINGS, rows)
        states = [{"name": _REMOVED_MARK + job.name, "value": _state_as_json(job)} for job in records]
        tx.execute(insert(marks), states)


def removed(tx: Connection) -> dict[str, dict[str, Any]]:
    """Return, for each job that was dropped, the fields that its record must have again if it comes back."""
    rows = tx.execute(select(marks).where(marks.c.name.startswith(_REMOVED_MARK)))
    states = {name.removeprefix(_REMOVED_MARK): json.loads(value) for name, value in rows}
    return {
        name: state | {field: datetime.fromisoformat(state[field]) for field in _TIMES if state[field]}
        for name, state in states.items()
    }


def _state_as_json(record: JobRecord) -> str:
    return json.dumps({field: getattr(record, field) for field in _TIMES + _COUNTERS}, default=str)


def due(tx: Connection, now: datetime) -> list[str]:
    """Return the names of the jobs that a scheduler has something to do for."""
    return list(tx.scalars(_DUE, {"now": now}))


def with_restart_planned(tx: Connection) -> list[str]:
    return list(tx.scalars(select(jobs.c.name).where(jobs.c.restart_at.is_not(None))))


def mark_due(tx: Connection, name: str) -> None:
    """Have a scheduler process the job as soon as it can."""
    _MARK_DUE.run(tx, [SimpleNamespace(name=name, next_check_at=AT_ONCE)])


def mark_due_in_chain(tx: Connection, chain_name: str) -> None:
    tx.execute(update(jobs).where(jobs.c.chain_name == chain_name).values(next_check_at=AT_ONCE))


def record_run_end(tx: Connection, run: RunRecord) -> None:
    """Count a run of a job, and tell the job."""
    assert run.job_name is not None
    tx.execute(_COUNT_RUN, {"job": run.job_name, "failed": int(run.state is RunState.FAILED)})
    queue_ended_run(tx, run.job_name, run)


def queue_ended_run(tx: Connection, name: str, run: RunRecord) -> None:
    """Queue the run for the job's scheduler, which may be another process or may not be running."""
    if tx.scalar(_FIRED_UNTIL, {"job": name}):
        tx.execute(_ADD_ENDING, {"job_name": name, "run_id": run.id})
        mark_due(tx, name)


def take_ended_runs(tx: Connection, name: str) -> list[int]:
    """Remove and return the ids that `queue_ended_run` has queued for the job."""
    if run_ids := sorted(tx.scalars(_ENDINGS, {"job": name})):
        tx.execute(_DELETE_ENDINGS, {"job": name})
    return run_ids


def live_runs(tx: Connection, name: str) -> list[RunRecord]:
    """Return the job's outermost runs that have not ended, the oldest first, except those that wait for needs."""
    found = (run_from_row(row) for row in tx.execute(_LIVE, {"job": name}).mappings())
    return sorted((run for run in found if not run.parent_id), key=lambda run: run.id)
