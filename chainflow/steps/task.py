"""A task is all that one attempt of a step is given."""

import os
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from chainflow.connections.file_servers.servers import FileServers
from chainflow.protocols.attempts import DriverReply, OutputRequest, ProgressUpdate
from chainflow.protocols.errors import StepFailed
from chainflow.protocols.secrets import Secrets
from chainflow.protocols.states import CANNOT_EXECUTE
from chainflow.steps.command import Command
from chainflow.steps.values import MAX_BYTES


class Work(Protocol):
    """This is work that is done in a Python process."""

    def perform(self, context: Any) -> Any:
        """Do the work with the attempt's StepContext, and return the step's output. Raise to fail the step."""


class Task(NamedTuple):
    """A task holds the work of one attempt, and what that work may know of its run."""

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
    # The SQLite file, from the root, for the checkpoints of steps that write no table.
    checkpoints: str = ".chainflow/chunks.db"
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
    # For a part, how many the step has.
    part_count: int = 0
    step_context: Mapping[str, Any] = {}
    run_context: Mapping[str, Any] = {}
    # None if the output is not for the store, and so need not be JSON.
    output_limit: int | None = MAX_BYTES
    # The folder to work in, from the root. None stands for the root.
    cwd: str | None = None
    file_servers: FileServers = FileServers()

    def enter_folder(self) -> None:
        """Make the step's `cwd` that of this process, which is in the root. Raises StepFailed."""
        if self.cwd is None:
            return
        try:
            os.chdir(os.path.expanduser(self.cwd))
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            message = f"cannot work in '{self.cwd}': {reason}. Paths start from the workspace."
            raise StepFailed(message, CANNOT_EXECUTE) from None

    def beside_log(self, suffix: str) -> str:
        """Return the path of another file of this attempt."""
        return self.log.removesuffix(".log") + suffix


class Link(Protocol):
    """An attempt talks to its driver through this."""

    def tell(self, update: ProgressUpdate) -> None: ...

    def watch(self, changes: Callable[[], ProgressUpdate | None]) -> None:
        """Tell the driver what `changes` returns, a few times a second and from another thread, until the end."""

    def ask(self, message: ProgressUpdate | OutputRequest) -> DriverReply: ...

    def stop_requested(self) -> bool: ...
