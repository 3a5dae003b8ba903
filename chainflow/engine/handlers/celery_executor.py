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
from chainflow.engine.runtime.recovery import recover_step, take_back
from chainflow.engine.runtime.tick import Errand, Turn
from chainflow.engine.state.outcomes import conclude
from chainflow.engine.state.run import LiveRun
from chainflow.executors.broker import Broker
from chainflow.executors.local import Key
from chainflow.executors.messages import Order
from chainflow.executors.remote_state import News
from chainflow.protocols.errors import BadInput
from chainflow.steps.task import Answer
from chainflow.store import remote_attempts, workers
from chainflow.store.database import Store
from chainflow.store.remote_attempts import Placement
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


class Remote:
    def __init__(self, driver_id: str, broker: Broker | None, lease: timedelta) -> None:
        """With no broker it places nothing, but still sees through what another driver had placed."""
        self.broker = broker
        # Told of each attempt that no longer takes a place.
        self.on_end: Callable[[Key], None] = lambda key: None
        self._driver_id = driver_id
        self._lease = lease
        self._placed: dict[Key, _Placed] = {}
        self._unserved: set[str] = set()
        self._mind_at = self._reap_from = datetime.min.replace(tzinfo=UTC)

    def __contains__(self, key: Key) -> bool:
        return key in self._placed

    def place(self, run: LiveRun, step: str, queue: str, turn: Turn) -> None:
        assert self.broker is not None
        placement = Placement(
            id=uuid.uuid4().hex,
            run_id=run.id,
            step_name=step,
            queue=queue,
            queued_at=turn.now,
            run_context=run.run_context or None,
            driver_id=self._driver_id,
        )
        remote_attempts.add(turn.tx, placement)
        self._placed[Key(run.id, step)] = _Placed(run, placement.id, queue, turn.now)
        turn.after_commit.append(partial(self.broker.send, placement.id, queue))

    def rejoin(self, run: LiveRun, turn: Turn) -> dict[str, str]:
        """Go on with the attempts that workers have, and return their queues by step. The others begin anew."""
        queues = {}
        for placement in remote_attempts.of_run(turn.tx, run.id):
            if remote_attempts.remove_unclaimed(turn.tx, placement.id):
                take_back(turn.tx, run, placement.step_name, turn.now)
            else:
                remote_attempts.hand_over(turn.tx, placement, self._driver_id)
                self._placed[Key(run.id, placement.step_name)] = _Placed(run, placement.id, placement.queue)
                queues[placement.step_name] = placement.queue
        return queues

    def stop(self, key: Key, turn: Turn) -> None:
        placed = self._placed[key]
        if remote_attempts.remove_unclaimed(turn.tx, placed.id):
            self.forget(key)
            take_back(turn.tx, placed.run, key.step, turn.now)
        else:
            remote_attempts.give_order(turn.tx, placed.id, Order.STOP)

    def kill_all(self, turn: Turn) -> None:
        for placed in self._placed.values():
            if turn.may_change(placed.run):
                remote_attempts.give_order(turn.tx, placed.id, Order.KILL)

    def forget(self, key: Key) -> None:
        del self._placed[key]
        self.on_end(key)

    def forget_all(self) -> None:
        for key in list(self._placed):
            self.forget(key)

    def allow_for_outage(self, now: datetime) -> None:
        """Workers could not reach the store either. Each gets a lease's time to bring in the results it holds."""
        self._reap_from = now + self._lease

    def look(self, tx: Connection, now: datetime) -> Iterator[Errand]:
        if self._placed and remote_attempts.calling_for(tx, self._driver_id):
            yield self.collect
        if now >= self._mind_at and self._overdue(now):
            self._mind_at = now + ownership.renewal(self._lease)
            yield self._mind_queues

    def collect(self, turn: Turn) -> None:
        for placement in remote_attempts.calling_for(turn.tx, self._driver_id):
            key = Key(placement.run_id, placement.step_name)
            if not (placed := self._placed.get(key)) or not turn.may_change(placed.run):
                continue
            placed.sent_at = None
            if placement.has_news:
                if _record_news(turn.tx, placed.run, placement, turn.now):
                    self.forget(key)
            elif turn.now >= self._reap_from and remote_attempts.remove_lapsed(turn.tx, placement):
                self.forget(key)
                why = f"cut off, since worker {placement.worker_name} was lost"
                turn.after_commit.append(
                    partial(logger.warning, "%s of run %d was %s", key.step, key.run_id, why)
                )
                recover_step(placed.run, key.step, turn.now, why)

    def _overdue(self, now: datetime) -> dict[Key, _Placed]:
        since = now - ownership.renewal(self._lease)
        return {
            key: placed for key, placed in self._placed.items() if placed.sent_at and placed.sent_at <= since
        }

    def _mind_queues(self, turn: Turn) -> None:
        """An attempt that waits beside an idle worker has lost its message. With no worker, none is piled up."""
        queues, unserved = workers.read(turn.tx).queues, set()
        long_ago = turn.now - self._lease * _LEASES_IN_A_BUSY_QUEUE
        for key, placed in self._overdue(turn.now).items():
            if not (queue := queues.get(placed.queue)) or not placed.sent_at or not self.broker:
                continue
            note = f"waits in the queue {queue.name}" + ("" if queue.workers else ", which has no worker")
            step = placed.run.steps[key.step]
            if step.note != note and not step.stopping and turn.may_change(placed.run):
                placed.run.edit(key.step).note = note
            if not queue.workers:
                unserved.add(queue.name)
            elif queue.free or placed.sent_at <= long_ago:
                placed.sent_at = turn.now
                turn.after_commit.append(partial(self.broker.send, placed.id, placed.queue))
        for name in sorted(unserved - self._unserved):
            start = f"chainflow worker --queue {shlex.quote(name)}"
            logger.warning("the queue %s has no worker, so its steps wait. To start one: %s", name, start)
        self._unserved = unserved


def _record_news(tx: Connection, run: LiveRun, placement: Placement, now: datetime) -> bool:
    """Says whether the attempt is over."""
    name, news = placement.step_name, News.from_json(placement.report)
    if not run.steps[name].stopping:
        run.edit(name).note = f"on worker {placement.worker_name}"
    run.update(name, news.update, now)
    if news.outcome:
        remote_attempts.remove(tx, placement)
        conclude(run, name, news.outcome, now)
        return True
    answer = Answer() if news.question is None else output_of(run, news.question)
    remote_attempts.mark_heard(tx, placement, list(answer) if news.wants_answer else None)
    return False
