"""Run attempts on Celery workers. All that matters about one is in the store, so any driver can go on with it."""

import logging
import os
import shlex
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from sqlalchemy import Connection

from chainflow.definitions.fields import SETTINGS_FILE
from chainflow.definitions.settings import SettingsFile
from chainflow.definitions.steps import Step
from chainflow.engine.handlers.base import DriverContext, Executor
from chainflow.engine.runtime import ownership
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.outcomes import cancel_unstarted_attempt, record_outcome, recover_step
from chainflow.engine.state.run import LiveRun
from chainflow.executors.broker import DEFAULT_QUEUE, Broker
from chainflow.executors.messages import StopSignal
from chainflow.executors.remote_state import RemoteAttemptState
from chainflow.executors.supervisor_pool import AttemptKey
from chainflow.protocols.attempts import DriverReply
from chainflow.protocols.environment import steady_now
from chainflow.protocols.errors import BadInput
from chainflow.store.database import Store
from chainflow.store.pg_notify import NotifyListener
from chainflow.store.queries import remote_attempts, workers
from chainflow.store.queries.remote_attempts import RemoteAttempt
from chainflow.workspace.folder import Folder

logger = logging.getLogger("chainflow.workers")

# A busy queue may have lost a message too. It is sent again after this many leases.
_LEASES_IN_A_BUSY_QUEUE = 10


def broker_for(settings: SettingsFile, store: Store, folder: Folder) -> Broker | None:
    """Return the broker, or None if steps are to run on this machine. Raises BadInput."""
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
class _Submitted:
    run: LiveRun
    id: str
    queue: str
    # None once a worker has it.
    sent_at: datetime | None = None


class CeleryExecutor(Executor):
    """Its attempts outlive the driver. With no broker it submits none, but sees through those of an earlier driver."""

    def __init__(self, context: DriverContext, broker: Broker | None) -> None:
        super().__init__(context)
        self._broker = broker
        self._driver_id = context.driver_id
        self._lease = context.tasks.settings.lease
        self._submitted: dict[AttemptKey, _Submitted] = {}
        self._unserved: set[str] = set()
        self._resend_at = self._reap_from = datetime.min.replace(tzinfo=UTC)
        self._listener = broker and NotifyListener(
            context.store, self._driver_id, partial(context.post, self._collect)
        )
        if broker:
            broker.start_sending()

    def __contains__(self, key: AttemptKey) -> bool:
        return key in self._submitted

    def queue_for(self, step: Step) -> str:
        return step.queue or DEFAULT_QUEUE

    def submit(self, run: LiveRun, step: str, tick: Tick) -> None:
        assert self._broker is not None
        queue = self.queue_for(run.definition(step))
        attempt = RemoteAttempt(
            id=uuid.uuid4().hex,
            run_id=run.id,
            step_name=step,
            queue=queue,
            queued_at=tick.now,
            run_context=run.run_context or None,
            driver_id=self._driver_id,
        )
        remote_attempts.add(tick.tx, attempt)
        self._submitted[AttemptKey(run.id, step)] = _Submitted(run, attempt.id, queue, steady_now())
        tick.after_commit.append(partial(self._broker.send, attempt.id, queue))

    def reattach(self, run: LiveRun, tick: Tick) -> dict[str, str | None]:
        queues: dict[str, str | None] = {}
        for attempt in remote_attempts.of_run(tick.tx, run.id):
            if remote_attempts.remove_unclaimed(tick.tx, attempt.id):
                cancel_unstarted_attempt(run, attempt.step_name, tick.now)
            else:
                remote_attempts.change_driver(tick.tx, attempt, self._driver_id)
                self._submitted[AttemptKey(run.id, attempt.step_name)] = _Submitted(
                    run, attempt.id, attempt.queue
                )
                queues[attempt.step_name] = attempt.queue
        return queues

    def stop(self, key: AttemptKey, tick: Tick) -> None:
        if not self._withdraw(key, tick):
            remote_attempts.send_stop_signal(tick.tx, self._submitted[key].id, StopSignal.STOP)

    def withdraw_queued(self, tick: Tick) -> None:
        for key, submitted in list(self._submitted.items()):
            if tick.lock_for_update(submitted.run):
                self._withdraw(key, tick)

    def kill_all(self) -> None:
        self._context.post(self._kill_all)

    def detach(self, run: LiveRun) -> None:
        for step in run.attempts:
            if (key := AttemptKey(run.id, step)) in self:
                self._drop(key)

    def forget(self, run: LiveRun) -> None:
        for key in [key for key, submitted in self._submitted.items() if submitted.run is run]:
            self._drop(key)

    def on_outage_ended(self, tick: Tick) -> None:
        # Workers could not reach the store either. Each gets a lease's time to bring in the results that it holds.
        self._reap_from = steady_now() + self._lease

    def close(self) -> None:
        for connection in filter(None, [self._listener, self._broker]):
            connection.close()

    def poll(self, tx: Connection, now: datetime) -> Iterator[TickAction]:
        if self._submitted and remote_attempts.needing_attention(tx, self._driver_id):
            yield self._collect
        if steady_now() >= self._resend_at and self._overdue():
            self._resend_at = steady_now() + ownership.renewal_interval(self._lease)
            yield self._resend_lost_messages

    def _kill_all(self, tick: Tick) -> None:
        for submitted in self._submitted.values():
            if tick.lock_for_update(submitted.run):
                remote_attempts.send_stop_signal(tick.tx, submitted.id, StopSignal.KILL)

    def _withdraw(self, key: AttemptKey, tick: Tick) -> bool:
        """Erase the attempt unless a worker has claimed it. Return whether it was erased."""
        submitted = self._submitted[key]
        if is_erased := remote_attempts.remove_unclaimed(tick.tx, submitted.id):
            self._drop(key)
            cancel_unstarted_attempt(submitted.run, key.step, tick.now)
        return is_erased

    def _drop(self, key: AttemptKey) -> None:
        del self._submitted[key]
        self._context.slots.free(key)

    def _collect(self, tick: Tick) -> None:
        for attempt in remote_attempts.needing_attention(tick.tx, self._driver_id):
            key = AttemptKey(attempt.run_id, attempt.step_name)
            if not (submitted := self._submitted.get(key)) or not tick.lock_for_update(submitted.run):
                continue
            submitted.sent_at = None
            if attempt.has_new_report:
                if _record_report(tick.tx, submitted.run, attempt, tick.now):
                    self._drop(key)
            elif steady_now() >= self._reap_from and remote_attempts.remove_expired(tick.tx, attempt):
                self._drop(key)
                why = f"cut off, since worker {attempt.worker_name} was lost"
                tick.after_commit.append(
                    partial(logger.warning, "%s of run %d was %s", key.step, key.run_id, why)
                )
                recover_step(submitted.run, key.step, tick.now, why)

    def _overdue(self) -> dict[AttemptKey, _Submitted]:
        since = steady_now() - ownership.renewal_interval(self._lease)
        return {
            key: submitted
            for key, submitted in self._submitted.items()
            if submitted.sent_at and submitted.sent_at <= since
        }

    def _resend_lost_messages(self, tick: Tick) -> None:
        """Send again the message of an attempt that waits beside an idle worker, and warn of queues that have none."""
        queues, unserved = workers.overview(tick.tx).queues, set()
        long_ago = steady_now() - self._lease * _LEASES_IN_A_BUSY_QUEUE
        for key, submitted in self._overdue().items():
            if not (queue := queues.get(submitted.queue)) or not submitted.sent_at or not self._broker:
                continue
            note = f"waits in the queue {queue.name}" + ("" if queue.workers else ", which has no worker")
            step = submitted.run.steps[key.step]
            if step.note != note and not step.stopping and tick.lock_for_update(submitted.run):
                submitted.run.set_note(key.step, note)
            if not queue.workers:
                unserved.add(queue.name)
            elif queue.free or submitted.sent_at <= long_ago:
                submitted.sent_at = steady_now()
                tick.after_commit.append(partial(self._broker.send, submitted.id, submitted.queue))
        for name in sorted(unserved - self._unserved):
            start = f"chainflow worker --queue {shlex.quote(name)}"
            logger.warning("the queue %s has no worker, so its steps wait. To start one: %s", name, start)
        self._unserved = unserved


def _record_report(tx: Connection, run: LiveRun, attempt: RemoteAttempt, now: datetime) -> bool:
    """Record what a worker has reported. Return whether the attempt is over."""
    name, state = attempt.step_name, RemoteAttemptState.from_json(attempt.report)
    if not run.steps[name].stopping:
        run.set_note(name, f"on worker {attempt.worker_name}")
    run.update(name, state.update, now)
    if state.outcome:
        remote_attempts.remove(tx, attempt)
        record_outcome(run, name, state.outcome, now)
        return True
    answer = DriverReply() if state.awaited_step is None else run.reply_with_output(state.awaited_step)
    remote_attempts.acknowledge_report(tx, attempt, list(answer) if state.awaits_reply else None)
    return False
