"""Find out why an instance is late: follow the need that it waited for longest, up to a run that waited for none."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.needs.instances import InstanceRef
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries import deadlines, run_history, run_needs, runs

MOST_FOLLOWED = 10
# Of the runs that met one run's needs. An old SQLite takes 999 parameters.
_MOST_COMPARED = 900


class DelayLink(NamedTuple):
    """Says how an instance spent its time, from when it was planned until its first success."""

    instance: InstanceRef
    run: int
    planned: datetime
    started: datetime | None
    succeeded: datetime | None
    # Its runs that ended without success before that.
    failures: int


class Delay(NamedTuple):
    """Holds a missed deadline. Its links begin with the late instance, and each waited for the next."""

    due: datetime | None
    links: list[DelayLink]


def trace_delay(tx: Connection, context: Context, instance: InstanceRef, history: list[RunRecord]) -> Delay:
    """Explain a late instance from its runs, the oldest first. What has been purged is left out."""
    whole = (each for each in deadlines.of_runs(tx, [run.id for run in history]) if not each.step_name)
    due, links = min((each.due_at for each in whole), default=None), list[DelayLink]()
    while history and len(links) < MOST_FOLLOWED:
        success = next((run for run in history if run.state is RunState.SUCCEEDED), None)
        last = success or history[-1]
        first = next((run for run in history if run.started_at), last)
        failures = sum(bool(run.ended_at) for run in history if run.id <= last.id and run is not success)
        ended = success.ended_at if success else None
        links.append(DelayLink(instance, last.id, first.planned_at, first.started_at, ended, failures))
        if (awaited := _awaited_longest(tx, first)) is None or not context.permissions.sees(awaited[0].chain):
            break
        instance, history = awaited
    return Delay(due, links)


def _awaited_longest(tx: Connection, run: RunRecord) -> tuple[InstanceRef, list[RunRecord]] | None:
    """Return the need that was met last, with the runs that led to that, if it held the run past its planned time."""
    met = {need.met_by: need.needed for need in run_needs.of_run(tx, run.id) if need.met_by}
    if not (met and run.started_at):
        return None
    newest = sorted(met)[-_MOST_COMPARED:]
    last = max(
        run_history.with_ids(tx, newest), key=lambda each: each.ended_at or each.planned_at, default=None
    )
    if last is None or last.ended_at is None or last.ended_at <= run.planned_at:
        return None
    history = [each for each in runs.of_instance(tx, last.instance_id) if each.id <= last.id]
    # If it was a redo that was waited for, the earlier success has no part in the delay.
    earlier = max((each.id for each in history[:-1] if each.state is RunState.SUCCEEDED), default=0)
    return met[last.id], [each for each in history if each.id > earlier]
