"""A supervisor is a process that runs one attempt at a time, and lets nothing of it outlive the driver."""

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
from chainflow.executors.host import CAUGHT_SIGNALS, Host, fork_host, serve_steps
from chainflow.executors.ipc import IpcConnection
from chainflow.executors.logfile import LogFile
from chainflow.executors.masking import masked_outcome, masked_update, revealed_reply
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

_ENDED_BY_SIGNAL = {SIGNALLED + number for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT)}
_HOST_EXIT_SECONDS = 3
_POLL_SECONDS = 0.5
_READ_SIZE = 2**16
_MOST_SESSIONS = 1000
_LEASE_EXPIRED = LeaseExpired(StepStatus.stopped(), "cut off, since its lease was not renewed")


class _DriverGone(Exception):
    pass


class _Attempt:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.log = LogFile(task.log, task.secrets)
        self.pid = 0
        self.timer = AttemptTimer(task, self.log)
        # When to look at a command's output file next, and how it was when last seen.
        self.poll_at: float | None = None
        self.output_stamp: tuple[int, int] | None = None
        self.outcome: Outcome | None = None
        self.commits = Commits()
        self.sessions: deque[MysqlSessionRef] = deque(maxlen=_MOST_SESSIONS)


def main() -> None:
    """Run a supervisor, which talks to its driver over standard input. In a forked host, go on to serve steps."""
    supervisor, pid = Supervisor(IpcConnection(socket.socket(fileno=os.dup(0)))), os.getpid()
    try:
        connection = supervisor.serve()
    finally:
        if os.getpid() == pid:
            supervisor.kill_everything()
    if connection:
        serve_steps(connection)


class Supervisor:
    """A supervisor starts each attempt, copies its output to the log, and reports how it ended."""

    def __init__(self, driver: IpcConnection) -> None:
        processes.adopt_orphans()
        self._driver = driver
        self._environment = dict(os.environ)
        self._host: Host | None = None
        self._group: int | None = None
        self._exits: dict[int, int] = {}
        # Kept here, so that it holds even if the driver is frozen, or hangs on the store.
        self._lease = Lease(math.inf)
        self._output, self._output_writer = os.pipe()
        self._signals, self._signals_writer = os.pipe()
        for fd in (self._output, self._signals, self._signals_writer):
            os.set_blocking(fd, False)
        signal.set_wakeup_fd(self._signals_writer, warn_on_full_buffer=False)
        # Only the driver decides when a step stops, even if a service manager signals every process.
        for number in CAUGHT_SIGNALS:
            signal.signal(number, lambda *_: None)

    def serve(self) -> IpcConnection | None:
        """Run attempts until the driver is gone. This also returns in each forked host, with that host's connection."""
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
                    if connection := self._prepare_host(message):
                        return connection
                    outcome = _LEASE_EXPIRED if self._has_lease_expired() else self._run_attempt(message)
                    self._send_to_driver(outcome)
        return None

    def kill_everything(self) -> None:
        if self._group:
            processes.signal_group(self._group, signal.SIGKILL)
        if processes.reap(self._exits):
            processes.kill_descendants()
            processes.reap(self._exits)
        if self._host:
            self._host.connection.close()
        self._host = self._group = None

    def _has_lease_expired(self) -> bool:
        return time.monotonic() >= self._lease.ends_at

    def _prepare_host(self, task: Task) -> IpcConnection | None:
        """Fork, keep or retire the host, as the task needs. In a new host, return its connection."""
        processes.reap(self._exits)
        is_python, old = not isinstance(task.work, Command), self._host
        if old and (not is_python or old.run_id != task.run_id or old.pid in self._exits):
            self._retire_host()
        self._exits.clear()
        if self._host or not is_python:
            return None
        private = [self._output, self._signals, self._signals_writer]
        host = fork_host(task.run_id, self._output_writer, private)
        if host.pid:
            self._host = host
            return None
        self._driver.close()
        return host.connection

    def _run_attempt(self, task: Task) -> Outcome:
        attempt = _Attempt(task)
        try:
            self._start(attempt)
            attempt.timer.start()
            while not self._is_over(attempt):
                self._handle_next_event(attempt)
            if not self._host:
                self.kill_everything()
            while self._copy_output(attempt.log):
                pass
            outcome = _with_commits(self._final_outcome(attempt), attempt)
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
            attempt.poll_at = time.monotonic() + _POLL_SECONDS
            try:
                environment = self._environment | output_file.command_environment(task)
                self._group = attempt.pid = processes.spawn(
                    work.program(task.env), work.arguments, environment, self._output_writer
                )
            except (OSError, ValueError) as error:
                attempt.outcome = work.failed_to_start(error)
                attempt.log.note(str(attempt.outcome.error))
        elif self._host:
            self._group = attempt.pid = self._host.pid
            with suppress(ConnectionError):
                self._host.connection.send(task)

    def _is_over(self, attempt: _Attempt) -> bool:
        if attempt.outcome is None:
            return False
        # A shell dies of SIGTERM at once, while the program under it may still be cleaning up.
        in_grace = attempt.timer.has_signalled and attempt.timer.due_at is not None and not self._host
        return not (in_grace and processes.reap(self._exits))

    def _handle_next_event(self, attempt: _Attempt) -> None:
        """Wait for the next thing to happen, and deal with it."""
        host = self._host
        sources = [self._driver.fileno(), self._output, self._signals]
        sources += [host.connection.fileno()] if host else []
        times = attempt.timer.due_at, attempt.poll_at, self._lease.ends_at, time.monotonic() + 3600
        due = min(filter(None, times))
        ready, _, _ = select.select(sources, [], [], max(0, due - time.monotonic()))
        if self._output in ready:
            self._copy_output(attempt.log)
        if host and host.connection.fileno() in ready:
            self._receive_from_host(host, attempt)
        if self._signals in ready:
            os.read(self._signals, _READ_SIZE)
            processes.reap(self._exits)
        if attempt.outcome is None and attempt.pid in self._exits:
            self._on_exit(attempt, self._exits[attempt.pid])
        if self._driver.fileno() in ready:
            self._receive_from_driver(attempt)
        elif self._has_lease_expired():
            self.kill_everything()
            attempt.log.note("killed, since its lease was not renewed")
            attempt.outcome = attempt.outcome or _LEASE_EXPIRED
            attempt.timer.cancel()
        if attempt.timer.enforce(attempt.pid, has_ended=attempt.outcome is not None):
            self.kill_everything()
            attempt.outcome = attempt.outcome or failed_exit(-signal.SIGKILL)
        if attempt.poll_at is not None and time.monotonic() >= attempt.poll_at:
            self._poll_output_file(attempt)

    def _poll_output_file(self, attempt: _Attempt) -> None:
        """Send the progress that a command has written. Errors in the file are reported once it has ended."""
        attempt.poll_at = time.monotonic() + _POLL_SECONDS
        with suppress(OSError, StepFailed):
            found = os.stat(output_file.path_for(attempt.task))
            seen, attempt.output_stamp = attempt.output_stamp, (found.st_size, found.st_mtime_ns)
            if seen != attempt.output_stamp and (reported := output_file.read(attempt.task, finished=False)):
                self._send_to_driver(masked_update(reported.update, attempt.task))

    def _receive_from_driver(self, attempt: _Attempt) -> None:
        try:
            message = self._driver.recv()
        except (EOFError, ConnectionError):
            self.kill_everything()
            attempt.log.note("killed, since the process that drove this run is gone")
            raise _DriverGone from None
        if isinstance(message, Lease):
            self._lease = message
        elif isinstance(message, DriverReply):
            with suppress(OSError):
                if self._host:
                    self._host.connection.send(revealed_reply(message, attempt.task))
        else:
            if attempt.outcome is None and not attempt.timer.has_signalled:
                attempt.log.note("told to stop")
                attempt.timer.terminate(attempt.pid)
            if message is StopSignal.KILL:
                attempt.timer.end_grace()

    def _receive_from_host(self, host: Host, attempt: _Attempt) -> None:
        try:
            message = host.connection.recv()
        except (EOFError, OSError):
            # Its exit code follows.
            host.connection.close()
            self._host = None
            return
        if isinstance(message, MysqlSessionRef):
            attempt.sessions.append(message)
        elif isinstance(message, Commits):
            attempt.commits = message
            with suppress(OSError):
                host.connection.send(DriverReply())
        elif isinstance(message, ProgressUpdate):
            self._send_to_driver(masked_update(message, attempt.task))
        elif isinstance(message, OutputRequest):
            self._send_to_driver(message)
        else:
            attempt.outcome, left_something = message
            has_failed = attempt.outcome.status.state is not StepState.SUCCEEDED
            # After a failure its modules may be in any state, so the next step gets a new host.
            if left_something or attempt.timer.has_signalled or has_failed:
                self._retire_host(attempt.log)

    def _on_exit(self, attempt: _Attempt, returncode: int) -> None:
        if isinstance(attempt.task.work, Command):
            attempt.outcome = attempt.task.work.outcome(returncode)
            return
        if self._host:
            self._host.connection.close()
            self._host = None
        vanished = Outcome(StepStatus.failed(), "the process exited before the function returned")
        attempt.outcome = failed_exit(returncode) if returncode else vanished

    def _final_outcome(self, attempt: _Attempt) -> Outcome:
        outcome = attempt.outcome
        assert outcome is not None
        if outcome is _LEASE_EXPIRED:
            return outcome
        if isinstance(attempt.task.work, Command):
            outcome = output_file.with_report(outcome, attempt.task)
        is_done = attempt.commits.is_complete and outcome.status.state is StepState.SUCCEEDED
        if attempt.timer.has_timed_out and not is_done:
            outcome = attempt.timer.timeout_outcome()._replace(update=outcome.update)
        elif attempt.timer.has_signalled and outcome.status.error_code in _ENDED_BY_SIGNAL:
            outcome = Outcome(StepStatus.stopped(), update=outcome.update)
        safe = masked_outcome(outcome, attempt.task)
        if attempt.task.secrets and has_masked(safe.output):
            attempt.log.note("the output held a secret, which is shown as ***. Later steps get it whole")
        return safe

    def _retire_host(self, log: LogFile | None = None) -> None:
        """Let the host exit in its own time, which flushes the files that a step left open."""
        if host := self._host:
            host.connection.close()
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

    def _send_to_driver(self, message: object) -> None:
        try:
            self._driver.send(message)
        except ConnectionError:
            raise _DriverGone from None


def _with_commits(outcome: Outcome, attempt: _Attempt) -> Outcome:
    """Add to a failure or a stop what the attempt has left committed."""
    summary, may_retry, _ = attempt.commits
    if not summary or outcome is _LEASE_EXPIRED or outcome.status.state is StepState.SUCCEEDED:
        return outcome
    attempt.log.note(summary)
    error = f"{outcome.error.removesuffix('.')}. {summary}" if outcome.error else summary
    return outcome._replace(error=error, may_retry=may_retry)
