"""The worker: claim the attempts that the broker names, and run each as a driver would run it locally."""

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
from chainflow.engine.runtime import ownership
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

# How often logs and progress go to the store, and orders are looked for.
ROUND_SECONDS = 0.5


class Worker:
    def __init__(self, store: Store, folder: Folder, queues: Sequence[str], capacity: int) -> None:
        """Raises BadInput."""
        self._store = store
        self._makers = TaskBuilderCache(folder)
        settings = self._makers.current().settings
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
        self._executor = SupervisorPool(folder.root, self._record.id, self._selector, self._receive)
        self._intake = QueueConsumer(self._broker, queues, capacity, self._selector.wake)
        self._spool = TemporaryDirectory(prefix="chainflow-worker-")
        self._jobs: dict[AttemptKey, ClaimedAttempt] = {}
        self._runs = RunReader(store)
        self._outage = Outage()
        self._round_at = self._renew_at = 0.0
        self._was_rung = False
        self._bell = NotifyListener(store, self._record.id, self._on_ring)

    def serve(self) -> None:
        """Until a signal comes. Then its steps may finish; a second signal cuts them off."""
        with signals_caught(self._selector.wake) as received:
            self.work()
            self._intake.start()
            record = self._record
            about = counted(record.capacity, "step"), listing(record.queues, 20), self._broker.label
            logger.info("worker %s takes up to %s at once from %s at %s", self._name, *about)
            while not received and not self._intake.has_failed:
                self.work()
            self._stop_taking()
            while (self._jobs or self._intake.deliveries) and len(received) < 2:
                self.work()
            self._cut_off()
        if not received:
            raise ChainflowError(f"the worker can take nothing more from {self._broker.label}.")
        logger.info("worker stopped")

    def work(self) -> None:
        """One pass: wait for something to happen, and settle it with the store."""
        self._selector.wait(self._pause())
        self._executor.retire_idle()
        if self._outage.is_too_soon(utc_now()):
            return
        try:
            with self._store.autocommit() as db:
                self._settle(db)
        except StoreOutage as error:
            self._outage.record_failure(error, utc_now())
        else:
            self._outage.end(utc_now())

    def close(self) -> None:
        self._bell.close()
        self._broker.close()
        self._executor.close()
        self._selector.close()
        self._spool.cleanup()
        with suppress(StoreError), self._store.autocommit() as db:
            workers.remove(db, self._record.id)

    def _receive(self, event: AttemptEvent) -> None:
        self._jobs[event.key].handle_message(event.message)

    def _on_ring(self) -> None:
        self._was_rung = True
        self._selector.wake()

    def _pause(self) -> float:
        if self._outage.retry_at:
            return max(0, (self._outage.retry_at - utc_now()).total_seconds())
        if any(job.is_urgent for job in self._jobs.values()):
            return 0
        return max(
            0, (min(self._round_at, self._renew_at) if self._jobs else self._renew_at) - time.monotonic()
        )

    def _settle(self, db: Connection) -> None:
        now, renewal = time.monotonic(), ownership.renewal_interval(self._lease).total_seconds()
        if is_round := now >= self._round_at:
            self._round_at = now + min(ROUND_SECONDS, renewal)
        for job in list(self._jobs.values()):
            if is_round or job.is_urgent:
                job.report(db)
            if job.is_done:
                self._see_off(job)
        if self._jobs and (is_round or self._was_rung):
            self._was_rung = False
            found = remote_attempts.instructions(db, [job.record.token for job in self._jobs.values()])
            for job in self._jobs.values():
                job.apply_instruction(found.get(job.record.token))
        while self._intake.deliveries:
            self._claim(db, self._intake.deliveries[0])
            self._intake.deliveries.popleft()
        if now >= self._renew_at:
            workers.renew(db, self._record, self._lease)
            self._renew_at = now + renewal

    def _claim(self, db: Connection, offer: Delivery) -> None:
        lease = Lease.of(self._lease)
        placement = remote_attempts.claim(db, *offer, self._lease, self._record.id, self._name)
        if placement is None:
            self._intake.release_slot()
            return
        job = ClaimedAttempt(placement, self._executor, self._lease, Path(self._spool.name))
        self._jobs[job.key] = job
        try:
            self._executor.start(job.key, self._task(db, job), lease)
        except BadInput as error:
            job.handle_message(Outcome(StepStatus.failed(CANNOT_EXECUTE), f"on worker {self._name}: {error}"))
        logger.info("%s began", job)

    def _task(self, db: Connection, job: ClaimedAttempt) -> Task:
        """With this machine's workspace and secrets. Raises BadInput."""
        placement, name = job.record, job.record.step_name
        run = self._runs.read(db, placement.run_id, placement.run_context or {})
        number = run.steps[name].attempts
        job.log_name = log_name(run, name, number)
        maker = self._makers.current()
        run.revealer = maker.revealer(run.record, outermost(run).chain)
        try:
            return maker.task(run, name, number)._replace(log=str(job.log_file))
        except BadInput as error:
            raise BadInput(run.revealer.revealed.mask(str(error))) from None

    def _see_off(self, job: ClaimedAttempt) -> None:
        del self._jobs[job.key]
        job.log_file.unlink(missing_ok=True)
        self._intake.release_slot()
        outcome = job.state.outcome
        assert outcome is not None
        if job.is_fenced:
            logger.warning("%s is no longer this worker's, so nothing more of it was recorded", job)
        elif isinstance(outcome, LeaseExpired):
            logger.warning("%s was %s", job, outcome.error)
        else:
            logger.info("%s %s", job, outcome.status.state)

    def _stop_taking(self) -> None:
        self._intake.is_open = False
        self._record.queues, self._renew_at = [], 0
        if self._jobs:
            logger.info(
                "waiting for %s to end; signal again to cut them off", counted(len(self._jobs), "step")
            )

    def _cut_off(self) -> None:
        """Their drivers are told if the store can be reached, and else find out when the leases end."""
        self._intake.deliveries.clear()
        while self._jobs and not self._outage:
            for job in self._jobs.values():
                job.expire_lease()
            self.work()
