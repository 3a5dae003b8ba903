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

from chainflow.definitions.jobs import Trigger
from chainflow.engine.handlers.file_watch import FileWatch
from chainflow.protocols.environment import steady_now, utc_now
from chainflow.protocols.errors import StoreError
from chainflow.protocols.text import indexable
from chainflow.scheduler.action_queue import SchedulerAction
from chainflow.scheduler.active_definitions import ActiveDefinitions, LoadedJob
from chainflow.scheduler.tick import SchedulerTick
from chainflow.store.database import Store
from chainflow.store.queries import events, firings, jobs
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
            firing = Firing(job_name=job.name, planned_at=at, cause=cause, details=details, due_at=at)
            tick.queue_firing(job, firing)


def _has_active_job(tx: Connection, listeners: list[LoadedJob]) -> bool:
    return any(_is_active(tx, job.name) for job in listeners)


def _is_active(tx: Connection, job: str) -> bool:
    return bool((record := jobs.get(tx, job)) and not record.inactive_state)


class FileTriggers:
    """This watches for files on a thread for each job, since a share can hang and a large file is slow to hash."""

    def __init__(self, store: Store, root: Path, post: Callable[[SchedulerAction], None]) -> None:
        self._store, self._root, self._post = store, root, post
        self._watchers: dict[tuple[str, Trigger], threading.Event] = {}

    def watch_jobs(self, active: ActiveDefinitions) -> None:
        """Start and stop threads, so that exactly these jobs' file triggers are watched."""
        triggers = ((name, job.spec.trigger) for name, job in active.jobs.items())
        wanted = {(name, trigger) for name, trigger in triggers if trigger and trigger.file}
        for key in self._watchers.keys() - wanted:
            self._watchers.pop(key).set()
        for key in wanted - self._watchers.keys():
            stopped = self._watchers[key] = threading.Event()
            threading.Thread(target=self._watch, args=(*key, stopped), daemon=True).start()

    def close(self) -> None:
        self.watch_jobs(ActiveDefinitions())

    def _watch(self, job: str, trigger: Trigger, stopped: threading.Event) -> None:
        watch = FileWatch(self._root, trigger.file or "", trigger.min_size, trigger.steady)
        # Only the store says that a file has fired, so one whose transaction failed is offered again.
        fired: set[FileStamp] = set()
        unreadable: set[FileStamp] = set()
        while not stopped.is_set():
            new = [stamp for stamp in watch.steady_files(steady_now()) if not stamp.is_among(fired)]
            if new:
                with suppress(StoreError), self._store.read() as tx:
                    fired = firings.files_seen(tx, job)
                    new = [stamp for stamp in new if not stamp.is_among(fired)] if _is_active(tx, job) else []
            for stamp in sorted(new, key=lambda stamp: (stamp.modified_ns, stamp.path)):
                try:
                    if details := watch.describe(stamp):
                        self._post(_arrival(job, stamp, details, utc_now()))
                except OSError as error:
                    if stamp not in unreadable:
                        logger.error("job %s cannot take the file %a: %s", job, stamp.path, error)
                    unreadable.add(stamp)
            stopped.wait(trigger.poll.total_seconds())


def _arrival(name: str, stamp: FileStamp, details: dict[str, Any], at: datetime) -> SchedulerAction:
    def receive(tick: SchedulerTick) -> None:
        job = tick.active.jobs.get(name)
        if job and _is_active(tick.tx, name) and firings.mark_file_seen(tick.tx, name, stamp):
            file, cause = PurePath(stamp.path), indexable(f"file {stamp.path}")
            known = details | {"name": file.name, "stem": file.stem}
            firing = Firing(job_name=name, planned_at=at, cause=cause, details=known, due_at=at)
            tick.queue_firing(job, firing)

    return SchedulerAction(f"the file {stamp.path!a} of job {name}", receive)
