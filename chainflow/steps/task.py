"""What one attempt is given, what it says while it works, and what it gives back."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from chainflow.protocols.attempts import DriverReply, OutputRequest, ProgressUpdate
from chainflow.protocols.secrets import Secrets
from chainflow.steps.command import Command
from chainflow.steps.values import MAX_BYTES


class Work(Protocol):
    """Work that is done in a Python process."""

    def perform(self, context: Any) -> Any:
        """Returns the step's output. Raises to fail the step."""


class Task(NamedTuple):
    work: Work | Command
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


class Link(Protocol):
    """An attempt's line to its driver."""

    def tell(self, update: ProgressUpdate) -> None: ...

    def ask(self, message: ProgressUpdate | OutputRequest) -> DriverReply: ...

    def stop_requested(self) -> bool: ...
