"""Compare a key with values in the form that each database serves from an index, and split a key into ranges."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from math import isfinite
from operator import eq, ge, gt, le, lt
from typing import Any

import sqlalchemy as sa

from chainflow.protocols.errors import StepFailed
from chainflow.protocols.sqlite_version import check_sqlite_version

Condition = sa.ColumnElement[bool]
Columns = Sequence[sa.ColumnElement[Any]]

MYSQL = ("mysql", "mariadb")
# Oracle and SQL Server lack (a, b) > (x, y), and MariaDB reads the index from its start for it.
_WITH_ROW_COMPARISON = ("postgresql", "sqlite")
# Without a snapshot, a row that comes or goes between the counts looks like a fault of the key.
_TRIES_AT_COUNTING = 3


class _AsGiven(sa.types.UserDefinedType[Any]):
    cache_ok = True


def untyped(value: Any, name: str | None = None) -> sa.BindParameter[Any]:
    """Bind a value without a cast, so that the database gives it the type of the column that it meets."""
    # PostgreSQL cannot do that for a bound NULL.
    return sa.bindparam(name, value, type_=_AsGiven(), literal_execute=value is None)


def key_parameter(value: Any, dialect: str) -> sa.BindParameter[Any]:
    """Bind a value that was read from a column so that it equals that column again."""
    if dialect == "postgresql" and isinstance(value, float):
        # The driver would send a double, which a `real` of the same digits does not equal.
        return untyped(repr(value))
    if dialect in MYSQL and isinstance(value, timedelta):
        return untyped(time_text(value))
    if dialect == "oracle" and isinstance(value, datetime) and value.microsecond:
        # The driver binds a DATE, which has no fraction. Whole seconds stay one, to use a DATE column's index.
        return sa.bindparam(None, value, type_=sa.TIMESTAMP())
    return untyped(value)


def time_text(value: timedelta) -> str:
    """Write a duration as MariaDB writes a TIME, such as -26:30:00."""
    seconds, fraction = divmod(abs(value) // timedelta(microseconds=1), 10**6)
    sign = "-" if value < timedelta(0) else ""
    text = f"{sign}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{text}.{fraction:06}" if fraction else text


def after(key: Columns, values: Columns, dialect: str) -> Condition:
    return _compared(key, values, dialect, gt, gt, ge)


def up_to(key: Columns, values: Columns, dialect: str) -> Condition:
    return _compared(key, values, dialect, le, lt, le)


def equal(key: Columns, values: Columns) -> Condition:
    return sa.and_(*map(eq, key, values))


def _compared(key: Columns, values: Columns, dialect: str, wanted: Any, strict: Any, loose: Any) -> Condition:
    if len(key) > 1 and dialect in _WITH_ROW_COMPARISON:
        return sa.and_(wanted(sa.tuple_(*key), sa.tuple_(*values)))
    condition: Condition = wanted(key[-1], values[-1])
    for column, value in reversed(list(zip(key[:-1], values[:-1], strict=True))):
        condition = sa.or_(strict(column, value), sa.and_(column == value, condition))
    # The first column's bound is redundant, but shows a planner where to enter the index.
    return sa.and_(loose(key[0], values[0]), condition) if len(key) > 1 else condition


def in_range(column: sa.ColumnElement[Any], low: Any, high: Any) -> list[Condition]:
    """Return the conditions for low <= column < high, where None is an open end."""
    return [compare(column, untyped(end)) for compare, end in ((ge, low), (lt, high)) if end is not None]


def is_null(column: sa.ColumnElement[Any], dialect: str) -> Condition:
    # To MariaDB, the date 0000-00-00 IS NULL too.
    return column.bool_op("<=>")(sa.null()) if dialect in MYSQL else column.is_(None)


def with_snapshots(engine: sa.Engine) -> sa.Engine:
    """Make the queries of one transaction see the same rows, as SQLite's always do."""
    if engine.dialect.name in ("postgresql", *MYSQL):
        return engine.execution_options(isolation_level="REPEATABLE READ")
    return engine


def split_into_ranges(
    connection: sa.Connection, table: str, column: str, parts: int
) -> list[tuple[Any, Any]]:
    """Return the ends of at most `parts` ranges of a column, which hold about as many rows each."""
    if connection.dialect.name == "sqlite":
        check_sqlite_version("splitting a table into ranges")
    schema, _, name = table.rpartition(".")
    key = sa.table(name, sa.column(column), schema=schema or None).c[column]
    if connection.execute(sa.select(key).where(is_null(key, connection.dialect.name)).limit(1)).first():
        raise StepFailed(f"{table}.{column} has NULLs, which no range would hold.")
    ranges = list(pairwise([None, *_bounds(connection, key, parts), None]))

    def count(low: Any, high: Any) -> int:
        return connection.execute(sa.select(sa.func.count(key)).where(*in_range(key, low, high))).scalar_one()

    # The rows of each range are counted as its part will select them, and must add up.
    for _ in range(_TRIES_AT_COUNTING):
        if (total := count(None, None)) == (covered := sum(count(*each) for each in ranges)):
            return ranges
    raise StepFailed(
        f"cannot split {table} by {column}: the ranges would hold {covered:,} rows, but there are"
        f" {total:,}. As the ends of ranges, its values do not compare as they sort, as happens with an ENUM."
        " Split by another column, or by a view that has a CAST of this one to a number or to text."
    )


def _bounds(connection: sa.Connection, key: sa.ColumnElement[Any], parts: int) -> list[Any]:
    """Find where each range but the first begins, as the parts will get it from the stored plan."""
    dialect = connection.dialect.name
    tiles = sa.select(key.label("k"), sa.func.ntile(parts).over(order_by=key).label("tile"))
    tiled = tiles.where(key.is_not(None)).subquery()
    # PostgreSQL has no min() of a uuid, a boolean or a bytea.
    first = sa.func.percentile_disc(sa.literal_column("0")).within_group(tiled.c.k)
    lowest = first if dialect == "postgresql" else sa.func.min(tiled.c.k)
    query = sa.select(lowest).group_by(tiled.c.tile).order_by(tiled.c.tile)
    lows = list(dict.fromkeys(_as_json(low, dialect) for low in connection.scalars(query)))
    # JSON has no infinity or NaN. Without that bound, two ranges become one.
    return [low for low in lows[1:] if not isinstance(low, float) or isfinite(low)]


def _as_json(value: Any, dialect: str) -> Any:
    match value:
        case int() | float() | str():
            return value
        case date() | time():
            return value.isoformat()
        case bytes():
            return value.hex()
        case timedelta() if dialect in MYSQL:
            return time_text(value)
    return str(value)
