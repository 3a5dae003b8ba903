"""One pass of a driver: one transaction, and the work that may begin only after it has been committed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import Connection

from chainflow.engine.runtime import repository, run_events
from chainflow.engine.runtime.effects import RunEffects
from chainflow.engine.runtime.faults import Faults
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.steps import Changes
from chainflow.protocols.records import RunRecord
from chainflow.store.queries import runs

# Timers and events wake at most so many runs in one tick, which keeps it short even if it is tried many times.
MOST_RUNS_WOKEN = 25


@dataclass
class Tick:
    """The transaction of one pass, with the runs that it has changed and what is to follow its commit."""

    now: datetime
    driver_id: str
    # What made its earlier tries fail.
    faults: Faults = field(default_factory=Faults)
    # It is set once the store has let the tick in.
    tx: Connection = field(init=False)
    # Whom an error is due to: the outermost run that is being worked on, or else the action.
    current_run: RunRecord | None = None
    current_action: "TickAction | None" = None
    # The runs whose memory is ahead of the store if the tick fails.
    touched: set[LiveRun] = field(default_factory=set)
    # The runs that are still this driver's, and that the tick will save.
    locked: dict[int, LiveRun] = field(default_factory=dict)
    # Those of them that have changed since the coordinator last advanced them.
    needs_evaluation: dict[int, LiveRun] = field(default_factory=dict)
    # The runs that turned out to have another owner.
    lost: dict[int, LiveRun] = field(default_factory=dict)
    saved: list[tuple[LiveRun, Changes]] = field(default_factory=list)
    outbox_changed: bool = False
    # Those that the driver's user has yet to be offered.
    effects: list[RunEffects] = field(default_factory=list)
    after_commit: list[Callable[[], object]] = field(default_factory=list)

    def perform(self, action: "TickAction") -> None:
        self.current_action = action
        action(self)
        self.current_action = self.current_run = None

    def work_on(self, run: LiveRun) -> None:
        """Say that an error from here on is this run's."""
        self.current_run = run.root.record
        self.touched.add(run)

    def lock_for_update(self, run: LiveRun) -> bool:
        """Make sure of a run before changing it. Return False if it has ended, or has passed to another process."""
        if run.record.ended_at:
            return False
        self.work_on(run)
        if run.id not in self.locked:
            if run.id in self.lost or not runs.fence(self.tx, run.id, self.driver_id):
                self.lost[run.id] = run
                return False
            self.locked[run.id] = run
        self.needs_evaluation[run.id] = run
        return True

    def save(self, run: LiveRun) -> None:
        """Write a locked run's changes, and handle its events."""
        self.work_on(run)
        del self.locked[run.id]
        changes = repository.save(self.tx, run)
        self.add_effects(run_events.handle(self.tx, run, changes.events, self.now))
        self.saved.append((run, changes))

    def add_effects(self, effects: RunEffects) -> None:
        self.outbox_changed |= effects.outbox_changed
        if effects.released or effects.due_jobs:
            self.effects.append(effects)


# Something to be done inside a tick's transaction.
TickAction = Callable[[Tick], object]


@dataclass(frozen=True)
class WithFallback:
    """An action that is replaced by another, instead of being dropped, if it keeps failing through no run's fault."""

    action: TickAction
    fallback: Callable[[Exception], TickAction]

    def __call__(self, tick: Tick) -> None:
        self.action(tick)
