"""Attempts on Celery workers. All that matters about one is in the store, so any driver can go on with it."""

import logging
import os
import shlex
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from sqlalchemy import Connection

from chainflow.definitions.fields import SETTINGS_FILE
from chainflow.definitions.settings import SettingsFile
from chainflow.engine.handlers.task_builder import output_of
from chainflow.engine.runtime import ownership
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.outcomes import cancel_unstarted_attempt, record_outcome, recover_step
from chainflow.engine.state.run import LiveRun
from chainflow.executors.broker import Broker
from chainflow.executors.local import AttemptKey
from chainflow.executors.messages import StopSignal
from chainflow.executors.remote_state import RemoteAttemptState
from chainflow.protocols.attempts import DriverReply
from chainflow.protocols.errors import BadInput
from chainflow.store.database import Store
from chainflow.store.queries import remote_attempts, workers
from chainflow.store.queries.remote_attempts import RemoteAttempt
from chainflow.workspace.folder import Folder

logger = logging.getLogger("chainflow.workers")

# A busy queue may have lost a message too. It is sent again after this many leases.
_LEASES_IN_A_BUSY_QUEUE = 10


def broker_for(settings: SettingsFile, store: Store, folder: Folder) -> Broker | None:
    """None if steps are to run on this machine. Raises BadInput."""
    executor = os.environ.get("CHAINFLOW_EXECUTOR", "").strip().lower() or settings.executor
    if executor not in ("local", "celery"):
        raise BadInput(f"CHAINFLOW_EXECUTOR must be local or celery, but is '{executor}'.")
    if executor == "celery" and not store.is_shared:
        raise BadInput(
            f"with 'executor: celery' in {SETTINGS_FILE} the store must be PostgreSQL, but it is {store.label}."
            " Set CHAINFLOW_DB=postgresql://user@host/database or, to run steps here, CHAINFLOW_EXECUTOR=local"
        )
    return Broker(settings, folder.root) if executor == "celery" else None


@dataclass
class _Placed:
    run: LiveRun
    id: str
    queue: str
    # None once a worker has it.
    sent_at: datetime | None = None


class CeleryExecutor:
    def __init__(self, driver_id: str, broker: Broker | None, lease: timedelta) -> None:
        """With no broker it places nothing, but still sees through what another driver had placed."""
        self.broker = broker
        # Told of each attempt that no longer takes a place.
        self.on_end: Callable[[AttemptKey], None] = lambda key: None
        self._driver_id = driver_id
        self._lease = lease
        self._placed: dict[AttemptKey, _Placed] = {}
        self._unserved: set[str] = set()
        self._mind_at = self._reap_from = datetime.min.replace(tzinfo=UTC)

    def __contains__(self, key: AttemptKey) -> bool:
        return key in self._placed

    def place(self, run: LiveRun, step: str, queue: str, tick: Tick) -> None:
        assert self.broker is not None
        placement = RemoteAttempt(
            id=uuid.uuid4().hex,
            run_id=run.id,
            step_name=step,
            queue=queue,
            queued_at=tick.now,
            run_context=run.run_context or None,
            driver_id=self._driver_id,
        )
        remote_attempts.add(tick.tx, placement)
        self._placed[AttemptKey(run.id, step)] = _Placed(run, placement.id, queue, tick.now)
        tick.after_commit.append(partial(self.broker.send, placement.id, queue))

    def rejoin(self, run: LiveRun, tick: Tick) -> dict[str, str]:
        """Go on with the attempts that workers have, and return their queues by step. The others begin anew."""
        queues = {}
        for placement in remote_attempts.of_run(tick.tx, run.id):
            if remote_attempts.remove_unclaimed(tick.tx, placement.id):
                cancel_unstarted_attempt(run, placement.step_name, tick.now)
            else:
                remote_attempts.change_driver(tick.tx, placement, self._driver_id)
                self._placed[AttemptKey(run.id, placement.step_name)] = _Placed(
                    run, placement.id, placement.queue
                )
                queues[placement.step_name] = placement.queue
        return queues

    def stop(self, key: AttemptKey, tick: Tick) -> None:
        placed = self._placed[key]
        if remote_attempts.remove_unclaimed(tick.tx, placed.id):
            self.forget(key)
            cancel_unstarted_attempt(placed.run, key.step, tick.now)
        else:
            remote_attempts.send_stop_signal(tick.tx, placed.id, StopSignal.STOP)

    def kill_all(self, tick: Tick) -> None:
        for placed in self._placed.values():
            if tick.lock_for_update(placed.run):
                remote_attempts.send_stop_signal(tick.tx, placed.id, StopSignal.KILL)

    def forget(self, key: AttemptKey) -> None:
        del self._placed[key]
        self.on_end(key)

    def forget_all(self) -> None:
        for key in list(self._placed):
            self.forget(key)

    def allow_for_outage(self, now: datetime) -> None:
        """Workers could not reach the store either. Each gets a lease's time to bring in the results it holds."""
        self._reap_from = now + self._lease

    def look(self, tx: Connection, now: datetime) -> Iterator[TickAction]:
        if self._placed and remote_attempts.needing_attention(tx, self._driver_id):
            yield self.collect
        if now >= self._mind_at and self._overdue(now):
            self._mind_at = now + ownership.renewal_interval(self._lease)
            yield self._mind_queues

    def collect(self, tick: Tick) -> None:
        for placement in remote_attempts.needing_attention(tick.tx, self._driver_id):
            key = AttemptKey(placement.run_id, placement.step_name)
            if not (placed := self._placed.get(key)) or not tick.lock_for_update(placed.run):
                continue
            placed.sent_at = None
            if placement.has_new_report:
                if _record_news(tick.tx, placed.run, placement, tick.now):
                    self.forget(key)
            elif tick.now >= self._reap_from and remote_attempts.remove_expired(tick.tx, placement):
                self.forget(key)
                why = f"cut off, since worker {placement.worker_name} was lost"
                tick.after_commit.append(
                    partial(logger.warning, "%s of run %d was %s", key.step, key.run_id, why)
                )
                recover_step(placed.run, key.step, tick.now, why)

    def _overdue(self, now: datetime) -> dict[AttemptKey, _Placed]:
        since = now - ownership.renewal_interval(self._lease)
        return {
            key: placed for key, placed in self._placed.items() if placed.sent_at and placed.sent_at <= since
        }

    def _mind_queues(self, tick: Tick) -> None:
        """An attempt that waits beside an idle worker has lost its message. With no worker, none is piled up."""
        queues, unserved = workers.overview(tick.tx).queues, set()
        long_ago = tick.now - self._lease * _LEASES_IN_A_BUSY_QUEUE
        for key, placed in self._overdue(tick.now).items():
            if not (queue := queues.get(placed.queue)) or not placed.sent_at or not self.broker:
                continue
            note = f"waits in the queue {queue.name}" + ("" if queue.workers else ", which has no worker")
            step = placed.run.steps[key.step]
            if step.note != note and not step.stopping and tick.lock_for_update(placed.run):
                placed.run.mark_dirty(key.step).note = note
            if not queue.workers:
                unserved.add(queue.name)
            elif queue.free or placed.sent_at <= long_ago:
                placed.sent_at = tick.now
                tick.after_commit.append(partial(self.broker.send, placed.id, placed.queue))
        for name in sorted(unserved - self._unserved):
            start = f"chainflow worker --queue {shlex.quote(name)}"
            logger.warning("the queue %s has no worker, so its steps wait. To start one: %s", name, start)
        self._unserved = unserved


def _record_news(tx: Connection, run: LiveRun, placement: RemoteAttempt, now: datetime) -> bool:
    """Says whether the attempt is over."""
    name, news = placement.step_name, RemoteAttemptState.from_json(placement.report)
    if not run.steps[name].stopping:
        run.mark_dirty(name).note = f"on worker {placement.worker_name}"
    run.update(name, news.update, now)
    if news.outcome:
        remote_attempts.remove(tx, placement)
        record_outcome(run, name, news.outcome, now)
        return True
    answer = DriverReply() if news.question is None else output_of(run, news.question)
    remote_attempts.acknowledge_report(tx, placement, list(answer) if news.wants_answer else None)
    return False
