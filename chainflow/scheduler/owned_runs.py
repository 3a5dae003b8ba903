"""Drive the scheduler's runs: adopt them, hand them back, and keep them going when their driver fails."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.definitions.settings import SettingsFile
from chainflow.engine.handlers.task_builder import TaskBuilder
from chainflow.engine.runtime.driver import Driver
from chainflow.engine.runtime.recovery import is_orphan
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.events import RunEnded, RunHandedBack, RunRecovered, RunStalled, RunStarted
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.steps import Changes
from chainflow.notify.sender import OutboxSender
from chainflow.protocols.errors import StoreError
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.database import Store
from chainflow.store.queries import drivers, runs
from chainflow.workspace.folder import Folder

logger = logging.getLogger("chainflow.scheduler")

DELIVERY_SECONDS = 10


class OwnedRuns:
    """This holds the scheduler's driver, and the runs that it is about to adopt."""

    def __init__(
        self, store: Store, folder: Folder, settings: SettingsFile, capacity: int, now: datetime
    ) -> None:
        self._store, self._folder, self._settings, self._capacity = store, folder, settings, capacity
        self.jobs_with_ended_runs: list[str] = []
        self._to_adopt: dict[int, Chain | None] = {}
        # Drivers that we dropped. This process lives on, so they look alive until they are deregistered.
        self._dropped: list[str] = []
        # Runs that a failure of our own code may be due to, and those that it proved to be due to.
        self._suspects: set[int] = set()
        self._quarantined: set[int] = set()
        self._is_draining = False
        self.outbox = OutboxSender(store, folder, settings.channels)
        self.driver = self._new_driver(now)
        self.outbox.start()

    @property
    def has_backlog(self) -> bool:
        return bool(self._to_adopt)

    def apply_settings(self, settings: SettingsFile) -> None:
        self._settings = settings
        self.driver.use(TaskBuilder(self._folder, settings))
        self.outbox.set_channels(settings.channels)

    def wake(self) -> None:
        self.driver.wake()

    def queue_new(self, run: RunRecord, chain: Chain) -> None:
        self._to_adopt[run.id] = chain

    def queue_orphans(self, tx: Connection, live: Iterable[RunRecord], now: datetime) -> None:
        """Queue for adoption the runs that wait for a scheduler, and those whose driver has died."""
        for run in live:
            if run.id not in self.driver.runs and run.id not in self._quarantined and is_orphan(tx, run, now):
                self._to_adopt.setdefault(run.id, None)

    def tick_driver(self, now: datetime, *actions: TickAction) -> bool:
        """Adopt the queued runs and tick the driver. If it fails, replace it and return False."""
        suspect = next((run_id for run_id in self._to_adopt if run_id in self._suspects), None)
        run_ids = [suspect] if suspect else [*self._to_adopt]
        batch = {run_id: self._to_adopt.pop(run_id) for run_id in run_ids}
        adoptions = [partial(self._adopt, *each) for each in batch.items()]
        cleanup = [self._deregister_dropped_drivers] if self._dropped else []
        try:
            self.driver.tick(now, *cleanup, *adoptions, *actions)
        except StoreError as error:
            logger.error("%s The runs are taken up again once the store answers.", error)
        except Exception as error:
            logger.exception("the driver failed, so a new one takes its runs up again")
            self._suspects |= {*batch, *self.driver.runs}
            if suspect:
                self._quarantine(suspect, error, now)
        else:
            self._suspects -= batch.keys()
            return True
        self._replace_driver(now)  # What it has in memory may be ahead of the store.
        return False

    def hand_back_idle(self) -> list[TickAction]:
        """Begin to drain, and return actions that release the runs with no step at work, which may wait for days."""
        self._is_draining = True
        self._to_adopt.clear()
        return [
            partial(self.driver.hand_back, run)
            for run in self.driver.runs.values()
            if not run.parent and run.is_idle
        ]

    def close(self) -> None:
        self.driver.close()
        with suppress(StoreError):
            for message in self.outbox.finish(DELIVERY_SECONDS):
                about = message.title, message.channel, message.undelivered_reason
                logger.warning("'%s' has not reached %s, and is kept: %s", *about)

    def _new_driver(self, now: datetime) -> Driver:
        return Driver(
            self._store,
            TaskBuilder(self._folder, self._settings),
            role="scheduler",
            capacity=self._capacity,
            now=now,
            listener=self._on_run_changed,
            on_outbox_changed=self.outbox.wake,
            pollers=[self._due_alerts],
            keeps_blocked_serial_runs=True,
        )

    def _due_alerts(self, tx: Connection, now: datetime) -> list[TickAction]:
        # Alerts may start fallback runs, and a scheduler on its way out must take on nothing new.
        return [] if self._is_draining else self.driver.due_alerts(tx, now)

    def _replace_driver(self, now: datetime) -> None:
        self._dropped.append(self.driver.id)
        self.driver.close()
        self.driver = self._new_driver(now)

    def _deregister_dropped_drivers(self, tick: Tick) -> None:
        for driver_id in self._dropped:
            drivers.remove(tick.tx, driver_id)
        tick.after_commit.append(self._dropped.clear)

    def _adopt(self, run_id: int, chain: Chain | None, tick: Tick) -> None:
        if (run := runs.get(tick.tx, run_id)) and is_orphan(tick.tx, run, tick.now):
            self.driver.adopt(run, tick, chain)

    def _quarantine(self, run_id: int, error: Exception, now: datetime) -> None:
        logger.error("run %d is left alone from now on, since taking it up fails", run_id)
        self._quarantined.add(run_id)
        with suppress(StoreError), self._store.write() as tx:
            if (run := runs.get(tx, run_id)) and is_orphan(tx, run, now):
                run.reason = f"the scheduler cannot take it up: {error}"
                runs.save(tx, run)

    def _on_run_changed(self, run: LiveRun, changes: Changes) -> None:
        record = run.record
        if record.parent_id:
            return
        if record.ended_at and record.job_name:
            self.jobs_with_ended_runs.append(record.job_name)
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
                case RunEnded(reason) | RunStalled(reason):
                    level = logging.INFO if record.state is RunState.SUCCEEDED else logging.ERROR
                    logger.log(level, "%s %s: %s", name, record.state, reason)
