"""A Python step learns about its run, and reports back, through its StepContext."""

import copy
import math
import time
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from chainflow.protocols.attempts import OutputRequest, ProgressUpdate
from chainflow.protocols.errors import StepFailed
from chainflow.protocols.formats import read_exit_status
from chainflow.steps.task import Link, Task
from chainflow.steps.values import storable

if TYPE_CHECKING:
    from sqlalchemy import Engine

PROGRESS_SECONDS = 0.5


class StepContext:
    """This is passed to a `python` step whose function takes an argument."""

    # Slots, so that a misspelled `context.exit_staus = ...` is an error and not a silent loss.
    __slots__ = (
        "_counters",
        "_exit_status",
        "_link",
        "_progress",
        "_report_at",
        "_reported",
        "_run",
        "_step",
        "_task",
    )

    def __init__(self, task: Task, link: Link) -> None:
        self._task = task
        self._link = link
        self._step = copy.deepcopy(dict(task.step_context)) if task.step_context else {}
        self._run = copy.deepcopy(dict(task.run_context)) if task.run_context else {}
        self._counters: Counter[str] = Counter()
        self._progress: tuple[float, float | None] | None = None
        self._exit_status: str | None = None
        self._report_at = -math.inf
        # What the driver was last told. None until the step touches its counters or progress.
        self._reported: ProgressUpdate | None = None

    @classmethod
    def for_test(
        cls,
        *,
        params: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        connections: Mapping[str, str] | None = None,
        planned: datetime | None = None,
        partition: Any = None,
        attempt: int = 1,
        stop_requested: bool = False,
    ) -> "StepContext":
        """Make a context with which to call a step's function in a unit test. It needs no workspace and no store."""
        from chainflow.steps.testing import OfflineLink, offline_task

        task = offline_task(params or {}, connections or {}, planned)
        return cls(
            task._replace(partition=partition, attempt=attempt), OfflineLink(outputs or {}, stop_requested)
        )

    @property
    def params(self) -> Mapping[str, Any]:
        """Return the run's parameters, with their declared types."""
        return MappingProxyType(self._task.params)

    @property
    def planned(self) -> datetime:
        """Return the firing's planned time in the job's zone or, for a manual run, when it was first started."""
        return self._task.planned

    @property
    def run_id(self) -> int:
        return self._task.run_id

    @property
    def step(self) -> str:
        return self._task.step

    @property
    def attempt(self) -> int:
        """Return 1 for the first try in this run, 2 for the first retry, and so on."""
        return self._task.attempt

    @property
    def partition(self) -> Any:
        """Return this part's value, if the step is partitioned."""
        return self._task.partition

    @property
    def idempotency_key(self) -> str:
        """Return a key that is the same for every retry and restart of this step in this instance."""
        return self._task.idempotency_key

    @property
    def step_context(self) -> dict[str, Any]:
        """Return this step's own notes, which a retry or a restart gets back."""
        return self._step

    @property
    def run_context(self) -> dict[str, Any]:
        """Return the notes for the steps that begin after this one has completed."""
        return self._run

    @property
    def counters(self) -> Counter[str]:
        """Return the attempt's counters, which begin at zero. `read`, `write`, `filter` and `skip` are usual."""
        if self._reported is None:
            self._begin_reporting()
        return self._counters

    @property
    def exit_status(self) -> str | None:
        """Set it to give rules a business outcome to test, like NO_DATA."""
        return self._exit_status

    @exit_status.setter
    def exit_status(self, text: str | None) -> None:
        self._exit_status = None if text is None else read_exit_status(text)

    @property
    def stop_requested(self) -> bool:
        """Return whether the step should stop. One that never asks is stopped with an exception instead."""
        return self._link.stop_requested()

    def output_of(self, step: str) -> Any:
        """Return the output of a completed step."""
        reply = self._link.ask(OutputRequest(step))
        if reply.refusal:
            raise StepFailed(reply.refusal)
        return reply.value

    def progress(self, done: float, total: float | None = None) -> None:
        """Show how far the step has come, and its counters. It is cheap enough to call for every item."""
        self._progress = done, total
        if (now := time.monotonic()) >= self._report_at:
            if self._reported is None:
                self._begin_reporting()
            self._report_at = now + PROGRESS_SECONDS
            self._reported = ProgressUpdate(*self._counters_and_progress())
            self._link.tell(self._reported)

    def save(self) -> None:
        """Commit both contexts now, so that they survive a crash. They are also saved when the step ends."""
        self._link.ask(self._update(awaited=True))

    def connection(self, name: str) -> "Engine":
        """Return a SQLAlchemy engine for one of the workspace's connections."""
        from chainflow.connections.databases import engine_for

        return engine_for(name, self._task.connections, self._task.root)

    def _begin_reporting(self) -> None:
        self._reported = ProgressUpdate({})
        self._link.watch(self._unreported)

    def _unreported(self) -> ProgressUpdate | None:
        """Return what has changed since the last report, unless that was only just now."""
        if (now := time.monotonic()) < self._report_at or (before := self._reported) is None:
            return None
        self._reported = latest = ProgressUpdate(*self._counters_and_progress())
        if latest == before:
            return None
        self._report_at = now + PROGRESS_SECONDS
        # Progress that is told again would look newer than it is.
        return latest._replace(progress=None) if latest.progress == before.progress else latest

    def _update(self, *, awaited: bool = False) -> ProgressUpdate:
        before = self._task.run_context
        shared = storable(self._run, "the run context") if self._run else {}
        changed = {key: value for key, value in shared.items() if key not in before or before[key] != value}
        own = storable(self._step, "the step context") if self._step else {}
        return ProgressUpdate(*self._counters_and_progress(), own, changed, awaited)

    def _counters_and_progress(self) -> tuple[dict[str, int], tuple[float, float | None] | None]:
        """Return both as plain numbers, since the driver must not have to import a step's types."""
        if not self._counters and not self._progress:
            return {}, None
        try:
            counters = {str(name): int(count) for name, count in dict(self._counters).items()}
            done, total = self._progress or (0, None)
            progress = float(done), None if total is None else float(total)
        except (TypeError, ValueError, OverflowError) as error:
            raise StepFailed(f"counters and progress are numbers: {error}.") from None
        is_usable = self._progress and math.isfinite(progress[0] + (progress[1] or 0))
        return storable(counters, "the counters") if counters else {}, progress if is_usable else None


def task_of(context: StepContext) -> Task:
    """Return the task behind a context. This is for chainflow's own steps, and so is no member of the public class."""
    return context._task
