"""Store runs, their steps and their attempts."""

import sys
from collections.abc import Collection, Iterator
from dataclasses import fields
from datetime import datetime
from types import SimpleNamespace
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Result,
    Select,
    bindparam,
    func,
    insert,
    select,
    true,
    update,
)

from chainflow.protocols.records import AttemptRecord, RestartOverrides, RunRecord, StepRecord
from chainflow.protocols.states import RunState, StepState
from chainflow.store.backends.base import insert_and_get_id
from chainflow.store.backends.prepared import PreparedStatement
from chainflow.store.schema.columns import is_among
from chainflow.store.schema.history import attempts, definitions, run_steps, runs
from chainflow.store.schema.rows import (
    STEP_COLUMNS,
    options_column,
    rule_error_column,
    run_from_row,
    run_to_row,
    step_from_row,
)

_KEYS_OF_OVERRIDES = {field.name for field in fields(RestartOverrides)}
_STEP_KEYS = ("run_id", "name", "position", "part_of", "part")
_RUN_CHANGES = (
    *("driver_id", "state", "closing_as", "error_code", "exit_status", "reason", "facts"),
    *("started_at", "ended_at", "rule_error", "waits_for", "wait_until"),
)
_THE_RUN = update(runs).where(runs.c.id == bindparam("run"))
_THE_STEP = update(run_steps).filter_by(run_id=bindparam("run"), name=bindparam("step"))
_THE_ATTEMPT = update(attempts).filter_by(
    run_id=bindparam("run"), step_name=bindparam("step"), number=bindparam("attempt")
)
_FENCE = PreparedStatement(
    _THE_RUN.where(runs.c.driver_id == bindparam("owner")).values(reason=runs.c.reason),
    (),
    run="id",
    owner="owner",
)
_SAVE_RUN = PreparedStatement(
    _THE_RUN, _RUN_CHANGES, run="id", closing_as="pending_final_state", rule_error=rule_error_column
)
_ADD_STEP = PreparedStatement(insert(run_steps), run_steps.c.keys(), **STEP_COLUMNS)
_SAVE_STEP = PreparedStatement(
    _THE_STEP,
    [column.name for column in run_steps.c if column.name not in _STEP_KEYS],
    run="run_id",
    step="name",
    **{name: compute for name, compute in STEP_COLUMNS.items() if name not in _STEP_KEYS},
)
_ADD_ATTEMPT = PreparedStatement(insert(attempts), attempts.c.keys())
_END_ATTEMPT = PreparedStatement(
    _THE_ATTEMPT,
    ("state", "error_code", "error", "ended_at"),
    run="run_id",
    step="step_name",
    attempt="number",
)
# Built once too, since every firing needs them, and building one takes longer than running it.
_ADD_RUN = insert(runs)
_GET = select(runs).where(runs.c.id == bindparam("run"))
# Thousands of runs may wait for their needs. This lets the index pass them over.
IS_ACTIVE = runs.c.ended_at.is_(None) & runs.c.waits_for.is_(None)
_ACTIVE = select(runs).where(IS_ACTIVE)
_ACTIVE_IDS = select(runs.c.id).where(IS_ACTIVE)
# By `parent_step`, which has no index that could tempt the planner.
_OUTERMOST_IDS = _ACTIVE_IDS.where(runs.c.parent_step.is_(None))
_QUEUED_IDS = _OUTERMOST_IDS.where(runs.c.driver_id.is_(None), runs.c.state == RunState.QUEUED)
_NEXT_OWNER = select(func.min(runs.c.driver_id)).where(IS_ACTIVE, runs.c.driver_id > bindparam("after"))
# An outermost run that no driver has yet taken up.
IS_UNSTARTED = (
    runs.c.ended_at.is_(None)
    & runs.c.started_at.is_(None)
    & runs.c.driver_id.is_(None)
    & runs.c.parent_step.is_(None)
)
_WAITING_FOR_TURN = select(runs).where(runs.c.waits_for == "turn")
_TURN_OF_INSTANCE = _WAITING_FOR_TURN.where(
    runs.c.instance_id == bindparam("instance"), runs.c.ended_at.is_(None)
)
_TURN_OF_JOB = (
    _WAITING_FOR_TURN.where(runs.c.job_name == bindparam("job")).order_by(runs.c.planned_at).limit(1)
)
_OVERDUE_IDS = select(runs.c.id).where(runs.c.wait_until <= bindparam("now")).order_by(runs.c.wait_until)
_HAND_OVER = _THE_RUN.where(
    runs.c.ended_at.is_(None), runs.c.driver_id.is_not_distinct_from(bindparam("owner"))
)
_RUNS_SO_FAR = select(runs.c.id).where(
    runs.c.instance_id == bindparam("instance"), runs.c.id <= bindparam("run")
)
_CHILDREN_SO_FAR = select(runs).where(runs.c.parent_id.in_(_RUNS_SO_FAR.correlate(None))).order_by(runs.c.id)
_STEPS = select(run_steps).where(run_steps.c.run_id == bindparam("run")).order_by(run_steps.c.position)
_STEP = select(run_steps).filter_by(run_id=bindparam("run"), name=bindparam("step"))
_ATTEMPTS = (
    select(attempts)
    .where(attempts.c.run_id == bindparam("run"))
    .order_by(attempts.c.started_at, attempts.c.step_name, attempts.c.number)
)
_LIVE_ATTEMPTS = _ATTEMPTS.where(attempts.c.ended_at.is_(None))


def add(tx: Connection, run: RunRecord, steps: Collection[StepRecord]) -> None:
    """Store a new run, and give it and its steps its id."""
    run.id = insert_and_get_id(tx, _ADD_RUN, run_to_row(run))
    for step in steps:
        step.run_id = run.id
    add_steps(tx, steps)


def add_steps(tx: Connection, steps: Collection[StepRecord]) -> None:
    _ADD_STEP.run(tx, steps)


def fence(tx: Connection, run_id: int, driver_id: str) -> bool:
    """Return whether the driver still owns the run. As an update, this also locks the row until the commit."""
    return _FENCE.run(tx, [SimpleNamespace(id=run_id, owner=driver_id)]) == 1


def change_owner(tx: Connection, run: RunRecord, driver_id: str | None) -> bool:
    """Change a live run's owner, unless somebody else has done so since the record was read."""
    if tx.execute(_HAND_OVER, {"run": run.id, "owner": run.driver_id, "driver_id": driver_id}).rowcount != 1:
        return False
    run.driver_id = driver_id
    return True


def save(tx: Connection, run: RunRecord) -> None:
    _SAVE_RUN.run(tx, [run])


def save_request(tx: Connection, run: RunRecord) -> None:
    """Save the definition and the options of a run, which can change until it starts."""
    tx.execute(_THE_RUN, {"run": run.id, "digest": run.digest, "options": options_column(run)})


def save_steps(tx: Connection, steps: Collection[StepRecord]) -> None:
    _SAVE_STEP.run(tx, steps)


def save_attempts(tx: Connection, ended: Collection[AttemptRecord], begun: Collection[AttemptRecord]) -> None:
    _END_ATTEMPT.run(tx, ended)
    _ADD_ATTEMPT.run(tx, begun)


def get(tx: Connection, run_id: int) -> RunRecord | None:
    return next(iter(_runs(tx, _GET, run=run_id)), None)


def owners(tx: Connection) -> list[str]:
    """Return the ids of the drivers that own a live run, with one look into the index for each."""
    found = [""]
    while owner := tx.scalar(_NEXT_OWNER, {"after": found[-1]}):
        found.append(owner)
    return found[1:]


def ids_owned_by(tx: Connection, driver_id: str) -> set[int]:
    return set(tx.scalars(_ACTIVE_IDS.where(runs.c.driver_id == driver_id)))


def ids_queued_or_owned_by(tx: Connection, driver_ids: Collection[str]) -> list[int]:
    """Return the outermost runs that are queued with no driver, or that one of these drivers owns."""
    owned = (_OUTERMOST_IDS.where(runs.c.driver_id == owner) for owner in driver_ids)
    return sorted(run_id for query in (_QUEUED_IDS, *owned) for run_id in tx.scalars(query))


def live_since(tx: Connection, first_id: int) -> dict[int, bool]:
    """Return the ids of the runs from this one on that have not ended, each with whether it has `waits_for` set."""
    # Adding 0 keeps the planner on the index of live runs.
    query = select(runs.c.id, runs.c.waits_for).where(runs.c.ended_at.is_(None), runs.c.id + 0 >= first_id)
    return {run_id: waits_for is not None for run_id, waits_for in tx.execute(query)}


def other_under_way(tx: Connection, run: RunRecord) -> RunRecord | None:
    """Return the oldest other run of the same chain that has started and not ended."""
    # Joining '' to the name keeps the planner on the index of live runs, and off that of the chain's whole history.
    query = _ACTIVE.where(runs.c.chain_name + "" == run.chain_name, runs.c.id != run.id)
    # Thousands of a serial chain's runs can have a driver and be held back, so only one with needs looks at those.
    has_started = runs.c.started_at.is_not(None)
    found = _runs(
        tx, query.where(has_started | runs.c.driver_id.is_not(None) if run.options.turn else has_started)
    )
    # One that takes turns starts as it is adopted, although that is saved only at the end of the tick.
    under_way = (other for other in found if other.started_at or other.options.turn)
    return min(under_way, key=lambda other: other.id, default=None)


def unstarted(tx: Connection, *, also_waiting: bool) -> list[RunRecord]:
    """Return the outermost runs that no driver has yet taken up, with or without those that may not be."""
    return _runs(tx, (select(runs) if also_waiting else _ACTIVE).where(IS_UNSTARTED))


def waiting_for_turn(tx: Connection, instance_id: int) -> RunRecord | None:
    """Return the instance's run, if all that it waits for is its turn."""
    return next(iter(_runs(tx, _TURN_OF_INSTANCE, instance=instance_id)), None)


def next_in_turn(tx: Connection, job: str) -> RunRecord | None:
    """Return the earliest of the job's runs that wait only for their turn."""
    return next(iter(_runs(tx, _TURN_OF_JOB, job=job)), None)


def overdue_ids(tx: Connection, now: datetime, most: int) -> list[int]:
    """Return some of the runs that have waited for a need past its timeout."""
    return list(tx.scalars(_OVERDUE_IDS.limit(most), {"now": now}))


def started_for_jobs(tx: Connection) -> list[tuple[int, str, datetime]]:
    """Return the id, the job and the start of each live outermost run that has a job and has started."""
    query = _OUTERMOST_IDS.add_columns(runs.c.job_name, runs.c.started_at).where(
        runs.c.started_at.is_not(None)
    )
    return [(run_id, job, started_at) for run_id, job, started_at in tx.execute(query) if job]


def live_children(tx: Connection, run_id: int) -> list[RunRecord]:
    return [run for run in children(tx, run_id) if run.ended_at is None]


def children(tx: Connection, run_id: int) -> list[RunRecord]:
    return _runs(tx, select(runs).where(runs.c.parent_id == run_id).order_by(runs.c.id))


def children_so_far(tx: Connection, run: RunRecord) -> list[RunRecord]:
    """Return the runs nested in this run and in the earlier runs of its instance, the oldest first."""
    return _runs(tx, _CHILDREN_SO_FAR, instance=run.instance_id, run=run.id)


def of_instance(tx: Connection, instance_id: int) -> list[RunRecord]:
    return _runs(tx, select(runs).where(runs.c.instance_id == instance_id).order_by(runs.c.id))


def nested(tx: Connection, chain_name: str) -> list[RunRecord]:
    """Return every run of the chain that was started by a step of another."""
    return _runs(tx, select(runs).where(runs.c.chain_name == chain_name, runs.c.parent_step.is_not(None)))


def parent_digest(tx: Connection, run: RunRecord) -> str:
    return str(tx.execute(select(runs.c.digest).where(runs.c.id == run.parent_id)).scalar_one())


def runs_with_attempts(tx: Connection, run_ids: Collection[int]) -> dict[str, set[int]]:
    """Return, for each step, those of the runs in which it had an attempt."""
    tried: dict[str, set[int]] = {}
    query = select(attempts.c.step_name, attempts.c.run_id).where(attempts.c.run_id.in_(list(run_ids)))
    for step, run_id in tx.execute(query):
        tried.setdefault(step, set()).add(run_id)
    return tried


class PoolHolder(NamedTuple):
    """This is a live attempt that holds a place in a pool."""

    pool: str
    run_id: int
    step: str
    driver_id: str | None


def pool_holders(tx: Connection) -> list[PoolHolder]:
    query = select(attempts.c.pool, attempts.c.run_id, attempts.c.step_name, runs.c.driver_id)
    holding = attempts.c.ended_at.is_(None), attempts.c.pool.is_not(None)
    return [PoolHolder(*row) for row in tx.execute(query.join_from(attempts, runs).where(*holding))]


def latest(tx: Connection, count: int = 1, **equal: object) -> list[RunRecord]:
    """Return the newest runs whose columns have these values, newest first."""
    return _runs(tx, select(runs).filter_by(**equal).order_by(runs.c.id.desc()).limit(count))


def last_outermost(tx: Connection, chains: Collection[str] | None) -> RunRecord | None:
    query = select(runs).where(runs.c.parent_id.is_(None), is_of_chains(chains))
    return next(iter(_runs(tx, query.order_by(runs.c.id.desc()).limit(1))), None)


def steps_of(tx: Connection, run_id: int) -> list[StepRecord]:
    steps = [step_from_row(row) for row in _as_dicts(tx.execute(_STEPS, {"run": run_id}))]
    # A `chain` step keeps its overrides in the column `context`, and only the definition says which steps those are.
    if alike := [step for step in steps if step.context and step.context.keys() == _KEYS_OF_OVERRIDES]:
        children = tx.scalar(
            select(definitions.c.children).join_from(runs, definitions).where(runs.c.id == run_id)
        )
        for step in alike:
            if (step.part_of or step.name) in children:
                step.context, step.nested_overrides = None, RestartOverrides(**step.context or {})
    return steps


def running_steps_noted(tx: Connection, prefix: str) -> list[tuple[int, str, str]]:
    """Return the run, the name and the note of each running step whose note begins so."""
    query = select(run_steps.c.run_id, run_steps.c.name, run_steps.c.note).where(
        run_steps.c.run_id.in_(select(runs.c.id).where(runs.c.ended_at.is_(None))),
        run_steps.c.state == StepState.RUNNING,
        run_steps.c.note.startswith(prefix),
    )
    return [(run, name, note) for run, name, note in tx.execute(query.order_by(run_steps.c.run_id))]


def get_step(tx: Connection, run_id: int, name: str) -> StepRecord:
    return step_from_row(tx.execute(_STEP, {"run": run_id, "step": name}).mappings().one())


def state_of(tx: Connection, run_id: int, step: str) -> StepState:
    query = select(run_steps.c.state).where(run_steps.c.run_id == run_id, run_steps.c.name == step)
    return StepState(tx.execute(query).scalar_one())


def attempts_of(tx: Connection, run_id: int, *, only_live: bool = False) -> list[AttemptRecord]:
    found = tx.execute(_LIVE_ATTEMPTS if only_live else _ATTEMPTS, {"run": run_id})
    return [AttemptRecord(**row) for row in _as_dicts(found)]


def succeeded_steps(tx: Connection, run_ids: Collection[int], steps: Collection[str]) -> dict[str, int]:
    """Return those of the steps that one of the runs counts as having succeeded, each with such a run."""
    query = select(run_steps.c.name, run_steps.c.run_id).where(
        run_steps.c.run_id.in_(list(run_ids)),
        run_steps.c.name.in_(steps),
        run_steps.c.state == StepState.SUCCEEDED,
        ~run_steps.c.skip,
    )
    return {row.name: row.run_id for row in tx.execute(query)}


def _runs(tx: Connection, query: Select[*tuple[Any, ...]], **values: object) -> list[RunRecord]:
    return [run_from_row(row) for row in tx.execute(query, values).mappings()]


def _as_dicts(result: Result[*tuple[Any, ...]]) -> Iterator[dict[str, Any]]:
    """Yield many rows for use as keyword arguments, which Python matches far sooner if their names are interned."""
    names = [sys.intern(str(name)) for name in result.keys()]  # noqa: SIM118
    return (dict(zip(names, row, strict=True)) for row in result.all())


def is_of_chains(names: Collection[str] | None) -> ColumnElement[bool]:
    """Select the runs of these chains or, with None, of any."""
    return true() if names is None else is_among(runs.c.chain_name, names)
