"""Maintain the store: purge it, back it up, upgrade it and publish chains to it."""

import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, NamedTuple

from chainflow.api.admin.checkpoints import (
    CheckpointPurge,
    UnreachedCheckpoints,
    connections_with_live_checkpoints,
)
from chainflow.api.context import Context
from chainflow.api.serialize import Key
from chainflow.engine.runtime.ownership import is_alive
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, ChainflowError, Refused, counted, listing
from chainflow.protocols.records import LogEntry, RunRecord
from chainflow.store.admin import purge as purging
from chainflow.store.admin import roles
from chainflow.store.admin.backup import back_up
from chainflow.store.database import Store
from chainflow.store.queries import audit_log, drivers
from chainflow.store.schema import REVISION


@dataclass
class PurgeResult:
    """Counts what a purge removed or, in a dry run, would remove."""

    dry_run: bool
    before: datetime
    runs: int = 0
    log_bytes: int = 0
    # By table.
    rows: dict[str, int] = field(default_factory=dict)
    unfinished_instances: int = 0
    # Of chunk steps, in whichever database they are.
    checkpoints: int = 0
    rejects: int = 0
    unreached: list[UnreachedCheckpoints] = field(default_factory=list)


class BackupResult(NamedTuple):
    """Says where a backup is, and how large."""

    file: Path
    bytes: int
    # The copy of the workspace's own checkpoints and rejects, if it has any.
    checkpoints_file: Path | None = None
    # Those that hold checkpoints of unfinished instances, which only a backup of the same database can keep.
    connections: Sequence[str] = ()


class UpgradeResult(NamedTuple):
    """Gives the store's format before and after an upgrade. `before` is None for a new store."""

    before: Annotated[str | None, Key("from")]
    after: Annotated[str | None, Key("to")]


def purge(context: Context, before: datetime, now: datetime, *, dry_run: bool = False) -> PurgeResult:
    """Remove the history from before a time. Runs may go on meanwhile, and an interrupted purge can be repeated."""
    purged = PurgeResult(dry_run, before)
    with context.open_store() as store:
        checkpoints = CheckpointPurge(context, store, dry_run=dry_run)
        for batch in _batches_of_runs(store, before):
            checkpoints.note(batch)
            # The files go first: once a run is gone, nothing says where they are.
            purged.log_bytes += sum(
                _remove_logs(context.folder.logs / run.log_folder, dry_run) for run in batch
            )
            if dry_run:
                purged.runs += len(batch)
            else:
                with store.write() as tx:
                    purged.runs += purging.delete_runs(tx, batch, before)
        (purged.checkpoints, purged.rejects), purged.unreached = checkpoints.finish(before)
        with store.read() as tx:
            purged.unfinished_instances = purging.count_kept_instances(tx, before)
            alive = [key for key, driver in drivers.get_all(tx).items() if is_alive(driver, now)]
        if dry_run:
            purged.rows = _count_rows(store, before, alive)
        else:
            purged.rows = _delete_rows(store, before, alive)
            info = f"{counted(purged.runs, 'run')} from before {before.isoformat(timespec='seconds')}"
            with store.write() as tx:
                audit_log.write(tx, [LogEntry(at=now, operation="PURGE", user_name=context.user, info=info)])
    return purged


def backup(context: Context, target: Path) -> BackupResult:
    """Copy a SQLite store and the workspace's checkpoints to new files. An older store is not upgraded first."""
    checkpoints = context.folder.root / context.folder.checkpoints
    with context.unopened_store() as store:
        if store.file is None:
            also = (
                f", and then copy {context.folder.checkpoints} with sqlite3's .backup"
                if checkpoints.exists()
                else ""
            )
            raise BadInput(
                f"the store is on PostgreSQL, so back it up with pg_dump -Fc -f {target} DATABASE{also}"
            )
        if not store.file.is_file() or store.revision() is None:
            raise BadInput(f"there is no store at {store.file}, so there is nothing to back up.")
        connections = []
        if store.revision() == REVISION:
            with store.read() as tx:
                connections = connections_with_live_checkpoints(tx)
        checkpoints_copy = back_up(store, target, checkpoints)
    return BackupResult(
        target.absolute(),
        target.stat().st_size,
        checkpoints_copy and checkpoints_copy.absolute(),
        connections,
    )


def upgrade(context: Context) -> UpgradeResult:
    """Bring the store to this release's format, creating it if there is none."""
    with context.unopened_store() as store:
        before = store.revision() if store.exists() else None
    with context.open_store(anywhere=bool(context.folder.store_url)) as store:
        return UpgradeResult(before, store.revision())


def _batches_of_runs(store: Store, before: datetime) -> Iterator[list[RunRecord]]:
    last = 0
    while True:
        with store.read() as tx:
            batch = purging.old_runs(tx, before, after_id=last)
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
    remaining = purging.remaining_runs(before, dry_run=True)
    with store.read() as tx:
        every = (
            *purging.old_history(before, remaining),
            purging.idle_drivers(before, alive),
            *purging.unused_definitions(tx, remaining),
            purging.old_messages(before),
        )
        return {rows.table.name: rows.count(tx) for rows in every}


def _delete_rows(store: Store, before: datetime, alive: list[str]) -> dict[str, int]:
    remaining = purging.remaining_runs(before, dry_run=False)
    counts = {
        rows.table.name: _delete_in_batches(store, rows) for rows in purging.old_history(before, remaining)
    }
    # These are few, and must be judged under the lock: a start may take up an unused definition at any moment.
    with store.write() as tx:
        for rows in (purging.idle_drivers(before, alive), *purging.unused_definitions(tx, remaining)):
            counts[rows.table.name] = rows.delete_all(tx)
    with store.write() as tx:
        return counts | {"outbox": purging.old_messages(before).delete_all(tx)}


def _delete_in_batches(store: Store, rows: purging.RowSet) -> int:
    count = 0
    while True:
        with store.read() as tx:
            keys = rows.batch(tx)
        if not keys:
            return count
        with store.write() as tx:
            rows.delete(tx, keys)
        count += len(keys)


class Publication(NamedTuple):
    """Lists the chains by what publishing did to them."""

    added: list[str]
    changed: list[str]
    unchanged: list[str]
    removed: list[str]

    def __str__(self) -> str:
        return "; ".join(
            f"{change}: {listing(names, 20)}" for change, names in self._asdict().items() if names
        )


def publish(context: Context) -> Publication:
    """Make the workspace's chains the ones that runners may run. It publishes all of them, or none."""
    from chainflow.scheduler.catalog_sync import sync_catalog
    from chainflow.scheduler.workspace_snapshot import read_snapshot

    folder = context.folder
    if not folder.chain_files():
        raise BadInput(folder.no_chains_advice)
    with context.open_store() as store:
        with store.read() as tx:
            if not roles.may_define(tx):
                raise Refused(f"only an author may publish, and this user of {store.label} is not one.")
        snapshot = read_snapshot(store, folder)
        if errors := [each.details for each in (snapshot.settings_error, *snapshot.errors.values()) if each]:
            raise BadInput("\n".join(["nothing was published, since not every file is sound:", *errors]))
        with store.write() as tx:
            now, before = utc_now(), roles.published_digests(tx)
            sync_catalog(tx, snapshot, now)
            roles.publish(tx, snapshot.active.values())
            publication = _compare_digests(before, roles.published_digests(tx))
            audit_log.write(
                tx, [LogEntry(at=now, operation="PUBLISH", user_name=context.user, info=str(publication))]
            )
    return publication


def grants_script(prefix: str, schema: str) -> str:
    """Return the SQL that creates PostgreSQL's author, runner and viewer roles."""
    from chainflow.store.admin.grants import script

    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,55}", prefix):
        raise BadInput(
            f"'{prefix}' cannot begin the name of a role. Use up to 56 small letters, digits and _."
        )
    if not schema:
        raise BadInput("the schema has no name. PostgreSQL's default is public.")
    return script(prefix, schema)


def _compare_digests(before: dict[str, str], after: dict[str, str]) -> Publication:
    kept = sorted(before.keys() & after.keys())
    return Publication(
        added=sorted(after.keys() - before.keys()),
        changed=[name for name in kept if before[name] != after[name]],
        unchanged=[name for name in kept if before[name] == after[name]],
        removed=sorted(before.keys() - after.keys()),
    )
