"""Read what a plan starts from. There may be thousands of runs, so nothing here takes a query for each."""

from collections.abc import Collection, Iterator
from datetime import date, datetime
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Select, Text, cast, exists, func, select

from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState, StepState
from chainflow.store.queries import deadlines, run_history, run_needs
from chainflow.store.queries.deadlines import DeadlineRecord
from chainflow.store.queries.firings import Firing
from chainflow.store.queries.run_needs import NeedRecord
from chainflow.store.schema.alerts import watches
from chainflow.store.schema.catalog import chain_steps, chains, endings, firings, jobs, last_good
from chainflow.store.schema.history import instances, log, run_steps, runs
from chainflow.store.schema.workers import published

# SQLite before 3.32 takes no more than 999 values in a query.
_IDS_AT_ONCE = 500
# So that looking back for failures costs the same with any history.
_MOST_SEARCHED = 20_000
_MOST_QUEUED_FIRINGS = 2000


class ChainExtent(NamedTuple):
    """Says how far a chain's history reaches, and how large the chain is."""

    # The generation of its latest success, which no other success has, in this store or in another.
    last_success: str | None
    last_date: date | None
    steps: int


def chain_extents(tx: Connection) -> dict[str, ChainExtent]:
    """Return the extent of each chain in the catalog."""
    return {name: ChainExtent(*extent) for name, *extent in tx.execute(_extents())}


def chain_extent(tx: Connection, name: str) -> ChainExtent | None:
    row = tx.execute(_extents().where(chains.c.name == name)).first()
    return ChainExtent(*row[1:]) if row else None


def definitions_stamp(tx: Connection) -> list[str | None]:
    """Return text that changes with the last good and the published definitions, and with the anchors of jobs."""
    digests = (_joined(tx, table.c.chain_name, table.c.digest) for table in (last_good, published))
    return [*digests, jobs_stamp(tx)]


def jobs_stamp(tx: Connection) -> str | None:
    """Return text that changes with the set of jobs, and with when each was first seen."""
    return _joined(tx, jobs.c.name, jobs.c.anchor)


def _joined(tx: Connection, key: Column[str], value: Column[Any]) -> str | None:
    pairs = select((key + " " + cast(value, Text)).label("pair")).order_by(key).subquery()
    joined: str | None = tx.scalar(select(func.aggregate_strings(pairs.c.pair, "\n")))
    return joined


@cache
def _extents() -> Select[*tuple[Any, ...]]:
    successes = select(runs.c.generation).where(
        runs.c.chain_name == chains.c.name, runs.c.state == RunState.SUCCEEDED
    )
    day = instances.c.business_date
    dates = select(func.max(day)).where(instances.c.chain_name == chains.c.name, day.is_not(None))
    last_success = successes.order_by(runs.c.id.desc()).limit(1).scalar_subquery()
    steps = select(func.count()).where(chain_steps.c.chain_name == chains.c.name).scalar_subquery()
    return select(chains.c.name, last_success, dates.scalar_subquery(), steps).order_by(chains.c.name)


def change_stamp(tx: Connection) -> tuple[int | None, ...]:
    """Return something that changes whenever a run is opened, a step or a run ends, or an operator steps in."""
    latest = (select(func.max(table.c.id)).scalar_subquery() for table in (log, runs))
    return tuple(
        tx.execute(select(*latest, select(func.count()).select_from(endings).scalar_subquery())).one()
    )


def count_chains_and_due_jobs(tx: Connection, until: datetime) -> tuple[int, int]:
    due = select(func.count()).where(jobs.c.next_planned_at <= until).scalar_subquery()
    count, due_count = tx.execute(
        select(select(func.count()).select_from(chains).scalar_subquery(), due)
    ).one()
    return count, due_count


def live_run_chains(tx: Connection) -> dict[int, str]:
    """Return the chain of each outermost run that has not ended."""
    query = select(runs.c.id, runs.c.chain_name).where(
        runs.c.ended_at.is_(None), runs.c.parent_step.is_(None)
    )
    return dict(tx.execute(query).all())


def failed_run_chains(tx: Connection, since: datetime) -> dict[int, str]:
    """Return the chain of each run that has failed or was stopped since then, and whose work is still to be done.

    Without a business date, a later run of the chain counts as doing that work.
    """
    later = runs.alias()
    is_later = later.c.id > runs.c.id
    is_restarted = exists().where(later.c.instance_id == runs.c.instance_id, is_later)
    is_followed = exists().where(later.c.chain_name == runs.c.chain_name, is_later)
    has_alerts = exists().where(watches.c.run_id == runs.c.id, watches.c.next_alert_at.is_not(None))
    is_unfinished = exists().where(
        instances.c.id == runs.c.instance_id,
        instances.c.outcome.is_(None),
        instances.c.business_date.is_not(None) | ~is_followed.correlate(runs) | has_alerts.correlate(runs),
    )
    query = select(runs.c.id, runs.c.chain_name).where(
        runs.c.id > select(func.max(runs.c.id) - _MOST_SEARCHED).correlate(None).scalar_subquery(),
        runs.c.state.in_([RunState.FAILED, RunState.STOPPED]),
        runs.c.parent_step.is_(None),
        (runs.c.ended_at >= since) | has_alerts,
        is_unfinished,
        ~is_restarted,
    )
    return dict(tx.execute(query).all())


def oldest_unfinished_runs(tx: Connection, chain_names: Collection[str]) -> list[RunRecord]:
    """Return the last run of each chain's oldest instance that has neither succeeded nor been abandoned."""
    unfinished = instances.c.chain_name == chains.c.name, instances.c.outcome.is_(None)
    oldest = select(func.min(instances.c.id)).where(*unfinished).correlate(chains).scalar_subquery()
    last_run = (
        select(func.max(runs.c.id)).where(runs.c.instance_id == oldest).correlate(chains).scalar_subquery()
    )
    found = dict(tx.execute(select(chains.c.name, last_run)).all()) if chain_names else {}
    ids = [run_id for name in chain_names if (run_id := found.get(name))]
    return [run for run in runs_with_ids(tx, ids) if not run.parent_id]


def next_alerts(tx: Connection) -> dict[int, datetime]:
    """Return when the next alert is due, for each run that has one to come."""
    query = select(watches.c.run_id, func.min(watches.c.next_alert_at)).where(
        watches.c.next_alert_at.is_not(None)
    )
    return dict(tx.execute(query.group_by(watches.c.run_id)).all())


def restart_times(tx: Connection) -> dict[int, datetime]:
    """Return when a job is going to restart each failed run. One that it has yet to hear of counts as due."""
    unseen = select(runs.c.id, runs.c.ended_at).where(
        runs.c.id.in_(select(endings.c.run_id).where(endings.c.job_name == jobs.c.name, jobs.c.restarts > 0)),
        runs.c.state == RunState.FAILED,
    )
    planned = select(firings.c.run_id, firings.c.due_at).where(firings.c.due_at.is_not(None))
    return {run_id: at for query in (unseen, planned) for run_id, at in tx.execute(query) if run_id}


def queued_firings(tx: Connection) -> list[Firing]:
    """Return the firings that wait to start, the earliest first."""
    query = (
        select(firings).where(firings.c.due_at.is_not(None)).order_by(firings.c.job_name, firings.c.due_at)
    )
    rows = tx.execute(query.limit(_MOST_QUEUED_FIRINGS)).mappings()
    return [Firing(**row) for row in rows if row["run_id"] is None]


def runs_with_ids(tx: Connection, run_ids: Collection[int]) -> list[RunRecord]:
    found = (run for some in _batches(run_ids) for run in run_history.with_ids(tx, some))
    return sorted(found, key=lambda run: run.id)


def altered_runs(tx: Connection, run_ids: Collection[int]) -> set[int]:
    """Return those of the runs that have a step which is not plainly waiting to be started."""
    step = run_steps.c
    is_special = (step.state != StepState.NOT_STARTED) | step.skip | step.pause | step.pause_before
    query = select(step.run_id).distinct().where(is_special | step.held.is_not(None))
    return {run_id for some in _batches(run_ids) for run_id in tx.scalars(query.where(step.run_id.in_(some)))}


def missing_needs(tx: Connection, run_ids: Collection[int]) -> dict[int, list[NeedRecord]]:
    found: dict[int, list[NeedRecord]] = {}
    for need in (need for some in _batches(run_ids) for need in run_needs.missing_of_runs(tx, some)):
        found.setdefault(need.run_id, []).append(need)
    return found


def deadlines_of(tx: Connection, run_ids: Collection[int]) -> dict[int | None, list[DeadlineRecord]]:
    found: dict[int | None, list[DeadlineRecord]] = {}
    for deadline in (deadline for some in _batches(run_ids) for deadline in deadlines.of_runs(tx, some)):
        found.setdefault(deadline.run_id, []).append(deadline)
    return found


def _batches(run_ids: Collection[int]) -> Iterator[list[int]]:
    rest = iter(run_ids)
    while some := list(islice(rest, _IDS_AT_ONCE)):
        yield some
