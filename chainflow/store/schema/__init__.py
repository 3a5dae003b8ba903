"""The tables as they are today. A change here needs a migration; a test holds the two equal."""

from sqlalchemy import Connection, inspect, text

from chainflow.store.schema import catalog, deadlines, history, outbox, workers
from chainflow.store.schema.columns import metadata

__all__ = ["REVISION", "catalog", "deadlines", "history", "metadata", "outbox", "revision_of", "workers"]

REVISION = "0005"


def revision_of(tx: Connection) -> str | None:
    if not inspect(tx).has_table("chainflow_version"):
        return None
    return tx.scalar(text("SELECT version_num FROM chainflow_version"))  # type: ignore[no-any-return]
