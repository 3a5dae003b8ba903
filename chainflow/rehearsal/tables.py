"""Read the rehearsal's tables, a batch of rows at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, inspect, select, table, text
from sqlalchemy.exc import DBAPIError

from chainflow.connections.databases import engine_for
from chainflow.protocols.errors import ChainflowError

_BATCH_ROWS = 2000
# A chunk step's bookkeeping differs at every try.
_BOOKKEEPING_TABLES = ("chainflow_checkpoints", "chainflow_rejects")


class TableName(NamedTuple):
    schema: str | None
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


class TableReader:
    """A reader lists and reads the tables of one database, without the ignored columns."""

    def __init__(self, connection: Connection, ignored_columns: frozenset[str]) -> None:
        self._connection = connection
        self._ignored = ignored_columns
        self._inspector = inspect(connection)

    def tables(self, *, with_views: bool = False) -> list[TableName]:
        default_schema = self._inspector.default_schema_name
        is_postgres = self._connection.dialect.name == "postgresql"
        schemas = self._inspector.get_schema_names() if is_postgres else [default_schema]
        return [
            TableName(None if schema == default_schema else schema, name)
            for schema in schemas
            for name in (
                *self._inspector.get_table_names(schema),
                *(self._views(schema) if with_views else ()),
            )
            if schema != "information_schema" and name not in _BOOKKEEPING_TABLES
        ]

    def find(self, wanted: str) -> TableName | None:
        default_schema = self._inspector.default_schema_name
        for each in self.tables(with_views=True):
            if wanted.casefold() in (
                str(each).casefold(),
                f"{each.schema or default_schema}.{each.name}".casefold(),
            ):
                return each
        return None

    def key_of(self, name: TableName) -> list[str]:
        """Return the columns of the primary key, or none if there is no key or part of it is ignored."""
        key = self._inspector.get_pk_constraint(name.name, name.schema)["constrained_columns"]
        return key if self._ignored.isdisjoint(map(str.casefold, key)) else []

    def batches(self, name: TableName) -> Iterator[dict[str, Sequence[Any]]]:
        """Yield the table's rows in batches, each as its values by column."""
        query = select(text("*")).select_from(table(name.name, schema=name.schema))
        with self._connection.execute(query, execution_options={"yield_per": _BATCH_ROWS}) as result:
            for rows in result.partitions(_BATCH_ROWS):
                columns = zip(result.keys(), zip(*rows, strict=True), strict=True)
                yield {name: values for name, values in columns if name.casefold() not in self._ignored}

    def _views(self, schema: str | None) -> Iterator[str]:
        yield from self._inspector.get_view_names(schema)
        with suppress(NotImplementedError):
            yield from self._inspector.get_materialized_view_names(schema)


@dataclass(frozen=True)
class Databases:
    """This opens the rehearsal's connections by name."""

    urls: Mapping[str, str]
    root: Path
    ignored_columns: frozenset[str]

    @contextmanager
    def open(self, name: str) -> Iterator[TableReader]:
        try:
            with engine_for(name, self.urls, self.root).connect() as connection:
                yield TableReader(connection, self.ignored_columns)
        except DBAPIError as error:
            raise ChainflowError(f"cannot read the rehearsal's '{name}': {str(error.orig).strip()}") from None
