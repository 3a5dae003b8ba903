"""Speed up the statements that run for every step. On SQLite, SQLAlchemy's overhead exceeds their own cost."""

from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter
from types import NoneType
from typing import Any, NamedTuple

from sqlalchemy import Boolean, Connection, Insert, Update
from sqlalchemy.sql.compiler import SQLCompiler

from chainflow.store.backends.sqlite import run_bare


class PreparedStatement:
    """A statement that SQLAlchemy compiles once, and that is then handed straight to the driver."""

    def __init__(
        self, statement: Insert | Update, columns: Sequence[str], **sources: str | Callable[[Any], Any]
    ) -> None:
        """Write `columns`. A parameter comes from a record's attribute of the same name, unless `sources` has it."""
        self._statement = statement
        self._columns = columns
        self._sources = {column: column for column in columns} | sources
        self._getters = {
            name: attrgetter(s) if isinstance(s, str) else s for name, s in self._sources.items()
        }
        self._for_sqlite: _SqliteStatement | None = None

    def run(self, tx: Connection, records: Collection[object]) -> int:
        """Execute the statement for each record, and return how many rows it changed."""
        if not records:
            return 0
        if tx.dialect.name != "sqlite":
            values = [{name: get(record) for name, get in self._getters.items()} for record in records]
            return tx.execute(self._statement, values).rowcount
        if self._for_sqlite is None:
            compiled = self._statement.compile(dialect=tx.dialect, column_keys=list(self._columns))
            self._for_sqlite = _SqliteStatement(compiled, self._sources)
        return run_bare(tx, map(self._for_sqlite.bind, records))


class _Variant(NamedTuple):
    """This is a statement for the records that have None in the same places."""

    sql: str
    # Which of a record's values are its parameters, and which of those must be converted.
    parameters: list[int]
    converters: list[tuple[int, Callable[[Any], Any]]]


class _SqliteStatement:
    """This writes NULL into the SQL in place of a parameter. Most are None, which sqlite3 is slowest to bind."""

    def __init__(self, compiled: SQLCompiler, sources: Mapping[str, str | Callable[[Any], Any]]) -> None:
        names, dialect = compiled.positiontup or [], compiled.dialect
        attributes = {name: source for name in names if isinstance(source := sources[name], str)}
        computed = {name: source for name in names if not isinstance(source := sources[name], str)}
        # One call fetches all the plain attributes, which is several times as quick as a call for each.
        # The names must be plain `str`, not SQLAlchemy's subclass, or Python does not cache their lookup.
        self._attributes_of = attrgetter(*map(str, attributes.values()))
        self._computations = list(computed.values())
        fetched = [*attributes, *computed]
        self._indexes = [fetched.index(name) for name in names]
        self._converters = [
            int if isinstance(kind, Boolean) else kind.dialect_impl(dialect).bind_processor(dialect)
            for kind in (compiled.binds[name].type for name in fetched)
        ]
        self._pieces = str(compiled).split("?")
        self._variants: dict[tuple[type, ...], _Variant] = {}

    def bind(self, record: object) -> tuple[str, list[Any]]:
        values = list(self._attributes_of(record))
        for compute in self._computations:
            values.append(compute(record))
        types = tuple(map(type, values))
        sql, parameters, converters = self._variants.get(types) or self._add_variant(types)
        for index, convert in converters:
            values[index] = convert(values[index])
        return sql, [values[index] for index in parameters]

    def _add_variant(self, types: tuple[type, ...]) -> _Variant:
        present = {index for index, kind in enumerate(types) if kind is not NoneType}
        marks = ["?" if index in present else "NULL" for index in self._indexes]
        self._variants[types] = _Variant(
            "".join(piece + mark for piece, mark in zip(self._pieces, [*marks, ""], strict=True)),
            [index for index in self._indexes if index in present],
            [(index, convert) for index in present if (convert := self._converters[index])],
        )
        return self._variants[types]
