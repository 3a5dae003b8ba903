"""What one attempt is given, what it says while it works, and what it gives back."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from chainflow.connections.concealing import Secrets
from chainflow.protocols.spelling import write_duration
from chainflow.protocols.states import TIMED_OUT, StepStatus
from chainflow.steps.values import MAX_BYTES

if TYPE_CHECKING:
    from chainflow.steps.command import Command
    from chainflow.steps.context import StepContext


class Work(Protocol):
    """Work that is done in a Python process."""

    def perform(self, context: "StepContext") -> Any:
        """Returns the step's output. Raises to fail the step."""


class Task(NamedTuple):
    work: "Work | Command"
    run_id: int
    chain: str
    step: str
    attempt: int
    params: Mapping[str, Any]
    planned: datetime
    root: Path
    chain_folder: Path
    log: str
    env: Mapping[str, str] = {}
    # With their references to secrets still unread.
    connections: Mapping[str, str] = {}
    secrets: Secrets = Secrets()
    # The exit statuses that the chain file names, which the rules must recognise even if they are masked.
    named_statuses: frozenset[str] = frozenset()
    timeout: float | None = None
    stop_grace: float = 10
    idempotency_key: str = ""
    # Shared by a step's retries, resumed restarts and parts; new once the step's work is forgotten.
    epoch: str = ""
    # The name and the value of this part, if the step is partitioned.
    part: str | None = None
    partition: Any = None
    step_context: Mapping[str, Any] = {}
    run_context: Mapping[str, Any] = {}
    # None if the output is not for the store, and so need not be JSON.
    output_limit: int | None = MAX_BYTES

    def beside_log(self, suffix: str) -> str:
        """The path of another file of this attempt."""
        return self.log.removesuffix(".log") + suffix


class ProgressUpdate(NamedTuple):
    """An attempt's news. None means unchanged."""

    counters: dict[str, int] | None = None
    progress: tuple[float, float | None] | None = None
    step_context: dict[str, Any] | None = None
    # Only the keys that this attempt has set.
    run_context: dict[str, Any] | None = None
    # The attempt waits for an Answer, which says that this has been committed.
    awaited: bool = False


class OutputRequest(NamedTuple):
    """Asks for the output of another step."""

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


def timed_out(limit: timedelta | None) -> Outcome:
    return Outcome(StepStatus.failed(TIMED_OUT), f"timed out after {write_duration(limit or timedelta())}")


class Link(Protocol):
    """An attempt's line to its driver."""

    def tell(self, update: ProgressUpdate) -> None: ...

    def ask(self, message: ProgressUpdate | OutputRequest) -> DriverReply: ...

    def stop_requested(self) -> bool: ...
