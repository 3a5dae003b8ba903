"""Drive the scheduler's runs: adopt them and hand them back, a few at a time."""

import gc
import logging
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime, timedelta
from functools import partial
from itertools import islice

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.definitions.settings import SettingsFile
from chainflow.engine.handlers.task_builder import TaskBuilder
from chainflow.engine.needs.timeouts import fail_if_overdue
from chainflow.engine.runtime.driver import Driver
from chainflow.engine.runtime.effects import RunEffects
from chainflow.engine.runtime.faults import ErrorLog
from chainflow.engine.runtime.ownership import SCHEDULER, STOPPING_SCHEDULER
from chainflow.engine.runtime.recovery import is_orphan
from chainflow.engine.runtime.tick import MOST_RUNS_WOKEN, Tick, TickAction, WithFallback
from chainflow.engine.state.events import (
    FactUnreadable,
    RunEnded,
    RunHandedBack,
    RunRecovered,
    RunStalled,
    RunStarted,
    WaitPollFailed,
)
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.steps import Changes
from chainflow.notify.sender import OutboxSender
from chainflow.protocols.errors import StoreError
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.scheduler.orphans import OrphanFinder
from chainflow.store.database import Store
from chainflow.store.queries import runs
from chainflow.workspace.folder import Folder

logger = logging.getLogger("chainflow.scheduler")

DELIVERY_SECONDS = 10
# A transaction adopts or hands back runs for this long. The store is then left to others for as long again.
BATCH_SECONDS = 0.1
_MOST_IN_A_BATCH = 100
_HOLD_SECONDS = 60


class OwnedRuns:
    """This holds the scheduler's driver, and the runs that it is about to adopt."""

    def __init__(
        self, store: Store, folder: Folder, settings: SettingsFile, capacity: int, now: datetime
    ) -> None:
        self._folder = folder
        self.due_jobs: list[str] = []
        self._new: dict[int, Chain] = {}
        self._orphans: dict[int, None] = {}
        self._held_until: dict[int, float] = {}
        self._batch_ends_at: float | None = None
        self._next_batch_at = 0.0
        self._is_draining = False
        self._errors = ErrorLog(logger)
        self.outbox = OutboxSender(store, folder, settings.channels)
        self.driver = Driver(
            store,
            TaskBuilder(folder, settings),
            role=SCHEDULER,
            capacity=capacity,
            now=now,
            listener=self._on_run_changed,
            on_outbox_changed=self.outbox.wake,
            pollers=[self._due_alerts, self._overdue_needs],
            keeps_blocked_serial_runs=True,
            on_effects=self._take_up,
        )
        self._finder = OrphanFinder(self.driver.id, settings.lease)
        self.outbox.start()

    def wait(self, now: datetime, at_most: timedelta) -> None:
        """Sleep until the driver has something to do, or there are runs to adopt or to hand back."""
        seconds = 0 if self._new else at_most.total_seconds()
        if self._has_backlog() and not self.driver.is_behind:
            seconds = min(seconds, self._next_batch_at - time.monotonic())
        self.driver.wait(now, at_most=seconds)

    def apply_settings(self, settings: SettingsFile) -> None:
        self.driver.use(TaskBuilder(self._folder, settings))
        self.outbox.set_channels(settings.channels)

    def wake(self) -> None:
        self.driver.wake()

    def queue_new(self, run: RunRecord, chain: Chain) -> None:
        self._new[run.id] = chain

    def queue_orphans(self, tx: Connection, now: datetime) -> None:
        """Queue for adoption the runs that wait for a scheduler, and those whose driver has died."""
        held, found = self._held_runs(), self._finder.find(tx, now)
        found = [run_id for run_id in found if not (run_id in held or self.driver.has_quarantined(run_id))]
        self._orphans = dict.fromkeys(found)

    def begin_draining(self) -> None:
        """Take on no more work, and hand each run back as soon as none of its steps is at work."""
        self._is_draining = True
        self._new.clear()
        self.driver.drain(role=STOPPING_SCHEDULER)

    def tick_driver(self, now: datetime, *actions: TickAction) -> bool:
        """Tick the driver, with the next runs to adopt or to hand back. Return False if the store is unusable."""
        new, self._new = self._new, {}
        adoptions = [partial(self._adopt, run_id, chain) for run_id, chain in new.items()]
        batch, self._batch_ends_at = self._next_batch(), None
        began = time.monotonic()
        try:
            with _collecting_garbage_later() if batch else nullcontext():
                self.driver.tick(now, *adoptions, *batch, *actions)
        except Exception as error:
            self._errors.write("the runs cannot go on for now", error)
            return False
        if batch and time.monotonic() - began > BATCH_SECONDS / 2 and self._has_backlog():
            self._next_batch_at = time.monotonic() + BATCH_SECONDS
        return True

    def close(self) -> None:
        self.driver.close()
        with suppress(StoreError):
            for message in self.outbox.finish(DELIVERY_SECONDS):
                about = message.title, message.channel, message.undelivered_reason
                logger.warning("'%s' has not reached %s, and is kept: %s", *about)

    def _has_backlog(self) -> bool:
        return bool(self._idle_runs(1) if self._is_draining else self._orphans)

    def _next_batch(self) -> list[TickAction]:
        if self.driver.is_behind or time.monotonic() < self._next_batch_at:
            return []
        if self._is_draining:
            return [partial(self.driver.hand_back, run.id) for run in self._idle_runs(_MOST_IN_A_BATCH)]
        orphans = islice(self._orphans, _MOST_IN_A_BATCH)
        return [self._or_held(run_id, partial(self._adopt_orphan, run_id)) for run_id in orphans]

    def _idle_runs(self, most: int) -> list[LiveRun]:
        return list(
            islice((run for run in self.driver.runs.values() if not run.parent and run.is_idle), most)
        )

    def _adopt_orphan(self, run_id: int, tick: Tick) -> None:
        """Adopt the run if the batch has time left. Should the tick fail, the next poll finds the run again."""
        self._batch_ends_at = self._batch_ends_at or time.monotonic() + BATCH_SECONDS
        # A run that has been tried stays in the batch, so that an error of its own is traced to it.
        if run_id not in self._orphans or time.monotonic() < self._batch_ends_at:
            self._orphans.pop(run_id, None)
            self._adopt(run_id, None, tick)

    def _adopt(self, run_id: int, chain: Chain | None, tick: Tick) -> None:
        # A run that was lost and needs a driver again is still in memory, until the tick that notices is committed.
        run = None if run_id in self.driver.runs else runs.get(tick.tx, run_id)
        if run and is_orphan(tick.tx, run, tick.now):
            self.driver.adopt(run, tick, chain)

    def _due_alerts(self, tx: Connection, now: datetime) -> list[TickAction]:
        # Alerts may start fallback runs, and a scheduler on its way out must take on nothing new.
        return [] if self._is_draining else self.driver.due_alerts(tx, now)

    def _take_up(self, effects: RunEffects, tick: Tick) -> None:
        """Start the runs that this tick has released. A poll finds those that are too many for it."""
        if not self._is_draining:
            tick.after_commit.append(partial(self.due_jobs.extend, effects.due_jobs))
            for run in effects.released:
                if len(tick.touched) < _MOST_IN_A_BATCH:
                    self._adopt(run.id, None, tick)

    def _overdue_needs(self, tx: Connection, now: datetime) -> list[TickAction]:
        held = self._held_runs()
        overdue = (
            run_id for run_id in runs.overdue_ids(tx, now, MOST_RUNS_WOKEN + len(held)) if run_id not in held
        )
        return [self._or_held(run_id, partial(self._time_out, run_id)) for run_id in overdue]

    def _held_runs(self) -> Collection[int]:
        self._held_until = {key: until for key, until in self._held_until.items() if until > time.monotonic()}
        return self._held_until.keys()

    def _or_held(self, run_id: int, action: TickAction) -> TickAction:
        """Leave the run alone for a while if the action keeps failing, lest it fail every tick and crowd others out."""

        def hold(_: Tick) -> None:
            self._held_until[run_id] = time.monotonic() + _HOLD_SECONDS

        return WithFallback(action, lambda _: hold)

    def _time_out(self, run_id: int, tick: Tick) -> None:
        if (run := runs.get(tick.tx, run_id)) and (effects := fail_if_overdue(tick.tx, run, tick.now)):
            tick.add_effects(effects)
            tick.after_commit.append(
                partial(logger.error, "run %d of %s FAILED: %s", run.id, run.chain_name, run.reason)
            )

    def _on_run_changed(self, run: LiveRun, changes: Changes) -> None:
        record = run.record
        if record.parent_id:
            return
        if record.ended_at and record.job_name:
            self.due_jobs.append(record.job_name)
        name = f"run {run.id} of {record.chain_name}"
        for event in changes.events:
            match event:
                case RunStarted():
                    for_job = f", for job {record.job_name}" if record.job_name else ""
                    logger.info("%s started%s", name, for_job)
                case RunRecovered(reason):
                    logger.info("%s recovered: %s", name, reason)
                case RunHandedBack(reason):
                    logger.info("%s handed back: %s", name, reason)
                case FactUnreadable(reason):
                    logger.warning("%s cannot evaluate a rule: %s", name, reason)
                case WaitPollFailed(reason):
                    logger.warning("%s: %s", name, reason)
                case RunEnded(reason) | RunStalled(reason):
                    level = logging.INFO if record.state is RunState.SUCCEEDED else logging.ERROR
                    logger.log(level, "%s %s: %s", name, record.state, reason)


@contextmanager
def _collecting_garbage_later() -> Iterator[None]:
    """With thousands of runs in memory a collection takes half a second, for which the store must not be held."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
