"""This backend keeps the store in a SQLite file."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, BindParameter, Connection, create_engine, event
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler
from sqlalchemy.exc import DBAPIError, IntegrityError, ProgrammingError, SQLAlchemyError, StatementError

from chainflow.protocols.disk_space import is_nearly_full
from chainflow.protocols.errors import StoreError
from chainflow.protocols.sqlite_version import check_sqlite_version
from chainflow.protocols.text import escape, unescape
from chainflow.store.backends.base import (
    BUSY_SECONDS,
    UNSENDABLE,
    StoreOutage,
    ValueRefused,
    json_text,
    wrap_driver_error,
)

# A disk with less room than this may fail to give SQLite the files that it keeps beside the store.
_LEAST_FREE_BYTES = 64 * 1024
# SQLite waits for the lock so long at a time. Python handles no signal meanwhile, and takes several for one.
_BUSY_SLICE_SECONDS = 0.5
_is_text = str.__instancecheck__


class Sqlite:
    """The SQLite backend uses a write-ahead log, and syncs every commit."""

    begin_read_sql = "BEGIN"

    def __init__(self, url: URL) -> None:
        check_sqlite_version("the store")
        self.file = Path(str(url.database))
        self.label = str(self.file)
        self.engine = create_engine(
            url, connect_args={"timeout": BUSY_SECONDS}, hide_parameters=True, json_serializer=json_text
        )
        if sqlite3.sqlite_version_info < (3, 32):
            self.engine.dialect.statement_compiler = _InlineListsCompiler
        event.listen(self.engine, "connect", _configure)
        event.listen(self.engine, "do_execute", _execute)
        event.listen(self.engine, "do_executemany", _execute_many)
        event.listen(self.engine, "handle_error", wrap_driver_error)
        self._idle_writers: list[Connection] = []
        self._is_patient = True

    @contextmanager
    def write_transaction(self, hold_seconds: float) -> Iterator[Connection]:
        """Open a transaction on a kept connection, bypassing SQLAlchemy, since a driver writes for every step."""
        writer = self._writer()
        try:
            self._lock(writer)
            yield writer
            run_bare(writer, [("COMMIT", ())])
        except BaseException:
            with suppress(SQLAlchemyError):
                _set_busy_timeout(writer, BUSY_SECONDS)  # It goes back to the pool of readers.
            writer.close()  # Which rolls back.
            raise
        self._idle_writers.append(writer)

    def stop_waiting(self) -> None:
        self._is_patient = False

    def identity(self) -> str:
        return str(self.file.resolve())

    def close(self) -> None:
        while self._idle_writers:
            self._idle_writers.pop().close()
        self.engine.dispose()

    def create_location(self) -> None:
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"cannot make the folder {self.file.parent}: {error.strerror}.") from None

    def prepare_for_migration(self) -> None:
        # SQLite does not wait for the lock that this needs, so two first starts must take turns.
        for _ in range(BUSY_SECONDS * 20):
            with self.engine.connect() as connection:
                try:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                    return
                except DBAPIError as error:
                    if _error_code(error) != "BUSY":
                        raise
            time.sleep(0.05)
        raise StoreError(f"another program holds the store {self.file}. Close it, then try again.")

    def translate_error(self, error: StatementError) -> StoreError | None:
        if isinstance(error.orig, (sqlite3.DataError, *UNSENDABLE)):
            return ValueRefused(self.label, error.orig)
        # sqlite3 raises SQLITE_NOMEM as a MemoryError.
        code = "NOMEM" if isinstance(error.orig, MemoryError) else _error_code(error)
        problem = f"cannot use the store {self.file}: {str(error.orig) or 'out of memory'}."
        if code in ("FULL", "IOERR") or (
            code in ("CANTOPEN", "NOMEM") and is_nearly_full(str(self.file.parent), _LEAST_FREE_BYTES)
        ):
            return StoreOutage(
                f"{problem} The disk is full or failing. What was recorded is intact: make room, then try again."
            )
        if code in ("BUSY", "LOCKED"):
            held = f"has held it for {BUSY_SECONDS} seconds" if self._is_patient else "holds it"
            return StoreOutage(f"{problem} Another program {held}. End that program's transaction.")
        if code in ("NOTADB", "CORRUPT"):
            return StoreError(f"{problem} Check the path, or put a backup in its place.")
        if isinstance(error, IntegrityError | ProgrammingError) or not isinstance(error, DBAPIError):
            return None
        return StoreError(f"{problem} Check the path, and that you may write to the file and its folder.")

    def _writer(self) -> Connection:
        try:
            return self._idle_writers.pop()
        except IndexError:
            writer = self.engine.connect()
            writer.begin()
            _set_busy_timeout(writer, min(_BUSY_SLICE_SECONDS, BUSY_SECONDS))
            return writer

    def _lock(self, writer: Connection) -> None:
        give_up = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                # A read that turns into a write would fail instead of waiting.
                run_bare(writer, [("BEGIN IMMEDIATE", ())])
                return
            except DBAPIError as error:
                if _error_code(error) != "BUSY" or not self._is_patient or time.monotonic() >= give_up:
                    raise


class _InlineListsCompiler(SQLiteCompiler):
    """This compiler writes the values of each IN into the statement. Before 3.32, SQLite takes 999 parameters."""

    def visit_bindparam(self, bindparam: BindParameter[Any], *args: Any, **options: Any) -> Any:
        if bindparam.expanding:
            options["literal_execute"] = True
        return super().visit_bindparam(bindparam, *args, **options)  # type: ignore[no-untyped-call]

    def render_literal_value(self, value: Any, type_: Any) -> str:
        return escape(super().render_literal_value(value, type_), keep_nul=True)


def run_bare(tx: Connection, statements: Iterable[tuple[str, Sequence[Any]]]) -> int:
    """Hand statements and their values straight to sqlite3. Return how many rows they changed."""
    driver: Any = tx.connection.dbapi_connection
    sql, changed = "", 0
    try:
        for sql, values in statements:
            changed += driver.execute(sql, values and _escaped(values)).rowcount
        return changed
    except sqlite3.Error as error:
        raise DBAPIError.instance(sql, None, error, sqlite3.Error) from error
    except (*UNSENDABLE, MemoryError) as error:
        raise StatementError(str(error), sql, None, error) from error


def _execute(cursor: sqlite3.Cursor, sql: str, row: Sequence[Any], _: Any) -> bool:
    cursor.execute(sql, _escaped(row))
    return True


def _execute_many(cursor: sqlite3.Cursor, sql: str, rows: Iterable[Sequence[Any]], _: Any) -> bool:
    cursor.executemany(sql, map(_escaped, rows))
    return True


def _escaped(row: Sequence[Any]) -> Sequence[Any]:
    """Return a statement's values with their text escaped. Nearly every row is ASCII, which takes one quick look."""
    if "".join(filter(_is_text, row)).isascii():
        return row
    return [escape(value, keep_nul=True) if isinstance(value, str) else value for value in row]


def _configure(connection: sqlite3.Connection, _: Any) -> None:
    connection.text_factory = lambda data: unescape(data.decode())
    connection.isolation_level = None  # We say BEGIN ourselves.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain sync stops at the disk's cache.
    connection.execute("PRAGMA foreign_keys = ON")


def _set_busy_timeout(connection: Connection, seconds: float) -> None:
    run_bare(connection, [(f"PRAGMA busy_timeout = {round(seconds * 1000)}", ())])


def _error_code(error: StatementError) -> str:
    """Return SQLite's primary result code, such as IOERR for SQLITE_IOERR_WRITE."""
    name: str = getattr(error.orig, "sqlite_errorname", "")
    return name.removeprefix("SQLITE_").partition("_")[0]
