"""The scheduler's runs: take them up, hand them back, and keep them going when their driver fails."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.definitions.settings import SettingsFile
from chainflow.engine.runtime.driver import Driver
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.steps import Changes
from chainflow.protocols.errors import StoreError
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.database import Store
from chainflow.store.queries import drivers, runs
from chainflow.workspace.folder import Folder

logger = logging.getLogger("chainflow.scheduler")

DELIVERY_SECONDS = 10


class OwnedRuns:
    def __init__(
        self, store: Store, folder: Folder, settings: SettingsFile, capacity: int, now: datetime
    ) -> None:
        self._store, self._folder, self._settings, self._capacity = store, folder, settings, capacity
        # The jobs whose runs have ended, for the scheduler to take.
        self.ended: list[str] = []
        self._to_adopt: dict[int, Chain | None] = {}
        # Drivers that we dropped. This process lives on, so they look alive until they are struck off.
        self._dropped: list[str] = []
        # Runs that a failure of our own code may be due to, and those that it proved to be due to.
        self._suspects: set[int] = set()
        self._shunned: set[int] = set()
        self.driver = self._new_driver(now)

    @property
    def has_backlog(self) -> bool:
        return bool(self._to_adopt)

    def use(self, settings: SettingsFile) -> None:
        self._settings = settings
        self.driver.use(settings)

    def wake(self) -> None:
        self.driver.executor.wake()

    def take_new(self, run: RunRecord, chain: Chain) -> None:
        self._to_adopt[run.id] = chain

    def take_orphans(self, tx: Connection, live: Iterable[RunRecord], now: datetime) -> None:
        """Runs that wait for a scheduler, and runs whose process died."""
        for run in live:
            if run.id not in self.driver.runs and run.id not in self._shunned and _is_orphan(tx, run, now):
                self._to_adopt.setdefault(run.id, None)

    def turn(self, now: datetime, *actions: TickAction) -> bool:
        """False if the driver failed. What it had in memory may then be ahead of the store, so it is replaced."""
        suspect = next((run_id for run_id in self._to_adopt if run_id in self._suspects), None)
        batch = {
            run_id: self._to_adopt.pop(run_id) for run_id in ([suspect] if suspect else [*self._to_adopt])
        }
        adoptions = [partial(self._adopt, *each) for each in batch.items()]
        try:
            self.driver.tick(now, *([self._strike_off] if self._dropped else []), *adoptions, *actions)
        except StoreError as error:
            logger.error("%s The runs are taken up again once the store answers.", error)
        except Exception as error:
            logger.exception("the driver failed, so a new one takes its runs up again")
            self._suspects |= {*batch, *self.driver.runs}
            if suspect:
                self._shun(suspect, error, now)
        else:
            self._suspects -= batch.keys()
            return True
        self._replace_driver(now)
        return False

    def hand_back_idle(self) -> list[TickAction]:
        """For the way out. A run with no step at work may wait for days, and loses nothing by changing hands."""
        self._to_adopt.clear()
        return [
            partial(self._hand_back, run)
            for run in self.driver.runs.values()
            if not run.parent and _is_idle(run)
        ]

    def close(self) -> None:
        self.driver.close()
        with suppress(StoreError):
            for letter in self.driver.courier.finish(DELIVERY_SECONDS):
                logger.warning(
                    "'%s' has not reached %s, and is kept: %s",
                    letter.title,
                    letter.channel,
                    letter.undelivered_reason,
                )

    def _new_driver(self, now: datetime) -> Driver:
        driver = Driver(
            *(self._store, self._folder, self._settings),
            role="scheduler",
            capacity=self._capacity,
            now=now,
            watcher=self._hear,
        )
        driver.dispatcher.is_patient = True
        driver.lookouts.append(driver.dispatcher.lookout.due)
        driver.courier.start()
        return driver

    def _replace_driver(self, now: datetime) -> None:
        self._dropped.append(self.driver.record.id)
        self.driver.close()
        with suppress(StoreError):
            self.driver.courier.finish(0)
        self.driver = self._new_driver(now)

    def _strike_off(self, tick: Tick) -> None:
        for driver_id in self._dropped:
            drivers.remove(tick.tx, driver_id)
        tick.after_commit.append(self._dropped.clear)

    def _adopt(self, run_id: int, chain: Chain | None, tick: Tick) -> None:
        if (run := runs.get(tick.tx, run_id)) and _is_orphan(tick.tx, run, tick.now):
            self.driver.adopt(run, tick, chain)

    def _shun(self, run_id: int, error: Exception, now: datetime) -> None:
        logger.error("run %d is left alone from now on, since taking it up fails", run_id)
        self._shunned.add(run_id)
        with suppress(StoreError), self._store.write() as tx:
            if (run := runs.get(tx, run_id)) and _is_orphan(tx, run, now):
                run.reason = f"the scheduler cannot take it up: {error}"
                runs.save(tx, run)

    def _hand_back(self, run: LiveRun, tick: Tick) -> None:
        has_moved = any(member.id in tick.locked for member in run.run_tree())
        if (
            self.driver.runs.get(run.id) is run
            and not has_moved
            and _is_idle(run)
            and tick.lock_for_update(run)
        ):
            if run.record.started_at:
                run.record.state, run.record.reason = (
                    RunState.QUEUED,
                    "handed back by a scheduler that was stopping",
                )
                run.log(tick.now, "HAND_BACK", info="it only waits, so the next scheduler carries it on")
            self.driver.dispatcher.release(run, tick)

    def _hear(self, run: LiveRun, changes: Changes) -> None:
        record = run.record
        if record.parent_id:
            return
        if record.ended_at and record.job_name:
            self.ended.append(record.job_name)
        name = f"run {run.id} of {record.chain_name}"
        for entry in changes.log:
            if entry.operation == "CHAIN_START":
                logger.info("%s started%s", name, f", for job {record.job_name}" if record.job_name else "")
            elif entry.operation in ("RECOVER", "HAND_BACK"):
                logger.info(
                    "%s %s: %s",
                    name,
                    "recovered" if entry.operation == "RECOVER" else "handed back",
                    entry.info,
                )
            elif entry.operation in ("CHAIN_RUN", "CHAIN_STALLED"):
                level = logging.INFO if record.state is RunState.SUCCEEDED else logging.ERROR
                logger.log(level, "%s %s: %s", name, record.state, entry.info)


def _is_orphan(tx: Connection, run: RunRecord, now: datetime) -> bool:
    is_wanted = run.state is RunState.QUEUED or run.driver_id is not None
    return is_wanted and not (run.parent_id or run.ended_at or is_driven(tx, run, now))


def _is_idle(root: LiveRun) -> bool:
    return not any(
        run.pending_queries
        or run.record.pending_final_state
        or any(run.definition(step).needs_process and step not in run.parts for step in run.attempts)
        for run in root.run_tree()
    )
