"""How the declared tables differ from the real ones. Rows are compared on disk, so their number does not matter."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from chainflow.protocols.errors import ChainflowError
from chainflow.rehearsal.tables import Databases

MOST_SAMPLES = 3
_REAL, _REHEARSED = 0, 1
_UNEQUAL = """
    SELECT sum(side = 0) AS real, sum(side = 1) AS rehearsed,
           max(CASE side WHEN 0 THEN row END) AS old, max(CASE side WHEN 1 THEN row END) AS new
    FROM rows WHERE subject = ? GROUP BY coalesce(key, row) HAVING real != rehearsed OR old != new"""


class RowSample(NamedTuple):
    change: str
    real: dict[str, Any] | None
    rehearsed: dict[str, Any] | None


@dataclass
class TableDifference:
    connection: str
    table: str
    # None if there is no such table.
    real_rows: int | None = None
    rehearsed_rows: int | None = None
    key: Sequence[str] = ()
    # How many rows are "added", "removed" and "changed". Without a key, a change is one of each of the others.
    counts: Counter[str] = field(default_factory=Counter)
    samples: list[RowSample] = field(default_factory=list)


class TableComparison:
    def __init__(self, databases: Databases, tables: Sequence[tuple[str, str]], spool: Path) -> None:
        """Notes the rows while they still are the real ones."""
        self._databases = databases
        self._file = spool
        self._found = [TableDifference(connection, table) for connection, table in tables]
        with self._spool() as rows:
            rows.execute("CREATE TABLE rows (subject, side, key, row)")
            for subject, found in enumerate(self._found):
                found.real_rows = self._note(rows, subject, _REAL)

    def differences(self) -> list[TableDifference]:
        with self._spool() as rows:
            for subject, found in enumerate(self._found):
                found.rehearsed_rows = self._note(rows, subject, _REHEARSED)
                for real, rehearsed, old, new in rows.execute(_UNEQUAL, [subject]):
                    _tally(found, rehearsed - real, old, new)
        return self._found

    @contextmanager
    def _spool(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._file)) as rows, rows:
                yield rows
        except sqlite3.OperationalError as error:
            raise ChainflowError(
                f"cannot compare tables in {self._file}: {error}. Point TMPDIR elsewhere."
            ) from None

    def _note(self, spool: sqlite3.Connection, subject: int, side: int) -> int | None:
        found, count = self._found[subject], 0
        with self._databases.open(found.connection) as database:
            if (name := database.find(found.table)) is None:
                return None
            if not found.real_rows:
                found.key = database.key_of(name)
            for batch in database.batches(name):
                rows = [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]
                noted = ((subject, side, _key_of(row, found.key), _text(row)) for row in rows)
                spool.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", noted)
                count += len(rows)
        return count


def _key_of(row: dict[str, Any], key: Sequence[str]) -> str | None:
    return _text([row.get(column) for column in key]) if key else None


def _text(value: object) -> str:
    return json.dumps(value, default=str, sort_keys=True)


def _tally(found: TableDifference, surplus: int, old: str | None, new: str | None) -> None:
    change = "added" if surplus > 0 else "removed" if surplus < 0 else "changed"
    found.counts[change] += abs(surplus) or 1
    if sum(sample.change == change for sample in found.samples) < MOST_SAMPLES:
        found.samples.append(RowSample(change, _row(old), _row(new)))


def _row(text: str | None) -> dict[str, Any] | None:
    """NaN and the infinities stay text, since JSON has no such numbers."""
    return json.loads(text, parse_constant=str) if text else None
