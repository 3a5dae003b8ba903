"""Bring a store to today's schema. Alembic is slow to import, so this is loaded only when one is behind."""

import threading
from pathlib import Path

from alembic.config import Config
from alembic.runtime.environment import EnvironmentContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, inspect

from chainflow.protocols.errors import StoreError
from chainflow.store import schema, views
from chainflow.store.backends.base import Backend, transaction

# Alembic keeps the migration under way in globals.
_ONE_AT_A_TIME = threading.Lock()


def upgrade(backend: Backend, target: str, hold_seconds: float) -> None:
    """All of it or none of it, in one transaction. A store that is not ours to change is left untouched."""
    scripts = ScriptDirectory(str(Path(__file__).parent))
    with transaction(backend.engine, backend.begin_reading) as tx:
        _check(tx, backend, scripts)
    backend.prepare()
    with _ONE_AT_A_TIME, backend.writing(hold_seconds) as tx:
        # Whoever held the lock before us may have done the work.
        if _check(tx, backend, scripts) == target:
            return
        views.drop_all(tx)
        with EnvironmentContext(
            Config(), scripts, fn=lambda heads, _: scripts._upgrade_revs(target, heads)
        ) as environment:
            environment.configure(tx, version_table="chainflow_version", transactional_ddl=True)
            environment.run_migrations()
        if target == schema.REVISION:
            views.create_all(tx)


def _check(tx: Connection, backend: Backend, scripts: ScriptDirectory) -> str | None:
    revision = schema.revision_of(tx)
    if revision is None and (taken := set(inspect(tx).get_table_names()) & set(schema.metadata.tables)):
        raise StoreError(
            f"{backend.label} is not a chainflow store, and already has a table '{min(taken)}'."
            + (
                " Name another file."
                if backend.file
                else " Give chainflow a database or a schema of its own."
            )
        )
    if revision and revision not in {script.revision for script in scripts.walk_revisions()}:
        raise StoreError(
            f"the store {backend.label} has format {revision}, from a newer chainflow; this one reads up to"
            f" {schema.REVISION}. It was not touched. Upgrade chainflow."
        )
    return revision
