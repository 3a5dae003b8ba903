"""The reader of a query or a table. Each chunk is one short query that starts after the last key."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from itertools import pairwise
from operator import eq, itemgetter
from typing import Any
from uuid import UUID

import sqlalchemy as sa

from chainflow.definitions import sql
from chainflow.protocols.errors import StepFailed, suggest
from chainflow.steps.chunk.batch import Batch, CannotResume, Items, Origin, described
from chainflow.steps.chunk.options import Source
from chainflow.steps.sql import bound, is_range

_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "Decimal": Decimal,
    "UUID": UUID,
    "bytes": bytes.fromhex,
}


class SqlReader:
    def __init__(self, source: Source, engine: sa.Engine, params: Mapping[str, Any], partition: Any) -> None:
        self._source = source
        self._engine = engine
        self._connection: sa.Connection | None = None
        self._name = source.subject if source.kind == "table" else "query"
        self._range = partition if is_range(partition) else {"low": None, "high": None}
        self._of_part = {"partition": partition, **self._range}
        self._params = params

    def open(self, position: Any) -> None:
        if position and list(position["key"]) != list(self._source.key):
            raise CannotResume(f"the checkpoint is by the key {', '.join(position['key'])}. Put that back.")
        with _lost_connections():
            self._connection = self._engine.connect()
        self._rows, is_ranged = self._relation()
        self._columns = self._column_names()
        self._key_indexes = [self._index_of(name) for name in self._source.key]
        self._key: list[sa.ColumnClause[Any]] = [
            sa.column(self._columns[index]) for index in self._key_indexes
        ]
        low, high = (None, None) if is_ranged else (self._range["low"], self._range["high"])
        self._within = [] if low is None else [self._key[0] >= _untyped(low)]
        self._within += [] if high is None else [self._key[0] < _untyped(high)]
        self._position = position or {
            "key": list(self._source.key),
            "after": None,
            "done": 0,
            "total": self._count(),
        }

    def read(self, size: int) -> Batch:
        query = sa.select(sa.text("*")).select_from(self._rows).where(*self._within)
        if after := self._position["after"]:
            query = query.where(_beyond(self._key, [_restored(*value) for value in after]))
        # One row more, to see a key that repeats across the end of the chunk.
        rows = [tuple(row) for row in self._fetch(query.order_by(*self._key).limit(size + 1))]
        self._check_unique(rows, size)
        rows, before = rows[:size], self._position["done"]
        if rows:
            after = [_saved(rows[-1][index]) for index in self._key_indexes]
            self._position = self._position | {"after": after, "done": before + len(rows)}

        def origin(number: int) -> Origin:
            content = described(dict(zip(self._columns, rows[number], strict=True)))
            key = ", ".join(f"{self._columns[index]}={rows[number][index]}" for index in self._key_indexes)
            return Origin(key, None, content)

        done, total = self._position["done"], self._position["total"]
        return Batch(
            Items(rows, range(len(rows)), self._columns), origin, self._position, done, max(done, total)
        )

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _relation(self) -> tuple[sa.FromClause, bool]:
        """What to select from, and whether it keeps to the part's range by itself."""
        if self._source.kind == "table":
            schema, _, name = self._source.subject.rpartition(".")
            return sa.table(name, schema=schema or None), False
        query = _as_subquery(self._source.subject)
        used = {name for name, _ in sql.placeholders(query)}.difference(self._params)
        values = {**self._of_part, **self._params}
        loose = used.difference(self._range) if is_range(values["partition"]) else used
        clause = bound(query, values).bindparams(*(_untyped(values[name], name) for name in loose))
        return clause.columns().subquery("source"), not used.isdisjoint(self._range)

    def _fetch(self, query: sa.Select[*tuple[Any, ...]]) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        assert self._connection
        with _lost_connections(), self._connection.begin():
            return self._connection.execute(query).all()

    def _column_names(self) -> tuple[str, ...]:
        assert self._connection
        nothing = sa.select(sa.text("*")).select_from(self._rows).where(sa.false())
        with _lost_connections(), self._connection.begin(), self._connection.execute(nothing) as result:
            names = tuple(map(str, result.keys()))
        # SQLite tells the second `id` from the first by calling it `id:1`.
        if repeated := [name for name in names if names.count(name) > 1 or f"{name}:1" in names]:
            raise StepFailed(f"the query has two columns called '{repeated[0]}'. Rename one with AS.")
        return names

    def _index_of(self, name: str) -> int:
        for index, column in enumerate(self._columns):
            if column.lower() == name.lower():
                return index
        raise StepFailed(
            f"the key '{name}' is not a column of {self._name}. {suggest(name, self._columns, 'columns')}"
        )

    def _count(self) -> int:
        """Rows with no key belong to no range, so every part looks for them."""
        count = sa.select(sa.func.count()).select_from(self._rows)
        if keyless := self._fetch(count.where(sa.or_(*(column.is_(None) for column in self._key))))[0][0]:
            raise StepFailed(
                f"the key {', '.join(self._source.key)} is NULL in {keyless:,} of the rows, which would never be read."
                " Choose another key, or leave those rows out."
            )
        return int(self._fetch(count.where(*self._within))[0][0])

    def _check_unique(self, rows: Sequence[Sequence[Any]], size: int) -> None:
        keys = list(map(itemgetter(*self._key_indexes), rows))
        repeated = [key for key, following in pairwise(keys) if key == following]
        if keys[size:] and _folded(keys[-2]) == _folded(keys[-1]) and self._count_with_key_of(rows[-1]) > 1:
            repeated.append(keys[-1])
        if repeated:
            raise StepFailed(
                f"two rows have the key {', '.join(self._source.key)} = {repeated[0]!r:.80}, so one could be passed"
                " over. Add a column to 'key' that tells them apart."
            )

    def _count_with_key_of(self, row: Sequence[Any]) -> int:
        values = (_untyped(row[index]) for index in self._key_indexes)
        query = sa.select(sa.func.count()).select_from(self._rows).where(*map(eq, self._key, values))
        return int(self._fetch(query)[0][0])


def keeps_to_its_part(source: Source, partition: Any) -> bool:
    is_bound = source.kind == "sql" and any(
        name == "partition" for name, _ in sql.placeholders(source.subject)
    )
    return is_bound or is_range(partition)


@contextmanager
def _lost_connections() -> Iterator[None]:
    """Raises ConnectionError, which is retried, in whatever way the driver reports a connection that is gone."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        if error.connection_invalidated:
            raise ConnectionError(f"the reader lost its connection: {error.orig}") from error
        raise


def _folded(key: Any) -> Any:
    """As a collation may see it that ignores case, or spaces at the end."""
    if isinstance(key, tuple):
        return tuple(map(_folded, key))
    return key.casefold().rstrip() if isinstance(key, str) else key


def _as_subquery(query: str) -> str:
    """Without its semicolon, and with a line break to end a comment that would swallow the parenthesis."""
    from sqlparse import lexer

    return "".join(text for _, text in lexer.tokenize(query) if text != ";") + "\n"


def _untyped(value: Any, name: str | None = None) -> sa.BindParameter[Any]:
    """The database gives it the type of the column that it meets. PostgreSQL cannot do that for a bound NULL."""
    return sa.bindparam(name, value, type_=_AsGiven(), literal_execute=value is None)


class _AsGiven(sa.types.UserDefinedType[Any]):
    cache_ok = True


def _beyond(key: Sequence[sa.ColumnClause[Any]], last: Sequence[Any]) -> sa.ColumnElement[bool]:
    if len(key) == 1:
        return key[0] > _untyped(last[0])
    return sa.tuple_(*key) > sa.tuple_(*map(_untyped, last))


def _saved(value: Any) -> tuple[str, Any]:
    if isinstance(value, bytes):
        return "bytes", value.hex()
    return type(value).__name__, value if isinstance(value, int | float) else str(value)


def _restored(kind: str, value: Any) -> Any:
    return _FROM_TEXT[kind](value) if kind in _FROM_TEXT else value
