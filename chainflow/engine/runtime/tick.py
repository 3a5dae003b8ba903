"""One pass of a driver: one transaction, and the work that may begin only after it has been committed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from sqlalchemy import Connection

from chainflow.engine.runtime import notifications, repository
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.steps import Changes
from chainflow.store.queries import runs


@dataclass
class Tick:
    tx: Connection
    now: datetime
    driver_id: str
    locked: dict[int, LiveRun] = field(default_factory=dict)
    # Those that have been changed since the driver last looked at what they need.
    needs_evaluation: dict[int, LiveRun] = field(default_factory=dict)
    lost: dict[int, LiveRun] = field(default_factory=dict)
    saved: list[tuple[LiveRun, Changes]] = field(default_factory=list)
    outbox_changed: bool = False
    after_commit: list[Callable[[], object]] = field(default_factory=list)

    def lock_for_update(self, run: LiveRun) -> bool:
        """Ask before changing a run. False means that it has ended, or another process has taken it over."""
        if run.record.ended_at:
            return False
        if run.id not in self.locked:
            if run.id in self.lost or not runs.fence(self.tx, run.id, self.driver_id):
                self.lost[run.id] = run
                return False
            self.locked[run.id] = run
        self.needs_evaluation[run.id] = run
        return True

    def save(self, run: LiveRun) -> None:
        del self.locked[run.id]
        changes = repository.save(self.tx, run)
        self.outbox_changed |= notifications.announce(self.tx, run, changes, self.now)
        self.saved.append((run, changes))


# Something to be done inside the next turn's transaction.
TickAction = Callable[[Tick], object]


class StepHandler(Protocol):
    """Carries out the steps of some kinds."""

    def begin(self, run: LiveRun, step: str, tick: Tick) -> None:
        """Raises BadInput or Refused, before it has changed anything, if the step cannot begin."""

    def interrupt(self, run: LiveRun, step: str, tick: Tick) -> None:
        """The step was told to stop, or is overdue."""

    def forget(self, run: LiveRun) -> None:
        """The run is no longer this driver's."""

    def look(self, tx: Connection, now: datetime) -> Iterable[TickAction]:
        """Read what other processes have done. Nothing is written unless there is an errand."""
