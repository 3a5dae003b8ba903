"""Read a query or a table. Each chunk is one short query that starts after the last key."""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from operator import itemgetter
from typing import TYPE_CHECKING, Any
from uuid import UUID

import sqlalchemy as sa

from chainflow.definitions.sql import parser
from chainflow.protocols.errors import StepFailed, suggest
from chainflow.protocols.sqlite_version import check_sqlite_version
from chainflow.steps.chunk.errors import CannotResume
from chainflow.steps.chunk.interfaces import Reader, StepResources
from chainflow.steps.chunk.items import InputChunk, ItemOrigin, Items
from chainflow.steps.chunk.notes import is_range
from chainflow.steps.chunk.options import ReaderOptions
from chainflow.steps.chunk.readers.sql.keys import MYSQL_FLOAT, Key, KeyChecks, KeyQueries, Query
from chainflow.steps.chunk.values.encoding import JsonText, describe_item
from chainflow.steps.durations import keep_interval_text, with_time_text
from chainflow.steps.keyset import MYSQL, untyped, with_snapshots
from chainflow.steps.sql.statements import bound

if TYPE_CHECKING:
    from chainflow.steps.chunk.readers.sql.text_pages import TextPage, TextPages

_Rows = list[tuple[Any, ...]]
# Without a snapshot, a row that changes between a chunk and its check looks like a fault of the key.
_READS_OF_A_CHUNK = 3
# MariaDB sorts by the first max_sort_length bytes of a value, and a collation may spend 16 on one character.
_DEFAULT_SORT_BYTES, _MOST_SORT_BYTES, _SORT_BYTES_A_CHARACTER = 2**10, 2**20, 16
_SORT_BUFFER_IN_KEYS = 32
_SECONDS_TO_CANCEL = 1
# The OIDs of json, jsonb and their arrays.
_POSTGRESQL_JSON = (114, 3802, 199, 3807)


class SqlReader(Reader):
    """Reads rows in the order of a key, and checks at each chunk that none is lost or read twice."""

    def __init__(self, source: ReaderOptions, resources: StepResources) -> None:
        super().__init__(source, resources)
        context = resources.context
        engine, partition = context.connection(str(source.connection)), context.partition
        self._engine = with_snapshots(engine)
        self._dialect = engine.dialect.name
        if self._dialect == "sqlite":
            check_sqlite_version("a chunk step")
        self._connection: sa.Connection | None = None
        self._name = source.subject if source.traits.subject == "table" else "query"
        self._range = partition if is_range(partition) else {"low": None, "high": None}
        self._of_part = {"partition": partition, **self._range}
        self._params = {"planned": context.planned, **context.params}
        self._are_types_checked = False
        self.can_read_ahead = engine.dialect.driver == "psycopg"

    @staticmethod
    def keeps_to_its_part(source: ReaderOptions, partition: Any) -> bool:
        placeholders = parser.placeholders(source.subject) if source.traits.subject == "query" else ()
        return any(name == "partition" for name, _ in placeholders) or is_range(partition)

    def open(self, position: Any) -> None:
        if position and list(position["key"]) != list(self._source.key):
            raise CannotResume(f"the checkpoint is by the key {', '.join(position['key'])}. Put that back.")
        with _raising_connection_errors():
            self._connection = self._engine.connect()
        self._driver: Any = self._connection.connection.driver_connection
        keep_interval_text(self._connection)
        _keep_json_text(self._connection)
        self._sort_bytes = _DEFAULT_SORT_BYTES
        rows, is_ranged = self._relation()
        with self._transaction():
            self._columns, self._types = self._describe(rows)
            self._key_indexes = [self._index_of(name) for name in self._source.key]
            self._queries = KeyQueries(
                self._dialect,
                rows,
                [sa.column(self._columns[index]) for index in self._key_indexes],
                [self._types[index] for index in self._key_indexes],
                **({} if is_ranged else self._range),
            )
            self._checks = KeyChecks(self._queries, self._fetch)
            self._checks.check_range()
            self._position = position or self._first_position()
        self._text_pages = self._choose_text_pages()

    def read(self, size: int) -> InputChunk:
        last = [_decode_key(*value) for value in self._position["after"] or ()] or None
        rows: Sequence[tuple[Any, ...]]
        if self._text_pages and (page := self._text_page(self._text_pages, last, size)):
            rows, formatted = page, self._text_pages.formatted
            end = page.last_key
        else:
            rows, formatted = self._checked_rows(last, size), frozenset()
            end = [rows[-1][index] for index in self._key_indexes] if rows else []
        if rows:
            after = list(map(_encode_key, end))
            self._position = self._position | {"after": after, "done": self._position["done"] + len(rows)}

        def origin(number: int) -> ItemOrigin:
            content = describe_item(dict(zip(self._columns, rows[number], strict=True)))
            key = ", ".join(f"{self._columns[index]}={rows[number][index]}" for index in self._key_indexes)
            return ItemOrigin(key, None, content)

        done, total = self._position["done"], self._position["total"]
        if len(rows) < size:
            total = done
        elif done > total:  # Rows have come since they were counted, and more may follow.
            total = None
        has_json = self._dialect == "postgresql" and any(code in _POSTGRESQL_JSON for code in self._types)
        items = Items(rows, range(len(rows)), self._columns, has_json=has_json, formatted=formatted)
        return InputChunk(items, origin, self._position, done, total)

    def interrupt(self) -> None:
        with suppress(Exception):
            self._driver.cancel_safe(timeout=_SECONDS_TO_CANCEL)

    def close(self) -> None:
        if self._connection:
            # A plain close rolls back first, and logs a traceback if the server has dropped the connection.
            self._connection.invalidate()
            self._connection.close()
            self._connection = None

    def _first_position(self) -> dict[str, Any]:
        self._checks.check_no_nulls()
        total = int(self._fetch(self._queries.select(sa.func.count()))[0][0])
        return {"key": list(self._source.key), "after": None, "done": 0, "total": total}

    def _choose_text_pages(self) -> "TextPages | None":
        # An item that lacks a writer's column is rejected, and a reject must show its values.
        wanted = set(self.target_columns)
        may_lack_columns = wanted and (self._source.rename or not wanted.issubset(self._columns))
        if not self.may_give_cells or may_lack_columns or self._engine.dialect.driver != "psycopg":
            return None
        from chainflow.steps.chunk.readers.sql.text_pages import text_pages_for

        return text_pages_for(self._driver, self._columns, self._types, self._key_indexes)

    def _text_page(self, pages: "TextPages", last: Key | None, size: int) -> "TextPage | None":
        with self._transaction():
            return pages.read(self._queries.page(last, size + 1), size, self._fetch)

    def _checked_rows(self, last: Key | None, size: int) -> _Rows:
        """Read the next chunk, and make sure that the one after it can start from its last key."""
        for _ in range(_READS_OF_A_CHUNK):
            # One row more, to see a key that repeats across the end of the chunk.
            with self._explaining_unreadable_keys(), self._transaction():
                rows, keys = self._page(last, size + 1)
                if last or len(rows) >= size:
                    self._check_types_once()
                self._checks.check_unique(keys)
                if len(rows) < size:
                    return rows
                end = [_decode_key(*_encode_key(value)) for value in keys[size - 1]]
                if self._is_whole_range(keys[:size], last, end):
                    return rows[:size]
        with self._transaction():
            raise self._checks.explain_mismatch(end)

    def _page(self, last: Key | None, limit: int) -> tuple[_Rows, _Rows]:
        """Fetch the rows after the key `last`, and return them with their keys."""
        # MariaDB rounds a FLOAT to 6 digits when it sends it, so each is fetched as a DOUBLE too.
        floats = [n for n, code in enumerate(self._types) if self._dialect in MYSQL and code == MYSQL_FLOAT]
        doubles = [sa.column(self._columns[n]).op("+")(sa.literal_column("0e0")) for n in floats]
        while True:
            rows = self._fetch_tuples(self._queries.page(last, limit).add_columns(*doubles))
            if self._dialect in MYSQL:
                rows = with_time_text(rows, self._types)
            columns = [list(map(itemgetter(index), rows)) for index in self._key_indexes]
            if not (self._dialect in MYSQL and self._raise_sort_length(columns)):
                rows = [_with_whole_floats(row, floats) for row in rows] if floats else rows
                return rows, list(zip(*columns, strict=True))

    def _raise_sort_length(self, columns: Sequence[Sequence[Any]]) -> bool:
        """Make MariaDB sort by the whole of these values. Return whether its limit had to be raised."""
        lengths = (len(value) for column in columns for value in column if isinstance(value, str | bytes))
        needed = min(max(lengths, default=0) * _SORT_BYTES_A_CHARACTER, _MOST_SORT_BYTES)
        if needed <= self._sort_bytes:
            return False
        self._sort_bytes = min(2 * needed, _MOST_SORT_BYTES)
        buffer = self._sort_bytes * len(columns) * _SORT_BUFFER_IN_KEYS
        assert self._connection
        self._connection.exec_driver_sql(
            f"SET SESSION max_sort_length = {self._sort_bytes},"
            f" sort_buffer_size = CAST(GREATEST(@@sort_buffer_size, {buffer}) AS UNSIGNED)"
        )
        return True

    def _check_types_once(self) -> None:
        if not self._are_types_checked:
            self._checks.check_types()
            self._are_types_checked = True

    def _is_whole_range(self, keys: _Rows, last: Key | None, end: Key) -> bool:
        try:
            return self._checks.is_whole_range(keys, last, end)
        except (sa.exc.DataError, sa.exc.ProgrammingError, sa.exc.NotSupportedError) as error:
            if error.connection_invalidated:
                raise
            raise self._checks.explain_error(end, error) from None

    @contextmanager
    def _explaining_unreadable_keys(self) -> Iterator[None]:
        """Name the key's column if the driver could not read it, since the driver's own error names none."""
        try:
            yield
        except (sa.exc.DataError, self._engine.dialect.loaded_dbapi.DataError):
            with self._transaction():
                self._check_types_once()
            raise

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        assert self._connection
        with _raising_connection_errors(), self._connection.begin():
            yield

    def _fetch(self, query: Query) -> Sequence[Sequence[Any]]:
        assert self._connection
        return self._connection.execute(query).all()

    def _fetch_tuples(self, query: Query) -> _Rows:
        if self._engine.dialect.driver != "psycopg":
            return list(map(tuple, self._fetch(query)))
        assert self._connection
        # The driver holds the whole result by now, and SQLAlchemy would only wrap each row.
        with self._connection.execute(query) as result:
            return list(result.cursor.fetchall())

    def _relation(self) -> tuple[sa.FromClause, bool]:
        """Return what to select from, and whether it already keeps to the part's range."""
        if self._source.traits.subject == "table":
            schema, _, name = self._source.subject.rpartition(".")
            return sa.table(name, schema=schema or None), False
        query = parser.without_semicolon(self._source.subject, self._dialect)
        named = {name for name, _ in parser.placeholders(query, self._dialect)}
        used = named.intersection(self._of_part).difference(self._params)
        values = {**self._of_part, **self._params}
        loose = used.difference(self._range) if is_range(values["partition"]) else used
        clause = bound(query, values, dialect=self._dialect)
        clause = clause.bindparams(*(untyped(values[name], name) for name in loose))
        return clause.columns().subquery("source"), not used.isdisjoint(self._range)

    def _describe(self, rows: sa.FromClause) -> tuple[tuple[str, ...], list[Any]]:
        """Return the names of the columns, and the driver's codes for their types."""
        assert self._connection
        with self._connection.execute(sa.select(sa.text("*")).select_from(rows).where(sa.false())) as result:
            names = tuple(map(str, result.keys()))
            types = [column[1] for column in result.cursor.description]
        # SQLite tells the second `id` from the first by calling it `id:1`.
        if repeated := [name for name in names if names.count(name) > 1 or f"{name}:1" in names]:
            raise StepFailed(f"the query has two columns called '{repeated[0]}'. Rename one with AS.")
        return names, types

    def _index_of(self, name: str) -> int:
        for index, column in enumerate(self._columns):
            if column.lower() == name.lower():
                return index
        raise StepFailed(
            f"the key '{name}' is not a column of {self._name}. {suggest(name, self._columns, 'columns')}"
        )


def _keep_json_text(connection: sa.Connection) -> None:
    """Make a PostgreSQL connection return JSON unparsed."""
    if connection.dialect.driver != "psycopg":
        return
    from psycopg.types.string import TextLoader

    class JsonTextLoader(TextLoader):
        def load(self, data: Any) -> Any:
            text = super().load(data)
            return JsonText(text if isinstance(text, str) else text.decode())

    driver: Any = connection.connection.driver_connection
    for name in ("json", "jsonb"):
        driver.adapters.register_loader(name, JsonTextLoader)


def _with_whole_floats(row: tuple[Any, ...], floats: Sequence[int]) -> tuple[Any, ...]:
    """Replace each FLOAT with the shortest number that stands for the DOUBLE at the row's end."""
    values = list(row[: -len(floats)])
    for index, double in zip(floats, row[-len(floats) :], strict=True):
        for digits in range(6, 10) if double else ():
            values[index] = float(f"{double:.{digits}g}")
            with suppress(OverflowError):
                if struct.pack("f", values[index]) == struct.pack("f", double):
                    break
    return tuple(values)


@contextmanager
def _raising_connection_errors() -> Iterator[None]:
    """Raise ConnectionError, which is retried, however the driver reports a lost connection."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        if error.connection_invalidated:
            raise ConnectionError(f"the reader lost its connection: {error.orig}") from error
        raise


def _encode_key(value: Any) -> tuple[str, Any]:
    """Return a key's value for a checkpoint: the name of its type, and a JSON number or text."""
    if isinstance(value, bytes | bytearray):
        return "bytes", value.hex()
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return type(value).__name__, value if is_number else str(value)


def _decode_key(kind: str, value: Any) -> Any:
    """Undo `_encode_key`. A value of any other type stays text, which the database reads by its column's type."""
    return _FROM_TEXT[kind](value) if kind in _FROM_TEXT else value


def _parse_timedelta(text: str) -> timedelta:
    """Parse what str() makes of a timedelta, such as `-1 day, 23:30:00.500000`."""
    days, _, clock = text.rpartition(", ")
    hours, minutes, seconds = map(float, clock.split(":"))
    return timedelta(days=int(days.split()[0]) if days else 0, hours=hours, minutes=minutes, seconds=seconds)


_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "timedelta": _parse_timedelta,
    "float": float,
    "Decimal": Decimal,
    "UUID": UUID,
    "bytes": bytes.fromhex,
}
