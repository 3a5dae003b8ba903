"""A supervisor is a process that runs one attempt at a time, and lets nothing of it outlive the driver.

It never waits for the driver or the host, so the lease, the timeout and a stop hold whatever they do.
"""

import math
import os
import select
import signal
import socket
import time
from collections import deque
from contextlib import chdir, nullcontext, suppress
from typing import Any

from chainflow.connections.cancellation import MysqlSessionRef, end_sessions
from chainflow.executors.attempt import SupervisedAttempt
from chainflow.executors.codec import EncodedOutcome, TaskDecoder, decode_outcome, encode_outcome
from chainflow.executors.host import Host, serve_steps
from chainflow.executors.ipc import BlockingConnection, IpcConnection
from chainflow.executors.kill_switches import KillTimer
from chainflow.executors.masking import masked_update, revealed_reply
from chainflow.executors.messages import Lease, PreloadHost, RetireHost, StopSignal
from chainflow.executors.process_tree import ProcessTree
from chainflow.protocols.attempts import LEASE_EXPIRED, DriverReply, Outcome, OutputRequest, ProgressUpdate
from chainflow.protocols.errors import StepFailed
from chainflow.protocols.states import StepState, StepStatus
from chainflow.steps.command import Command, failed_exit
from chainflow.steps.supervision import Commits
from chainflow.steps.task import Task

# A supervisor that has not ended its step this long after the lease is killed by the kernel, and the step with it.
_SECONDS_PAST_THE_LEASE = 1
_LONGEST_WAIT_SECONDS = 3600


def main() -> None:
    """Run a supervisor, which talks to its driver over standard input. In a forked host, go on to serve steps."""
    tree, tasks, pid = ProcessTree(), TaskDecoder(), os.getpid()
    try:
        connection = Supervisor(IpcConnection(socket.socket(fileno=os.dup(0))), tree, tasks).serve()
    finally:
        if os.getpid() == pid:
            tree.kill()
    if connection:
        serve_steps(connection, tasks)


class Supervisor:
    """A supervisor starts each attempt, copies its output to the log, and reports how it ended."""

    def __init__(self, driver: IpcConnection, tree: ProcessTree, tasks: TaskDecoder) -> None:
        self._driver = driver
        self._tree = tree
        self._tasks = tasks
        self._from_driver: deque[Any] = deque()
        # Progress that the driver has no room for is summed up here, so that it takes no more memory with time.
        self._held_progress: ProgressUpdate | None = None
        # Kept here, so that it holds even if the driver is frozen, or hangs on the store.
        self._lease = Lease(math.inf)
        self._kill_timer = KillTimer()

    def serve(self) -> BlockingConnection | None:
        """Run attempts until the driver is gone. This also returns in each forked host, with that host's connection."""
        with suppress(EOFError):
            while True:
                message = self._next_message()
                if isinstance(message, bytes):
                    task = self._tasks.decode(message)
                    if connection := self._prepare_host(task):
                        self._driver.close()
                        return connection
                    self._send_to_driver(encode_outcome(self._run_attempt(task, message)))
                elif isinstance(message, PreloadHost):
                    if connection := self._tree.fork_host(None):
                        self._driver.close()
                        return connection
                    assert self._tree.host
                    self._tree.host.connection.send(message)
                elif isinstance(message, Lease):
                    self._lease = message
                elif isinstance(message, RetireHost):
                    self._tree.retire_host()
        self._tree.retire_host()
        return None

    def _next_message(self) -> Any:
        """Wait for a message from the driver. Raises EOFError once it is gone."""
        while not self._from_driver:
            if select.select([self._driver], [self._driver] if self._driver.unsent else [], [])[1]:
                self._driver.flush()
            self._from_driver += self._driver.receive()
        return self._from_driver.popleft()

    def _prepare_host(self, task: Task) -> BlockingConnection | None:
        """Fork, keep or retire the host, as the task needs. In a new host, return its connection."""
        tree, is_python = self._tree, not isinstance(task.work, Command)
        tree.reap()
        if tree.host and tree.host.run_id is None and is_python:
            tree.host = tree.host._replace(run_id=task.run_id)
        if tree.host and (not is_python or tree.host.run_id != task.run_id or tree.exit_code is not None):
            tree.retire_host()
        return tree.fork_host(task.run_id) if is_python and not tree.host else None

    def _run_attempt(self, task: Task, encoded: bytes) -> Outcome:
        tree = self._tree
        if time.monotonic() >= self._lease.ends_at:
            tree.kill()  # A host that has missed a task could not decode the next.
            return LEASE_EXPIRED
        self._hold_to(self._lease)
        attempt = self._start(task, encoded)
        try:
            while not self._is_over(attempt):
                self._handle_next_events(attempt)
        except EOFError:
            self._kill(attempt, "killed, since the process that drove this run is gone")
            end_sessions(attempt.sessions)
            attempt.close()
            raise
        self._kill_timer.set(math.inf)
        if not tree.host:
            tree.kill()
            end_sessions(attempt.sessions)
        while tree.copy_output(attempt.log):
            pass
        return attempt.finish()

    def _start(self, task: Task, encoded: bytes) -> SupervisedAttempt:
        if host := self._tree.host:
            host.connection.send(encoded)
        attempt = SupervisedAttempt(task)
        if isinstance(task.work, Command):
            attempt.outcome = self._spawn(task.work, attempt)
            if attempt.outcome:
                attempt.log.note(str(attempt.outcome.error))
        attempt.timer.start(self._tree.root)
        return attempt

    def _spawn(self, command: Command, attempt: SupervisedAttempt) -> Outcome | None:
        """Start a command, or return why it cannot be started."""
        task = attempt.task
        # `posix_spawn` cannot give a process a folder, so it inherits ours.
        with nullcontext() if task.cwd is None else chdir(task.root):
            try:
                env = attempt.prepare_command()
                task.enter_folder()
                env |= {} if task.cwd is None else {"PWD": os.getcwd()}
                env |= command.activation(task.root, env.get("PATH", os.environ.get("PATH", os.defpath)))
                self._tree.spawn(command, env)
            except StepFailed as failure:
                return Outcome(StepStatus.failed(failure.code), str(failure))
            except (OSError, ValueError) as error:
                return command.failed_to_start(error, task.cwd)
        return None

    def _is_over(self, attempt: SupervisedAttempt) -> bool:
        if attempt.outcome is None:
            return False
        # A shell dies of SIGTERM at once, while the program under it may still be cleaning up.
        return not (attempt.timer.is_in_grace and not self._tree.host and self._tree.reap())

    def _handle_next_events(self, attempt: SupervisedAttempt) -> None:
        """Wait for something to happen, and deal with it. Raises EOFError once the driver is gone."""
        tree, host = self._tree, self._tree.host
        ready = self._wait(0 if self._from_driver else min(attempt.timer.due_at, attempt.poll_at))
        if tree.output in ready:
            tree.copy_output(attempt.log)
        if tree.signals in ready:
            tree.on_signal()
        if host and (host.connection in ready or tree.exit_code is not None):
            self._receive_from_host(host, attempt)
        if attempt.outcome is None and tree.exit_code is not None:
            self._on_exit(attempt, tree.exit_code)
        if self._driver in ready:
            self._from_driver += self._driver.receive()
        while self._from_driver:
            self._obey(self._from_driver.popleft(), attempt)
        self._keep_deadlines(attempt)

    def _wait(self, until: float) -> list[Any]:
        """Return what can be read, as soon as anything can. Meanwhile send what had found no room."""
        tree = self._tree
        peers = [self._driver, tree.host.connection] if tree.host else [self._driver]
        sources: list[Any] = [*peers, tree.output, tree.signals]
        seconds = min(min(until, self._lease.ends_at) - time.monotonic(), _LONGEST_WAIT_SECONDS)
        readable, writable, _ = select.select(
            sources, [peer for peer in peers if peer.unsent], [], max(0, seconds)
        )
        for peer in writable:
            peer.flush()
        if self._held_progress and not self._driver.unsent:
            self._release_progress()
        return readable

    def _keep_deadlines(self, attempt: SupervisedAttempt) -> None:
        now = time.monotonic()
        if now >= self._lease.ends_at:
            self._kill(attempt, "killed, since its lease was not renewed")
            attempt.outcome = attempt.outcome or LEASE_EXPIRED
        elif now >= attempt.timer.due_at and attempt.timer.has_signalled:
            self._kill(attempt, "killed, since it did not exit after SIGTERM")
            attempt.outcome = attempt.outcome or failed_exit(-signal.SIGKILL)
        elif now >= attempt.timer.due_at and attempt.outcome is None:
            attempt.timer.time_out()
        elif now >= attempt.poll_at and (update := attempt.poll_output_file()):
            self._send_progress(update, attempt)

    def _kill(self, attempt: SupervisedAttempt, note: str) -> None:
        self._kill_timer.set(math.inf)
        self._tree.kill()
        attempt.timer.cancel()
        attempt.log.note(note)

    def _hold_to(self, lease: Lease) -> None:
        self._lease = lease
        self._kill_timer.set(max(lease.ends_at, time.monotonic()) + _SECONDS_PAST_THE_LEASE)

    def _obey(self, message: Lease | DriverReply | StopSignal, attempt: SupervisedAttempt) -> None:
        if isinstance(message, Lease):
            self._hold_to(message)
        elif isinstance(message, DriverReply):
            if host := self._tree.host:
                host.connection.send(revealed_reply(message, attempt.task))
        elif attempt.outcome is None or attempt.timer.has_signalled:
            attempt.timer.stop(at_once=message is StopSignal.KILL)

    def _receive_from_host(self, host: Host, attempt: SupervisedAttempt) -> None:
        try:
            messages = host.connection.receive()
        except EOFError:
            self._tree.disconnect_host()  # Its exit code follows.
            return
        for message in messages:
            if isinstance(message, MysqlSessionRef):
                attempt.sessions.append(message)
            elif isinstance(message, Commits):
                attempt.commits = message
                host.connection.send(DriverReply())
            elif isinstance(message, ProgressUpdate):
                self._send_progress(message, attempt)
            elif isinstance(message, OutputRequest):
                self._send_to_driver(message)
            else:
                outcome, left_something = message
                attempt.outcome = decode_outcome(outcome)
                has_failed = attempt.outcome.status.state is not StepState.SUCCEEDED
                # After a failure its modules may be in any state, so the next step gets a new host.
                if left_something or attempt.timer.has_signalled or has_failed:
                    self._tree.retire_host(attempt.log, self._lease.ends_at)

    def _on_exit(self, attempt: SupervisedAttempt, returncode: int) -> None:
        if isinstance(attempt.task.work, Command):
            attempt.outcome = attempt.task.work.outcome(returncode)
            return
        self._tree.disconnect_host()
        vanished = Outcome(StepStatus.failed(), "the process exited before the function returned")
        attempt.outcome = failed_exit(returncode) if returncode else vanished

    def _send_progress(self, update: ProgressUpdate, attempt: SupervisedAttempt) -> None:
        update = masked_update(update, attempt.task)
        self._held_progress = self._held_progress.followed_by(update) if self._held_progress else update
        if update.awaited or not self._driver.unsent:
            self._release_progress()

    def _release_progress(self) -> None:
        self._driver.send(self._held_progress)
        self._held_progress = None

    def _send_to_driver(self, message: EncodedOutcome | OutputRequest) -> None:
        if self._held_progress:
            self._release_progress()
        self._driver.send(message)
