"""Start and reuse the supervisors of a driver or a worker."""

import itertools
import time
from collections.abc import Callable, KeysView
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from chainflow.executors.head_start import HeadStart
from chainflow.executors.ipc import IoSelector
from chainflow.executors.messages import Lease, RetireHost, StopSignal
from chainflow.executors.supervisor_handle import (
    SupervisorHandle,
    SupervisorMessage,
    SupervisorProcess,
    spawn_supervisor,
)
from chainflow.protocols.attempts import Outcome
from chainflow.protocols.states import CANNOT_EXECUTE, StepState, StepStatus
from chainflow.steps.command import Command
from chainflow.steps.task import Task

IDLE_SECONDS = 30
# How many supervisors there may be beyond the capacity, to keep the hosts of runs that wait for their turn.
SPARE_SUPERVISORS = 16
CHECK_SECONDS = 1.0
# A supervisor is given up after being found overdue this often. Time in which we could not listen does not count.
OVERDUE_CHECKS = 10
_ABANDONED_SECONDS = 5
# Shared, since the pools of one driver have the same mark.
_SUPERVISOR_NUMBERS = itertools.count(1)


class AttemptKey(NamedTuple):
    """A key identifies a live attempt within one process."""

    run_id: int
    step: str


class AttemptEvent(NamedTuple):
    """An event is a message from the supervisor of an attempt."""

    key: AttemptKey
    message: SupervisorMessage


@dataclass(slots=True)
class _Assignment:
    key: AttemptKey
    is_in_host: bool
    times_overdue: int = 0


class _Rest(NamedTuple):
    since: float
    # The run whose host the supervisor keeps.
    run_id: int | None


class SupervisorPool:
    """A pool keeps supervisors for reuse, and calls `on_event` with their messages while the selector waits."""

    def __init__(
        self,
        root: Path,
        mark: str,
        capacity: int,
        selector: IoSelector,
        on_event: Callable[[AttemptEvent], None],
        head_start: HeadStart | None = None,
    ) -> None:
        """Every process under the pool will carry `mark`. `capacity` is how many attempts usually run at once."""
        self._selector = selector
        self._on_event = on_event
        self._root = root
        self._mark = mark
        self._most_supervisors = capacity + SPARE_SUPERVISORS
        self._busy: dict[AttemptKey, SupervisorHandle] = {}
        self._assignments: dict[SupervisorHandle, _Assignment] = {}
        # The one that was freed last comes last.
        self._idle: dict[SupervisorHandle, _Rest] = {}
        self._exiting: list[SupervisorHandle] = []
        self._lease: Lease | None = None
        self._is_checking = False
        self._head_start = head_start
        if head_start:
            # It is for a step that starts before the first wait, since a run that waits must hold no process.
            selector.call_later(0, self._dismiss_head_start)

    @property
    def busy(self) -> KeysView[AttemptKey]:
        return self._busy.keys()

    def start(self, key: AttemptKey, task: Task, lease: Lease | None = None) -> None:
        if stray := self._busy.pop(key, None):
            # Its run was lost and has come back. Its outcome must not pass for that of the new attempt.
            stray.kill()
            del self._assignments[stray]
            self._let_go(stray)
        is_in_host = not isinstance(task.work, Command)
        try:
            supervisor = self._take_idle(task.run_id if is_in_host else None) or self._new_supervisor(task)
        except OSError as error:
            outcome = Outcome(StepStatus.failed(CANNOT_EXECUTE), f"cannot start a process: {error.strerror}.")
            self._on_event(AttemptEvent(key, outcome))
            return
        try:
            supervisor.begin(task, lease or self._lease)
        except BaseException:
            self._let_go(supervisor)
            raise
        self._busy[key], self._assignments[supervisor] = supervisor, _Assignment(key, is_in_host)

    def extend(self, lease: Lease) -> None:
        """Give this lease to every attempt, those that start later included."""
        self._lease = lease
        for supervisor in self._busy.values():
            supervisor.send(lease)

    def stop(self, key: AttemptKey) -> None:
        self.send(key, StopSignal.STOP)

    def kill(self, key: AttemptKey) -> None:
        self.send(key, StopSignal.KILL)

    def kill_all(self) -> None:
        for key in self._busy:
            self.kill(key)

    def send(self, key: AttemptKey, message: object) -> None:
        if supervisor := self._busy.get(key):
            supervisor.send(message)

    def retire_hosts(self, run_id: int) -> None:
        """End the idle hosts of a run that needs them no more, so that their supervisors are free for others."""
        for supervisor, rest in self._idle.items():
            if rest.run_id == run_id:
                supervisor.send(RetireHost())
                self._idle[supervisor] = rest._replace(run_id=None)

    def release_idle(self) -> None:
        """Let the idle supervisors and their hosts exit now."""
        while self._idle:
            self._let_go(self._idle.popitem()[0])

    def close(self) -> None:
        """Kill whatever still runs, and wait until every process has gone."""
        for supervisor in [*self._idle, *self._assignments]:
            self._let_go(supervisor)
        self._idle, self._busy, self._assignments = {}, {}, {}
        give_up = time.monotonic() + OVERDUE_CHECKS * CHECK_SECONDS
        while self._exiting:
            self._exiting.pop().wait_for_exit(give_up - time.monotonic())

    def _take_idle(self, run_id: int | None) -> SupervisorHandle | None:
        while supervisor := self._choose_idle(run_id):
            del self._idle[supervisor]
            if not supervisor.has_exited:
                return supervisor
            supervisor.kill()
        return None

    def _choose_idle(self, run_id: int | None) -> SupervisorHandle | None:
        """Choose one with a host of this run, or else one with none. Another run loses its host only at the limit."""
        for wanted in (run_id, None):
            for supervisor, rest in reversed(self._idle.items()):
                if rest.run_id == wanted:
                    return supervisor
        if not self._idle or len(self._idle) + len(self._busy) < self._most_supervisors:
            return None
        # Where runs take turns, the host that has rested longest is needed next, unless its run has gone quiet.
        oldest, rest = next(iter(self._idle.items()))
        return oldest if time.monotonic() - rest.since > _ABANDONED_SECONDS else next(reversed(self._idle))

    def _new_supervisor(self, task: Task) -> SupervisorHandle:
        head_start = self._head_start
        if head_start and head_start.suits(task, self._mark) and (early := head_start.take()):
            return self._handle_for(early)
        return self._handle_for(spawn_supervisor(self._root, f"{self._mark}/{next(_SUPERVISOR_NUMBERS)}/"))

    def _dismiss_head_start(self) -> None:
        if self._head_start and (unused := self._head_start.take()):
            self._let_go(self._handle_for(unused))

    def _handle_for(self, supervisor: SupervisorProcess) -> SupervisorHandle:
        self._check_later()
        return SupervisorHandle(supervisor, self._selector, self._receive)

    def _receive(self, supervisor: SupervisorHandle, message: SupervisorMessage) -> None:
        assignment = self._assignments.get(supervisor)
        if assignment is None:  # It has died while it was idle.
            del self._idle[supervisor]
            self._let_go(supervisor)
            return
        if isinstance(message, Outcome):
            del self._busy[assignment.key], self._assignments[supervisor]
            keeps_host = assignment.is_in_host and message.status.state is StepState.SUCCEEDED
            if supervisor.is_connected:
                self._idle[supervisor] = _Rest(
                    time.monotonic(), assignment.key.run_id if keeps_host else None
                )
            else:
                self._let_go(supervisor)
        self._on_event(AttemptEvent(assignment.key, message))

    def _check_later(self) -> None:
        if not self._is_checking:
            self._is_checking = True
            self._selector.call_later(CHECK_SECONDS, self._check)

    def _check(self) -> None:
        """Step in for the supervisors that are frozen, and let those go that have had nothing to do for a while."""
        for supervisor, assignment in list(self._assignments.items()):
            supervisor.resume()
            outcome = supervisor.overdue_outcome()
            assignment.times_overdue = assignment.times_overdue + 1 if outcome else 0
            if outcome and assignment.times_overdue >= OVERDUE_CHECKS:
                supervisor.kill()
                self._receive(supervisor, outcome._replace(note="killed with its supervisor, which hung"))
        for supervisor, rest in list(self._idle.items()):
            if time.monotonic() - rest.since > IDLE_SECONDS:
                del self._idle[supervisor]
                self._let_go(supervisor)
        self._exiting = [supervisor for supervisor in self._exiting if not supervisor.has_exited]
        self._is_checking = False
        if self._busy or self._idle or self._exiting:
            self._check_later()

    def _let_go(self, supervisor: SupervisorHandle) -> None:
        supervisor.disconnect()
        supervisor.resume()
        self._exiting.append(supervisor)
