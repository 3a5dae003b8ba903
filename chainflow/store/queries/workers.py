"""Store the workers that are alive, and sum up their queues."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Connection, delete, insert, select, update

from chainflow.store.backends.base import DATABASE_NOW, is_postgres
from chainflow.store.queries import remote_attempts
from chainflow.store.schema.workers import workers


@dataclass(kw_only=True)
class WorkerRecord:
    """This describes a worker process and the queues that it serves."""

    id: str
    host: str
    pid: int
    queues: list[str]
    capacity: int
    started_at: datetime


@dataclass(kw_only=True)
class QueueStatus:
    """This counts the workers and the attempts of one queue."""

    name: str
    workers: int = 0
    # Places that its workers have free. One that serves several queues counts for each.
    free: int = 0
    running: int = 0
    waiting: int = 0
    waiting_since: datetime | None = None


@dataclass(frozen=True)
class WorkerOverview:
    """An overview holds all live workers and all queues at one moment."""

    workers: list[WorkerRecord]
    # How many attempts each holds, by its id.
    busy: Counter[str | None]
    queues: dict[str, QueueStatus]


def renew(db: Connection, worker: WorkerRecord, lease: timedelta) -> None:
    """Extend the worker's lease. If it is new, register it, and delete the workers whose leases have ended."""
    until = {"lease_ends_at": DATABASE_NOW + lease, "queues": worker.queues}
    if not db.execute(update(workers).where(workers.c.id == worker.id).values(until)).rowcount:
        db.execute(delete(workers).where(workers.c.lease_ends_at < DATABASE_NOW))
        db.execute(insert(workers).values(vars(worker) | until))


def remove(db: Connection, worker_id: str) -> None:
    db.execute(delete(workers).where(workers.c.id == worker_id))


def overview(tx: Connection) -> WorkerOverview:
    alive, attempts = _alive(tx), remote_attempts.active(tx)
    busy = Counter(attempt.worker_id for attempt in attempts)
    names = {name for worker in alive for name in worker.queues} | {attempt.queue for attempt in attempts}
    queues = {name: QueueStatus(name=name) for name in sorted(names)}
    for worker in alive:
        for name in worker.queues:
            queues[name].workers += 1
            queues[name].free += max(0, worker.capacity - busy[worker.id])
    for attempt in attempts:
        queue = queues[attempt.queue]
        if attempt.token:
            queue.running += 1
        else:
            queue.waiting += 1
            queue.waiting_since = min(queue.waiting_since or attempt.queued_at, attempt.queued_at)
    return WorkerOverview(alive, busy, queues)


def _alive(tx: Connection) -> list[WorkerRecord]:
    if not is_postgres(tx):
        return []
    columns = [column for column in workers.c if column is not workers.c.lease_ends_at]
    query = (
        select(*columns).where(workers.c.lease_ends_at > DATABASE_NOW).order_by(workers.c.host, workers.c.pid)
    )
    return [WorkerRecord(**row) for row in tx.execute(query).mappings()]
