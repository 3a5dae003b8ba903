"""Insert into a table through SQLAlchemy alone, as for Oracle and SQL Server."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import NoSuchTableError
from sqlalchemy.types import TypeEngine

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.checkpoints.dialects.generic import GenericChunkSession
from chainflow.steps.chunk.interfaces import StepResources, Writer
from chainflow.steps.chunk.items import Items
from chainflow.steps.chunk.options import WriterOptions
from chainflow.steps.chunk.writers.columns.matching import TableColumns, missing_table
from chainflow.steps.chunk.writers.columns.standard import StandardColumn

# The first that fits counts.
_STANDARD_TYPES: dict[type[TypeEngine[Any]], str] = {
    sa.Boolean: "boolean",
    sa.REAL: "real",
    sa.Float: "double precision",
    sa.Integer: "integer",
    sa.Numeric: "numeric",
    sa.DateTime: "timestamp",
    sa.Date: "date",
    sa.Time: "time",
    sa.String: "text",
    sa.JSON: "json",
}
# The digits of a second that a type keeps, where SQLAlchemy gives it no precision.
_DIGITS_OF_A_SECOND = {"oracle DATE": 0, "mssql SMALLDATETIME": 0, "mssql DATETIME": 2}


class GenericTableWriter(Writer):
    """Inserts in the checkpoint's transaction."""

    def __init__(self, target: WriterOptions, resources: StepResources, session: GenericChunkSession) -> None:
        super().__init__(target, resources)
        database = session.engine.dialect.name
        if target.upsert_on:
            raise StepFailed(
                f"'upsert_on' is for SQLite, PostgreSQL, MariaDB and MySQL, but '{session.name}' is {database}."
                " Use a 'sql' writer with a MERGE."
            )
        self._session = session
        try:
            table, types = self._find_table()
        finally:
            session.rollback()
        self._insert = insert_into(table, types)
        columns = [standard_column(name, each, database) for name, each in types.items()]
        self._columns = TableColumns(target, columns, resources.parser)
        self.column_names = self._columns.names

    def write(self, items: Items) -> None:
        if not items:
            return
        groups = self._columns.rows_of(items)
        with self._session.atomic():
            for columns, values in groups:
                names = [column.name for column in columns]
                rows = [dict(zip(names, row, strict=True)) for row in zip(*values, strict=True)]
                self._session.transaction().execute(self._insert, rows)

    def _find_table(self) -> tuple[str, dict[str, TypeEngine[Any]]]:
        subject, inspector = self._target.subject, sa.inspect(self._session.transaction())
        for spelling in (subject, subject.lower()):
            schema, _, name = spelling.rpartition(".")
            try:
                return spelling, {
                    each["name"]: each["type"] for each in inspector.get_columns(name, schema or None)
                }
            except NoSuchTableError:
                continue
        raise missing_table(self._session.name, subject, inspector.get_table_names())


def insert_into(table: str, types: Mapping[str, TypeEngine[Any]]) -> sa.Insert:
    """Return the INSERT, which takes its columns from the rows that it is given."""
    schema, _, name = table.rpartition(".")
    # A driver needs the type to keep a fraction of a second, or long text. JSON and UUIDs are text by now.
    columns = (sa.column(n, None if isinstance(t, sa.JSON | sa.Uuid) else t) for n, t in types.items())
    return sa.table(name, *columns, schema=schema or None).insert()


def standard_column(name: str, given: TypeEngine[Any], database: str) -> StandardColumn:
    like = next((like for kind, like in _STANDARD_TYPES.items() if isinstance(given, kind)), "other")
    scale = getattr(given, "scale", None) if like == "numeric" else None
    if like.startswith("time"):
        like += " with time zone" if getattr(given, "timezone", False) else " without time zone"
        digits = _DIGITS_OF_A_SECOND.get(
            f"{database} {type(given).__name__}", getattr(given, "precision", None)
        )
        scale = None if digits is None else min(digits, 6)
    return StandardColumn.like(name, like, scale, database)
