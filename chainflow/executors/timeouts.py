"""Enforce a step's timeout: SIGTERM when it runs out, and SIGKILL once `stop_grace` has passed too."""

import signal
import time
from datetime import timedelta

from chainflow.executors import processes
from chainflow.executors.logfile import LogFile
from chainflow.protocols.attempts import Outcome, timed_out
from chainflow.steps.task import Task


class AttemptTimer:
    """A supervisor keeps one timer for each attempt. It also times the grace period after a stop."""

    def __init__(self, task: Task, log: LogFile) -> None:
        self._task, self._log = task, log
        # When the next signal is due, by `time.monotonic`.
        self.due_at: float | None = None
        self.has_signalled = self.has_timed_out = False

    def start(self) -> None:
        self.due_at = self._task.timeout and time.monotonic() + self._task.timeout

    def terminate(self, pid: int) -> None:
        """Send SIGTERM to the step's process group, and begin its grace period."""
        self.has_signalled, self.due_at = True, time.monotonic() + self._task.stop_grace
        processes.signal_group(pid, signal.SIGTERM)
        processes.signal_group(pid, signal.SIGCONT)

    def end_grace(self) -> None:
        self.due_at = time.monotonic()

    def cancel(self) -> None:
        self.due_at = None

    def enforce(self, pid: int, *, has_ended: bool) -> bool:
        """Terminate the step if its time is up. Return True once its grace is over too, so that it must be killed."""
        if self.due_at is None or time.monotonic() < self.due_at:
            return False
        if self.has_signalled:
            self._log.note("killed, since it did not exit after SIGTERM")
            self.cancel()
            return True
        if not has_ended:
            self.has_timed_out = True
            self._log.note(str(self.timeout_outcome().error))
            self.terminate(pid)
        return False

    def timeout_outcome(self) -> Outcome:
        return timed_out(timedelta(seconds=self._task.timeout or 0))
