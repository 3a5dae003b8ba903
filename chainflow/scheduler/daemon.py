"""The scheduler keeps the jobs loaded, fires those that are due, and drives their runs."""

import logging
import signal
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from chainflow.connections.file_servers.servers import FileServers
from chainflow.engine.launch.open import PreparedRun
from chainflow.engine.launch.remote_files import BriefLooks
from chainflow.engine.launch.replaced_files import replaced_files
from chainflow.engine.runtime.clock import Periodic, after_waiting
from chainflow.engine.runtime.faults import ErrorLog
from chainflow.engine.runtime.leftovers import sweeping
from chainflow.engine.runtime.loop import describe_signal, drive
from chainflow.engine.runtime.ownership import SCHEDULER, is_alive
from chainflow.engine.runtime.polling import poll_each
from chainflow.protocols.clock_steps import ClockStepDetector
from chainflow.protocols.environment import user_name, utc_now
from chainflow.protocols.errors import counted
from chainflow.scheduler import alerts, log_messages, triggers
from chainflow.scheduler.action_queue import ActionQueue, SchedulerAction
from chainflow.scheduler.active_definitions import ActiveDefinitions
from chainflow.scheduler.catalog_sync import sync_catalog
from chainflow.scheduler.lookahead.watcher import PlanWatcher
from chainflow.scheduler.overruns import OverrunMonitor
from chainflow.scheduler.owned_runs import OwnedRuns
from chainflow.scheduler.restart_delays import move_restarts
from chainflow.scheduler.stale_reruns import StaleReruns
from chainflow.scheduler.tick import SchedulerTick
from chainflow.scheduler.timers import JobTimers
from chainflow.scheduler.triggers import FileTriggers
from chainflow.scheduler.workspace_snapshot import WorkspaceSnapshot, restrict_to_published
from chainflow.scheduler.workspace_watcher import WorkspaceWatcher
from chainflow.store.admin import roles
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store
from chainflow.store.queries import catalog, drivers, jobs
from chainflow.workspace.folder import Folder

logger = logging.getLogger("chainflow.scheduler")

POLL_INTERVAL = timedelta(seconds=0.5)
# After an error that is that of no run and no job.
PAUSE = timedelta(seconds=1)
# Of the events, and of the overruns, that one poll finds.
_MOST_FOUND = 100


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
            peers = [d for d in drivers.get_all(tx).values() if d.role == SCHEDULER and is_alive(d, now)]
        self._running_since = min([now, *(peer.started_at for peer in peers)])
        self._runs = OwnedRuns(store, folder, self._watcher.latest().workspace.settings.spec, capacity, now)
        self._plans = PlanWatcher(store, self._runs.driver)
        self._timers = JobTimers(self._runs.wake)
        self._file_servers = FileServers()
        self._file_triggers = FileTriggers(store, folder.root, self._post)
        # What other threads have posted.
        self._inbox: deque[SchedulerAction] = deque()
        # Apart, so that neither a flood of triggers nor a crowd of due jobs keeps the other waiting.
        self._triggers, self._due_jobs = ActionQueue(), ActionQueue()
        self._clock = ClockStepDetector()
        self._clock_step = timedelta()
        self._overruns = OverrunMonitor(self._active)
        self._stale_reruns: StaleReruns | None = None
        self._polling = Periodic(POLL_INTERVAL)
        self._paused_until = now
        self._errors = ErrorLog(logger)
        self._is_draining = False

    def serve(self) -> None:
        """Work until a signal comes. Then running steps may finish; a second signal stops them, a third kills them."""
        self._watcher.watch_in_background(self.wake)
        self._plans.watch_in_background()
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

    def hurry(self) -> None:
        self._runs.driver.hurry()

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
        has_work = self._due_jobs or self._triggers or self._inbox or self._runs.due_jobs
        until = max(self._paused_until, now if has_work else self._polling.due_at(now))
        self._runs.wait(now, at_most=PAUSE if self._runs.driver.outage else min(until - now, PAUSE))

    def close(self) -> None:
        self._watcher.close()
        self._plans.close()
        self._file_triggers.close()
        self._timers.close()
        self._runs.close()

    def _post(self, action: SchedulerAction) -> None:
        self._inbox.append(action)
        self._runs.wake()

    def _fire_jobs(self, now: datetime) -> None:
        self._clock_step += self._clock.take_step()
        if self._paused_until - now > PAUSE:  # The clock was set back.
            self._paused_until = now
        posted = [self._inbox.popleft() for _ in range(len(self._inbox))]
        # The driver finds out when the store is back. What is dropped until then is offered again.
        if self._runs.driver.outage:
            return
        self._triggers.add(posted, now)
        if now < self._paused_until:
            return
        for stage in (
            self._reload_if_changed,
            self._follow_the_clock,
            self._find_work,
            self._do_work,
            self._plans.poll,
        ):
            try:
                stage(now)
            except Exception as error:
                # What was left undone is still marked in the store, where the next poll finds it.
                self._paused_until = now + PAUSE
                if isinstance(error, StoreOutage):
                    self._runs.driver.outage.record_failure(error)
                    return
                self._errors.write("the scheduler has left something undone, and tries again", error)

    def _drive_runs(self, now: datetime) -> None:
        if not self._runs.tick_driver(now):
            self._paused_until = now + PAUSE
            # The driver wants its next tick at once, which would only fail again.
            self._runs.driver.sleep(PAUSE.total_seconds())

    def _reload_if_changed(self, now: datetime) -> None:
        if (in_files := self._watcher.latest()) is self._snapshot:
            return
        with self._store.read() as tx:
            snapshot = restrict_to_published(tx, in_files)
        with self._store.write() as tx:
            active = sync_catalog(tx, snapshot, now, is_scheduler=True)
            alerts.report_load_errors(tx, snapshot, now)
            records, chain_overrides = jobs.get_all(tx), catalog.overrides(tx, "chain")
        before, self._active, self._snapshot = self._active, active, in_files
        self._polling.mark_due()
        self._published = snapshot.published
        self._triggers.lift_holds()
        self._due_jobs.lift_holds()
        self._overruns = OverrunMonitor(active)
        self._stale_reruns = StaleReruns(snapshot, active.resolver) if active.resolver else None
        self._runs.apply_settings(snapshot.workspace.settings.spec)
        self._runs.outbox.wake()
        self._file_servers = FileServers.of(snapshot.workspace.settings.spec, self._root)
        self._file_triggers.watch_jobs(active, self._file_servers)
        self._timers.set({name: job.timetable for name, job in active.jobs.items() if job.timetable}, now)
        log_messages.log_reload(snapshot, before, active, records, chain_overrides, now)
        self._plans.use(snapshot)

    def _follow_the_clock(self, now: datetime) -> None:
        if self._clock_step:
            with self._transaction(now) as tick:
                move_restarts(self._clock_step, tick)
            self._clock_step = timedelta()

    def _find_work(self, now: datetime) -> None:
        """Queue what timers and ended runs announce, and now and then what only the store knows of."""
        self._queue_jobs([*self._timers.take_due(), *self._runs.due_jobs], now)
        self._runs.due_jobs.clear()
        if self._polling.is_due(now):
            self._polling.mark_done(now)
            pollers = (
                self._poll_jobs,
                self._poll_events,
                self._runs.queue_orphans,
                self._poll_overruns,
                self._poll_stale,
            )
            poll_each(self._store, pollers, now, partial(self._errors.write, "cannot read what is due"))

    def _poll_jobs(self, tx: Connection, now: datetime) -> None:
        self._queue_jobs(jobs.due(tx, now), now)
        if self._published is not None and self._published != roles.published_digests(tx):
            self._snapshot = None

    def _poll_events(self, tx: Connection, now: datetime) -> None:
        self._triggers.add(triggers.event_actions(tx, self._active), now, _MOST_FOUND)

    def _poll_overruns(self, tx: Connection, now: datetime) -> None:
        self._triggers.add(self._overruns.poll(tx, now), now, _MOST_FOUND)

    def _poll_stale(self, tx: Connection, now: datetime) -> None:
        if self._stale_reruns:
            self._triggers.add(self._stale_reruns.poll(tx, now), now)

    def _queue_jobs(self, names: Iterable[str], now: datetime) -> None:
        known = (name for name in names if name in self._active.jobs)
        actions = (
            SchedulerAction(f"job {name}", partial(SchedulerTick.process_job, name=name)) for name in known
        )
        self._due_jobs.add(actions, now)

    def _do_work(self, now: datetime) -> None:
        for queue in (self._triggers, self._due_jobs):
            if queue:
                queue.commit_some(partial(self._transaction, now), now)

    @contextmanager
    def _transaction(self, now: datetime) -> Iterator[SchedulerTick]:
        """Open a tick, and act on it once it has been committed."""
        asked_at = time.monotonic()
        with self._store.write() as tx:
            tick = SchedulerTick(tx, after_waiting(now, asked_at), self._active, self._running_since)
            yield tick
        for run in tick.opened:
            if run.waits_for:
                logger.info("run %d of %s %s", run.id, run.chain_name, run.reason)
            else:
                self._runs.queue_new(run, self._active.chains[run.chain_name])
        if tick.restarts:
            # In a thread, so that no job waits while a large file is hashed.
            threading.Thread(
                target=_warn_of_replaced_files,
                args=(tick.restarts, self._root, self._file_servers),
                daemon=True,
            ).start()
        self._queue_jobs(tick.pending, now)
        if tick.outbox_changed:
            self._runs.outbox.wake()
        log_messages.log_job_entries(tick.log_entries, self._active)

    def _begin_draining(self) -> None:
        self._is_draining = True
        self._watcher.close()
        self._plans.close()
        self._file_triggers.close()
        self._runs.begin_draining()
        self.advance()
        if working := [run for run in self._runs.driver.runs.values() if not (run.parent or run.is_idle)]:
            logger.info("waiting for %s at work; signal again to stop them", counted(len(working), "run"))


def _warn_of_replaced_files(restarts: dict[int, PreparedRun], root: Path, servers: FileServers) -> None:
    for run_id, prepared in restarts.items():
        for warning in replaced_files(prepared, root, BriefLooks(servers)):
            logger.warning("run %d of %s: %s", run_id, prepared.request.chain.name, warning)
