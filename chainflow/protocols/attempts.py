"""What an attempt tells its driver, and what it hears back."""

from datetime import timedelta
from typing import Any, NamedTuple

from chainflow.protocols.formats import write_duration
from chainflow.protocols.states import TIMED_OUT, StepStatus


class ProgressUpdate(NamedTuple):
    """What has changed in an attempt that is at work. None means unchanged."""

    counters: dict[str, int] | None = None
    progress: tuple[float, float | None] | None = None
    step_context: dict[str, Any] | None = None
    # Only the keys that this attempt has set.
    run_context: dict[str, Any] | None = None
    # The attempt waits for a DriverReply, which says that this has been committed.
    awaited: bool = False


class OutputRequest(NamedTuple):
    """An attempt asks for the output of another step."""

    step: str


class DriverReply(NamedTuple):
    value: Any = None
    refusal: str | None = None


class Outcome(NamedTuple):
    status: StepStatus
    error: str | None = None
    output: Any = None
    update: ProgressUpdate | None = None
    # False if the failed attempt has committed work that another would do again.
    may_retry: bool = True


class LeaseExpired(Outcome):
    """The lease ran out and the step was killed, so it has no result of its own."""


def timed_out(limit: timedelta | None) -> Outcome:
    return Outcome(StepStatus.failed(TIMED_OUT), f"timed out after {write_duration(limit or timedelta())}")
