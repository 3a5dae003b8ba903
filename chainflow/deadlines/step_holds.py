"""Say what can hold a step up for an unknown time, and how many slots it takes meanwhile."""

from collections.abc import Sequence

from chainflow.deadlines.projection import ParallelLimits
from chainflow.definitions.steps import Step
from chainflow.planning.network import Hold, HoldKind
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import COMPLETED, StepState


def unknown_duration(step: str) -> Hold:
    return Hold(HoldKind.UNKNOWN_DURATION, f"has no known duration for its step {step}")


def wait_hold(step: str, definition: Step, *, is_ahead: bool) -> Hold:
    wait = definition.wait
    subject = (
        f"the event {wait.event}"
        if wait and wait.event
        else "a file"
        if wait and wait.file
        else definition.action
    )
    return Hold(HoldKind.OUTSIDE, f"{'is going to wait' if is_ahead else 'waits'} for {subject} at {step}")


def pause_holds(step: StepRecord, run_id: int) -> tuple[Hold | None, Hold | None]:
    """Return the pause that comes before a step's work, and the one that comes after it."""
    ahead = Hold(HoldKind.OUTSIDE, f"is going to wait for an operator at {step.name}")
    if step.state is StepState.PAUSED:
        paused = Hold(HoldKind.OUTSIDE, f"waits for an operator at {step.name}", ("resume", str(run_id)))
        return paused, ahead if step.pause and not step.pending_result else None
    is_before = step.pause_before and step.state is StepState.NOT_STARTED and not step.pending_result
    return ahead if is_before else None, ahead if step.pause else None


def slots_of(definition: Step, step: StepRecord, parts: Sequence[StepRecord], limits: ParallelLimits) -> int:
    """Return how many slots a step takes at once. Parts that are not known yet count as their `max_parallel`."""
    if step.pending_result or step.skip or not definition.needs_process:
        return 0
    if (partition := definition.partition) is None:
        return 1
    if working := sum(part.state is StepState.RUNNING for part in parts):
        return working
    known = sum(part.state not in COMPLETED for part in parts) or len(partition.values or ())
    most = partition.max_parallel, limits.max_parallel, limits.pools.get(definition.pool or "")
    return min(filter(None, (known or partition.max_parallel or 1, *most)))
