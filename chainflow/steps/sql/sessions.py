"""A session runs each statement to its end, and tells the state of the transaction, in its driver's own way."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import timedelta
from functools import cache
from itertools import chain, pairwise
from typing import Any

from sqlalchemy import Connection, Engine, TextClause, event

from chainflow.definitions.sql.lexer import Dialect, dialect_named
from chainflow.protocols.errors import counted
from chainflow.steps.keyset import time_text

_BATCH_ROWS = 1000


class ScriptSession:
    """This session suits any driver. It begins a transaction by itself, and cannot tell whether one is open."""

    def __init__(self, connection: Connection, transaction: bool) -> None:
        self._connection = connection
        self._driver: Any = connection.connection.driver_connection
        self._transaction = transaction
        self._keys: Sequence[str] = ()
        # The first row of the last query, as it came and by the names of its columns.
        self.first_row: Sequence[Any] = ()
        self.output: dict[str, Any] | None = None
        # SQLAlchemy binds the values, but would read only the first result, and that only as far as it is asked to.
        event.listen(connection.engine, "do_execute", self._on_execute)
        self._set_up()

    @property
    def dialect(self) -> Dialect:
        return dialect_named(self._connection.dialect.name)

    @property
    def in_transaction(self) -> bool:
        return self._transaction

    @property
    def autocommits(self) -> bool:
        """Return whether a statement that is sent now is committed as it ends."""
        return not self.in_transaction

    def begin(self) -> None:
        """Make sure that the next statement runs in a transaction."""

    def begin_to_read(self) -> None:
        """Like `begin`, for a transaction that will never be committed."""
        self.begin()

    def run(self, clause: TextClause, keys: Sequence[str]) -> None:
        self._keys = keys
        self._connection.execute(clause).close()

    def commit(self) -> None:
        self._driver.commit()

    def roll_back(self) -> bool:
        """Roll back, and return whether all was undone. Raises if the connection is lost."""
        self._driver.rollback()
        return True

    def log_warnings(self, upcoming: Iterator[str]) -> None:
        """Print the last statement's warnings, if the server gives them only when asked."""

    def watch_for_commits(self) -> None:
        """Prepare for a statement that may commit within the transaction."""

    def has_committed_inside(self) -> bool:
        """Return whether anything may have committed since `watch_for_commits`. Raises if disconnected."""
        return True

    def failed_ddl_has_committed(self) -> bool | None:
        """Return whether the statement that just failed committed those before it, or None if unknown."""
        return None

    def close(self) -> None:
        event.remove(self._connection.engine, "do_execute", self._on_execute)
        with suppress(Exception):
            self._connection.invalidate()
        with suppress(Exception):
            self._connection.close()

    def _set_up(self) -> None:
        if not self._transaction:
            self._connection.execution_options(isolation_level="AUTOCOMMIT")

    def _on_execute(self, cursor: Any, statement: str, parameters: Any, _: Any) -> bool:
        self._execute(cursor, statement, parameters)
        return True

    def _execute(self, cursor: Any, statement: str, parameters: Any) -> None:
        cursor.execute(statement, parameters)
        is_oracle = self.dialect.name == "oracle"
        # Oracle counts one row for any block.
        self._read(cursor, counts=not (is_oracle and statement.endswith(";")))
        if is_oracle and isinstance(
            warning := getattr(getattr(cursor, "warning", None), "message", None), str
        ):
            print(warning)
        while self._connection.dialect.name in ("mysql", "mariadb", "mssql") and cursor.nextset():
            self._read(cursor)

    def _read(self, cursor: Any, *, counts: bool = True) -> None:
        if cursor.description is not None:
            self._take_rows(cursor, chain.from_iterable(_batches(cursor)))
        elif counts and cursor.rowcount >= 0:
            print(f"-- {counted(cursor.rowcount, 'row')}")

    def _take_rows(self, cursor: Any, rows: Iterable[Sequence[Any]]) -> None:
        """Keep the first row, and read the rest, since an error may come with any of them."""
        self.first_row, self.output = (), {}
        for number, row in enumerate(rows):
            if not number:
                self.first_row = row
                names = [column[0] for column in cursor.description]
                if self._connection.dialect.requires_name_normalize:
                    names = list(map(self._connection.dialect.normalize_name, names))
                self.output = dict(zip(map(str, names), row, strict=True))
                if len(self.output) < len(names):
                    print("-- Some columns have the same name. The output has the last of them.")


class SqliteScriptSession(ScriptSession):
    """This session is for Python's sqlite3."""

    @property
    def in_transaction(self) -> bool:
        return bool(self._driver.in_transaction)

    def begin(self) -> None:
        # With IMMEDIATE, parallel steps wait for one another instead of failing on the lock.
        self._driver.execute("BEGIN IMMEDIATE")

    def begin_to_read(self) -> None:
        self._driver.execute("BEGIN")

    def pragma(self, name: str) -> str:
        return str(self._driver.execute(f"PRAGMA {name}").fetchall()[0][0])

    def _set_up(self) -> None:
        self._connection.execution_options(isolation_level="AUTOCOMMIT")
        self._driver.text_factory = lambda data: data.decode(errors="replace")
        # To write `?`, SQLAlchemy replaces every `%(name)s`, even in a string like LIKE '%(draft)s%'.
        self._connection.dialect.paramstyle, self._connection.dialect.positional = "named", False


class PostgresScriptSession(ScriptSession):
    """This session is for psycopg."""

    @property
    def dialect(self) -> Dialect:
        is_standard = self._driver.info.parameter_status("standard_conforming_strings") != "off"
        return Dialect("postgresql", "" if is_standard else "'")

    @property
    def in_transaction(self) -> bool:
        return bool(self._driver.info.transaction_status.name != "IDLE")

    def begin(self) -> None:
        self._driver.execute("BEGIN")

    def _set_up(self) -> None:
        from psycopg.types.string import TextLoader

        self._connection.execution_options(isolation_level="AUTOCOMMIT")
        self._driver.add_notice_handler(_print_notice)
        adapters = self._driver.adapters
        for info in adapters.types:
            if info.name in ("inet", "cidr") or info.name.endswith("range"):
                adapters.register_loader(info.oid, TextLoader)
            elif info.name.startswith(("date", "time", "interval", "json")):
                adapters.register_loader(info.oid, _or_text(adapters.get_loader(info.oid, 0)))

    def _execute(self, cursor: Any, statement: str, parameters: Any) -> None:
        import psycopg

        if not _surely_returns_rows(self._keys):
            cursor.execute(statement, parameters)
            self._read(cursor)
            while cursor.nextset():
                self._read(cursor)
            return
        size = _BATCH_ROWS if psycopg.capabilities.has_stream_chunked() else 1
        with self._driver.cursor() as own, closing(own.stream(statement, parameters, size=size)) as rows:
            self._take_rows(own, rows)


class MysqlScriptSession(ScriptSession):
    """This session is for PyMySQL."""

    _IN_TRANSACTION, _AUTOCOMMIT, _NO_BACKSLASH_ESCAPES, _ANSI_QUOTES = 1, 2, 2**9, 2**15
    _INCOMPLETE_ROLLBACK = 1196
    _COUNT_COMMITS = (
        "SHOW SESSION STATUS WHERE Variable_name NOT LIKE '%temporary%' AND Variable_name REGEXP"
        " '^Com_(commit|begin|xa_commit|alter|create|drop|rename|truncate|grant|revoke|lock|analyze|optimize|repair)'"
    )

    @property
    def dialect(self) -> Dialect:
        status = self._driver.server_status
        quotes = "" if status & self._NO_BACKSLASH_ESCAPES else "'" if status & self._ANSI_QUOTES else "'\""
        return Dialect("mysql", quotes)

    @property
    def in_transaction(self) -> bool:
        # PyMySQL does not take the status from the end of a result that has rows.
        is_stale = self._ended_with_rows and not self._driver.server_status & self._AUTOCOMMIT
        return bool(is_stale or self._driver.server_status & self._IN_TRANSACTION)

    @property
    def autocommits(self) -> bool:
        return bool(self._driver.server_status & self._AUTOCOMMIT) and not self.in_transaction

    def roll_back(self) -> bool:
        self._driver.rollback()
        return all(code != self._INCOMPLETE_ROLLBACK for _, code, _ in self._driver.show_warnings())

    def log_warnings(self, upcoming: Iterator[str]) -> None:
        if not self._warnings:
            return
        following = next(upcoming, "").upper()
        if any(name in following for name in ("ROW_COUNT", "FOUND_ROWS", "DIAGNOSTICS")):
            # Asking for them would change what the next statement is about to read.
            print(f"-- {counted(self._warnings, 'warning')}")
            return
        with suppress(Exception):
            for level, code, message in self._driver.show_warnings():
                print(f"{level} {code}: {message}")

    def watch_for_commits(self) -> None:
        self._commit_counts = self._count_commits()

    def has_committed_inside(self) -> bool:
        return bool(self._count_commits() != self._commit_counts)

    def failed_ddl_has_committed(self) -> bool:
        self._driver.query("DO 0")
        return not self._driver.server_status & self._IN_TRANSACTION

    def _count_commits(self) -> Any:
        with self._driver.cursor() as cursor:
            cursor.execute(self._COUNT_COMMITS)
            return cursor.fetchall()

    def _set_up(self) -> None:
        self._ended_with_rows, self._warnings, self._commit_counts = False, 0, None
        self._driver.autocommit(not self._transaction)
        # The status that came with the greeting is the server's, not yet this session's.
        self._driver.query("DO 0")

    def _execute(self, cursor: Any, statement: str, parameters: Any) -> None:
        from pymysql.cursors import SSCursor

        own = self._driver.cursor(SSCursor)
        own.execute(statement, parameters)
        while True:
            self._ended_with_rows = own.description is not None
            self._read(own)
            self._warnings = own.warning_count
            if not own.nextset():
                break
        own.close()

    def _take_rows(self, cursor: Any, rows: Iterable[Sequence[Any]]) -> None:
        super()._take_rows(cursor, rows)
        # Python writes -00:30:00 as "-1 day, 23:30:00", which MariaDB does not read back.
        self.output = {
            name: time_text(value) if isinstance(value, timedelta) and value.days else value
            for name, value in (self.output or {}).items()
        }


_BY_DRIVER = {
    "pysqlite": SqliteScriptSession,
    "psycopg": PostgresScriptSession,
    "pymysql": MysqlScriptSession,
}


def open_session(engine: Engine, transaction: bool) -> ScriptSession:
    """Connect with the session that suits the driver. The engine must be the step's own, since this alters it."""
    return _BY_DRIVER.get(engine.dialect.driver, ScriptSession)(engine.connect(), transaction)


def _batches(cursor: Any) -> Iterator[Sequence[Any]]:
    while batch := cursor.fetchmany(_BATCH_ROWS):
        yield batch


def _surely_returns_rows(keys: Sequence[str]) -> bool:
    """Return whether the result can be streamed. psycopg cancels a streamed statement that has no rows."""
    outer, depth = set(), 0
    for previous, key in pairwise(["", *keys]):
        depth += (key == "(") - (key == ")")
        if not depth and previous not in ("AS", "."):
            outer.add(key)
    if not keys or keys[0] not in ("SELECT", "WITH", "VALUES", "TABLE", "INSERT", "UPDATE", "DELETE"):
        return False
    return "RETURNING" in outer or outer.isdisjoint({"INTO", "UPDATE", "DELETE"})


def _print_notice(notice: Any) -> None:
    print(f"{notice.severity}: {notice.message_primary}")
    for label, text in (("DETAIL", notice.message_detail), ("HINT", notice.message_hint)):
        if text:
            print(f"{label}: {text}")


@cache
def _or_text(loader: Any) -> Any:
    """Wrap a psycopg loader to give the server's text for a value that Python cannot hold, like `infinity`."""
    from psycopg.adapt import Loader

    class OrText(Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            self._load = loader(oid, context).load

        def load(self, data: Any) -> Any:
            try:
                value = self._load(data)
            except Exception:
                return bytes(data).decode(errors="replace")
            # A timedelta would turn a month into 30 days.
            if isinstance(value, timedelta) and re.search("mon|year", text := bytes(data).decode()):
                return text
            return value

    return OrText
