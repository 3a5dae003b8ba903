"""What a supervisor knows of the attempt that it runs, and the outcome that follows from that."""

import math
import os
import signal
import time
from collections import deque
from contextlib import suppress

from chainflow.connections.cancellation import MysqlSessionRef
from chainflow.executors.logfile import LogFile
from chainflow.executors.masking import masked_outcome
from chainflow.executors.timeouts import AttemptTimer
from chainflow.protocols.attempts import LEASE_EXPIRED, Outcome, ProgressUpdate
from chainflow.protocols.errors import StepFailed
from chainflow.protocols.masked import has_masked
from chainflow.protocols.states import SIGNALLED, StepState, StepStatus
from chainflow.steps import output_file
from chainflow.steps.supervision import Commits
from chainflow.steps.task import Task

_ENDED_BY_SIGNAL = {SIGNALLED + number for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT)}
_POLL_SECONDS = 0.5
_MOST_SESSIONS = 1000
_NO_COMMITS = Commits()


class SupervisedAttempt:
    """An attempt has a log, a timer and, if it is a command's, an output file."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.log = LogFile(task.log, task.secrets)
        self.timer = AttemptTimer(task, self.log)
        # How its process says that it ended.
        self.outcome: Outcome | None = None
        self.commits = _NO_COMMITS
        self.sessions: deque[MysqlSessionRef] = deque(maxlen=_MOST_SESSIONS)
        # When to look at the output file next, and how it was when last seen.
        self.poll_at = math.inf
        self._output_path = ""
        self._output_stamp: tuple[int, int] | None = None

    def prepare_command(self) -> dict[str, str]:
        """Find a place for the command's output file, and return the variables that the command gets."""
        self.log.make_folder()
        self._output_path = output_file.choose_path(self.task)
        self.poll_at = time.monotonic() + _POLL_SECONDS
        return output_file.command_environment(self._output_path, self.task)

    def poll_output_file(self) -> ProgressUpdate | None:
        """Return the progress that the command has newly written. Errors in the file are reported once it has ended."""
        self.poll_at = time.monotonic() + _POLL_SECONDS
        with suppress(OSError, StepFailed):
            found = os.stat(self._output_path)
            seen, self._output_stamp = self._output_stamp, (found.st_size, found.st_mtime_ns)
            if seen != self._output_stamp:
                reported = output_file.read(self._output_path, self.task, finished=False)
                return reported.update if reported else None
        return None

    def finish(self) -> Outcome:
        """Close the attempt, and return its outcome as the store may have it."""
        assert self.outcome is not None
        outcome = self.outcome
        if outcome is not LEASE_EXPIRED:
            outcome = self._with_commits(self._masked(self._judged(outcome)))
        if outcome.status.state is not StepState.SUCCEEDED:
            self.log.create()
        self.close()
        loss = self.log.loss
        return outcome._replace(note=f"the log of attempt {self.task.attempt} {loss}") if loss else outcome

    def close(self) -> None:
        if self._output_path:
            with suppress(OSError):
                os.unlink(self._output_path)
        self.log.close()

    def _judged(self, outcome: Outcome) -> Outcome:
        """Add what the command has reported, and put a timeout or a stop in the place of what it has caused."""
        if self._output_path:
            outcome = output_file.with_report(outcome, self._output_path, self.task)
        is_done = self.commits.is_complete and outcome.status.state is StepState.SUCCEEDED
        if self.timer.has_timed_out and not is_done:
            return self.timer.timeout_outcome()._replace(update=outcome.update)
        if self.timer.has_signalled and outcome.status.error_code in _ENDED_BY_SIGNAL:
            return Outcome(StepStatus.stopped(), update=outcome.update)
        return outcome

    def _masked(self, outcome: Outcome) -> Outcome:
        safe = masked_outcome(outcome, self.task)
        if self.task.secrets and has_masked(safe.output):
            self.log.note("the output held a secret, which is shown as ***. Later steps get it whole")
        return safe

    def _with_commits(self, outcome: Outcome) -> Outcome:
        """Add to a failure or a stop what the attempt has left committed."""
        summary, may_retry, _ = self.commits
        if not summary or outcome.status.state is StepState.SUCCEEDED:
            return outcome
        self.log.note(summary)
        error = f"{outcome.error.removesuffix('.')}. {summary}" if outcome.error else summary
        return outcome._replace(error=error, may_retry=may_retry)
