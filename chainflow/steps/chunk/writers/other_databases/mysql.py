"""Write to a table in MariaDB or MySQL."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.checkpoints.dialects.mysql import MysqlChunkSession
from chainflow.steps.chunk.errors import mysql_code
from chainflow.steps.chunk.interfaces import StepResources, Writer
from chainflow.steps.chunk.items import Items
from chainflow.steps.chunk.options import WriterOptions
from chainflow.steps.chunk.writers.columns.matching import TableColumns, TableRows, missing_table
from chainflow.steps.chunk.writers.columns.standard import FLAG, LOCAL_TIMESTAMP, StandardColumn

# Well below the smallest `max_allowed_packet` that is a default, at four bytes for a character.
_STATEMENT_LENGTH = 250_000
_DUPLICATE_KEY, _UNKNOWN_DATABASE, _UNKNOWN_TABLE = 1062, 1049, 1146
_DECLARATION = re.compile(r"(\w+)(?:\((\d+)(?:,(\d+))?\))?")
_STANDARD_TYPES = {
    **dict.fromkeys(("char", "varchar", "tinytext", "text", "mediumtext", "longtext", "enum", "set"), "text"),
    **dict.fromkeys(("bit", "year"), "integer"),
    **dict.fromkeys(("datetime", "timestamp"), "timestamp without time zone"),
    "time": "time without time zone",
    "float": "real",
}
_IS_IN_UTC = "SELECT IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone) IN ('UTC', '+00:00')"


class MysqlTableWriter(Writer):
    """Inserts or upserts in the checkpoint's transaction, many rows to a statement."""

    def __init__(self, target: WriterOptions, resources: StepResources, session: MysqlChunkSession) -> None:
        super().__init__(target, resources)
        self._session = session
        try:
            self._table, described = self._find_table()
            is_in_utc = bool(session.execute(_IS_IN_UTC).fetchone()[0])
            columns = [_column(name, declared, is_in_utc) for name, declared, *_ in described]
            self._columns = TableColumns(target, columns, resources.parser)
            self._key = [column.name for column in self._columns.key]
            self._other_keys = self._other_unique_keys() if self._key else []
        finally:
            session.rollback()
        self._generated = {row[0] for row in described if "auto_increment" in row[5]}
        self.column_names = self._columns.names

    def write(self, items: Items) -> None:
        if not items:
            return
        groups = self._columns.rows_of(items)
        with self._session.atomic():
            for rows in groups:
                # ON DUPLICATE KEY would update whichever row it meets, by any of the unique keys.
                fresh = self._generated.difference(column.name for column in rows.columns)
                if any(fresh.isdisjoint(key) for key in self._other_keys):
                    self._upsert_singly(rows)
                else:
                    self._insert(rows)

    def _insert(self, rows: TableRows) -> None:
        names = [self._session.quoted(column.name) for column in rows.columns]
        head, tail = self._insert_head(names) % (), ""
        if self._key:
            changed = [name for name in names if name not in map(self._session.quoted, self._key)]
            changes = [f"{name} = VALUES({name})" for name in changed] or [f"{names[0]} = {names[0]}"]
            tail = f" ON DUPLICATE KEY UPDATE {', '.join(changes)}" % ()
        placeholders, with_values = _placeholders(names), self._session.cursor().mogrify
        for some in _joined(with_values(placeholders, row) for row in zip(*rows.values, strict=True)):
            self._session.write(head + some + tail)

    def _upsert_singly(self, rows: TableRows) -> None:
        names = [self._session.quoted(column.name) for column in rows.columns]
        key = [place for place, column in enumerate(rows.columns) if column.name in self._key]
        others = [place for place in range(len(names)) if place not in key]
        changes = [f"{names[place]} = %s" for place in others] or [f"{names[0]} = {names[0]}"]
        matches = (f"{names[place]} = %s" for place in key)
        update = f"UPDATE {self._table} SET {', '.join(changes)} WHERE {' AND '.join(matches)}"
        insert = self._insert_head(names) + _placeholders(names)
        for row in zip(*rows.values, strict=True):
            to_update = [row[place] for place in (*others, *key)]
            if self._session.write(update, to_update):
                continue
            try:
                self._session.write(insert, row)
            except Exception as error:
                # Another part may have inserted the row since.
                if mysql_code(error) != _DUPLICATE_KEY or not self._session.write(update, to_update):
                    raise

    def _insert_head(self, names: Sequence[str]) -> str:
        return f"INSERT INTO {self._table} ({', '.join(names)}) VALUES "

    def _find_table(self) -> tuple[str, Sequence[Any]]:
        session, subject = self._session, self._target.subject
        for spelling in (subject, subject.lower()):
            schema, _, name = spelling.rpartition(".")
            table = ".".join(session.quoted(part) for part in (schema, name) if part)
            try:
                described = self._show(f"COLUMNS FROM {table}")
            except Exception as error:
                if mysql_code(error) not in (_UNKNOWN_DATABASE, _UNKNOWN_TABLE):
                    raise
                continue
            session.check_has_transactions(schema or None, name)
            return table, described
        raise missing_table(session.name, subject, (name for (name,) in self._show("TABLES")))

    def _other_unique_keys(self) -> list[set[str | None]]:
        """Check that `upsert_on` is a unique key, and return the columns of each other one."""
        keys: defaultdict[str, set[str | None]] = defaultdict(set)
        for _, may_repeat, index, _, column, _, _, prefix, *_ in self._show(f"INDEX FROM {self._table}"):
            if not may_repeat:
                # A key on an expression, or on the beginning of a column, takes different values for one.
                keys[index].add(None if prefix else column)
        if set(self._key) not in keys.values():
            whole = [f"[{', '.join(sorted(map(str, key)))}]" for key in keys.values() if None not in key]
            raise StepFailed(
                "'upsert_on' must name the columns of the table's primary key, or of a unique index."
                f" {self._target.subject} has {' and '.join(whole) or 'none on whole columns'}."
            )
        return [key for key in keys.values() if key != set(self._key)]

    def _show(self, what: str) -> Sequence[Any]:
        cursor = self._session.cursor()
        cursor.execute(f"SHOW {what}", ())
        rows: Sequence[Any] = cursor.fetchall()
        return rows


def _column(name: str, declared: str, is_in_utc: bool) -> StandardColumn:
    found = _DECLARATION.match(declared)
    assert found, "a type has a name"
    base, length, places = found.groups()
    like, scale = _STANDARD_TYPES.get(base, base), None
    if places:
        like, scale = "numeric", int(places)
    elif like.startswith("time"):
        like, scale = LOCAL_TIMESTAMP if base == "timestamp" and not is_in_utc else like, int(length or 0)
    elif found[0] in (FLAG, "bit(1)"):
        like = FLAG
    return StandardColumn.like(name, like, scale, "mysql")


def _placeholders(names: Sequence[str]) -> str:
    return f"({', '.join(['%s'] * len(names))})"


def _joined(rows: Iterable[str]) -> Iterator[str]:
    """Join the rows with commas, into as few texts as fit a statement."""
    some: list[str] = []
    length = 0
    for row in rows:
        if some and length + len(row) > _STATEMENT_LENGTH:
            yield ",".join(some)
            some, length = [], 0
        some.append(row)
        length += len(row)
    yield ",".join(some)
