"""Turn events and arriving files into firings."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from sqlalchemy import Connection

from chainflow.connections.file_servers.base import FileServerError, ServerUnreachable
from chainflow.connections.file_servers.servers import FileServers
from chainflow.definitions.jobs import Trigger
from chainflow.engine.handlers.file_watch import FileWatch, poll_interval, watch_for
from chainflow.engine.state.run import ERROR_RETRY, FAILURES_TO_REPORT
from chainflow.protocols.environment import steady_now, utc_now
from chainflow.protocols.errors import BadInput, StoreError
from chainflow.protocols.file_urls import is_url
from chainflow.protocols.records import LogEntry
from chainflow.protocols.text import indexable
from chainflow.scheduler.action_queue import SchedulerAction
from chainflow.scheduler.active_definitions import ActiveDefinitions, LoadedJob
from chainflow.scheduler.tick import SchedulerTick
from chainflow.store.database import Store
from chainflow.store.queries import audit_log, events, firings, jobs
from chainflow.store.queries.firings import FileStamp, Firing

logger = logging.getLogger("chainflow.scheduler")

_EVENTS_AT_ONCE = 100


def event_actions(tx: Connection, active: ActiveDefinitions) -> Iterator[SchedulerAction]:
    """Yield an action for each name and key of the unconsumed events that would trigger a job."""
    for name, key in events.unconsumed_names_and_keys(tx):
        if _has_active_job(tx, active.listeners(name, key)):
            yield SchedulerAction(f"the event {name} with key {key!a}", partial(_consume_events, name, key))


def _consume_events(name: str, key: str, tick: SchedulerTick) -> None:
    """Consume each event with this name and key once, and fire all the jobs that listen for it."""
    tx, listeners = tick.tx, tick.active.listeners(name, key)
    consumer = ", ".join(f"job {job.name}" for job in listeners)
    for _ in range(_EVENTS_AT_ONCE if _has_active_job(tx, listeners) else 0):
        if (event := events.consume(tx, name, key, consumer, tick.now)) is None:
            return
        at, cause = event.sent_at, indexable(f"event {event.id}, {name} {key}".rstrip())
        details = {"event": name, "key": key, "payload": event.payload}
        for job in listeners:
            sender = {"sent_by": event.user_name} if job.chain.approvals else {}
            firing = Firing(
                job_name=job.name, planned_at=at, cause=cause, details=details | sender, due_at=at
            )
            tick.queue_firing(job, firing)


def _has_active_job(tx: Connection, listeners: list[LoadedJob]) -> bool:
    return any(_is_active(tx, job.name) for job in listeners)


def _is_active(tx: Connection, job: str) -> bool:
    return bool((record := jobs.get(tx, job)) and not record.inactive_state)


class FileTriggers:
    """This watches for files on a thread for each job, since a share can hang and a large file is slow to hash."""

    def __init__(self, store: Store, root: Path, post: Callable[[SchedulerAction], None]) -> None:
        self._store, self._root, self._post = store, root, post
        self._servers = FileServers()
        self._watchers: dict[tuple[str, Trigger], threading.Event] = {}

    def watch_jobs(self, active: ActiveDefinitions, servers: FileServers) -> None:
        """Start and stop threads, so that exactly these jobs' file triggers are watched, with these settings."""
        if servers != self._servers:
            self._servers = servers
            for key in [key for key in self._watchers if is_url(key[1].file or "")]:
                self._watchers.pop(key).set()
        triggers = ((name, job.spec.trigger) for name, job in active.jobs.items())
        wanted = {(name, trigger) for name, trigger in triggers if trigger and trigger.file}
        for key in self._watchers.keys() - wanted:
            self._watchers.pop(key).set()
        for key in wanted - self._watchers.keys():
            stopped = self._watchers[key] = threading.Event()
            threading.Thread(target=self._watch, args=(*key, stopped), daemon=True).start()

    def close(self) -> None:
        self.watch_jobs(ActiveDefinitions(), self._servers)

    def _watch(self, job: str, trigger: Trigger, stopped: threading.Event) -> None:
        pattern, failures = trigger.file or "", 0
        try:
            watch = watch_for(self._root, self._servers, pattern, trigger.min_size, trigger.steady)
        except BadInput as error:  # A stored definition was not checked for this.
            self._post(_server_trouble(job, str(error)))
            return
        # Only the store says that a file has fired, so one whose transaction failed is offered again.
        fired: set[FileStamp] = set()
        unreadable: set[FileStamp] = set()
        while not stopped.is_set():
            pause = poll_interval(trigger, pattern)
            try:
                self._offer_new_files(job, watch, fired, unreadable)
            except FileServerError as error:
                failures += 1
                if failures == 1:
                    logger.error("job %s %s It goes on trying.", job, error)
                if failures == FAILURES_TO_REPORT:
                    self._post(_server_trouble(job, str(error)))
                if not isinstance(error, ServerUnreachable):
                    pause = max(pause, ERROR_RETRY)  # Wrong logins in quick succession lock an account.
            else:
                if failures:
                    logger.info("job %s reaches the server of its files again", job)
                failures = 0
            stopped.wait(pause.total_seconds())

    def _offer_new_files(
        self, job: str, watch: FileWatch, fired: set[FileStamp], unreadable: set[FileStamp]
    ) -> None:
        new = [stamp for stamp in watch.steady_files(steady_now()) if not stamp.is_among(fired)]
        if new:
            with suppress(StoreError), self._store.read() as tx:
                seen = firings.files_seen(tx, job)
                fired.clear()
                fired.update(seen)
                new = [stamp for stamp in new if not stamp.is_among(fired)] if _is_active(tx, job) else []
        for stamp in sorted(new, key=lambda stamp: (stamp.modified_ns // _resolution(stamp), stamp.path)):
            try:
                if details := watch.describe(stamp):
                    self._post(_arrival(job, stamp, details, utc_now()))
            except ServerUnreachable:
                raise
            except (OSError, FileServerError) as error:
                if stamp not in unreadable:
                    logger.error("job %s cannot take the file %a: %s", job, stamp.path, error)
                unreadable.add(stamp)


def _resolution(stamp: FileStamp) -> int:
    """Return the nanoseconds within which files count as equally old. A server knows only seconds."""
    return 10**9 if is_url(stamp.path) else 1


def _server_trouble(name: str, error: str) -> SchedulerAction:
    def report(tick: SchedulerTick) -> None:
        if (job := tick.active.jobs.get(name)) and _is_active(tick.tx, name):
            reason = f"its trigger {error} No file fires the job until that is mended."
            entry = LogEntry(
                at=tick.now,
                operation="EVALUATION_ERROR",
                chain_name=job.chain.name,
                job_name=name,
                info=reason,
            )
            audit_log.write(tick.tx, [entry])
            tick.notify("missed", job, reason, key=f"{name} server {tick.now}")

    return SchedulerAction(f"the server of job {name}", report)


def _arrival(name: str, stamp: FileStamp, details: dict[str, Any], at: datetime) -> SchedulerAction:
    def receive(tick: SchedulerTick) -> None:
        job = tick.active.jobs.get(name)
        if job and _is_active(tick.tx, name) and firings.mark_file_seen(tick.tx, name, stamp):
            file, cause = PurePath(stamp.path), indexable(f"file {stamp.path}")
            known = details | {"name": file.name, "stem": file.stem}
            firing = Firing(job_name=name, planned_at=at, cause=cause, details=known, due_at=at)
            tick.queue_firing(job, firing)

    return SchedulerAction(f"the file {stamp.path!a} of job {name}", receive)
