"""Build the queries that read a table or a query in the order of a key."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from chainflow.steps import keyset

Query = sa.Select[*tuple[Any, ...]]
Key = Sequence[Any]

_MYSQL_BIT = 16


@dataclass(frozen=True)
class KeyQueries:
    dialect: str
    rows: sa.FromClause
    key: Sequence[sa.ColumnClause[Any]]
    # The driver's type code for each column of the key.
    types: Sequence[Any]
    # The part's range of the first column.
    low: Any = None
    high: Any = None

    def select(self, *columns: Any) -> Query:
        """Selects from all the rows of this part."""
        return self._from_all(*columns).where(*keyset.in_range(self.key[0], self.low, self.high))

    def page(self, last: Key | None, limit: int) -> Query:
        return self._page([sa.text("*")], last, limit)

    def keys_between(self, last: Key | None, end: Key, limit: int) -> Query:
        """Selects the keys that comparisons, rather than ORDER BY, put after `last` and up to `end`."""
        if self.dialect == "postgresql":
            # Its comparisons always agree with its order, and an index scan may run far past (a, b) <= (x, y).
            page = self._page(self.key, last, limit).subquery("page")
            return sa.select(page).where(keyset.up_to(list(page.c), self._bound(end), self.dialect))
        up_to_end = keyset.up_to(self.key, self._bound(end), self.dialect)
        return self._from_all(*self.key).where(self._start(last), up_to_end).limit(limit)

    def summary_between(self, last: Key | None, end: Key) -> Query:
        """Selects the count, the least and the greatest of `keys_between`, for a key of one column."""
        summary = sa.func.count(), sa.func.min(self.key[0]), sa.func.max(self.key[0])
        up_to_end = keyset.up_to(self.key, self._bound(end), self.dialect)
        return self._from_all(*summary).where(self._start(last), up_to_end)

    def count_with_key(self, key: Key) -> Query:
        return self._from_all(sa.func.count()).where(keyset.equal(self.key, self._bound(key)))

    def row_with_value(self, key: Key, index: int) -> Query:
        """Selects a row that has the key's value in one of its columns."""
        return self._from_all(self.key[index]).where(self.key[index] == self._bound(key)[index]).limit(1)

    def count_without_key(self) -> Query:
        """Counts in all parts, because a row without a key belongs to no range."""
        nulls = (keyset.is_null(column, self.dialect) for column in self.key)
        return self._from_all(sa.func.count()).where(sa.or_(*nulls))

    def row_in_two_ranges(self) -> Query:
        """Selects a row that is both below this range and above it, and so in an earlier part and in a later one."""
        return self._from_all(self.key[0]).where(*keyset.in_range(self.key[0], self.high, self.low)).limit(1)

    def first_out_of_order(self) -> Query:
        """Selects two keys side by side that ORDER BY puts one way round and `>` the other."""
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
        """Gives one lower bound only: of two, a planner may enter the index at the wrong one."""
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
