"""These modules declare today's tables. A change here needs a migration, and a test checks that the two agree."""

from sqlalchemy import Connection, inspect, text

from chainflow.store.schema import alerts, approvals, catalog, history, needs, sign_in, workers
from chainflow.store.schema.columns import metadata

__all__ = [
    "REVISION",
    "alerts",
    "approvals",
    "catalog",
    "history",
    "metadata",
    "needs",
    "revision_of",
    "sign_in",
    "workers",
]

REVISION = "0017"


def revision_of(tx: Connection) -> str | None:
    """Return the revision that the database is at, or None if it holds no store."""
    if tx.dialect.name == "sqlite":
        # Until it reads this table, SQLite 3.26 misses those that another process has made since it last looked.
        tx.exec_driver_sql("SELECT count(*) FROM sqlite_master").all()
    if not inspect(tx).has_table("chainflow_version"):
        return None
    return tx.scalar(text("SELECT version_num FROM chainflow_version"))  # type: ignore[no-any-return]
