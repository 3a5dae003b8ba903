"""Purge the checkpoints and rejects of chunk steps, which lie outside the store, and find those of live work."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from chainflow.api.context import Context
from chainflow.protocols.errors import ChainflowError
from chainflow.protocols.records import RunRecord
from chainflow.steps.chunk.checkpoints.purge import PurgedRows, purge_epochs
from chainflow.steps.chunk.checkpoints.repository import checkpoint_engine
from chainflow.steps.chunk.errors import describe_error
from chainflow.steps.chunk.notes import CHECKPOINT_NOTE
from chainflow.store.admin import purge as purging
from chainflow.store.database import Store


class UnreachedCheckpoints(NamedTuple):
    """Says where a purge had to leave the checkpoints and rejects of some steps, and why."""

    # None for the workspace's own file.
    connection: str | None
    profile: str | None
    steps: int
    reason: str
    # False if the settings no longer have the connection.
    will_retry: bool


class _Place(NamedTuple):
    """Where one step keeps its checkpoints and rejects."""

    profile: str | None
    connection: str | None
    epoch: str


class CheckpointPurge:
    """Notes where the checkpoints of runs are before those are deleted, and deletes the checkpoints afterwards.

    The notes are in a file until they are dealt with, so a later purge makes up for an interrupted one, or for a
    database that was down.
    """

    def __init__(self, context: Context, store: Store, *, dry_run: bool) -> None:
        self._context, self._store, self._dry_run = context, store, dry_run
        # Only the store that had a step's runs can tell that none of them is left.
        of_store = hashlib.sha256(os.fsencode(store.label)).hexdigest()[:12]
        self._file = context.folder.state / f"to-purge-{of_store}.jsonl"
        self._places: set[_Place] = set()
        with suppress(FileNotFoundError):
            for line in self._file.read_text().splitlines():
                with suppress(ValueError):  # A crash has cut it off, so its runs are still there.
                    self._places.add(_Place(*json.loads(line)))

    def note(self, runs: Sequence[RunRecord]) -> None:
        profiles = {run.id: run.options.profile for run in runs}
        with self._store.read() as tx:
            found = {
                _Place(profiles[run_id], context[CHECKPOINT_NOTE]["connection"], epoch)
                for run_id, epoch, context in purging.step_contexts(tx, list(profiles))
                if CHECKPOINT_NOTE in context
            }
        if (new := found - self._places) and not self._dry_run:
            self._write(new, "a")
        self._places |= found

    def finish(self, before: datetime) -> tuple[PurgedRows, list[UnreachedCheckpoints]]:
        """Delete what no remaining run shares, as a restart shares the checkpoints of the run before it."""
        if not self._places:
            return PurgedRows(), []
        with self._store.read() as tx:
            remaining = purging.remaining_runs(before, dry_run=self._dry_run)
            in_use = purging.epochs_in_use(tx, remaining, {place.epoch for place in self._places})
        by_database: defaultdict[tuple[str | None, str | None], list[str]] = defaultdict(list)
        for profile, connection, epoch in sorted(self._places, key=str):
            if epoch not in in_use:
                by_database[profile, connection].append(epoch)
        purged, unreached = [PurgedRows()], []
        for (profile, connection), epochs in by_database.items():
            try:
                purged.append(self._purge(profile, connection, epochs))
            except (ChainflowError, DBAPIError, OSError) as error:
                reason = str(error) if isinstance(error, ChainflowError) else describe_error(error)
                will_retry = not (connection and self._has_dropped(profile, connection))
                unreached.append(UnreachedCheckpoints(connection, profile, len(epochs), reason, will_retry))
                if will_retry:
                    continue
            self._places -= {_Place(profile, connection, epoch) for epoch in epochs}
        if not self._dry_run:
            self._write(self._places, "w")
        return PurgedRows(*map(sum, zip(*purged, strict=True))), unreached

    def _context_of(self, profile: str | None) -> Context:
        return Context(
            replace(self._context.folder, profile=profile), self._context.person or self._context.user
        )

    def _purge(self, profile: str | None, connection: str | None, epochs: Sequence[str]) -> PurgedRows:
        context = self._context_of(profile)
        urls = context.workspace.settings.spec.connections if connection else {}
        engine = checkpoint_engine(connection, urls, context.folder.root, context.folder.checkpoints)
        return purge_epochs(engine, epochs, dry_run=self._dry_run)

    def _has_dropped(self, profile: str | None, connection: str) -> bool:
        try:
            return connection not in self._context_of(profile).workspace.settings.spec.connections
        except ChainflowError:
            return False

    def _write(self, places: Collection[_Place], mode: str) -> None:
        try:
            if places:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                with self._file.open(mode) as file:
                    file.writelines(f"\n{json.dumps(place)}" for place in places)
            else:
                self._file.unlink(missing_ok=True)
        except OSError as error:
            raise ChainflowError(
                f"cannot write {self._file}: {error.strerror}. Mend that, then purge again."
            ) from None


def connections_with_live_checkpoints(tx: Connection) -> list[str]:
    """Return the connections that hold a checkpoint from which an unfinished instance would resume."""
    contexts = purging.unfinished_step_contexts(tx)
    return sorted({name for each in contexts if (name := each.get(CHECKPOINT_NOTE, {}).get("connection"))})
