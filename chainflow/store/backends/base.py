"""A backend hides the differences between the two databases that can be a store."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol

from sqlalchemy import Connection, Engine, Insert, func, select
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import StatementError

from chainflow.protocols.errors import ChainflowError, StoreError

# How long a writer waits for the write lock.
BUSY_SECONDS = 60
# Leases are kept by the database's clock, so that machines need not agree on the time.
DATABASE_NOW = func.statement_timestamp()
# What a driver, or the conversion to JSON, raises for a value that it cannot send.
UNSENDABLE = (ValueError, OverflowError, RecursionError)
_strict_json = json.JSONEncoder(allow_nan=False).encode


class StoreOutage(StoreError):
    """The store is out of reach, locked or full for now. A commit that raises this may have taken effect."""


class ValueRefused(StoreError):
    """The database or its driver refuses a value. Nothing was committed, and trying again cannot help."""

    def __init__(self, store: str, cause: object) -> None:
        super().__init__(f"the store {store} cannot hold a value: {cause}.")


class Backend(Protocol):
    """A backend connects to one kind of database, and lets one writer in at a time."""

    engine: Engine
    # How messages name the store. It holds no password.
    label: str
    begin_read_sql: str

    @property
    def file(self) -> Path | None: ...

    def write_transaction(self, hold_seconds: float) -> AbstractContextManager[Connection]:
        """Open a transaction, as soon as no other writer is in one."""

    def identity(self) -> str:
        """Say where the store really is, whatever its URL leaves to defaults."""

    def stop_waiting(self) -> None:
        """Have writers give up soon on a lock that another holds, if the database allows it."""

    def close(self) -> None: ...

    def create_location(self) -> None:
        """Create whatever must exist before the first connection."""

    def prepare_for_migration(self) -> None:
        """Configure the database before its tables are created or changed."""

    def translate_error(self, error: StatementError) -> ChainflowError | None:
        """Return the error to show the user, or None if it is our own bug or the caller expects it."""


@contextmanager
def transaction(engine: Engine, begin: str | None) -> Iterator[Connection]:
    """Open a transaction with the statement `begin`. Without one, each statement commits by itself."""
    with engine.begin() as connection:
        if begin:
            connection.exec_driver_sql(begin)
        yield connection


def json_text(value: Any) -> str:
    """Write a value as JSON. NaN and infinity, which JSON does not have and PostgreSQL refuses, become null."""
    try:
        return _strict_json(value)
    except ValueError:
        return _strict_json(json.loads(json.dumps(value), parse_constant=lambda _: None))


def wrap_driver_error(context: ExceptionContext) -> StatementError | None:
    """Mark a built-in exception as a statement's, so that it can be told from one raised by the code around it."""
    error = context.original_exception
    if context.sqlalchemy_exception is None and isinstance(error, (*UNSENDABLE, MemoryError)):
        return StatementError(str(error), context.statement, None, error)
    return None


def insert_and_get_id(tx: Connection, statement: Insert, row: Mapping[str, Any]) -> int:
    """Insert one row, and return the id that it was given. SQLite has RETURNING only from 3.35."""
    key = tx.execute(statement, row).inserted_primary_key
    assert key is not None
    return int(key[0])


def is_postgres(tx: Connection) -> bool:
    return tx.dialect.name == "postgresql"


def has_privilege(tx: Connection, privilege: str, table: str) -> bool:
    """Return whether the store's user has this privilege on the table. On SQLite it always has."""
    return not is_postgres(tx) or bool(tx.scalar(select(func.has_table_privilege(table, privilege))))
