"""Hold one connection to the database that has a step's checkpoint, and perhaps its target table."""

import logging
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, Engine

from chainflow.protocols.errors import StepFailed
from chainflow.protocols.sqlite_version import check_sqlite_version

# The count of skips must see what other parts have committed. And an attempt that freezes must let go of its locks.
_POSTGRESQL_BEGIN = (
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5min'"
)
# psycopg would add this to the step's log for each write that fails, as many do while bad items are isolated.
logging.getLogger("psycopg").addFilter(lambda record: "pipeline aborted" not in record.getMessage())


class ChunkSession:
    """Runs statements directly on the driver, for speed. A transaction begins with its first statement."""

    def __init__(self, engine: Engine, name: str) -> None:
        if engine.dialect.name not in ("sqlite", "postgresql"):
            raise StepFailed(
                f"a chunk step writes to SQLite or PostgreSQL, but '{name}' is {engine.dialect.name}."
            )
        self.name = name
        self.is_sqlite = engine.dialect.name == "sqlite"
        if self.is_sqlite:
            check_sqlite_version("a chunk step")
        self._engine = engine
        self._in_transaction = False

    @cached_property
    def connection(self) -> Connection:
        return self._engine.connect()

    @cached_property
    def _driver(self) -> Any:
        driver: Any = self.connection.connection.driver_connection
        return driver

    def quoted(self, name: str) -> str:
        return '"' + name.replace('"', '""').replace("%", "%" if self.is_sqlite else "%%") + '"'

    @property
    def placeholder(self) -> str:
        return "?" if self.is_sqlite else "%s"

    def execute(self, statement: str, *values: Any) -> Any:
        """Run one of our own statements, in which every ? is a placeholder, and return the cursor."""
        cursor = self.cursor()
        cursor.execute(statement.replace("?", self.placeholder), values)
        return cursor

    def execute_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        self.cursor().executemany(statement, rows)

    def lock(self, subject: str) -> None:
        """Take a named lock until the transaction ends. SQLite needs none, since it has one writer at a time."""
        if not self.is_sqlite:
            self.execute("SELECT pg_advisory_xact_lock(?)", zlib.crc32(f"chainflow {subject}".encode()))

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Undo the block, and nothing before it, if it raises. A savepoint is used only if something came before."""
        if not self._in_transaction:
            try:
                yield
            except Exception:
                self.rollback()
                raise
            return
        self.execute("SAVEPOINT piece")
        try:
            yield
        except Exception as error:
            if self.is_sqlite and not self._driver.in_transaction:
                advice = "That ended the transaction: to skip such rows, use ABORT instead of ROLLBACK."
                raise StepFailed(f"{error}. {advice}") from None
            self.execute("ROLLBACK TO SAVEPOINT piece")
            self.execute("RELEASE SAVEPOINT piece")
            raise
        self.execute("RELEASE SAVEPOINT piece")

    def commit(self) -> None:
        self._driver.commit()
        self._in_transaction = False

    def rollback(self) -> None:
        """Undo the transaction. A connection that turns out to be lost is closed, even if it never began one."""
        if "_driver" in vars(self):
            self._in_transaction = False
            try:
                self._driver.rollback()
            except self._engine.dialect.loaded_dbapi.Error:
                self.close()

    def close(self) -> None:
        """Close the connection, which undoes what is not committed. The next statement reconnects."""
        self._in_transaction = False
        vars(self).pop("_driver", None)
        if connection := vars(self).pop("connection", None):
            with suppress(self._engine.dialect.loaded_dbapi.Error):
                connection.invalidate()
            connection.close()

    def cursor(self) -> Any:
        """Return a cursor of the driver, in the transaction."""
        cursor = self._driver.cursor()
        if not self._in_transaction:
            cursor.execute("BEGIN IMMEDIATE" if self.is_sqlite else _POSTGRESQL_BEGIN)
            self._in_transaction = True
        return cursor
