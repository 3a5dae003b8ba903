"""Decide the state of each instance and each date of a chain, from what is stored and what is planned."""

import json
from collections.abc import Collection, Sequence
from datetime import date
from enum import StrEnum
from typing import Annotated, NamedTuple

from chainflow.api.serialize import Key
from chainflow.needs.instances import FurtherParams, InstanceRef
from chainflow.protocols.states import RunState
from chainflow.store.queries.instance_states import InstanceRow


class GridState(StrEnum):
    """A date is in the first of these states that any of its instances is in."""

    FAILED = "failed"
    MISSING = "missing"
    RUNNING = "running"
    WAITING = "waiting"
    ABANDONED = "abandoned"
    STALE = "stale"
    LATE = "late"
    UPCOMING = "upcoming"
    DONE = "done"
    # These two are of dates that have no instance.
    UNPLANNED = "unplanned"
    UNKNOWN = "unknown"


_RANKS = {state: rank for rank, state in enumerate(GridState)}


class GridInstance(NamedTuple):
    """Says how an instance stands, whether or not it has ever run. `late` can go with any state."""

    params: dict[str, str]
    state: GridState
    run: int | None = None
    late: bool = False


class GridCell(NamedTuple):
    """Says how one date of a chain stands. `planned` is None if the chain's planned dates are unknown."""

    date: date
    state: GridState
    planned: bool | None
    instances: list[GridInstance]


class GridRow(NamedTuple):
    """Holds a cell for each date of the grid."""

    chain: str
    cells: Annotated[list[GridCell], Key("dates")]
    # The mistake in a file that keeps its planned dates from being known.
    problem: str | None


def cell_of(day: date, planned: bool | None, instances: list[GridInstance]) -> GridCell:
    if len(instances) == 1:
        state = instances[0].state
    else:
        empty = GridState.UNKNOWN if planned is None else GridState.UNPLANNED
        state = min((each.state for each in instances), key=_RANKS.__getitem__, default=empty)
    return GridCell(day, state, planned, instances)


def rank_of(state: GridState) -> int:
    """Return a number that is the lower, the more a state calls for a look."""
    return _RANKS[state]


def state_in(cell: GridCell, wanted: InstanceRef) -> GridState:
    """Return the state of those instances of a cell that have these parameters."""
    return cell_of(
        cell.date, cell.planned, [each for each in cell.instances if wanted.matches(each.params)]
    ).state


def stored_instances(
    rows: Sequence[InstanceRow], further: Sequence[str], live_drivers: Collection[str]
) -> list[GridInstance]:
    """Describe the instances of one date. Of several with the same parameters, the latest is a redo of the rest."""
    if len(rows) == 1 and not further:
        return [GridInstance({}, _state_of(row := rows[0], live_drivers), row.run_id, row.is_late)]
    found: dict[FurtherParams, GridInstance] = {}
    for row in sorted(rows, key=lambda row: row.run_id or 0):
        identity = json.loads(row.identity)
        params = tuple((name, identity[name]) for name in further if name in identity)
        is_late = row.is_late or (params in found and found[params].late)
        state = _state_of(row._replace(is_late=is_late), live_drivers)
        found[params] = GridInstance(dict(params), state, row.run_id, is_late)
    return [found[params] for params in sorted(found)]


def is_among(wanted: InstanceRef, instances: Sequence[GridInstance]) -> bool:
    params = dict(wanted.params)
    # Equal texts are the usual case, and far quicker to find.
    return any(each.params == params for each in instances) or any(
        wanted.matches(each.params) for each in instances
    )


def _state_of(row: InstanceRow, live_drivers: Collection[str]) -> GridState:
    if row.outcome == RunState.SUCCEEDED:
        return GridState.STALE if row.is_marked_stale else GridState.LATE if row.is_late else GridState.DONE
    if row.outcome:
        return GridState.ABANDONED
    is_dead = row.driver_id is not None and row.driver_id not in live_drivers
    if is_dead or row.run_state not in (RunState.QUEUED, RunState.RUNNING):
        return GridState.FAILED
    return GridState.RUNNING if row.run_state is RunState.RUNNING else GridState.WAITING
