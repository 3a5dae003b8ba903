"""Stand in for the run and the driver, so that users can call a step's function in a unit test."""

import uuid
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from chainflow.protocols.attempts import DriverReply, OutputRequest, ProgressUpdate
from chainflow.protocols.environment import utc_now
from chainflow.steps.command import Command
from chainflow.steps.task import Task
from chainflow.steps.values import storable


def offline_task(params: Mapping[str, Any], connections: Mapping[str, str], planned: datetime | None) -> Task:
    return Task(
        work=Command(()),
        run_id=1,
        chain="test",
        step="test",
        attempt=1,
        params=dict(params),
        planned=planned or utc_now(),
        root=Path.cwd(),
        chain_folder=Path.cwd(),
        log="",
        connections=connections,
        idempotency_key=uuid.uuid4().hex,
    )


class OfflineLink:
    """Answers a step from the outputs that it was given, which come back as JSON would, as in a real run."""

    def __init__(self, outputs: Mapping[str, Any], is_stopped: bool) -> None:
        self._outputs = {step.casefold(): storable(output, "the output") for step, output in outputs.items()}
        self._is_stopped = is_stopped

    def tell(self, update: ProgressUpdate) -> None:
        pass

    def watch(self, changes: Callable[[], ProgressUpdate | None]) -> None:
        pass

    def ask(self, message: ProgressUpdate | OutputRequest) -> DriverReply:
        if isinstance(message, ProgressUpdate):
            return DriverReply()
        if message.step.casefold() not in self._outputs:
            return DriverReply(refusal=f"the test gave no output for '{message.step}'. Add it to outputs=.")
        return DriverReply(self._outputs[message.step.casefold()])

    def stop_requested(self) -> bool:
        return self._is_stopped
