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
    """Run the migrations up to `target` in one transaction, and recreate the views."""
    scripts = ScriptDirectory(str(Path(__file__).parent))
    with transaction(backend.engine, backend.begin_read_sql) as tx:
        _checked_revision(tx, backend, scripts)
    backend.prepare_for_migration()
    with _ONE_AT_A_TIME, backend.write_transaction(hold_seconds) as tx:
        # Whoever held the lock before us may have done the work.
        if _checked_revision(tx, backend, scripts) == target:
            return
        views.drop_all(tx)
        with EnvironmentContext(
            Config(), scripts, fn=lambda heads, _: scripts._upgrade_revs(target, heads)
        ) as environment:
            environment.configure(tx, version_table="chainflow_version", transactional_ddl=True)
            environment.run_migrations()
        if target == schema.REVISION:
            views.create_all(tx)


def _checked_revision(tx: Connection, backend: Backend, scripts: ScriptDirectory) -> str | None:
    """Return the store's revision. Raise StoreError if it is another program's, or from a newer release."""
    revision = schema.revision_of(tx)
    if revision is None and (clashing := set(inspect(tx).get_table_names()) & set(schema.metadata.tables)):
        advice = "Name another file" if backend.file else "Give chainflow a database or a schema of its own"
        raise StoreError(
            f"{backend.label} is not a chainflow store, and already has a table '{min(clashing)}'. {advice}."
        )
    if revision and revision not in {script.revision for script in scripts.walk_revisions()}:
        raise StoreError(
            f"the store {backend.label} has format {revision}, from a newer chainflow; this one reads up to"
            f" {schema.REVISION}. It was not touched. Upgrade chainflow."
        )
    return revision
