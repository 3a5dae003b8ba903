"""What differs between the two databases that can be a store."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from sqlalchemy import Connection, Engine, func, select
from sqlalchemy.exc import DBAPIError

from chainflow.protocols.errors import ChainflowError, StoreError

# How long a writer waits for its turn.
BUSY_SECONDS = 60
# Leases are kept by the database's clock, so that machines need not agree on the time.
DATABASE_NOW = func.statement_timestamp()


class StoreOutage(StoreError):
    """The server cannot be reached for now. If this came of a commit, that may or may not have taken effect."""


class Backend(Protocol):
    engine: Engine
    # How messages name the store. It holds no password.
    label: str
    begin_reading: str

    @property
    def file(self) -> Path | None: ...

    def writing(self, hold_seconds: float) -> AbstractContextManager[Connection]:
        """A transaction that begins once no other writer is in one."""

    def close(self) -> None: ...

    def make_room(self) -> None:
        """Called before the first connection."""

    def prepare(self) -> None:
        """Called before the tables are made or changed."""

    def explain(self, error: DBAPIError) -> ChainflowError | None:
        """None for an error that is our own bug, or that the caller expects."""


@contextmanager
def transaction(engine: Engine, begin: str | None) -> Iterator[Connection]:
    with engine.begin() as connection:
        if begin:
            connection.exec_driver_sql(begin)
        yield connection


def is_postgres(tx: Connection) -> bool:
    return tx.dialect.name == "postgresql"


def has_privilege(tx: Connection, privilege: str, table: str) -> bool:
    """Return whether the store's user has this privilege on the table. On SQLite it always has."""
    return not is_postgres(tx) or bool(tx.scalar(select(func.has_table_privilege(table, privilege))))
