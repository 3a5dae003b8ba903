"""Be a worker, or see which there are."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from chainflow.api.context import open_store
from chainflow.protocols.errors import BadInput
from chainflow.store.database import Store
from chainflow.store.queries import workers
from chainflow.store.queries.workers import WorkerOverview
from chainflow.workspace.folder import Folder


@dataclass(frozen=True)
class Fleet:
    roster: WorkerOverview
    at: datetime

    def as_json(self) -> dict[str, Any]:
        return {
            "workers": [
                {"host": w.host, "pid": w.pid, "since": w.started_at, "queues": w.queues}
                | {"running": self.roster.busy[w.id], "max_parallel": w.capacity}
                for w in self.roster.workers
            ],
            "queues": [
                {"queue": q.name, "workers": q.workers, "running": q.running, "waiting": q.waiting}
                | {"waiting_since": q.waiting_since}
                for q in self.roster.queues.values()
            ],
        }


def fleet(tx: Connection, now: datetime) -> Fleet:
    return Fleet(workers.overview(tx), now)


def run_worker(folder: Folder, queues: Sequence[str], max_parallel: int) -> None:
    from chainflow.executors.broker import DEFAULT_QUEUE
    from chainflow.worker.daemon import Worker

    if not (store := Store(folder.store)).is_shared:
        raise BadInput(
            f"a worker needs the PostgreSQL store that the schedulers use, but the store is {store.label}."
            " Set CHAINFLOW_DB=postgresql://user@host/database"
        )
    names = list(dict.fromkeys(queues)) or [DEFAULT_QUEUE]
    with open_store(folder) as store, closing(Worker(store, folder, names, max_parallel)) as worker:
        worker.serve()
