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

    def followed_by(self, later: "ProgressUpdate") -> "ProgressUpdate":
        """Return one update that says what the two say."""
        changed = {name: value for name, value in later._asdict().items() if value is not None}
        changed["run_context"] = (self.run_context or {}) | (later.run_context or {})
        return self._replace(**changed)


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
    # What an operator should know although it does not change the result, such as that the log lacks some output.
    note: str | None = None


class LeaseExpired(Outcome):
    """The lease ran out and the step was killed, so it has no result of its own."""


LEASE_EXPIRED = LeaseExpired(StepStatus.stopped(), "cut off, since its lease was not renewed")


def timed_out(limit: timedelta | None) -> Outcome:
    return Outcome(StepStatus.failed(TIMED_OUT), f"timed out after {write_duration(limit or timedelta())}")
