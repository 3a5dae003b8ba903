"""Time a step: it gets SIGTERM on its timeout or a stop, and is due for SIGKILL once `stop_grace` has passed too."""

import math
import signal
import time
from datetime import timedelta

from chainflow.executors import processes
from chainflow.executors.logfile import LogFile
from chainflow.protocols.attempts import Outcome, timed_out
from chainflow.steps.task import Task


class AttemptTimer:
    """A supervisor keeps one timer for each attempt."""

    def __init__(self, task: Task, log: LogFile) -> None:
        self._task, self._log = task, log
        self._group = 0
        # When the next signal is due, by `time.monotonic`.
        self.due_at = math.inf
        self.has_signalled = self.has_timed_out = False

    @property
    def is_in_grace(self) -> bool:
        return self.has_signalled and self.due_at != math.inf

    def start(self, group: int) -> None:
        """Begin to time the step that runs in this process group."""
        self._group, self.due_at = group, time.monotonic() + (self._task.timeout or math.inf)

    def time_out(self) -> None:
        self.has_timed_out = True
        self._terminate(str(self.timeout_outcome().error))

    def stop(self, *, at_once: bool) -> None:
        if not self.has_signalled:
            self._terminate("told to stop")
        if at_once:
            self.due_at = time.monotonic()

    def cancel(self) -> None:
        self.due_at = math.inf

    def timeout_outcome(self) -> Outcome:
        return timed_out(timedelta(seconds=self._task.timeout or 0))

    def _terminate(self, note: str) -> None:
        self.has_signalled, self.due_at = True, time.monotonic() + self._task.stop_grace
        processes.signal_group(self._group, signal.SIGTERM)
        processes.signal_group(self._group, signal.SIGCONT)
        self._log.note(note)
