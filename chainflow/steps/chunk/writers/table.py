"""Write to a table in SQLite or PostgreSQL."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from chainflow.steps.chunk.checkpoints.dialects.postgresql import CHECK_DEFERRED_CONSTRAINTS
from chainflow.steps.chunk.interfaces import StepResources, Writer
from chainflow.steps.chunk.items import Items
from chainflow.steps.chunk.options import WriterOptions
from chainflow.steps.chunk.writers.columns.base import TargetColumn
from chainflow.steps.chunk.writers.columns.matching import TableColumns, group_by_columns, missing_table
from chainflow.steps.chunk.writers.columns.postgresql import PostgresqlColumn
from chainflow.steps.chunk.writers.columns.sqlite import SqliteColumn
from chainflow.steps.chunk.writers.postgresql.bulk import BulkLoader, BulkRows, PreparedCopy

# To a statement. SQLite writes many rows in one faster than each in its own.
_SQLITE_ROWS, _SQLITE_PARAMETERS = 50, 999
_SQLITE_COLUMNS = "SELECT name, type FROM pragma_table_info(?, ?)"
_SQLITE_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table'"
# The third column is the scale. That of a numeric is the last 11 bits of its modifier, with a sign.
_POSTGRESQL_COLUMNS = """
    SELECT attname, declared, CASE
        WHEN declared IN ('money', 'money[]') THEN scale(0::money::numeric)
        WHEN declared IN ('numeric', 'numeric[]') AND modifier >= 0 THEN (((modifier - 4) & 2047) # 1024) - 1024
        WHEN starts_with(declared, 'time') AND modifier >= 0 THEN modifier END
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid,
        format_type(coalesce(nullif(typbasetype, 0), atttypid), NULL) AS declared,
        greatest(atttypmod, typtypmod) AS modifier
    WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_POSTGRESQL_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = ANY(current_schemas(false))"

# A statement, and the parameters for each time that it is run.
_Call = tuple[str, list[list[Any]]]


@dataclass(frozen=True)
class _Insert:
    """The INSERT statement for rows with one set of columns."""

    # Each of the statement's columns, by its place in a row.
    columns: dict[int, TargetColumn]
    head: str
    placeholders: str
    tail: str

    def bulk_rows(self, values: Sequence[list[Any]]) -> BulkRows:
        return BulkRows(list(self.columns.values()), values, self.tail)

    def calls(self, cells: list[Any], rows_at_once: int) -> Iterator[_Call]:
        """Yield statements and their parameters for rows laid end to end. Leftover rows go one at a time."""
        start = 0
        for count in dict.fromkeys((rows_at_once, 1)):
            step = count * len(self.columns)
            if groups := [cells[at : at + step] for at in range(start, len(cells) - step + 1, step)]:
                yield f"{self.head} {', '.join([self.placeholders] * count)} {self.tail}", groups
                start += step * len(groups)


class TableWriter(Writer):
    """Inserts or upserts in the checkpoint's transaction, so that rows and checkpoint commit together."""

    def __init__(self, target: WriterOptions, resources: StepResources) -> None:
        super().__init__(target, resources)
        self._session = resources.session
        self._inserts: dict[tuple[str, ...], _Insert] = {}
        self._table, columns = self._find_table()
        self._columns = TableColumns(target, columns, resources.parser)
        self.column_names, self._key = self._columns.names, self._columns.key
        self._bulk = None if self._session.is_sqlite else BulkLoader(resources, self._table, self._key)
        self._writes_of_chunk = 0
        self._prepared: tuple[Items | None, PreparedCopy | None] = None, None

    def prepare(self, items: Items) -> None:
        if self._bulk and items.columns and (insert := self._inserts.get(items.columns)):
            convert = partial(self._columns.convert, insert.columns, items.all_text)
            self._prepared = items, self._bulk.prepare(insert.bulk_rows(items.by_column()), convert)

    def begin(self, position: Any) -> None:
        self._was_last_chunk_clean, self._writes_of_chunk = self._writes_of_chunk <= 1, 0

    def write(self, items: Items) -> None:
        if not items:
            return
        self._writes_of_chunk += 1
        given = list(group_by_columns(items))
        if len(given) == 1 and self._stream(items, *given[0]):
            return
        groups = []
        for names, columns in given:
            insert = self._insert_for(names)
            groups.append((insert, self._columns.convert(insert.columns, items.all_text, columns)))
        with self._session.atomic():
            for insert, values in groups:
                one_by_one = partial(self._execute, insert)
                if self._bulk:
                    self._bulk.write(insert.bulk_rows(values), one_by_one)
                else:
                    one_by_one(values)
            if not self._session.is_sqlite:
                self._session.execute(CHECK_DEFERRED_CONSTRAINTS)

    def _find_table(self) -> tuple[str, list[TargetColumn]]:
        session, subject = self._session, self._target.subject
        column_class = SqliteColumn if session.is_sqlite else PostgresqlColumn
        try:
            for spelling in (subject, subject.lower()):
                schema, _, name = spelling.rpartition(".")
                table = ".".join(session.quoted(part) for part in (schema, name) if part)
                if session.is_sqlite:
                    found = session.execute(_SQLITE_COLUMNS, name, schema or "main")
                else:
                    found = session.execute(_POSTGRESQL_COLUMNS, table.replace("%%", "%"))
                if columns := [column_class.from_declaration(*row) for row in found.fetchall()]:
                    return table, columns
            tables = session.execute(_SQLITE_TABLES if session.is_sqlite else _POSTGRESQL_TABLES).fetchall()
        finally:
            session.rollback()
        raise missing_table(session.name, subject, (name for (name,) in tables))

    def _build_insert(self, names: tuple[str, ...]) -> _Insert:
        columns = self._columns.match(names)
        quoted = [self._session.quoted(column.name) for column in columns.values()]
        tail = ""
        if key := [self._session.quoted(column.name) for column in self._key]:
            changes = ", ".join(f"{name} = excluded.{name}" for name in quoted if name not in key)
            tail = f"ON CONFLICT ({', '.join(key)}) DO " + (f"UPDATE SET {changes}" if changes else "NOTHING")
        placeholders = f"({', '.join([self._session.placeholder] * len(quoted))})"
        return _Insert(columns, f"INSERT INTO {self._table} ({', '.join(quoted)}) VALUES", placeholders, tail)

    def _insert_for(self, names: tuple[str, ...]) -> _Insert:
        if names not in self._inserts:
            self._inserts[names] = self._build_insert(names)
        return self._inserts[names]

    def _stream(self, items: Items, names: tuple[str, ...], values: list[list[Any]]) -> bool:
        # Among bad rows, one COPY after another would be aborted.
        if not self._bulk or self._writes_of_chunk > 1 or not self._was_last_chunk_clean:
            return False
        insert = self._insert_for(names)
        convert = partial(self._columns.convert, insert.columns, items.all_text)
        prepared_for, prepared = self._prepared
        return self._bulk.stream(
            insert.bulk_rows(values), convert, prepared if prepared_for is items else None
        )

    def _execute(self, insert: _Insert, values: Sequence[list[Any]]) -> None:
        width = len(values)
        cells: list[Any] = [None] * (width * len(values[0]))
        for place, column in enumerate(values):
            cells[place::width] = column
        # PostgreSQL refuses a statement that upserts one key twice, and its driver pipelines single rows anyway.
        at_once = min(_SQLITE_ROWS, _SQLITE_PARAMETERS // width or 1) if self._session.is_sqlite else 1
        for statement, rows in insert.calls(cells, at_once):
            self._session.execute_many(statement, rows)
