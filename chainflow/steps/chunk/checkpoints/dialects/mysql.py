"""Run a chunk step's transactions on MariaDB or MySQL, in a session that alters no value unnoticed."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Engine

from chainflow.definitions.sql.lexer import COMMENT, QUOTED, WORD, Dialect, tokenize
from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.checkpoints.session import ChunkSession
from chainflow.steps.chunk.errors import BadItem

_STRICT_MODES = (
    *("STRICT_ALL_TABLES", "NO_ZERO_DATE", "NO_ZERO_IN_DATE", "ERROR_FOR_DIVISION_BY_ZERO"),
    *("NO_AUTO_VALUE_ON_ZERO", "NO_ENGINE_SUBSTITUTION"),
)
_LAX_MODES = ("", "ALLOW_INVALID_DATES", "EMPTY_STRING_IS_NULL")
_LOCK_SECONDS = 300
_INCOMPLETE_ROLLBACK = 1196
# Out of range, truncated, a bad date, a bad value, too long. Even in strict mode, some are only noted.
_ALTERED_VALUE = (1264, 1265, 1292, 1366, 1406)
# PyMySQL calls these operational, although a row is to blame. No default, a trigger's SIGNAL, CHECK (twice).
_BROKEN_CONSTRAINT = (1364, 1644, 3819, 4025)
# A bad date, division by zero, a result out of range, bad JSON.
_BAD_VALUE = (1292, 1365, 1690, 3140)
_TABLES_WITHOUT_TRANSACTIONS = """
    SELECT table_schema, table_name, engine FROM information_schema.tables JOIN information_schema.engines
    USING (engine) WHERE table_name = ? AND table_schema = coalesce(?, database()) AND transactions <> 'YES'"""
_HAS_TABLE = "SELECT 1 FROM information_schema.tables WHERE table_name = ? AND table_schema = database()"
# The tables that a statement changes are named before the first of these.
_AFTER_TARGETS = {"UPDATE": {"SET"}, "DELETE": {"WHERE"}} | dict.fromkeys(
    ("INSERT", "REPLACE"), frozenset({"(", "SET", "SELECT", "VALUES", "VALUE", "WITH"})
)


class MysqlChunkSession(ChunkSession):
    """This session is for PyMySQL."""

    def __init__(self, engine: Engine, name: str) -> None:
        if engine.dialect.driver != "pymysql":
            raise StepFailed(
                f"a chunk step writes to MariaDB and MySQL with PyMySQL, but '{name}' uses {engine.dialect.driver}."
                " Install chainflow's extra 'mysql', and begin the URL with mysql+pymysql://"
            )
        super().__init__(engine, name)
        self._locks: list[str] = []
        self._modes: list[str] = []

    @property
    def dialect(self) -> Dialect:
        self.cursor()
        if "NO_BACKSLASH_ESCAPES" in self._modes:
            return Dialect("mysql")
        return Dialect("mysql", "'" if "ANSI_QUOTES" in self._modes else "'\"")

    def quoted(self, name: str) -> str:
        return self._escaped("`" + name.replace("`", "``") + "`")

    def execute_each(self, pieces: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[int]:
        statement = self._with_placeholders(pieces)
        return (self.write(statement, row) for row in rows)

    def write(self, statement: str, values: Sequence[Any] | None = None) -> int:
        """Run a statement that writes items, and return how many rows it matched. Refuse what it would alter."""
        from pymysql import DataError, IntegrityError, OperationalError

        cursor = self.cursor()
        try:
            count: int = cursor.execute(statement, values)
        except OperationalError as error:
            if error.args[0] in _BROKEN_CONSTRAINT:
                raise IntegrityError(*error.args) from None
            if error.args[0] in _BAD_VALUE:
                raise DataError(*error.args) from None
            raise
        for _, code, message in self._driver.show_warnings() if cursor.warning_count else ():
            if code in _ALTERED_VALUE:
                raise BadItem(f"the database would alter a value: {message}.")
        return count

    def check_can_undo(self, statement: str) -> None:
        for schema, table in _changed_tables(statement, self.dialect):
            self.check_has_transactions(schema, table)

    def check_has_transactions(self, schema: str | None, table: str) -> None:
        for _, name, engine in self.execute(_TABLES_WITHOUT_TRANSACTIONS, table, schema).fetchall():
            raise StepFailed(
                f"{name} is a table of the {engine} engine, which cannot roll back, so a restart would write"
                f" rows twice. Convert it: ALTER TABLE {name} ENGINE=InnoDB"
            )

    def lock(self, subject: str) -> None:
        # Such a lock belongs to the session, and its name holds for the whole server.
        name = (
            "chainflow " + hashlib.sha256(f"{self.engine.url.database} {subject}".encode()).hexdigest()[:32]
        )
        if not self.execute("SELECT GET_LOCK(?, ?)", name, _LOCK_SECONDS).fetchone()[0]:
            raise TimeoutError(f"another attempt has held a lock in '{self.name}' for too long")
        self._locks.append(name)

    def commit(self) -> None:
        super().commit()
        self._release_locks()

    def _set_up(self, driver: Any) -> None:
        self._locks = []
        driver.autocommit(False)
        cursor = driver.cursor()
        cursor.execute("SELECT @@sql_mode")
        self._modes = [mode for mode in cursor.fetchone()[0].split(",") if mode not in _LAX_MODES]
        cursor.execute("SET sql_mode = %s, sql_notes = 1", [",".join([*self._modes, *_STRICT_MODES])])
        # The count of skips must see what other parts have committed, and gap locks would make parts deadlock.
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        if "MariaDB" in driver.get_server_info():
            # An attempt that freezes must let go of its locks.
            cursor.execute("SET idle_transaction_timeout = %s", [_LOCK_SECONDS])

    def _has_table(self, name: str) -> bool:
        self.check_has_transactions(None, name)
        return bool(self.execute(_HAS_TABLE, name).fetchall())

    def _release_locks(self) -> None:
        while self._locks:
            self._driver.cursor().execute("DO RELEASE_LOCK(%s)", [self._locks.pop()])

    def _roll_back(self) -> None:
        cursor = self._driver.cursor()
        cursor.execute("ROLLBACK")
        self._check_all_was_undone(cursor)
        self._release_locks()

    def _roll_back_to(self, name: str, cause: Exception) -> None:
        self._check_all_was_undone(self.execute(f"ROLLBACK TO SAVEPOINT {name}"))

    def _check_all_was_undone(self, cursor: Any) -> None:
        if cursor.warning_count and any(
            row[1] == _INCOMPLETE_ROLLBACK for row in self._driver.show_warnings()
        ):
            raise StepFailed(
                "a trigger, a view or a function has written to a table that cannot roll back, such as one of MyISAM."
                " It now has rows of a chunk that was not committed. Remove them, and convert it to InnoDB."
            )


def _changed_tables(statement: str, dialect: Dialect) -> Iterator[tuple[str | None, str]]:
    """Yield the schema and the name of whatever may be a table that the statement changes."""
    ends: Iterable[str] | None = None
    before: list[str | None] = [None, None]
    for token in tokenize(statement, dialect):
        if ends is None:
            ends = _AFTER_TARGETS.get(token.key)
        elif token.key in ends:
            return
        elif token.kind != COMMENT:
            text = statement[token.start : token.end].strip('`"')
            if token.kind in (WORD, QUOTED):
                yield before[0] if before[1] == "." else None, text
            before = [before[1], text]
