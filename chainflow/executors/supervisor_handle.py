"""A driver's or a worker's side of one supervisor. Nothing here waits for that process, which may be frozen."""

import math
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from chainflow.executors import processes
from chainflow.executors.codec import TaskEncoder, decode_outcome
from chainflow.executors.ipc import IoSelector, IpcConnection
from chainflow.executors.messages import Lease, StopSignal
from chainflow.protocols.attempts import LEASE_EXPIRED, Outcome, OutputRequest, ProgressUpdate, timed_out
from chainflow.protocols.environment import TOKEN_VARIABLE
from chainflow.protocols.states import StepStatus
from chainflow.steps.command import failed_exit
from chainflow.steps.task import Task

SupervisorMessage = Outcome | ProgressUpdate | OutputRequest
_NO_LEASE = Lease(math.inf)


class SupervisorProcess(NamedTuple):
    """This is a supervisor that has been started, with our end of its connection."""

    process: "subprocess.Popen[bytes]"
    connection: IpcConnection
    mark: str


def spawn_supervisor(root: Path, mark: str) -> SupervisorProcess:
    """Start a supervisor, which exits when its connection is closed. Raises OSError."""
    ours, its = socket.socketpair()
    # With it, a step could approve in the name of whoever drives its run.
    inherited = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
    with ours, its:
        # In a session of its own, so that Ctrl-C reaches only the driver, which then decides.
        process = subprocess.Popen(
            processes.python_running("chainflow.executors.supervisor"),
            stdin=its.fileno(),
            stdout=subprocess.DEVNULL,
            cwd=root,
            env=inherited | {processes.OWNER_VARIABLE: mark, "PWD": str(root)},
            start_new_session=True,
        )
        return SupervisorProcess(process, IpcConnection(socket.socket(fileno=ours.detach())), mark)


class SupervisorHandle:
    """A handle passes messages to and from a supervisor, and knows by when that must have ended its attempt."""

    def __init__(
        self,
        supervisor: SupervisorProcess,
        selector: IoSelector,
        on_message: Callable[["SupervisorHandle", SupervisorMessage], None],
    ) -> None:
        """If the supervisor dies, `on_message` is given an outcome that says so."""
        self._process, self._connection, self._mark = supervisor
        self.is_connected = True
        self._selector = selector
        self._on_message = on_message
        self._tasks = TaskEncoder()
        self._lease = _NO_LEASE
        self._timeout, self._stop_grace = math.inf, 0.0
        # By `time.monotonic`.
        self._began_at = self._stopped_at = math.inf
        selector.watch(self._connection, self._on_ready)

    @property
    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def begin(self, task: Task, lease: Lease | None) -> None:
        if lease and lease is not self._lease:
            self.send(lease)
        self._send(self._tasks.encode(task))
        self._timeout, self._stop_grace = task.timeout or math.inf, task.stop_grace
        self._began_at, self._stopped_at = time.monotonic(), math.inf

    def send(self, message: object) -> None:
        if isinstance(message, Lease):
            self._lease = message
        elif isinstance(message, StopSignal):
            grace = self._stop_grace if message is StopSignal.STOP else 0
            self._stopped_at = min(self._stopped_at, time.monotonic() + grace)
        self._send(message)

    def overdue_outcome(self) -> Outcome | None:
        """Return the outcome that the supervisor should have sent by now, if there is one."""
        now = time.monotonic()
        if now >= self._lease.ends_at:
            return LEASE_EXPIRED
        if now >= self._began_at + self._timeout + self._stop_grace:
            return timed_out(timedelta(seconds=self._timeout))
        return Outcome(StepStatus.stopped()) if now >= self._stopped_at else None

    def resume(self) -> None:
        """Have the supervisor go on, in case somebody has stopped it."""
        if not self.has_exited:
            with suppress(ProcessLookupError):  # It may have just ended.
                os.kill(self._process.pid, signal.SIGCONT)

    def disconnect(self) -> None:
        """Tell the supervisor to kill its step, if it has one, and to exit."""
        if self.is_connected:
            self.is_connected = False
            self._selector.unwatch(self._connection)
            self._connection.close()

    def kill(self) -> None:
        """End the supervisor and all that is under it, with no help from it."""
        self.disconnect()
        processes.kill_owned_by(self._mark, session=self._process.pid)

    def wait_for_exit(self, seconds: float) -> None:
        """Wait until nothing is left of a supervisor that was disconnected. After that long, kill it."""
        processes.wait_until(lambda: self.has_exited, seconds)
        if self._process.poll() != 0:
            self.kill()
            self._process.poll()

    def _send(self, message: object) -> None:
        was_behind = bool(self._connection.unsent)
        self._connection.send(message)
        if bool(self._connection.unsent) != was_behind:
            self._selector.watch_for_room(self._connection, is_wanted=not was_behind)

    def _on_ready(self) -> None:
        if not self.is_connected:
            return
        if self._connection.unsent:
            self._connection.flush()
            self._selector.watch_for_room(self._connection, is_wanted=bool(self._connection.unsent))
            self._began_at = time.monotonic()  # This may be the task, and a timeout counts from its arrival.
        try:
            messages = self._connection.receive()
        except EOFError:
            messages = [self._clean_up_after_death()]
        for message in messages:
            self._on_message(self, decode_outcome(message) if isinstance(message, list) else message)

    def _clean_up_after_death(self) -> Outcome:
        self.kill()
        if time.monotonic() >= self._lease.ends_at:
            return LEASE_EXPIRED
        failure = failed_exit(self._process.wait() or 1)
        return Outcome(failure.status, f"the step's supervisor {failure.error}")
