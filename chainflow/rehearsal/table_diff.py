"""Find how the declared tables differ from the real ones. Rows are compared on disk, so any number will do."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from chainflow.protocols.errors import ChainflowError, suggest
from chainflow.rehearsal.tables import Databases

MAX_SAMPLES = 3
_REAL, _REHEARSED = 0, 1
_UNEQUAL = """
    SELECT sum(side = 0) AS real, sum(side = 1) AS rehearsed,
           max(CASE side WHEN 0 THEN row END) AS old, max(CASE side WHEN 1 THEN row END) AS new
    FROM rows WHERE subject = ? GROUP BY coalesce(key, row) HAVING real != rehearsed OR old != new"""


class RowSample(NamedTuple):
    """This is an example of a row that was added, removed or changed."""

    change: str
    real: dict[str, Any] | None
    rehearsed: dict[str, Any] | None


@dataclass
class TableDifference:
    """This counts the rows of one table that a rehearsal added, removed and changed."""

    connection: str
    table: str
    # None if there is no such table.
    real_rows: int | None = None
    rehearsed_rows: int | None = None
    key: Sequence[str] = ()
    # How many rows are "added", "removed" and "changed". Without a key, a change is one of each of the others.
    counts: Counter[str] = field(default_factory=Counter)
    samples: list[RowSample] = field(default_factory=list)
    # For a name that no table has: the nearest that one has, or the choices.
    advice: str = ""

    @property
    def is_missing(self) -> bool:
        return self.real_rows is None and self.rehearsed_rows is None


class TableComparison:
    """This compares tables before and after a rehearsal."""

    def __init__(self, databases: Databases, tables: Sequence[tuple[str, str]], spool: Path) -> None:
        """Spool the rows now, while they still equal the real ones."""
        self._databases = databases
        self._file = spool
        self._differences = [TableDifference(connection, table) for connection, table in tables]
        with self._open_spool() as rows:
            rows.execute("CREATE TABLE rows (subject, side, key, row)")
            for subject, difference in enumerate(self._differences):
                difference.real_rows = self._spool_table(rows, subject, _REAL)

    def differences(self) -> list[TableDifference]:
        with self._open_spool() as rows:
            for subject, difference in enumerate(self._differences):
                difference.rehearsed_rows = self._spool_table(rows, subject, _REHEARSED)
                for real, rehearsed, old, new in rows.execute(_UNEQUAL, [subject]):
                    _add_difference(difference, rehearsed - real, old, new)
        return self._differences

    @contextmanager
    def _open_spool(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._file)) as rows, rows:
                yield rows
        except sqlite3.OperationalError as error:
            raise ChainflowError(
                f"cannot compare tables in {self._file}: {error}. Point TMPDIR elsewhere."
            ) from None

    def _spool_table(self, spool: sqlite3.Connection, subject: int, side: int) -> int | None:
        difference, count = self._differences[subject], 0
        with self._databases.open(difference.connection) as database:
            if (name := database.find(difference.table)) is None:
                difference.advice = suggest(difference.table, map(str, database.tables()), "tables")
                return None
            if not difference.real_rows:
                difference.key = database.key_of(name)
            for batch in database.batches(name):
                rows = [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]
                spooled = ((subject, side, _key_of(row, difference.key), _text(row)) for row in rows)
                spool.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", spooled)
                count += len(rows)
        return count


def _key_of(row: dict[str, Any], key: Sequence[str]) -> str | None:
    return _text([row.get(column) for column in key]) if key else None


def _text(value: object) -> str:
    return json.dumps(value, default=str, sort_keys=True)


def _add_difference(difference: TableDifference, surplus: int, old: str | None, new: str | None) -> None:
    change = "added" if surplus > 0 else "removed" if surplus < 0 else "changed"
    difference.counts[change] += abs(surplus) or 1
    if sum(sample.change == change for sample in difference.samples) < MAX_SAMPLES:
        difference.samples.append(RowSample(change, _row(old), _row(new)))


def _row(text: str | None) -> dict[str, Any] | None:
    """Parse a spooled row. NaN and the infinities stay text, since JSON has no such numbers."""
    return json.loads(text, parse_constant=str) if text else None
