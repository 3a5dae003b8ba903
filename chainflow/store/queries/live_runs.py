"""Count and pick the runs that have not ended. There may be thousands, so nothing here takes a query for each."""

from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, Text, case, cast, exists, func, select

from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import COMPLETED, RunState, StepState
from chainflow.store.queries.runs import is_of_chains
from chainflow.store.schema.history import attempts, run_steps, runs
from chainflow.store.schema.rows import run_from_row

_IS_LIVE = runs.c.ended_at.is_(None)
# To ask for these keeps the planner on the index of live runs, however long the history is.
LIVE_IDS = select(runs.c.id).where(_IS_LIVE).correlate(None)
_IS_OPEN_ATTEMPT = (attempts.c.run_id == runs.c.id) & attempts.c.ended_at.is_(None)
# Only an attempt in a process has a log.
_IS_AT_WORK = exists().where(_IS_OPEN_ATTEMPT, attempts.c.log.is_not(None))
# An open attempt has an error only while it waits for a query that fails.
_HAS_WAIT_ERROR = exists().where(_IS_OPEN_ATTEMPT, attempts.c.error.is_not(None))


class Trouble(StrEnum):
    """These are the reasons for which a live run needs a person, the most pressing first."""

    RULE_ERROR = "RULE_ERROR"
    WAIT_ERROR = "WAIT_ERROR"
    STALLED = "CHAIN_STALLED"
    DEAD = "DEAD"
    NO_SCHEDULER = "QUEUED"


class LiveDrivers(NamedTuple):
    """Says which drivers are alive, which the store alone cannot tell."""

    ids: Collection[str]
    has_scheduler: bool


class RunCount(NamedTuple):
    """Counts the live runs of one chain that are in one condition. The state may be DEAD."""

    chain: str
    state: str
    trouble: Trouble | None
    runs: int


class StepProgress(NamedTuple):
    """Says how many of a run's steps have completed, how many there are, and which are under way."""

    done: int
    total: int
    under_way: list[str]


def shown_state(drivers: LiveDrivers) -> ColumnElement[str]:
    """Select the state in which a run is shown: the one that is stored, or DEAD."""
    return case((_is_dead(drivers), "DEAD"), else_=cast(runs.c.state, Text))


def is_shown_as(state: str, drivers: LiveDrivers) -> ColumnElement[bool]:
    """Select the runs that are shown in a state. Those that have not ended are found by their index."""
    if state in (RunState.SUCCEEDED, RunState.FAILED, RunState.STOPPED):
        return runs.c.state == state
    return runs.c.id.in_(LIVE_IDS) & (shown_state(drivers) == state)


def count(tx: Connection, drivers: LiveDrivers) -> list[RunCount]:
    each = select(runs.c.chain_name, shown_state(drivers).label("state"), _trouble(drivers).label("trouble"))
    live = each.where(runs.c.id.in_(LIVE_IDS)).subquery()
    rows = tx.execute(select(*live.c, func.count().label("runs")).group_by(*live.c))
    return [
        RunCount(row.chain_name, row.state, row.trouble and Trouble(row.trouble), row.runs) for row in rows
    ]


def dead_among(tx: Connection, drivers: LiveDrivers, run_ids: Collection[int]) -> set[int]:
    return set(tx.scalars(LIVE_IDS.where(_is_dead(drivers)))).intersection(run_ids)


def count_live(tx: Connection) -> int:
    return tx.execute(select(func.count()).where(_IS_LIVE)).scalar_one()


def pick(
    tx: Connection, drivers: LiveDrivers, most: int | None, chains: Collection[str] | None = None
) -> list[tuple[RunRecord, Trouble | None]]:
    """Return so many live runs, or all, in order. Those in trouble are picked first, and then those at work."""
    trouble = _trouble(drivers)
    rank = case({each.value: rank for rank, each in enumerate(Trouble)}, value=trouble, else_=len(Trouble))
    first = (
        select(runs.c.id)
        .where(_IS_LIVE, is_of_chains(chains))
        .order_by(rank, ~_IS_AT_WORK, runs.c.waits_for.is_not(None), runs.c.id)
        .limit(most)
    )
    picked = LIVE_IDS if most is None and chains is None else first.correlate(None)
    rows = tx.execute(select(runs, trouble).where(runs.c.id.in_(picked)).order_by(runs.c.id)).all()
    names = runs.c.keys()
    return [(run_from_row(dict(zip(names, row, strict=False))), row[-1] and Trouble(row[-1])) for row in rows]


def at_work(tx: Connection) -> set[int]:
    """Return the runs that have a step in a process, and those that they are nested in."""
    working = select(runs.c.id, runs.c.parent_id).where(_IS_LIVE, _IS_AT_WORK).cte(recursive=True)
    working = working.union(select(runs.c.id, runs.c.parent_id).where(runs.c.id == working.c.parent_id))
    return set(tx.scalars(select(working.c.id)))


def progress(
    tx: Connection, of: Collection[RunRecord], ids: Collection[int] | None
) -> dict[int, StepProgress]:
    """Return the progress of these runs. `ids` has their ids, or is None if they are all that are live."""
    step = run_steps.c
    # Runs of one definition have the same steps in the same positions.
    names = {digest: _step_names(tx, run_id) for digest, run_id in {run.digest: run.id for run in of}.items()}
    under_way = func.aggregate_strings(
        case((step.state.not_in(sorted(COMPLETED)), cast(step.position, Text))), " "
    )
    query = select(step.run_id, func.count(), under_way).where(
        step.run_id.in_(LIVE_IDS if ids is None else ids),
        step.state != StepState.NOT_STARTED,
        step.part_of.is_(None),
    )
    begun = {run_id: (number, text or "") for run_id, number, text in tx.execute(query.group_by(step.run_id))}
    found = {}
    for run in of:
        (number, text), name_at = begun.get(run.id, (0, "")), names[run.digest]
        active = [name_at[position] for position in sorted(map(int, text.split()))]
        found[run.id] = StepProgress(number - len(active), len(name_at), active)
    return found


def steps_without_a_slot(tx: Connection, ids: Collection[int] | None) -> dict[int, list[str]]:
    """Return the steps that are ready to begin, of those of the runs that have no step running."""
    step = run_steps.c
    idle: Select[tuple[int]] = LIVE_IDS.where(
        runs.c.state == RunState.RUNNING, ~exists().where(_IS_OPEN_ATTEMPT)
    )
    query = select(step.run_id, step.name).where(
        step.run_id.in_(idle if ids is None else idle.where(runs.c.id.in_(ids))),
        step.state == StepState.SCHEDULED,
        step.due_at.is_(None),
    )
    found: dict[int, list[str]] = {}
    for run_id, name in tx.execute(query.order_by(step.run_id, step.position)):
        found.setdefault(run_id, []).append(name)
    return found


def paused(tx: Connection) -> set[int]:
    """Return the stalled runs that have a PAUSED step."""
    is_paused = exists().where(run_steps.c.run_id == runs.c.id, run_steps.c.state == StepState.PAUSED)
    return set(tx.scalars(LIVE_IDS.where(runs.c.state == RunState.CHAIN_STALLED, is_paused)))


def wait_error(tx: Connection, run_id: int) -> str:
    """Say what is wrong with a run whose trouble is WAIT_ERROR."""
    query = select(attempts.c.step_name, attempts.c.error).filter_by(run_id=run_id, ended_at=None)
    failing = tx.execute(query.where(attempts.c.error.is_not(None)).order_by(attempts.c.step_name).limit(3))
    return "; ".join(f"the query that {step} waits for fails: {error}" for step, error in failing)


def _step_names(tx: Connection, run_id: int) -> dict[int, str]:
    query = select(run_steps.c.position, run_steps.c.name).filter_by(run_id=run_id, part_of=None)
    return dict(tx.execute(query).all())


def _is_dead(drivers: LiveDrivers) -> ColumnElement[bool]:
    return runs.c.driver_id.is_not(None) & runs.c.driver_id.not_in(drivers.ids)


def _trouble(drivers: LiveDrivers) -> ColumnElement[str]:
    """Select a run's trouble. A nested run's stall or death shows in the outermost, which is the one to act on."""
    is_queued = (runs.c.state == RunState.QUEUED) & runs.c.driver_id.is_(None) & runs.c.waits_for.is_(None)
    is_left = is_queued & (not drivers.has_scheduler)
    error = case(
        (runs.c.rule_error.is_not(None), Trouble.RULE_ERROR.value),
        (_HAS_WAIT_ERROR, Trouble.WAIT_ERROR.value),
    )
    return case(
        (runs.c.parent_id.is_not(None), error),
        (_is_dead(drivers), Trouble.DEAD.value),
        (runs.c.state == RunState.CHAIN_STALLED, Trouble.STALLED.value),
        (is_left, Trouble.NO_SCHEDULER.value),
        else_=error,
    )
