"""A step's result and progress, as its record holds them."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import COMPLETED, StepState, StepStatus


def holding(status: StepStatus, order: int | None = None) -> dict[str, Any]:
    """A result that the rules have not seen yet. One with an `order` is replayed when the run begins."""
    return {"status": list(status), "order": order}


def result_of(step: StepRecord) -> StepStatus | None:
    """Whether or not the rules have seen it."""
    if step.held:
        state, error_code, exit_status = step.held["status"]
        return StepStatus(StepState(state), error_code, exit_status)
    return step.status if step.state in COMPLETED else None


def merged_exit_status(steps: Iterable[StepRecord], sort_key: Callable[[str], str] = str) -> str:
    """Of the steps that succeeded. As in Spring Batch, any status of a step's own outranks COMPLETED."""
    own = (step.exit_status for step in steps if step.state is StepState.SUCCEEDED)
    return max((text for text in own if text and text != "COMPLETED"), key=sort_key, default="COMPLETED")


def progressed(
    before: dict[str, Any] | None, done: float, total: float | None, now: datetime
) -> dict[str, Any]:
    """The rate counts from the first report, so that work done before a restart does not inflate it."""
    since, done_then = before["first"] if before else (now.timestamp(), done)
    seconds = now.timestamp() - since
    rate = (done - done_then) / seconds if seconds > 0 and done > done_then else None
    return {"done": done, "total": total, "rate": rate, "at": now.timestamp(), "first": [since, done_then]}
