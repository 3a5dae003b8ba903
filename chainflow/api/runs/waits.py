"""Find the steps of a run that wait for something outside: an event, a file, a query or an approval."""

from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.protocols.event_waits import AwaitedEvent
from chainflow.protocols.states import StepState
from chainflow.store.queries import definitions, runs

MOST_WAITS = 10


class StepWait(NamedTuple):
    """This is a `wait` or `approve` step that is running."""

    run: int
    step: str
    text: str
    # The words of the command that sends its event, or shows its approval.
    remedy: tuple[str, ...]


def waits_of(tx: Connection, context: Context, run_id: int) -> list[StepWait]:
    """Return the first waits of a live run, and of the runs nested in it."""
    if (run := runs.get(tx, run_id)) is None or run.ended_at or not run.started_at:
        return []
    if not context.permissions.sees(run.chain_name):
        return []
    found = []
    if running := [
        step for step in runs.steps_of(tx, run.id) if step.state is StepState.RUNNING and step.note
    ]:
        chain = definitions.pinned(tx, run.digest)
        for step in running:
            if wait := chain.steps[step.part_of or step.name].wait:
                remedy = _sending_command(AwaitedEvent.from_note(str(step.note))) if wait.event else ()
                found.append(StepWait(run.id, step.name, str(step.note), remedy))
            elif chain.steps[step.part_of or step.name].approve:
                found.append(StepWait(run.id, step.name, str(step.note), ("approve", str(run.id), step.name)))
    for child in runs.children(tx, run.id):
        if not child.ended_at and len(found) < MOST_WAITS:
            found += waits_of(tx, context, child.id)
    return found[:MOST_WAITS]


def _sending_command(event: AwaitedEvent) -> tuple[str, ...]:
    return "event", event.name, *(("--key", event.key) if event.key else ())
