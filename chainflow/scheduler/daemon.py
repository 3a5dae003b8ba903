"""The scheduler keeps the jobs loaded, fires those that are due, and drives their runs."""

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
from chainflow.engine.runtime.leftovers import sweeping
from chainflow.engine.runtime.loop import describe_signal, drive
from chainflow.engine.runtime.outage import Outage
from chainflow.engine.runtime.ownership import is_alive
from chainflow.protocols.environment import user_name, utc_now
from chainflow.protocols.errors import StoreError, counted
from chainflow.scheduler import alerts, log_messages, triggers
from chainflow.scheduler.active_definitions import ActiveDefinitions
from chainflow.scheduler.catalog_sync import sync_catalog
from chainflow.scheduler.overruns import OverrunMonitor
from chainflow.scheduler.owned_runs import OwnedRuns
from chainflow.scheduler.tick import SchedulerTick
from chainflow.scheduler.timers import JobTimers
from chainflow.scheduler.triggers import FileTriggers, SchedulerAction
from chainflow.scheduler.workspace_snapshot import WorkspaceSnapshot, restrict_to_published
from chainflow.scheduler.workspace_watcher import WorkspaceWatcher
from chainflow.store.admin import roles
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store
from chainflow.store.queries import catalog, drivers, jobs
from chainflow.workspace.folder import Folder

logger = logging.getLogger("chainflow.scheduler")

POLL_INTERVAL = timedelta(seconds=0.5)
# After a failure of the store, and after one of a single job.
PAUSE = timedelta(seconds=1)
JOB_PAUSE = timedelta(minutes=1)
# In one transaction, so that a crowd of jobs due at midnight keeps nobody else from the store.
JOBS_AT_ONCE = 50


class Scheduler:
    """This is the process behind `chainflow scheduler`. Several may share a store."""

    def __init__(self, store: Store, folder: Folder, capacity: int, now: datetime) -> None:
        self._active = ActiveDefinitions()
        self._store = store
        self._root = folder.root
        self._watcher = WorkspaceWatcher(store, folder)
        self._snapshot: WorkspaceSnapshot | None = None
        self._published: dict[str, str] | None = None
        with store.read() as tx:
            peers = [d for d in drivers.get_all(tx).values() if d.role == "scheduler" and is_alive(d, now)]
        self._running_since = min([now, *(peer.started_at for peer in peers)])
        self._runs = OwnedRuns(store, folder, self._watcher.latest().workspace.settings.spec, capacity, now)
        self._timers = JobTimers(self._runs.wake)
        self._file_triggers = FileTriggers(store, folder.root, self._post)
        self._actions: deque[SchedulerAction] = deque()
        self._due: dict[str, None] = {}
        self._retry_job_at: dict[str, datetime] = {}
        self._overruns = OverrunMonitor(self._active)
        self._poll_at = self._paused_until = now
        self._outage = Outage()
        self._is_draining = False

    def serve(self) -> None:
        """Work until a signal comes. Then running steps may finish; a second signal stops them, a third kills them."""
        self._watcher.watch_in_background(self.wake)
        with sweeping(self._store):
            drive(self)
        logger.info("scheduler stopped")

    @property
    def has_work(self) -> bool:
        return not self._is_draining or self._runs.driver.is_busy

    def advance(self) -> None:
        if not self._is_draining:
            self._fire_jobs(utc_now())
        self._drive_runs(utc_now())

    def wait_for_work(self) -> None:
        if self._is_draining:
            self._runs.wait(utc_now(), at_most=PAUSE)
        else:
            self.wait(utc_now())

    def wake(self) -> None:
        self._runs.wake()

    def on_signal(self, received: Sequence[signal.Signals]) -> None:
        if not self._is_draining:
            self._begin_draining()
        if len(received) > 1 and self.has_work:
            driver = self._runs.driver
            stop_all = partial(driver.stop_all, user_name(), describe_signal(received[-1]))
            self._runs.tick_driver(utc_now(), stop_all)
            if len(received) > 2:
                logger.warning("killing the steps")
                driver.kill_all()
            else:
                logger.warning("stopping the runs; signal again to kill their steps")

    def tick(self, now: datetime) -> None:
        """Do one pass of `serve`, at a given time."""
        self._fire_jobs(now)
        self._drive_runs(now)

    def wait(self, now: datetime) -> None:
        """Sleep until there may be something to do."""
        has_work = self._due or self._actions or self._runs.jobs_with_ended_runs
        until = max(self._paused_until, now if has_work else self._poll_at)
        self._runs.wait(now, at_most=min(until - now, PAUSE))

    def close(self) -> None:
        self._watcher.close()
        self._file_triggers.close()
        self._timers.close()
        self._runs.close()

    def _post(self, action: SchedulerAction) -> None:
        self._actions.append(action)
        self._runs.wake()

    def _fire_jobs(self, now: datetime) -> None:
        if self._poll_at - now > PAUSE:  # The clock was set back.
            self._poll_at = self._paused_until = now
            self._retry_job_at.clear()
        if now < self._paused_until:
            return
        with self._pausing_on_error(now):
            if (snapshot := self._watcher.latest()) is not self._snapshot:
                self._reload(snapshot, now)
        with self._pausing_on_error(now):
            self._due |= dict.fromkeys([*self._timers.take_due(), *self._runs.jobs_with_ended_runs])
            self._runs.jobs_with_ended_runs.clear()
            if now >= self._poll_at:
                self._poll_store(now)
            if actions := [self._actions.popleft() for _ in range(min(len(self._actions), JOBS_AT_ONCE))]:
                self._commit(actions, now)
        with self._pausing_on_error(now):
            self._process_due_jobs(now)

    def _drive_runs(self, now: datetime) -> None:
        if not self._runs.tick_driver(now):
            self._poll_at = self._paused_until = now + PAUSE
            # The driver wants its next tick at once, which would only fail again.
            self._runs.driver.sleep(PAUSE.total_seconds())

    @contextmanager
    def _pausing_on_error(self, now: datetime) -> Iterator[None]:
        """Log an error and pause. What was left undone is still marked in the store, where the next poll finds it."""
        try:
            yield
        except Exception as error:
            if isinstance(error, StoreOutage):
                self._outage.record_failure(error)
            else:
                logger.error("%s Trying again.", error, exc_info=not isinstance(error, StoreError))
            self._poll_at = self._paused_until = now + PAUSE
            self._overruns = OverrunMonitor(self._active)

    def _reload(self, in_files: WorkspaceSnapshot, now: datetime) -> None:
        with self._store.read() as tx:
            snapshot = restrict_to_published(tx, in_files)
        with self._store.write() as tx:
            active = sync_catalog(tx, snapshot, now, is_scheduler=True)
            alerts.report_load_errors(tx, snapshot, now)
            records, chain_overrides = jobs.get_all(tx), catalog.overrides(tx, "chain")
        before, self._active, self._snapshot, self._poll_at = self._active, active, in_files, now
        self._published = snapshot.published
        self._retry_job_at.clear()
        self._overruns = OverrunMonitor(active)
        self._runs.apply_settings(snapshot.workspace.settings.spec)
        self._runs.outbox.wake()
        self._file_triggers.watch_jobs(active)
        self._timers.set({name: job.timetable for name, job in active.jobs.items() if job.timetable}, now)
        log_messages.log_reload(snapshot, before, active, records, chain_overrides, now)

    def _poll_store(self, now: datetime) -> None:
        """Find what no timer announces: jobs that others made due, events, orphaned runs and overruns."""
        self._poll_at = now + POLL_INTERVAL
        with self._store.read() as tx:
            self._due |= dict.fromkeys(name for name in jobs.due(tx, now) if name in self._active.jobs)
            events = triggers.wanted_events(tx, self._active)
            self._actions += [partial(triggers.consume_events, name, key) for name, key in events]
            if self._published is not None and self._published != roles.published_digests(tx):
                self._snapshot = None
            self._runs.queue_orphans(tx, now)
            self._actions += self._overruns.poll(tx, now)
        self._outage.end()

    def _process_due_jobs(self, now: datetime) -> None:
        batch = list(islice(self._due, JOBS_AT_ONCE))
        for name in batch:
            del self._due[name]
        if batch := [name for name in batch if self._retry_job_at.get(name, now) <= now]:
            self._process_jobs(batch, now)

    def _process_jobs(self, names: list[str], now: datetime) -> None:
        """Process the jobs in one transaction. If that fails, try each alone, so that a bad one stops no other."""
        try:
            self._commit([partial(SchedulerTick.process_job, name=name) for name in names], now)
        except StoreError:
            raise
        except Exception:
            if len(names) == 1:
                logger.exception("job %s cannot be fired, and is tried again in a minute", names[0])
                self._retry_job_at[names[0]] = now + JOB_PAUSE
            for name in names if names[1:] else ():
                self._process_jobs([name], now)

    def _commit(self, actions: list[SchedulerAction], now: datetime) -> None:
        with self._store.write() as tx:
            tick = SchedulerTick(tx, now, self._active, self._running_since)
            for action in actions:
                action(tick)
        for run in tick.opened:
            self._runs.queue_new(run, self._active.chains[run.chain_name])
        if tick.restarts:
            # In a thread, so that no job waits while a large file is hashed.
            threading.Thread(
                target=_warn_of_replaced_files, args=(tick.restarts, self._root), daemon=True
            ).start()
        self._due |= dict.fromkeys(tick.pending)
        if tick.outbox_changed:
            self._runs.outbox.wake()
        log_messages.log_job_entries(tick.log_entries, self._active)

    def _begin_draining(self) -> None:
        self._is_draining = True
        self._watcher.close()
        self._file_triggers.close()
        self._runs.begin_draining()
        self.advance()
        if working := [run for run in self._runs.driver.runs.values() if not (run.parent or run.is_idle)]:
            logger.info("waiting for %s at work; signal again to stop them", counted(len(working), "run"))


def _warn_of_replaced_files(restarts: dict[int, PreparedRun], root: Path) -> None:
    for run_id, prepared in restarts.items():
        for warning in replaced_files(prepared, root):
            logger.warning("run %d of %s: %s", run_id, prepared.request.chain.name, warning)
