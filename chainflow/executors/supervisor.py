"""The process that watches over one attempt at a time, and lets nothing of it outlive the driver."""

import math
import os
import select
import signal
import socket
import time
from collections import deque
from contextlib import suppress

from chainflow.connections.cancellation import MysqlSessionRef, end_sessions
from chainflow.executors import processes
from chainflow.executors.host import CAUGHT, Host, fork_host, serve_steps
from chainflow.executors.ipc import IpcConnection
from chainflow.executors.logfile import LogFile
from chainflow.executors.masking import masked_outcome, masked_update, revealed_answer
from chainflow.executors.messages import Lease, StopSignal
from chainflow.executors.timeouts import AttemptTimer
from chainflow.protocols.attempts import DriverReply, LeaseExpired, Outcome, OutputRequest, ProgressUpdate
from chainflow.protocols.errors import StepFailed
from chainflow.protocols.masked import has_masked
from chainflow.protocols.states import SIGNALLED, StepState, StepStatus
from chainflow.steps import output_file
from chainflow.steps.command import Command, failed_exit
from chainflow.steps.supervision import Commits
from chainflow.steps.task import Task

_BROKE_OFF = {SIGNALLED + number for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT)}
_HOST_EXIT_SECONDS = 3
_PEEK_SECONDS = 0.5
_READ_SIZE = 2**16
_MOST_SESSIONS = 1000
_LAPSED = LeaseExpired(StepStatus.stopped(), "cut off, since its lease was not renewed")


class _DriverGone(Exception):
    pass


class _Attempt:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.log = LogFile(task.log, task.secrets)
        self.pid = 0
        self.timer = AttemptTimer(task, self.log)
        # When to look at a command's output file next, and how it was when last seen.
        self.peek_at: float | None = None
        self.peeked: tuple[int, int] | None = None
        self.outcome: Outcome | None = None
        self.commits = Commits()
        self.sessions: deque[MysqlSessionRef] = deque(maxlen=_MOST_SESSIONS)


def main() -> None:
    supervisor, pid = Supervisor(IpcConnection(socket.socket(fileno=os.dup(0)))), os.getpid()
    try:
        channel = supervisor.serve()
    finally:
        if os.getpid() == pid:
            supervisor.kill_everything()
    if channel:
        serve_steps(channel)


class Supervisor:
    def __init__(self, driver: IpcConnection) -> None:
        processes.adopt_orphans()
        self._driver = driver
        self._environment = dict(os.environ)
        self._host: Host | None = None
        self._group: int | None = None
        self._exits: dict[int, int] = {}
        # Kept here, so that it holds even if the driver is frozen, or hangs on the store.
        self._lease = Lease(math.inf)
        self._output, self._output_inlet = os.pipe()
        self._signals, self._signal_inlet = os.pipe()
        for fd in (self._output, self._signals, self._signal_inlet):
            os.set_blocking(fd, False)
        signal.set_wakeup_fd(self._signal_inlet, warn_on_full_buffer=False)
        # Only the driver decides when a step stops, even if a service manager signals every process.
        for number in CAUGHT:
            signal.signal(number, lambda *_: None)

    def serve(self) -> IpcConnection | None:
        """Until the driver goes. It also returns in each host that it forks, with that host's channel."""
        with suppress(_DriverGone):
            while True:
                try:
                    message = self._driver.recv()
                except (EOFError, ConnectionError):
                    self._retire_host()
                    break
                if isinstance(message, Lease):
                    self._lease = message
                elif isinstance(message, Task):
                    if channel := self._see_to_host(message):
                        return channel
                    self._tell_driver(_LAPSED if self._has_lapsed() else self._attempt(message))
        return None

    def kill_everything(self) -> None:
        if self._group:
            processes.signal_group(self._group, signal.SIGKILL)
        if processes.reap(self._exits):
            processes.kill_descendants()
            processes.reap(self._exits)
        if self._host:
            self._host.channel.close()
        self._host = self._group = None

    def _has_lapsed(self) -> bool:
        return time.monotonic() >= self._lease.ends_at

    def _see_to_host(self, task: Task) -> IpcConnection | None:
        """Have the host that the task needs, or none. In a new host, returns its channel."""
        processes.reap(self._exits)
        is_python, old = not isinstance(task.work, Command), self._host
        if old and (not is_python or old.run_id != task.run_id or old.pid in self._exits):
            self._retire_host()
        self._exits.clear()
        if self._host or not is_python:
            return None
        host = fork_host(task.run_id, self._output_inlet, [self._output, self._signals, self._signal_inlet])
        if host.pid:
            self._host = host
            return None
        self._driver.close()
        return host.channel

    def _attempt(self, task: Task) -> Outcome:
        attempt = _Attempt(task)
        try:
            self._start(attempt)
            attempt.timer.start()
            while not self._is_over(attempt):
                self._watch(attempt)
            if not self._host:
                self.kill_everything()
            while self._copy_output(attempt.log):
                pass
            outcome = _with_commits(self._judged(attempt), attempt)
            if outcome.status.state is not StepState.SUCCEEDED:
                attempt.log.create()
            return outcome
        finally:
            if not self._host or attempt.outcome is None:
                end_sessions(attempt.sessions)
            if isinstance(task.work, Command):
                with suppress(OSError):
                    os.unlink(output_file.path_for(task))
            attempt.log.close()

    def _start(self, attempt: _Attempt) -> None:
        task, work = attempt.task, attempt.task.work
        if isinstance(work, Command):
            attempt.log.make_folder()  # Its output file goes there too.
            attempt.peek_at = time.monotonic() + _PEEK_SECONDS
            try:
                environment = self._environment | output_file.command_environment(task)
                self._group = attempt.pid = processes.spawn(
                    work.program(task.env), work.arguments, environment, self._output_inlet
                )
            except (OSError, ValueError) as error:
                attempt.outcome = work.failed_to_start(error)
                attempt.log.note(str(attempt.outcome.error))
        elif self._host:
            self._group = attempt.pid = self._host.pid
            with suppress(ConnectionError):
                self._host.channel.send(task)

    def _is_over(self, attempt: _Attempt) -> bool:
        if attempt.outcome is None:
            return False
        # A shell dies of SIGTERM at once, while the program under it may still be cleaning up.
        in_grace = attempt.timer.has_signalled and attempt.timer.due_at is not None and not self._host
        return not (in_grace and processes.reap(self._exits))

    def _watch(self, attempt: _Attempt) -> None:
        """Wait for the next thing to happen, and deal with it."""
        host = self._host
        sources = [
            self._driver.fileno(),
            self._output,
            self._signals,
            *([host.channel.fileno()] if host else []),
        ]
        due = min(
            filter(
                None, (attempt.timer.due_at, attempt.peek_at, self._lease.ends_at, time.monotonic() + 3600)
            )
        )
        ready, _, _ = select.select(sources, [], [], max(0, due - time.monotonic()))
        if self._output in ready:
            self._copy_output(attempt.log)
        if host and host.channel.fileno() in ready:
            self._hear_host(host, attempt)
        if self._signals in ready:
            os.read(self._signals, _READ_SIZE)
            processes.reap(self._exits)
        if attempt.outcome is None and attempt.pid in self._exits:
            self._exited(attempt, self._exits[attempt.pid])
        if self._driver.fileno() in ready:
            self._hear_driver(attempt)
        elif self._has_lapsed():
            self.kill_everything()
            attempt.log.note("killed, since its lease was not renewed")
            attempt.outcome, attempt.timer.due_at = attempt.outcome or _LAPSED, None
        if attempt.timer.enforce(attempt.pid, has_ended=attempt.outcome is not None):
            self.kill_everything()
            attempt.outcome = attempt.outcome or failed_exit(-signal.SIGKILL)
        if attempt.peek_at is not None and time.monotonic() >= attempt.peek_at:
            self._peek(attempt)

    def _peek(self, attempt: _Attempt) -> None:
        """What is wrong with the file is reported once the command has ended."""
        attempt.peek_at = time.monotonic() + _PEEK_SECONDS
        with suppress(OSError, StepFailed):
            found = os.stat(output_file.path_for(attempt.task))
            seen, attempt.peeked = attempt.peeked, (found.st_size, found.st_mtime_ns)
            if seen != attempt.peeked and (reported := output_file.read(attempt.task, finished=False)):
                self._tell_driver(masked_update(reported.update, attempt.task))

    def _hear_driver(self, attempt: _Attempt) -> None:
        try:
            order = self._driver.recv()
        except (EOFError, ConnectionError):
            self.kill_everything()
            attempt.log.note("killed, since the process that drove this run is gone")
            raise _DriverGone from None
        if isinstance(order, Lease):
            self._lease = order
            return
        if isinstance(order, DriverReply):
            with suppress(OSError):
                if self._host:
                    self._host.channel.send(revealed_answer(order, attempt.task))
            return
        if attempt.outcome is None and not attempt.timer.has_signalled:
            attempt.log.note("told to stop")
            attempt.timer.terminate(attempt.pid)
        if order is StopSignal.KILL:
            attempt.timer.due_at = time.monotonic()

    def _hear_host(self, host: Host, attempt: _Attempt) -> None:
        try:
            message = host.channel.recv()
        except (EOFError, OSError):
            # Its exit code follows.
            host.channel.close()
            self._host = None
            return
        if isinstance(message, MysqlSessionRef):
            attempt.sessions.append(message)
            return
        if isinstance(message, Commits):
            attempt.commits = message
            with suppress(OSError):
                host.channel.send(DriverReply())
            return
        if isinstance(message, ProgressUpdate | OutputRequest):
            self._tell_driver(
                masked_update(message, attempt.task) if isinstance(message, ProgressUpdate) else message
            )
            return
        attempt.outcome, left_something = message
        # After a failure its modules may be in any state, so the next step gets a new host.
        if (
            left_something
            or attempt.timer.has_signalled
            or attempt.outcome.status.state is not StepState.SUCCEEDED
        ):
            self._retire_host(attempt.log)

    def _exited(self, attempt: _Attempt, returncode: int) -> None:
        if isinstance(attempt.task.work, Command):
            attempt.outcome = attempt.task.work.outcome(returncode)
            return
        if self._host:
            self._host.channel.close()
            self._host = None
        vanished = Outcome(StepStatus.failed(), "the process exited before the function returned")
        attempt.outcome = failed_exit(returncode) if returncode else vanished

    def _judged(self, attempt: _Attempt) -> Outcome:
        outcome = attempt.outcome
        assert outcome is not None
        if outcome is _LAPSED:
            return outcome
        if isinstance(attempt.task.work, Command):
            outcome = output_file.with_report(outcome, attempt.task)
        is_done = attempt.commits.is_complete and outcome.status.state is StepState.SUCCEEDED
        if attempt.timer.has_timed_out and not is_done:
            outcome = attempt.timer.timeout_outcome()._replace(update=outcome.update)
        elif attempt.timer.has_signalled and outcome.status.error_code in _BROKE_OFF:
            outcome = Outcome(StepStatus.stopped(), update=outcome.update)
        safe = masked_outcome(outcome, attempt.task)
        if attempt.task.secrets and has_masked(safe.output):
            attempt.log.note("the output held a secret, which is shown as ***. Later steps get it whole")
        return safe

    def _retire_host(self, log: LogFile | None = None) -> None:
        """Let it exit in its own time, which flushes the files that a step left open."""
        if host := self._host:
            host.channel.close()
            give_up = time.monotonic() + _HOST_EXIT_SECONDS
            while processes.reap(self._exits) and host.pid not in self._exits and time.monotonic() < give_up:
                if self._signals in select.select([self._signals, self._output], [], [], 0.1)[0]:
                    os.read(self._signals, _READ_SIZE)
                self._copy_output(log)
            self.kill_everything()
            while self._copy_output(log):
                pass

    def _copy_output(self, log: LogFile | None) -> bool:
        try:
            data = os.read(self._output, _READ_SIZE)
        except BlockingIOError:
            return False
        if log:
            log.write(data)
        return True

    def _tell_driver(self, message: object) -> None:
        try:
            self._driver.send(message)
        except ConnectionError:
            raise _DriverGone from None


def _with_commits(outcome: Outcome, attempt: _Attempt) -> Outcome:
    """Add to a failure or a stop what the attempt has left committed."""
    summary, may_retry, _ = attempt.commits
    if not summary or outcome is _LAPSED or outcome.status.state is StepState.SUCCEEDED:
        return outcome
    attempt.log.note(summary)
    error = f"{outcome.error.removesuffix('.')}. {summary}" if outcome.error else summary
    return outcome._replace(error=error, may_retry=may_retry)
