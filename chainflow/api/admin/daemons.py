"""Run the scheduler or a worker in this process."""

from collections.abc import Sequence
from contextlib import closing

from chainflow.api.context import Context
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput


def run_scheduler(context: Context, max_parallel: int) -> None:
    """Fire jobs and drive their runs until a signal stops the process."""
    from chainflow.scheduler.daemon import Scheduler

    with (
        context.open_store() as store,
        closing(Scheduler(store, context.folder, max_parallel, utc_now())) as scheduler,
    ):
        scheduler.serve()


def run_worker(context: Context, queues: Sequence[str], max_parallel: int) -> None:
    """Run the attempts on these queues until a signal stops the process."""
    from chainflow.executors.broker import DEFAULT_QUEUE
    from chainflow.worker.daemon import Worker

    if not (store := context.unopened_store()).is_shared:
        raise BadInput(
            f"a worker needs the PostgreSQL store that the schedulers use, but the store is {store.label}."
            " Set CHAINFLOW_DB=postgresql://user@host/database"
        )
    names = list(dict.fromkeys(queues)) or [DEFAULT_QUEUE]
    with context.open_store() as store, closing(Worker(store, context.folder, names, max_parallel)) as worker:
        worker.serve()
