"""Speed up the statements that run for every step. On SQLite, SQLAlchemy's overhead exceeds their own cost."""

from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import Any

from sqlalchemy import Boolean, Connection, Dialect, Insert, Update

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
        self._compiled: tuple[str, Callable[[object], Sequence[Any]]] | None = None

    def run(self, tx: Connection, records: Collection[object]) -> int:
        """Execute the statement for each record, and return how many rows it changed."""
        if not records:
            return 0
        if tx.dialect.name != "sqlite":
            values = [{name: get(record) for name, get in self._getters.items()} for record in records]
            return tx.execute(self._statement, values).rowcount
        sql, values_of = self._compiled = self._compiled or self._compile(tx.dialect)
        return run_bare(tx, sql, map(values_of, records))

    def _compile(self, dialect: Dialect) -> tuple[str, Callable[[object], Sequence[Any]]]:
        compiled = self._statement.compile(dialect=dialect, column_keys=list(self._columns))
        names = compiled.positiontup or []
        sources = [self._sources[name] for name in names]
        # One call fetches all the plain attributes, which is several times as quick as a call for each.
        attributes_of = attrgetter(*(source for source in sources if isinstance(source, str)))
        computed = [(index, source) for index, source in enumerate(sources) if not isinstance(source, str)]
        types = (compiled.binds[name].type.dialect_impl(dialect) for name in names)
        converters = [
            (index, convert)
            for index, kind in enumerate(types)
            if not isinstance(kind, Boolean) and (convert := kind.bind_processor(dialect))
        ]

        def values_of(record: object) -> list[Any]:
            values = list(attributes_of(record))
            for index, compute in computed:
                values.insert(index, compute(record))
            for index, convert in converters:
                if values[index] is not None:
                    values[index] = convert(values[index])
            return values

        return str(compiled), values_of
