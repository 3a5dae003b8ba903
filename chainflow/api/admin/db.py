"""Maintain the store: purge it, back it up, upgrade it and publish chains to it."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from chainflow.api.context import open_store
from chainflow.engine.runtime.ownership import is_alive
from chainflow.protocols.environment import user_name
from chainflow.protocols.errors import BadInput, ChainflowError, counted
from chainflow.protocols.records import LogEntry, RunRecord
from chainflow.store.admin import purge as old
from chainflow.store.admin.backup import back_up
from chainflow.store.database import Store
from chainflow.store.queries import audit_log, drivers, outbox
from chainflow.workspace.folder import Folder


@dataclass
class PurgeResult:
    runs: int = 0
    log_bytes: int = 0
    # By table.
    rows: dict[str, int] = field(default_factory=dict)
    unfinished_instances: int = 0


def purge(folder: Folder, before: datetime, now: datetime, *, dry_run: bool = False) -> PurgeResult:
    """Safe while runs go on. If it is cut short, what it left is whole, and the next purge goes on from there."""
    purged = PurgeResult()
    with open_store(folder) as store:
        for batch in _batches_of_runs(store, before):
            # The files go first: once a run is gone, nothing says where they are.
            purged.log_bytes += sum(_remove_logs(folder.logs / run.log_folder, dry_run) for run in batch)
            if dry_run:
                purged.runs += len(batch)
            else:
                with store.write() as tx:
                    purged.runs += old.delete_runs(tx, batch, before)
        with store.read() as tx:
            purged.unfinished_instances = old.count_kept_instances(tx, before)
            alive = [key for key, driver in drivers.get_all(tx).items() if is_alive(driver, now)]
        if dry_run:
            purged.rows = _count_rows(store, before, alive)
        else:
            purged.rows = _delete_rows(store, before, alive)
            info = f"{counted(purged.runs, 'run')} from before {before.isoformat(timespec='seconds')}"
            with store.write() as tx:
                audit_log.write(tx, [LogEntry(at=now, operation="PURGE", user_name=user_name(), info=info)])
    return purged


def backup(folder: Folder, target: Path) -> None:
    """Of the store as it is: one of an older format is not upgraded first."""
    with Store(folder.store) as store:
        if store.file is None:
            raise BadInput(f"the store is on PostgreSQL, so back it up with pg_dump -Fc -f {target} DATABASE")
        if not store.file.is_file() or store.revision() is None:
            raise BadInput(f"there is no store at {store.file}, so there is nothing to back up.")
        back_up(store, target)


def upgrade(folder: Folder) -> tuple[str | None, str | None]:
    """The store's format before and after."""
    with Store(folder.store) as store:
        before = store.revision() if store.exists() else None
    with Store.open(folder.store) if folder.store_url else open_store(folder) as store:
        return before, store.revision()


def _batches_of_runs(store: Store, before: datetime) -> Iterator[list[RunRecord]]:
    last = 0
    while True:
        with store.read() as tx:
            batch = old.old_runs(tx, before, after_id=last)
        if not batch:
            return
        yield batch
        last = max(run.id for run in batch if not run.parent_id)


def _remove_logs(logs: Path, dry_run: bool) -> int:
    """Remove a run's folder of logs, and return how many bytes it held."""
    try:
        size = sum(file.lstat().st_size for file in logs.iterdir())
        if not dry_run:
            shutil.rmtree(logs)
    except FileNotFoundError:
        return 0
    except OSError as error:
        raise ChainflowError(
            f"cannot remove the logs in {logs}: {error.strerror or error}. Remove them yourself, then purge again."
        ) from None
    return size


def _count_rows(store: Store, before: datetime, alive: list[str]) -> dict[str, int]:
    remaining = old.remaining_runs(before, dry_run=True)
    with store.read() as tx:
        every = (
            *old.old_history(before, remaining),
            old.idle_drivers(before, alive),
            *old.unused_definitions(tx, remaining),
            old.old_messages(before),
        )
        return {rows.table.name: rows.count(tx) for rows in every}


def _delete_rows(store: Store, before: datetime, alive: list[str]) -> dict[str, int]:
    remaining = old.remaining_runs(before, dry_run=False)
    counts = {rows.table.name: _delete_in_batches(store, rows) for rows in old.old_history(before, remaining)}
    # These are few, and must be judged under the lock: a start may take up an unused definition at any moment.
    with store.write() as tx:
        for rows in (old.idle_drivers(before, alive), *old.unused_definitions(tx, remaining)):
            counts[rows.table.name] = old.delete_all(tx, rows)
    with store.write() as tx:
        return counts | {"outbox": outbox.purge(tx, before)}


def _delete_in_batches(store: Store, rows: old.RowSet) -> int:
    count = 0
    while True:
        with store.read() as tx:
            keys = rows.batch(tx)
        if not keys:
            return count
        with store.write() as tx:
            rows.delete(tx, keys)
        count += len(keys)
