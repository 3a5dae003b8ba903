"""Run a chunk step's transactions on PostgreSQL."""

import logging
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from chainflow.definitions.sql.lexer import Dialect
from chainflow.steps.chunk.checkpoints.session import ChunkSession

# The count of skips must see what other parts have committed. And an attempt that freezes must let go of its locks.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5min'"
# A deferred constraint would fail the commit, where no row can be blamed.
CHECK_DEFERRED_CONSTRAINTS = "SET CONSTRAINTS ALL IMMEDIATE"
# psycopg would add this to the step's log for each write that fails, as many do while bad items are isolated.
logging.getLogger("psycopg").addFilter(lambda record: "pipeline aborted" not in record.getMessage())


class PostgresqlChunkSession(ChunkSession):
    """This session is for psycopg."""

    @property
    def dialect(self) -> Dialect:
        is_standard = self._driver.info.parameter_status("standard_conforming_strings") != "off"
        return Dialect("postgresql", "" if is_standard else "'")

    def execute_each(self, pieces: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[int]:
        cursor = self.cursor()
        cursor.executemany(self._with_placeholders(pieces), rows, returning=True)
        yield cursor.rowcount
        while cursor.nextset():
            yield cursor.rowcount
        self.execute(CHECK_DEFERRED_CONSTRAINTS)

    def lock(self, subject: str) -> None:
        self.execute("SELECT pg_advisory_xact_lock(?)", zlib.crc32(f"chainflow {subject}".encode()))

    def _set_up(self, driver: Any) -> None:
        driver.autocommit = True  # Its own BEGIN would cost each chunk a round trip.

    def _begin(self, cursor: Any) -> None:
        cursor.execute(_BEGIN)

    def _has_table(self, name: str) -> bool:
        return bool(self.execute("SELECT to_regclass(?)", name).fetchone()[0])
