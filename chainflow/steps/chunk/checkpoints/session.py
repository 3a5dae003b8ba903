"""Hold one connection to the database that has a step's checkpoint, and perhaps its target tables."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, Engine, Table
from sqlalchemy.schema import CreateTable

from chainflow.definitions.sql.lexer import Dialect, dialect_named
from chainflow.steps.chunk.errors import TransactionLost, describe_error, is_connection_failure


class ChunkSession:
    """Runs statements directly on the driver, for speed. A transaction begins with its first statement.

    The subclasses in `dialects` hold what differs between databases.
    """

    is_sqlite = False
    placeholder = "%s"

    def __init__(self, engine: Engine, name: str) -> None:
        self.name = name
        self.engine = engine
        self._in_transaction = False
        self._open_savepoints = 0

    @cached_property
    def connection(self) -> Connection:
        return self.engine.connect()

    @cached_property
    def _driver(self) -> Any:
        driver: Any = self.connection.connection.driver_connection
        self._set_up(driver)
        return driver

    @property
    def dialect(self) -> Dialect:
        """Return the rules by which the server reads SQL text."""
        return dialect_named(self.engine.dialect.name)

    def quoted(self, name: str) -> str:
        return self._escaped('"' + name.replace('"', '""') + '"')

    def cursor(self) -> Any:
        """Return a cursor of the driver, in the transaction."""
        cursor = self._driver.cursor()
        if not self._in_transaction:
            self._begin(cursor)
            self._in_transaction = True
        return cursor

    def execute(self, statement: str, *values: Any) -> Any:
        """Run one of our own statements, in which every ? is a placeholder, and return the cursor."""
        cursor = self.cursor()
        cursor.execute(statement.replace("?", self.placeholder), values)
        return cursor

    def execute_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        self.cursor().executemany(statement, rows)

    def execute_each(self, pieces: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[int]:
        """Run a user's statement for each row, with a value between each two pieces of its text.

        Yield how many rows it matched each time, or -1 if that is not known.
        """
        raise NotImplementedError

    def check_can_undo(self, statement: str) -> None:
        """Raise StepFailed if a rollback might not undo a user's statement."""

    def create_if_missing(self, table: Table) -> None:
        # Servers want the right to create even for IF NOT EXISTS, and a DBA may have made the table for us.
        if not self._has_table(table.name):
            self.execute(str(CreateTable(table).compile(self.engine)))

    def lock(self, subject: str) -> None:
        """Take a named lock until the transaction ends."""
        raise NotImplementedError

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
        # In MySQL, a savepoint replaces an outer one of the same name.
        savepoint = f"piece{self._open_savepoints or ''}"
        self._set_savepoint(savepoint)
        self._open_savepoints += 1
        try:
            yield
        except Exception as error:
            if is_connection_failure(error) or isinstance(error, TransactionLost):
                raise
            try:
                self._roll_back_to(savepoint, error)
            except self._errors as failure:
                if is_connection_failure(failure):
                    raise
                raise TransactionLost(describe_error(error)) from None
            self._release(savepoint)
            raise
        finally:
            self._open_savepoints -= 1
        self._release(savepoint)

    def commit(self) -> None:
        self._driver.commit()
        self._in_transaction = False

    def rollback(self) -> None:
        """Undo the transaction. A connection that turns out to be lost is closed, even if it never began one."""
        if "connection" in vars(self):
            self._in_transaction = False
            try:
                self._roll_back()
            except self._errors:
                self.close()

    def close(self) -> None:
        """Close the connection, which undoes what is not committed. The next statement reconnects."""
        self._in_transaction = False
        vars(self).pop("_driver", None)
        if connection := vars(self).pop("connection", None):
            with suppress(*self._errors):
                connection.invalidate()
            connection.close()

    @property
    def _errors(self) -> tuple[type[Exception], ...]:
        return (self.engine.dialect.loaded_dbapi.Error,)

    def _escaped(self, text: str) -> str:
        """Keep the driver from taking any of the text for a placeholder."""
        return text.replace("%", "%%")

    def _with_placeholders(self, pieces: Sequence[str]) -> str:
        return f" {self.placeholder} ".join(map(self._escaped, pieces))

    def _set_up(self, driver: Any) -> None:
        """Prepare a new connection."""

    def _begin(self, cursor: Any) -> None:
        """Begin a transaction, if the driver does not."""

    def _has_table(self, name: str) -> bool:
        raise NotImplementedError

    def _roll_back(self) -> None:
        self._driver.rollback()

    def _set_savepoint(self, name: str) -> None:
        self.execute(f"SAVEPOINT {name}")

    def _roll_back_to(self, name: str, cause: Exception) -> None:
        self.execute(f"ROLLBACK TO SAVEPOINT {name}")

    def _release(self, name: str) -> None:
        self.execute(f"RELEASE SAVEPOINT {name}")
