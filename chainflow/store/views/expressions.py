"""The views share these expressions."""

from typing import Any

from sqlalchemy import (
    ColumnElement,
    Float,
    Select,
    case,
    select,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


class Seconds(FunctionElement[float]):
    """This SQL function gives the seconds from one moment to another, which may be null to mean now."""

    type = Float()
    inherit_cache = True


@compiles(Seconds, "sqlite")
def _seconds_in_sqlite(element: Seconds, compiler: SQLCompiler, **options: Any) -> str:
    start, end = (compiler.process(clause, **options) for clause in element.clauses)
    return f"round((julianday(coalesce({end}, 'now')) - julianday({start})) * 86400, 3)"


@compiles(Seconds, "postgresql")
def _seconds_in_postgres(element: Seconds, compiler: SQLCompiler, **options: Any) -> str:
    start, end = (compiler.process(clause, **options) for clause in element.clauses)
    return f"round(extract(epoch FROM coalesce({end}, now()) - {start})::numeric, 3)::float8"


def labelled(**columns: Any) -> Select[*tuple[Any, ...]]:
    return select(*(column.label(name) for name, column in columns.items()))


def flag(condition: Any) -> ColumnElement[str]:
    return case((condition, "TRUE"), else_="FALSE")
