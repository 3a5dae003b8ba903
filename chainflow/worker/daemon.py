"""A worker claims the attempts that the broker names, and runs each as a driver would run it locally."""

import logging
import os
import socket
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import Connection

from chainflow.engine.handlers.task_builder import log_name
from chainflow.engine.runtime import leftovers, ownership
from chainflow.engine.runtime.loop import signals_caught
from chainflow.engine.runtime.outage import Outage
from chainflow.engine.state.template_values import outermost
from chainflow.executors.broker import Broker
from chainflow.executors.ipc import IoSelector
from chainflow.executors.messages import Lease
from chainflow.executors.supervisor_pool import AttemptEvent, AttemptKey, SupervisorPool
from chainflow.protocols.attempts import LeaseExpired, Outcome
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, ChainflowError, StoreError, counted, listing
from chainflow.protocols.states import CANNOT_EXECUTE, StepStatus
from chainflow.steps.task import Task
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store
from chainflow.store.pg_notify import NotifyListener
from chainflow.store.queries import remote_attempts, workers
from chainflow.worker.claimed_attempt import ClaimedAttempt
from chainflow.worker.queue_consumer import Delivery, QueueConsumer
from chainflow.worker.tasks import RunReader, TaskBuilderCache
from chainflow.workspace.folder import Folder

logger = logging.getLogger("chainflow.worker")

# How often logs and progress go to the store, and stop signals are looked for.
SYNC_SECONDS = 0.5


class Worker:
    """This is the process behind `chainflow worker`."""

    def __init__(self, store: Store, folder: Folder, queues: Sequence[str], capacity: int) -> None:
        """Raise BadInput if the settings or the broker's URL are wrong."""
        self._store = store
        self._builders = TaskBuilderCache(folder)
        settings = self._builders.current().settings
        self._lease = settings.lease
        self._broker = Broker(settings, folder.root)
        self._record = workers.WorkerRecord(
            id=uuid.uuid4().hex,
            host=socket.gethostname(),
            pid=os.getpid(),
            queues=list(queues),
            capacity=capacity,
            started_at=utc_now(),
        )
        self._name = f"{self._record.pid}@{self._record.host}"
        self._selector = IoSelector()
        mark = leftovers.owner_mark(self._record.id, store.identity)
        self._supervisors = SupervisorPool(folder.root, mark, capacity, self._selector, self._receive)
        self._consumer = QueueConsumer(self._broker, queues, capacity, self._selector.wake)
        self._spool = TemporaryDirectory(prefix="chainflow-worker-")
        self._attempts: dict[AttemptKey, ClaimedAttempt] = {}
        self._runs = RunReader(store)
        self._outage = Outage()
        self._sync_at = self._renew_at = 0.0
        self._was_notified = False
        self._listener = NotifyListener(store, self._record.id, self._on_notify)

    def serve(self) -> None:
        """Work until a signal comes. Then running steps may finish; a second signal kills them."""
        with signals_caught(self._selector.wake) as received, leftovers.sweeping(self._store):
            self.work()
            self._consumer.start()
            record = self._record
            about = counted(record.capacity, "step"), listing(record.queues, 20), self._broker.label
            logger.info("worker %s takes up to %s at once from %s at %s", self._name, *about)
            while not received and not self._consumer.has_failed:
                self.work()
            self._stop_consuming()
            while (self._attempts or self._consumer.deliveries) and len(received) < 2:
                self.work()
            self._kill_attempts()
        if not received:
            raise ChainflowError(f"the worker can take nothing more from {self._broker.label}.")
        logger.info("worker stopped")

    def work(self) -> None:
        """Wait for something to happen, and then exchange reports and instructions with the store."""
        self._selector.wait(self._seconds_to_wait())
        if self._outage.seconds_until_retry:
            return
        try:
            with self._store.autocommit() as db:
                self._sync_with_store(db)
        except StoreOutage as error:
            self._outage.record_failure(error)
        else:
            self._outage.end()

    def close(self) -> None:
        self._listener.close()
        self._broker.close()
        self._supervisors.close()
        self._selector.close()
        self._spool.cleanup()
        with suppress(StoreError), self._store.autocommit() as db:
            workers.remove(db, self._record.id)

    def _receive(self, event: AttemptEvent) -> None:
        self._attempts[event.key].handle_message(event.message)

    def _on_notify(self) -> None:
        self._was_notified = True
        self._selector.wake()

    def _seconds_to_wait(self) -> float:
        if self._outage:
            return self._outage.seconds_until_retry
        if any(attempt.is_urgent for attempt in self._attempts.values()):
            return 0
        due = min(self._sync_at, self._renew_at) if self._attempts else self._renew_at
        return max(0, due - time.monotonic())

    def _sync_with_store(self, db: Connection) -> None:
        now, renewal = time.monotonic(), ownership.renewal_interval(self._lease).total_seconds()
        if is_due := now >= self._sync_at:
            self._sync_at = now + min(SYNC_SECONDS, renewal)
        for attempt in list(self._attempts.values()):
            if is_due or attempt.is_urgent:
                attempt.report(db)
            if attempt.is_done:
                self._finish(attempt)
        if self._attempts and (is_due or self._was_notified):
            self._was_notified = False
            tokens = [attempt.record.token for attempt in self._attempts.values()]
            instructions = remote_attempts.instructions(db, tokens)
            for attempt in self._attempts.values():
                attempt.apply_instruction(instructions.get(attempt.record.token))
        while self._consumer.deliveries:
            self._claim(db, self._consumer.deliveries[0])
            self._consumer.deliveries.popleft()
        if now >= self._renew_at:
            workers.renew(db, self._record, self._lease)
            self._renew_at = now + renewal

    def _claim(self, db: Connection, delivery: Delivery) -> None:
        lease = Lease.of(self._lease)
        record = remote_attempts.claim(db, *delivery, self._lease, self._record.id, self._name)
        if record is None:
            self._consumer.release_slot()
            return
        attempt = ClaimedAttempt(record, self._supervisors, self._lease, Path(self._spool.name))
        self._attempts[attempt.key] = attempt
        try:
            self._supervisors.start(attempt.key, self._build_task(db, attempt), lease)
        except BadInput as error:
            failure = Outcome(StepStatus.failed(CANNOT_EXECUTE), f"on worker {self._name}: {error}")
            attempt.handle_message(failure)
        logger.info("%s began", attempt)

    def _build_task(self, db: Connection, attempt: ClaimedAttempt) -> Task:
        """Build the attempt's task with this machine's workspace and secrets. Raise BadInput if that fails."""
        record, name = attempt.record, attempt.record.step_name
        run = self._runs.read(db, record.run_id, record.run_context or {})
        number = run.steps[name].attempts
        attempt.log_name = log_name(run, name, number)
        builder = self._builders.current()
        run.revealer = builder.revealer(run.record, outermost(run).chain)
        try:
            return builder.task(run, name, number)._replace(log=str(attempt.log_file))
        except BadInput as error:
            raise BadInput(run.revealer.revealed.mask(str(error))) from None

    def _finish(self, attempt: ClaimedAttempt) -> None:
        del self._attempts[attempt.key]
        attempt.log_file.unlink(missing_ok=True)
        self._consumer.release_slot()
        outcome = attempt.state.outcome
        assert outcome is not None
        if attempt.is_fenced:
            logger.warning("%s is no longer this worker's, so nothing more of it was recorded", attempt)
        elif isinstance(outcome, LeaseExpired):
            logger.warning("%s was %s", attempt, outcome.error)
        else:
            logger.info("%s %s", attempt, outcome.status.state)

    def _stop_consuming(self) -> None:
        self._consumer.is_open = False
        self._record.queues, self._renew_at = [], 0
        if self._attempts:
            steps = counted(len(self._attempts), "step")
            logger.info("waiting for %s to end; signal again to cut them off", steps)

    def _kill_attempts(self) -> None:
        """Kill the steps. Their drivers are told if the store can be reached, and else find out when the leases end."""
        self._consumer.deliveries.clear()
        while self._attempts and not self._outage:
            for attempt in self._attempts.values():
                attempt.expire_lease()
            self.work()
