"""Store the deadlines of firings and runs, with the alerts that they have yet to raise."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NotRequired, TypedDict
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, Select, bindparam, delete, exists, func, insert, select, text, update

from chainflow.protocols.records import LogEntry, RunRecord
from chainflow.store.queries.lateness import deadline_is_missed
from chainflow.store.queries.live_runs import LIVE_IDS
from chainflow.store.queries.run_history import StepSummary
from chainflow.store.schema.alerts import IS_SPENT_UNMET, watches
from chainflow.store.schema.columns import by_key
from chainflow.store.schema.history import run_steps, runs
from chainflow.store.schema.rows import run_from_row

_ALL = select(*by_key(watches))
_IS_PENDING = watches.c.next_alert_at.is_not(None)
_MUTABLE_FIELDS = ("run_id", "alerts", "next_alert_at", "warned_at", "met_at")
# So that looking back costs the same with any history.
_MOST_SEARCHED = 20_000
_OLDEST_SEARCHED = select(func.max(watches.c.id) - _MOST_SEARCHED).correlate(None).scalar_subquery()
# The recent deadlines that are unmet, and have no alert left.
_SPENT = _ALL.where(watches.c.id > _OLDEST_SEARCHED, ~_IS_PENDING, watches.c.met_at.is_(None))
# Those too that were met late. With a bound on `due_at`, adding 0 keeps the planner on the index of just these.
_NOT_MET_IN_TIME = _ALL.where(watches.c.id + 0 > _OLDEST_SEARCHED, text(IS_SPENT_UNMET))


class PendingAlert(TypedDict):
    """This is an alert that a deadline will raise unless it is met first."""

    number: int
    # In ISO form.
    at: str
    level: Any
    to: list[str]
    start: str | None
    # The fallback takes the late run's place.
    stop: NotRequired[bool]
    message: str | None


@dataclass(kw_only=True)
class DeadlineRecord:
    """This is one deadline, of a run or of one of its steps, for one firing or one start by hand."""

    id: int = 0
    occasion: str
    step_name: str
    chain_name: str
    job_name: str | None
    params: dict[str, str]
    planned_at: datetime
    timezone: str
    due_at: datetime
    run_id: int | None = None
    alerts: list[PendingAlert]
    next_alert_at: datetime | None = None
    warn: list[str]
    warned_at: datetime | None = None
    met_at: datetime | None = None

    def local(self, moment: datetime) -> datetime:
        return moment.astimezone(ZoneInfo(self.timezone))

    def entry(self, at: datetime, operation: str, info: str) -> LogEntry:
        """Make an entry about this deadline for the audit log."""
        return LogEntry(
            at=at,
            operation=operation,
            job_name=self.job_name,
            chain_name=self.chain_name,
            run_id=self.run_id,
            step_name=self.step_name or None,
            planned_at=self.planned_at,
            info=info,
        )

    def set_alerts(self, alerts: list[PendingAlert]) -> None:
        self.alerts, self.next_alert_at = alerts, datetime.fromisoformat(alerts[0]["at"]) if alerts else None


def add(tx: Connection, deadline: DeadlineRecord) -> None:
    tx.execute(insert(watches), {name: value for name, value in vars(deadline).items() if name != "id"})


def save(tx: Connection, deadline: DeadlineRecord) -> None:
    values = {name: getattr(deadline, name) for name in _MUTABLE_FIELDS}
    tx.execute(update(watches).where(watches.c.id == deadline.id).values(values))


def get(tx: Connection, deadline_id: int) -> DeadlineRecord | None:
    return next(iter(_records(tx, _ALL.where(watches.c.id == deadline_id))), None)


def of_occasion(tx: Connection, occasion: str) -> list[DeadlineRecord]:
    return _records(tx, _ALL.where(watches.c.occasion == occasion))


def of_run(tx: Connection, run_id: int) -> list[DeadlineRecord]:
    return _records(tx, _ALL.where(watches.c.run_id == run_id))


def of_runs(tx: Connection, run_ids: Collection[int]) -> list[DeadlineRecord]:
    return _records(tx, _ALL.where(watches.c.run_id.in_(run_ids)))


def pending_without_run(tx: Connection) -> list[DeadlineRecord]:
    return [deadline for deadline in pending_without_live_run(tx) if deadline.run_id is None]


def of_live_runs(tx: Connection) -> list[DeadlineRecord]:
    return _records(tx, _ALL.where(watches.c.run_id.in_(LIVE_IDS)))


def pending_without_live_run(tx: Connection) -> list[DeadlineRecord]:
    return _records(
        tx, _ALL.where(_IS_PENDING, watches.c.run_id.is_(None) | watches.c.run_id.not_in(LIVE_IDS))
    )


def live_runs_with_deadlines(tx: Connection) -> dict[int, RunRecord]:
    has_deadline = exists().where(watches.c.run_id == runs.c.id)
    rows = tx.execute(select(runs).where(runs.c.ended_at.is_(None), has_deadline)).mappings()
    return {row["id"]: run_from_row(row) for row in rows}


def steps_with_deadlines(tx: Connection) -> dict[int, dict[str, StepSummary]]:
    """Return, for each live run, what has become of those of its steps that have a deadline."""
    step = run_steps.c
    query = select(step.run_id, step.name, *(step[field] for field in StepSummary._fields)).where(
        watches.c.run_id.in_(LIVE_IDS), step.run_id == watches.c.run_id, step.name == watches.c.step_name
    )
    found: dict[int, dict[str, StepSummary]] = {}
    for run_id, name, *summary in tx.execute(query):
        found.setdefault(run_id, {})[name] = StepSummary(*summary)
    return found


def pending(tx: Connection) -> list[DeadlineRecord]:
    """Return the deadlines that have alerts to come, the soonest first."""
    return _records(tx, _ALL.where(_IS_PENDING).order_by(watches.c.next_alert_at))


def missed(tx: Connection, since: datetime, now: datetime) -> list[DeadlineRecord]:
    """Return the latest deadline of each chain, job and step that was missed, or met late, since then."""
    query = _NOT_MET_IN_TIME.where(
        deadline_is_missed(now), func.coalesce(watches.c.met_at, watches.c.due_at) >= since
    )
    found = _records(tx, query.order_by(watches.c.due_at))
    return list(
        {
            (deadline.chain_name, deadline.job_name, deadline.step_name): deadline for deadline in found
        }.values()
    )


def spent_without_run(tx: Connection, chain_name: str) -> list[DeadlineRecord]:
    """Return the deadlines of a chain's recent firings that never ran, and that have no alert left."""
    return _records(tx, _SPENT.where(watches.c.run_id.is_(None), watches.c.chain_name == chain_name))


def alerted_early(tx: Connection, limit: datetime) -> list[DeadlineRecord]:
    """Return the deadlines of work planned up to `limit` that have no alert left, although they are due after it."""
    return _records(
        tx,
        _NOT_MET_IN_TIME.where(
            watches.c.met_at.is_(None), watches.c.planned_at <= limit, watches.c.due_at > limit
        ),
    )


def remove(tx: Connection, deadline_id: int) -> None:
    tx.execute(delete(watches).where(watches.c.id == deadline_id))


def remove_without_run(tx: Connection, occasions: Collection[str]) -> None:
    query = delete(watches).where(watches.c.occasion == bindparam("key"), watches.c.run_id.is_(None))
    tx.execute(query, [{"key": occasion} for occasion in occasions])


def ids_with_alert_due(tx: Connection, now: datetime, driver_id: str | None, most: int) -> list[int]:
    """Return the ids of the deadlines that have an alert due: those of this driver's runs, or with None all."""
    query = select(watches.c.id).where(_IS_PENDING, watches.c.next_alert_at <= now)
    if driver_id:
        query = query.where(
            select(runs.c.driver_id).filter_by(id=watches.c.run_id).scalar_subquery() == driver_id
        )
    return sorted(tx.scalars(query.order_by(watches.c.next_alert_at).limit(most)))


def _records(tx: Connection, query: Select[*tuple[Any, ...]]) -> list[DeadlineRecord]:
    return [DeadlineRecord(**row) for row in tx.execute(query).mappings()]
