"""Run a chunk step's transactions on SQLite, taking turns with the other steps and parts that write there."""

import fcntl
import hashlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import Engine

from chainflow.protocols.errors import StepFailed
from chainflow.protocols.sqlite_version import check_sqlite_version
from chainflow.steps.chunk.checkpoints.session import ChunkSession

_POLL_SECONDS = 0.002
# Whoever is next in line may be frozen, so the others wait only this long before they try for themselves.
_LONGEST_WAIT_IN_LINE = 2


class SqliteChunkSession(ChunkSession):
    """This session is for Python's sqlite3.

    SQLite keeps no queue for its write lock, so a part that has just committed would take the lock again before
    those that sleep notice that it was free. Here, only the session that is next in line asks for it.
    """

    is_sqlite = True
    placeholder = "?"

    def __init__(self, engine: Engine, name: str, state_folder: Path) -> None:
        check_sqlite_version("a chunk step")
        super().__init__(engine, name)
        self._state_folder = state_folder

    def execute_each(self, pieces: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[int]:
        statement, cursor, driver = self._with_placeholders(pieces), self.cursor(), self._driver
        for row in rows:
            # Unlike `rowcount`, this counts after a WITH, and what a view's triggers do.
            before = driver.total_changes
            cursor.execute(statement, row).fetchall()
            yield driver.total_changes - before

    def lock(self, subject: str) -> None:
        """Do nothing, since SQLite has one writer at a time."""

    def _escaped(self, text: str) -> str:
        return text

    def _set_up(self, driver: Any) -> None:
        self._busy_milliseconds: int = driver.execute("PRAGMA busy_timeout").fetchone()[0]

    def _begin(self, cursor: Any) -> None:
        # SQLite's own waiting sleeps for up to 100 ms, during which nobody would write.
        cursor.execute("PRAGMA busy_timeout = 0")
        try:
            with _next_in_line(self._line):
                self._take_write_lock(cursor)
        finally:
            cursor.execute(f"PRAGMA busy_timeout = {self._busy_milliseconds}")

    def _take_write_lock(self, cursor: Any) -> None:
        deadline = time.monotonic() + self._busy_milliseconds / 1000
        while True:
            try:
                cursor.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() >= deadline:
                    raise
            time.sleep(_POLL_SECONDS)

    @cached_property
    def _line(self) -> Path:
        """Return the file that is locked by whoever is next. Locking the database itself would upset SQLite."""
        database = os.fsencode(os.path.realpath(self.engine.url.database or ""))
        return self._state_folder / "turns" / hashlib.sha256(database).hexdigest()[:16]

    def _has_table(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM pragma_table_info(?)", name).fetchall())

    def _roll_back_to(self, name: str, cause: Exception) -> None:
        if isinstance(cause, StepFailed) and not self._driver.in_transaction:
            raise cause
        if not self._driver.in_transaction:
            advice = "That ended the transaction: to skip such rows, use ABORT instead of ROLLBACK."
            raise StepFailed(f"{cause}. {advice}") from None
        super()._roll_back_to(name, cause)


@contextmanager
def _next_in_line(file: Path) -> Iterator[None]:
    """Hold the place of the next writer. It only makes turns fair, so a step that cannot have it goes without."""
    with ExitStack() as held:
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            place = held.enter_context(file.open("ab", buffering=0))
            deadline = time.monotonic() + _LONGEST_WAIT_IN_LINE
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(place, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(_POLL_SECONDS)
        yield
