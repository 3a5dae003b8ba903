"""These modules declare today's tables. A change here needs a migration, and a test checks that the two agree."""

from sqlalchemy import Connection, inspect, text

from chainflow.store.schema import alerts, catalog, history, workers
from chainflow.store.schema.columns import metadata

__all__ = ["REVISION", "alerts", "catalog", "history", "metadata", "revision_of", "workers"]

REVISION = "0005"


def revision_of(tx: Connection) -> str | None:
    """Return the revision that the database is at, or None if it holds no store."""
    if not inspect(tx).has_table("chainflow_version"):
        return None
    return tx.scalar(text("SELECT version_num FROM chainflow_version"))  # type: ignore[no-any-return]
