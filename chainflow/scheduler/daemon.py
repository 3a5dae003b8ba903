"""The scheduler: keep the jobs loaded, fire those that are due, and drive their runs."""

import logging
import signal
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path

from chainflow.engine.launch.open import PreparedRun
from chainflow.engine.launch.replaced_files import replaced_files
from chainflow.engine.runtime.loop import describe_signal, drive
from chainflow.engine.runtime.outage import Outage
from chainflow.engine.runtime.ownership import is_alive
from chainflow.protocols.environment import user_name, utc_now
from chainflow.protocols.errors import StoreError, counted
from chainflow.scheduler import alerts, log_messages, triggers
from chainflow.scheduler.active_definitions import ActiveDefinitions
from chainflow.scheduler.catalog_sync import sync_catalog
from chainflow.scheduler.owned_runs import OwnedRuns
from chainflow.scheduler.tick import SchedulerTick
from chainflow.scheduler.timers import JobTimers
from chainflow.scheduler.triggers import FileTriggers, SchedulerAction
from chainflow.scheduler.workspace_snapshot import WorkspaceSnapshot, restrict_to_published
from chainflow.scheduler.workspace_watcher import WorkspaceWatcher
from chainflow.store.admin import roles
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store
from chainflow.store.queries import catalog, definitions, drivers, jobs, runs
from chainflow.store.queries.catalog import LastGoodDefinition
from chainflow.workspace.folder import Folder

logger = logging.getLogger("chainflow.scheduler")

LOOK_AROUND = timedelta(seconds=0.5)
# After a failure of the store or of the driver, and after one of a single job.
PAUSE = timedelta(seconds=1)
JOB_PAUSE = timedelta(minutes=1)
# In one transaction, so that a crowd of jobs due at midnight keeps nobody else from the store.
JOBS_AT_ONCE = 50


class Scheduler:
    def __init__(self, store: Store, folder: Folder, capacity: int, now: datetime) -> None:
        self.catalog = ActiveDefinitions()
        self._store = store
        self._root = folder.root
        self._edits = WorkspaceWatcher(store, folder)
        self._survey: WorkspaceSnapshot | None = None
        self._published: dict[str, str] | None = None
        with store.read() as tx:
            peers = [d for d in drivers.get_all(tx).values() if d.role == "scheduler" and is_alive(d, now)]
        self._watched_since = min([now, *(peer.started_at for peer in peers)])
        self._custody = OwnedRuns(store, folder, self._edits.latest().workspace.settings.spec, capacity, now)
        self._alarms = JobTimers(self._custody.wake)
        self._files = FileTriggers(store, folder.root, self._post)
        self._chores: deque[SchedulerAction] = deque()
        self._due: dict[str, None] = {}
        self._resting: dict[str, datetime] = {}
        self._overrunning: set[int] = set()
        self._look_at = self._paused_until = now
        self._outage = Outage()
        self._is_draining = False

    def serve(self) -> None:
        """Work until a signal comes. Then running steps may finish; a second signal stops them, a third kills them."""
        self._edits.watch_in_background(self.wake)
        drive(self)
        logger.info("scheduler stopped")

    @property
    def has_work(self) -> bool:
        return not self._is_draining or self._custody.driver.is_busy

    def advance(self) -> None:
        if self._is_draining:
            self._custody.turn(utc_now(), *self._custody.hand_back_idle())
        else:
            self._fire(utc_now())
            self._drive(utc_now())

    def wait_for_work(self) -> None:
        if self._is_draining:
            self._custody.driver.wait(utc_now(), at_most=1)
        else:
            self.wait(utc_now())

    def wake(self) -> None:
        self._custody.wake()

    def on_signal(self, received: Sequence[signal.Signals]) -> None:
        if not self._is_draining:
            self._begin_draining()
        if len(received) > 1 and self.has_work:
            driver = self._custody.driver
            self._custody.turn(
                utc_now(), partial(driver.stop_all, user_name(), describe_signal(received[-1]))
            )
            if len(received) > 2:
                logger.warning("killing the steps")
                driver.kill_all()
            else:
                logger.warning("stopping the runs; signal again to kill their steps")

    def tick(self, now: datetime) -> None:
        """Do one pass of `serve`, at a given time."""
        self._fire(now)
        self._drive(now)

    def wait(self, now: datetime) -> None:
        """Sleep until there may be something to do."""
        has_work = self._due or self._chores or self._custody.ended or self._custody.has_backlog
        until = max(self._paused_until, now if has_work else self._look_at)
        self._custody.driver.wait(now, at_most=min(until - now, PAUSE).total_seconds())

    def close(self) -> None:
        self._edits.close()
        self._files.close()
        self._alarms.close()
        self._custody.close()

    def _post(self, chore: SchedulerAction) -> None:
        self._chores.append(chore)
        self._custody.wake()

    def _fire(self, now: datetime) -> None:
        if self._look_at - now > PAUSE:  # The clock was set back.
            self._look_at = self._paused_until = now
        if now < self._paused_until:
            return
        with self._surviving(now):
            if (found := self._edits.latest()) is not self._survey:
                self._reload(found, now)
        with self._surviving(now):
            self._due |= dict.fromkeys([*self._alarms.take_due(), *self._custody.ended])
            self._custody.ended.clear()
            if now >= self._look_at:
                self._look_around(now)
            if chores := [self._chores.popleft() for _ in range(min(len(self._chores), JOBS_AT_ONCE))]:
                self._commit(chores, now)
        with self._surviving(now):
            self._attend(now)

    def _drive(self, now: datetime) -> None:
        if not self._custody.turn(now):
            self._look_at = self._paused_until = now + PAUSE
            # The new driver wants a turn at once, and would fail as quickly as the old one.
            self._custody.driver.sleep(PAUSE.total_seconds())

    @contextmanager
    def _surviving(self, now: datetime) -> Iterator[None]:
        """Whatever was left undone is still marked in the store, where the next look finds it."""
        try:
            yield
        except Exception as error:
            if isinstance(error, StoreOutage):
                self._outage.record_failure(error, now)
            else:
                logger.error("%s Trying again.", error, exc_info=not isinstance(error, StoreError))
            self._look_at = self._paused_until = now + PAUSE
            self._overrunning.clear()

    def _reload(self, in_files: WorkspaceSnapshot, now: datetime) -> None:
        with self._store.read() as tx:
            found = restrict_to_published(tx, in_files)
        # A chain with nothing to fire and nobody to tell needs no stand-in.
        good = {
            name: chain
            for name, chain in found.active.items()
            if (chain.spec.jobs or chain.spec.notify) and not found.obstacle(name)
        }
        with self._store.write() as tx:
            loaded, known = sync_catalog(tx, found, now, is_scheduler=True), catalog.last_good_definitions(tx)
            if found.published is None:
                for name, chain in good.items():
                    if name not in known or known[name].digest != chain.digest:
                        definitions.pin(tx, chain)
                catalog.set_last_good_definitions(
                    tx, {name: LastGoodDefinition(chain.file, chain.digest) for name, chain in good.items()}
                )
            alerts.report_load_errors(tx, found, now)
            records, chains_on = jobs.get_all(tx), catalog.overrides(tx, "chain")
        before, self.catalog, self._survey, self._look_at = self.catalog, loaded, in_files, now
        self._published = found.published
        self._resting.clear()
        self._custody.use(found.workspace.settings.spec)
        self._custody.outbox.wake()
        self._files.watch_jobs(loaded)
        self._alarms.set({name: job.timetable for name, job in loaded.jobs.items() if job.timetable}, now)
        log_messages.reloaded(found, before, loaded, records, chains_on, now)

    def _look_around(self, now: datetime) -> None:
        """For all that other processes do, and all that an alarm did not ring for."""
        self._look_at = now + LOOK_AROUND
        with self._store.read() as tx:
            self._due |= dict.fromkeys(name for name in jobs.due(tx, now) if name in self.catalog.jobs)
            self._chores += [
                partial(triggers.consume_events, *e) for e in triggers.wanted_events(tx, self.catalog)
            ]
            if self._published is not None and self._published != roles.published_digests(tx):
                self._survey = None
            live = runs.live(tx)
            self._custody.take_orphans(tx, live, now)
        self._outage.end(now)
        late = {run.id: run for run in live if alerts.is_overrunning(run, self.catalog, now)}
        self._chores += [partial(alerts.report_overrun, late[key]) for key in late.keys() - self._overrunning]
        self._overrunning = set(late)

    def _attend(self, now: datetime) -> None:
        batch = list(islice(self._due, JOBS_AT_ONCE))
        for name in batch:
            del self._due[name]
        if batch := [name for name in batch if self._resting.get(name, now) <= now]:
            self._attend_together(batch, now)

    def _attend_together(self, names: list[str], now: datetime) -> None:
        try:
            self._commit([partial(SchedulerTick.process_job, name=name) for name in names], now)
        except StoreError:
            raise
        except Exception:
            if len(names) == 1:
                logger.exception("job %s cannot be fired, and is tried again in a minute", names[0])
                self._resting[names[0]] = now + JOB_PAUSE
            for name in names if names[1:] else ():
                self._attend_together([name], now)

    def _commit(self, chores: list[SchedulerAction], now: datetime) -> None:
        with self._store.write() as tx:
            round_ = SchedulerTick(tx, now, self.catalog, self._watched_since)
            for chore in chores:
                chore(round_)
        for run in round_.opened:
            self._custody.take_new(run, self.catalog.chains[run.chain_name])
        if round_.restarts:
            # In a thread, so that no job waits while a large file is hashed.
            threading.Thread(
                target=_warn_of_replaced_files, args=(round_.restarts, self._root), daemon=True
            ).start()
        self._due |= dict.fromkeys(round_.pending)
        if round_.outbox_changed:
            self._custody.outbox.wake()
        log_messages.happened(round_.log_entries, self.catalog)

    def _begin_draining(self) -> None:
        self._is_draining = True
        self._edits.close()
        self._files.close()
        self.advance()
        if working := [run for run in self._custody.driver.runs.values() if not run.parent]:
            logger.info("waiting for %s at work; signal again to stop them", counted(len(working), "run"))


def _warn_of_replaced_files(restarts: dict[int, PreparedRun], root: Path) -> None:
    for run_id, opening in restarts.items():
        for warning in replaced_files(opening, root):
            logger.warning("run %d of %s: %s", run_id, opening.request.chain.name, warning)
