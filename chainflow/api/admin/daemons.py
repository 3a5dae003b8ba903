"""Run the scheduler in this process."""

from contextlib import closing

from chainflow.api.context import open_store
from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from chainflow.workspace.folder import Folder


def run_scheduler(folder: Folder, max_parallel: int) -> None:
    with open_store(folder) as store, closing(Scheduler(store, folder, max_parallel, utc_now())) as scheduler:
        scheduler.serve()
