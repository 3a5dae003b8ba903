"""Build the queries that page by a key, and refuse a key by which rows would be lost or read twice."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import pairwise
from operator import eq
from typing import Any

import sqlalchemy as sa

from chainflow.protocols.errors import StepFailed
from chainflow.steps import keyset

Query = sa.Select[*tuple[Any, ...]]
Key = Sequence[Any]

_MYSQL_BIT = 16
MYSQL_FLOAT = 4
# Drivers report ENUM and SET with the code of CHAR, 254.
_MYSQL_MAYBE_ENUM = (247, 248, 254)
_POSTGRESQL_DATES = (1082, 1114, 1184)
_TEXT_TYPES = {"mysql": "CHAR", "mariadb": "CHAR", "oracle": "VARCHAR2(200)", "mssql": "VARCHAR(200)"}


@dataclass(frozen=True)
class KeyQueries:
    """Builds the queries over one part's rows for one dialect."""

    dialect: str
    rows: sa.FromClause
    key: Sequence[sa.ColumnClause[Any]]
    # The driver's type code for each column of the key.
    types: Sequence[Any]
    # The part's range of the first column.
    low: Any = None
    high: Any = None

    def select(self, *columns: Any) -> Query:
        """Select from all the rows of this part."""
        return self._from_all(*columns).where(*keyset.in_range(self.key[0], self.low, self.high))

    def page(self, last: Key | None, limit: int) -> Query:
        return self._page([sa.text("*")], last, limit)

    def keys_between(self, last: Key | None, end: Key, limit: int) -> Query:
        """Select the keys that comparisons, rather than ORDER BY, put after `last` and up to `end`."""
        if self.dialect == "postgresql":
            # Its comparisons always agree with its order, and an index scan may run far past (a, b) <= (x, y).
            page = self._page(self.key, last, limit).subquery("page")
            return sa.select(page).where(keyset.up_to(list(page.c), self._bound(end), self.dialect))
        up_to_end = keyset.up_to(self.key, self._bound(end), self.dialect)
        return self._from_all(*self.key).where(self._start(last), up_to_end).limit(limit)

    def summary_between(self, last: Key | None, end: Key) -> Query:
        """Select the count, the least and the greatest of `keys_between`, for a key of one column."""
        summary = sa.func.count(), sa.func.min(self.key[0]), sa.func.max(self.key[0])
        up_to_end = keyset.up_to(self.key, self._bound(end), self.dialect)
        return self._from_all(*summary).where(self._start(last), up_to_end)

    def count_with_key(self, key: Key) -> Query:
        return self._from_all(sa.func.count()).where(keyset.equal(self.key, self._bound(key)))

    def row_with_value(self, key: Key, index: int) -> Query:
        """Select a row that has the key's value in one of its columns."""
        return self._from_all(self.key[index]).where(self.key[index] == self._bound(key)[index]).limit(1)

    def count_without_key(self) -> Query:
        """Count the rows with a NULL in the key. That is in all parts, because they belong to no range."""
        nulls = (keyset.is_null(column, self.dialect) for column in self.key)
        return self._from_all(sa.func.count()).where(sa.or_(*nulls))

    def row_in_two_ranges(self) -> Query:
        """Select a row that is both below this range and above it, and so in an earlier part and a later one."""
        return self._from_all(self.key[0]).where(*keyset.in_range(self.key[0], self.high, self.low)).limit(1)

    def first_out_of_order(self) -> Query:
        """Select two adjacent keys that ORDER BY puts one way round and `>` the other."""
        own = [column.label(f"own_{n}") for n, column in enumerate(self.key)]
        previous = [
            sa.func.lag(column).over(order_by=self.key).label(f"previous_{n}")
            for n, column in enumerate(self.key)
        ]
        pairs = self.select(*previous, *own).subquery("pairs")
        columns, width = list(pairs.c), len(self.key)
        return sa.select(pairs).where(keyset.after(columns[:width], columns[width:], self.dialect)).limit(1)

    def _from_all(self, *columns: Any) -> Query:
        return sa.select(*columns).select_from(self.rows)

    def _page(self, columns: Sequence[Any], last: Key | None, limit: int) -> Query:
        below_high = keyset.in_range(self.key[0], None, self.high)
        return self._from_all(*columns).where(self._start(last), *below_high).order_by(*self.key).limit(limit)

    def _start(self, last: Key | None) -> keyset.Condition:
        """Return one lower bound only: of two, a planner may enter the index at the wrong one."""
        if last is None:
            return sa.and_(sa.true(), *keyset.in_range(self.key[0], self.low, None))
        return keyset.after(self.key, self._bound(last), self.dialect)

    def _bound(self, key: Key) -> list[sa.BindParameter[Any]]:
        if self.dialect in keyset.MYSQL:
            # A BIT arrives as bytes, but is compared as a number.
            key = [
                int.from_bytes(value) if code == _MYSQL_BIT and isinstance(value, bytes) else value
                for value, code in zip(key, self.types, strict=True)
            ]
        return [keyset.key_parameter(value, self.dialect) for value in key]


@dataclass(frozen=True)
class _UnsafeValues:
    """Describes the values of a column that do not come back from Python as they were."""

    rows: sa.ColumnElement[bool]
    why: str
    safe_type: str


@dataclass(frozen=True)
class KeyChecks:
    """Checks that a key reads each row once, and explains why if it does not."""

    queries: KeyQueries
    fetch: Callable[[Query], Sequence[Sequence[Any]]]

    def check_no_nulls(self) -> None:
        if count := self.fetch(self.queries.count_without_key())[0][0]:
            raise StepFailed(
                f"the key {self._names} is NULL in {count:,} of the rows, which would never be read."
                " Choose another key, or leave those rows out."
            )

    def check_range(self) -> None:
        low, high, name = self.queries.low, self.queries.high, self.queries.key[0].name
        if low is not None and high is not None and self.fetch(self.queries.row_in_two_ranges()):
            raise StepFailed(
                f"the key column {name} puts the end of this range, {high!r:.80}, before its start, {low!r:.80},"
                f" so other parts overlap. Make the ranges of {name} itself, or of a column of its type and collation."
            )

    def check_types(self) -> None:
        """Search all rows for the values that are known to go wrong, if the key has a type that allows them."""
        queries = self.queries
        for column, code in zip(queries.key, queries.types, strict=True):
            unsafe = _unsafe_values(column, code, queries.dialect)
            if unsafe and self.fetch(queries.select(sa.literal_column("1")).where(unsafe.rows).limit(1)):
                raise self._key_error(column.name, unsafe.why, unsafe.safe_type)
        may_have_enum = any(code in _MYSQL_MAYBE_ENUM for code in queries.types)
        if (
            queries.dialect in keyset.MYSQL
            and may_have_enum
            and (found := self.fetch(queries.first_out_of_order()))
        ):
            row, width = found[0], len(queries.key)
            index = next((n for n in range(width) if row[n] != row[width + n]), 0)
            raise self._key_error(
                queries.key[index].name,
                f"ORDER BY puts {row[index]!r:.80} before {row[width + index]!r:.80}, but > puts it after,"
                " as happens with an ENUM or a SET",
            )

    def check_unique(self, keys: Sequence[Key]) -> None:
        if not any(map(eq, keys, keys[1:])):
            return
        for key, following in pairwise(keys):
            if key == following and _times_as_text(key) == _times_as_text(following):
                raise self._duplicate_error(key)

    def is_whole_range(self, keys: Sequence[Key], last: Key | None, end: Key) -> bool:
        """Tells whether the rows of a chunk are exactly those after `last` and up to `end`.

        The next chunk is all that comes after `end`, so if this holds for each, every row is read once.
        """
        if all(type(value) is int for value in end):
            if self.queries.dialect != "sqlite":
                return True
            # In a UNION, SQLite may turn even a whole number into text before it compares it.
            if len(end) == 1:
                summary = self.fetch(self.queries.summary_between(last, end))[0]
                return tuple(summary) == (len(keys), keys[0][0], end[0])
        found = list(map(tuple, self.fetch(self.queries.keys_between(last, end, len(keys) + 1))))
        return found == keys or Counter(map(repr, found)) == Counter(map(repr, keys))

    def explain_mismatch(self, end: Key) -> StepFailed:
        """Find out why a chunk that ends at this key was not a whole range."""
        if self.fetch(self.queries.count_with_key(end))[0][0] > 1:
            return self._duplicate_error(end)
        for index, column in enumerate(self.queries.key):
            if not self.fetch(self.queries.row_with_value(end, index)):
                why = f"a value was read as {end[index]!s:.80}, and the database finds no row equal to that"
                return self._key_error(column.name, why)
        return self._key_error(
            self._names,
            f"near {_shown(end)}, ORDER BY and > do not agree on which rows come first, or the rows keep changing",
        )

    def explain_error(self, end: Key, error: sa.exc.DBAPIError) -> StepFailed:
        said = str(error.orig).strip().partition("\n")[0]
        return self._key_error(self._names, f"the database cannot compare it with {_shown(end)} ({said})")

    @property
    def _names(self) -> str:
        return ", ".join(column.name for column in self.queries.key)

    def _duplicate_error(self, key: Key) -> StepFailed:
        return StepFailed(
            f"two rows have the key {self._names} = {_shown(key)}, so one could be passed"
            " over. Add a column to 'key' that tells them apart."
        )

    def _key_error(self, names: str, why: str, safe_type: str | None = None) -> StepFailed:
        column = names if any(names == each.name for each in self.queries.key) else "the_column"
        cast = f"CAST({column} AS {safe_type or _TEXT_TYPES.get(self.queries.dialect, 'TEXT')})"
        return StepFailed(
            f"cannot read by the key {names}: {why}. Rows would be lost or read twice. Choose another key,"
            f" or read a 'sql' query that adds {cast} AS sort_key, and put sort_key in 'key' instead."
        )


def _unsafe_values(column: sa.ColumnClause[Any], code: Any, dialect: str) -> _UnsafeValues | None:
    if dialect in keyset.MYSQL and code == MYSQL_FLOAT:
        is_rounded = column != sa.func.concat(column).op("+")(sa.literal_column("0e0"))
        why = "it is a FLOAT, and the server rounds the values that it sends"
        return _UnsafeValues(is_rounded, why, "DOUBLE")
    if dialect == "postgresql" and code in _POSTGRESQL_DATES:
        why = "it holds infinity or a year outside 1 to 9999, which Python has no date for"
        first, end = keyset.untyped("0001-01-01"), keyset.untyped("10000-01-01")
        return _UnsafeValues(sa.or_(column < first, column >= end), why, "TEXT")
    return None


def _times_as_text(key: Key) -> list[str]:
    """Return the key's times as text. Python calls the two 02:30 of the night when clocks go back equal."""
    return [str(value) for value in key if isinstance(value, datetime | time | timedelta)]


def _shown(key: Key) -> str:
    return f"{key[0] if len(key) == 1 else tuple(key)!r:.80}"
