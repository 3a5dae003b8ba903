"""Start and reuse the supervisors of a driver or a worker."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, KeysView
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from chainflow.executors import processes
from chainflow.executors.ipc import IoSelector, IpcConnection
from chainflow.executors.messages import Lease, StopSignal
from chainflow.protocols.attempts import Outcome, OutputRequest, ProgressUpdate
from chainflow.protocols.states import CANNOT_EXECUTE, StepStatus
from chainflow.steps.command import failed_exit
from chainflow.steps.task import Task

IDLE_SECONDS = 30


class AttemptKey(NamedTuple):
    """A key identifies a live attempt within one process."""

    run_id: int
    step: str


class AttemptEvent(NamedTuple):
    """An event is a message from the supervisor of an attempt."""

    key: AttemptKey
    message: Outcome | ProgressUpdate | OutputRequest


@dataclass(eq=False)
class _Slot:
    process: subprocess.Popen[bytes]
    connection: IpcConnection
    owner: str
    key: AttemptKey | None = None
    idle_since: float = 0


class SupervisorPool:
    """A pool keeps supervisors for reuse, and calls `on_event` with their messages while the selector waits."""

    def __init__(
        self, root: Path, owner: str, selector: IoSelector, on_event: Callable[[AttemptEvent], None]
    ) -> None:
        self._selector = selector
        self._on_event = on_event
        self._root = root
        self._owner = owner
        self._busy: dict[AttemptKey, _Slot] = {}
        self._idle: list[_Slot] = []
        self._exiting: list[subprocess.Popen[bytes]] = []
        self._spawned = 0
        self._lease: Lease | None = None

    @property
    def busy(self) -> KeysView[AttemptKey]:
        return self._busy.keys()

    def start(self, key: AttemptKey, task: Task, lease: Lease | None = None) -> None:
        while self._idle and self._idle[-1].process.poll() is not None:
            self._clean_up_dead(self._idle.pop())
        try:
            # The slot that was freed last has this run's Python host, with its modules loaded.
            slot = self._idle.pop() if self._idle else self._spawn()
        except OSError as error:
            outcome = Outcome(StepStatus.failed(CANNOT_EXECUTE), f"cannot start a process: {error.strerror}.")
            self._on_event(AttemptEvent(key, outcome))
            return
        slot.key, self._busy[key] = key, slot
        if lease := lease or self._lease:
            self.send(key, lease)
        self.send(key, task)

    def extend(self, lease: Lease) -> None:
        """Give this lease to every attempt, those that start later included."""
        self._lease = lease
        for key in self._busy:
            self.send(key, lease)

    def stop(self, key: AttemptKey) -> None:
        self.send(key, StopSignal.STOP)

    def kill(self, key: AttemptKey) -> None:
        self.send(key, StopSignal.KILL)

    def kill_all(self) -> None:
        for key in self._busy:
            self.kill(key)

    def send(self, key: AttemptKey, message: object) -> None:
        if slot := self._busy.get(key):
            with suppress(ConnectionError):  # The selector will find it dead.
                slot.connection.send(message)

    def retire_idle(self) -> None:
        """Let the supervisors go that have had nothing to do for a while."""
        while self._idle and self._idle[0].idle_since < time.monotonic() - IDLE_SECONDS:
            self._disconnect(self._idle.pop(0))
        self._exiting = [process for process in self._exiting if process.poll() is None]

    def close(self) -> None:
        """Kill whatever still runs, and wait until every process has gone."""
        for slot in [*self._idle, *self._busy.values()]:
            self._disconnect(slot)
        self._idle, self._busy = [], {}
        for process in self._exiting:
            process.wait()

    def _spawn(self) -> _Slot:
        self._spawned += 1
        owner = f"{self._owner}/{self._spawned}/"
        ours, its = socket.socketpair()
        with ours, its:
            # In a session of its own, so that Ctrl-C reaches only the driver, which then decides.
            process = subprocess.Popen(
                processes.python_running("chainflow.executors.supervisor"),
                stdin=its.fileno(),
                stdout=subprocess.DEVNULL,
                cwd=self._root,
                env=os.environ | {processes.OWNER_VARIABLE: owner, "PWD": str(self._root)},
                start_new_session=True,
            )
            slot = _Slot(process, IpcConnection(socket.socket(fileno=ours.detach())), owner)
        self._selector.watch(slot.connection, partial(self._receive, slot))
        return slot

    def _receive(self, slot: _Slot) -> None:
        try:
            message, alive = slot.connection.recv(), True
        except (EOFError, OSError):
            message, alive = self._clean_up_dead(slot), False
        if slot.key is None:
            self._idle.remove(slot)
            return
        self._on_event(AttemptEvent(slot.key, message))
        if isinstance(message, Outcome):
            del self._busy[slot.key]
            slot.key, slot.idle_since = None, time.monotonic()
            if alive:
                self._idle.append(slot)

    def _clean_up_dead(self, slot: _Slot) -> Outcome:
        """End the step of a supervisor that was killed, and return the attempt's outcome."""
        self._disconnect(slot)
        processes.kill_owned_by(slot.owner, session=slot.process.pid)
        failure = failed_exit(slot.process.wait() or 1)
        return Outcome(failure.status, f"the step's supervisor {failure.error}")

    def _disconnect(self, slot: _Slot) -> None:
        self._selector.unwatch(slot.connection)
        slot.connection.close()
        self._exiting.append(slot.process)
