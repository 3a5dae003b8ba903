"""Read past runs. Each query is bounded and follows an index, so the length of the history does not matter."""

import heapq
import random
from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    ScalarSelect,
    Text,
    bindparam,
    cast,
    exists,
    func,
    select,
)

from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState, StepState
from chainflow.store.queries.runs import is_of_chains
from chainflow.store.schema.catalog import chains
from chainflow.store.schema.history import instances, run_steps, runs
from chainflow.store.schema.rows import run_from_row

_BETWEEN = select(runs.c.id, runs.c.planned_at).where(
    runs.c.chain_name == bindparam("chain"), runs.c.id > bindparam("after"), runs.c.id < bindparam("before")
)
_FIRST_BETWEEN, _LAST_BETWEEN = (_BETWEEN.order_by(by).limit(1) for by in (runs.c.id, runs.c.id.desc()))


class StepSummary(NamedTuple):
    """A summary says what became of one step in one run."""

    state: StepState
    started_at: datetime | None
    ended_at: datetime | None
    kept_from: int | None


class StepTiming(NamedTuple):
    """A timing says how long one step took in one run, and how it ended."""

    run_id: int
    name: str
    state: StepState
    error_code: int | None
    exit_status: str | None
    attempts: int
    epoch: str | None
    started_at: datetime
    ended_at: datetime | None
    counters: dict[str, int] | None


class UnmendedFailure(NamedTuple):
    """This names the last run of an instance that still has to be restarted or abandoned."""

    run_id: int
    chain: str
    state: RunState
    identity: dict[str, str]


class LatestResult(NamedTuple):
    """A result says how a chain's latest finished run ended, and when its latest success began and ended."""

    chain: str
    state: RunState | None
    success_started_at: datetime | None
    success_ended_at: datetime | None


def latest_results(tx: Connection) -> list[LatestResult]:
    """Return a result for each chain in the catalog."""

    def newest(column: Column[Any], condition: ColumnElement[bool]) -> ScalarSelect[Any]:
        of_chain = select(column).where(runs.c.chain_name == chains.c.name, condition)
        return of_chain.order_by(runs.c.id.desc()).limit(1).scalar_subquery()

    has_succeeded = runs.c.state == RunState.SUCCEEDED
    state = newest(runs.c.state, runs.c.ended_at.is_not(None))
    query = select(
        chains.c.name, state, newest(runs.c.started_at, has_succeeded), newest(runs.c.ended_at, has_succeeded)
    )
    return [LatestResult(*row) for row in tx.execute(query.order_by(chains.c.name))]


def runs_before(
    tx: Connection, before: int | None, count: int, *, chain: str | None = None, job: str | None = None
) -> list[RunRecord]:
    """Return the newest runs before this id, newest first: the job's own, the chain's, or else all."""
    query = select(runs).order_by(runs.c.id.desc()).limit(count)
    if before is not None:
        query = query.where(runs.c.id < before)
    if job:
        query = query.where(runs.c.job_name == job, runs.c.parent_step.is_(None))
    elif chain:
        query = query.where(runs.c.chain_name == chain)
    return [run_from_row(row) for row in tx.execute(query).mappings()]


def with_ids(tx: Connection, run_ids: Collection[int]) -> list[RunRecord]:
    query = select(runs).where(runs.c.id.in_(run_ids))
    return [run_from_row(row) for row in tx.execute(query).mappings()] if run_ids else []


def sample_before(tx: Connection, newest: RunRecord, count: int) -> list[RunRecord]:
    """Return up to `count` earlier runs of the same chain, spread over all of its past.

    The widest gap between the runs found so far is split again and again, with a look or two into the index.
    """

    def find(after: int, before: int, *, last: bool = False) -> tuple[int, datetime] | None:
        values = {"chain": newest.chain_name, "after": after, "before": before}
        row = tx.execute(_LAST_BETWEEN if last else _FIRST_BETWEEN, values).first()
        return (row.id, row.planned_at) if row else None

    if not (oldest := find(0, newest.id)):
        return []
    # Splitting off the middle keeps the sample from falling in step with the days of the week.
    chance, found, gaps = random.Random(0), [oldest[0]], [(0.0, oldest, (newest.id, newest.planned_at))]
    seconds, ids = abs((newest.planned_at - oldest[1]).total_seconds()) + 1, newest.id - oldest[0]
    while gaps and len(found) < count:
        _, low, high = heapq.heappop(gaps)
        cut = low[0] + int((high[0] - low[0]) * chance.uniform(0.3, 0.7))
        if middle := find(cut, high[0]) or find(low[0], cut + 1, last=True):
            found.append(middle[0])
            for start, end in ((low, middle), (middle, high)):
                # Ids count too, since a backfill may lie between two runs of one day.
                width = abs((end[1] - start[1]).total_seconds()) / seconds + (end[0] - start[0]) / ids / 4
                heapq.heappush(gaps, (-width, start, end))
    return with_ids(tx, found)


def last_ended(tx: Connection, count: int, chains: Collection[str] | None = None) -> list[RunRecord]:
    """Return the newest outermost runs that have ended, newest first."""
    query = select(runs).where(runs.c.parent_id.is_(None), runs.c.ended_at.is_not(None), is_of_chains(chains))
    return [run_from_row(row) for row in tx.execute(query.order_by(runs.c.id.desc()).limit(count)).mappings()]


def unmended_failures(
    tx: Connection, since: datetime, chains: Collection[str] | None
) -> list[UnmendedFailure]:
    """Return the runs that failed or were stopped, and have been neither restarted nor abandoned, newest first.

    Once a later run of its chain has ended, a run counts only if it has an identity and ended `since` then. With no
    identity, any later run has done the same work.
    """
    own, later = runs.alias(), runs.alias()
    last_run = select(func.max(own.c.id)).where(own.c.instance_id == instances.c.id).correlate(instances)
    is_followed = exists().where(
        later.c.chain_name == runs.c.chain_name, later.c.id > runs.c.id, later.c.ended_at.is_not(None)
    )
    has_identity = cast(instances.c.identity, Text) != "{}"
    # In two steps, so that the planner starts from the index of unfinished instances.
    unfinished = (
        select(last_run.scalar_subquery()).select_from(instances).where(instances.c.outcome.is_(None))
    )
    query = (
        select(runs.c.id, runs.c.chain_name, runs.c.state, instances.c.identity)
        .join_from(runs, instances, instances.c.id == runs.c.instance_id)
        .where(runs.c.id.in_(unfinished.correlate(None)), runs.c.ended_at.is_not(None))
        .where(instances.c.parent_id.is_(None), (has_identity & (runs.c.ended_at > since)) | ~is_followed)
    )
    found = (UnmendedFailure(*row) for row in tx.execute(query))
    return sorted((each for each in found if chains is None or each.chain in chains), reverse=True)


def step_summaries(
    tx: Connection, run_ids: Collection[int], steps: Collection[str]
) -> dict[tuple[int, str], StepSummary]:
    """Return the summaries of these steps in these runs, by run id and step name."""
    step = run_steps.c
    query = select(step.run_id, step.name, *(step[field] for field in StepSummary._fields)).where(
        step.run_id.in_(run_ids), step.name.in_(steps)
    )
    return {(run_id, name): StepSummary(*rest) for run_id, name, *rest in tx.execute(query)}


def step_timings(tx: Connection, run_ids: Collection[int]) -> list[StepTiming]:
    """Return the timings of the steps that had an attempt, oldest run first. Parts are left out."""
    query = select(*(run_steps.c[name] for name in StepTiming._fields)).where(
        run_steps.c.run_id.in_(run_ids), run_steps.c.part_of.is_(None), run_steps.c.attempts > 0
    )
    return [StepTiming(*row) for row in tx.execute(query.order_by(run_steps.c.run_id))]
