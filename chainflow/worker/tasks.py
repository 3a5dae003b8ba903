"""Gather what a worker builds a task from: the run in the store, and this machine's settings."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.definitions.params import Value, read_stored
from chainflow.engine.handlers.task_builder import TaskBuilder
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.secrets import Revealer
from chainflow.store.database import Store
from chainflow.store.queries import definitions, runs
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

logger = logging.getLogger("chainflow.worker")


class _LazySteps(dict[str, StepRecord]):
    """This reads a step only when a task names it, so that a wide run costs no more."""

    def __init__(self, db: Connection, run_id: int) -> None:
        self._db = db
        self._run_id = run_id

    def __missing__(self, name: str) -> StepRecord:
        return self.setdefault(name, runs.get_step(self._db, self._run_id, name))


@dataclass(eq=False)
class StoredRun:
    """This is a run as a worker reads it from the store."""

    record: RunRecord
    chain: Chain
    params: dict[str, Value]
    parent: "StoredRun | None"
    steps: dict[str, StepRecord] = field(default_factory=dict)
    run_context: dict[str, Any] = field(default_factory=dict)
    revealer: Revealer = field(default_factory=Revealer)


class RunReader:
    """A reader caches each run's record, parameters and definition, since what a task takes from them never changes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._run = lru_cache(maxsize=256)(self._read_run)
        self._chain = lru_cache(maxsize=32)(self._read_chain)

    def read(self, db: Connection, run_id: int, run_context: dict[str, Any]) -> StoredRun:
        """Return the run. Raise BadInput if this release cannot read its definition."""
        return replace(self._run(run_id), steps=_LazySteps(db, run_id), run_context=run_context)

    def _read_run(self, run_id: int) -> StoredRun:
        with self._store.read() as tx:
            record = runs.get(tx, run_id)
        assert record is not None
        chain = self._chain(record.digest)
        params = read_stored(chain.spec.params, record.params)
        return StoredRun(record, chain, params, self._run(record.parent_id) if record.parent_id else None)

    def _read_chain(self, digest: str) -> Chain:
        with self._store.read() as tx:
            return definitions.pinned(tx, digest)


class TaskBuilderCache:
    """This keeps a task builder, and replaces it when the settings' file changes."""

    def __init__(self, folder: Folder) -> None:
        """Read the settings. Raise BadInput if they are wrong."""
        self._folder = folder
        self._changed_at = self._last_change()
        self._builder = self._read()

    def current(self) -> TaskBuilder:
        if (changed_at := self._last_change()) != self._changed_at:
            self._changed_at = changed_at
            try:
                self._builder = self._read()
            except BadInput as error:
                logger.error("the settings cannot be read, so the last good ones stay in force:\n%s", error)
        return self._builder

    def _read(self) -> TaskBuilder:
        return TaskBuilder(self._folder, Workspace(self._folder).settings.spec)

    def _last_change(self) -> int | None:
        with suppress(OSError):
            return self._folder.settings_file.stat().st_ctime_ns
        return None
