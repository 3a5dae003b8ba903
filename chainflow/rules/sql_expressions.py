"""The values of the SQL form, as data. A test is an expression too: its value is a truth."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction

# None is NULL. Times are on the wall clock of the run's zone, as Oracle's dates are.
Value = str | bool | Fraction | datetime | timedelta | None

ATTRIBUTES = ("state", "completed", "error_code", "exit_status", "start_date", "end_date", "duration")


@dataclass(frozen=True, slots=True)
class SqlLiteral:
    value: Value


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str


@dataclass(frozen=True, slots=True)
class Attribute:
    step: str
    name: str


@dataclass(frozen=True, slots=True)
class Sysdate:
    """SYSDATE and its synonyms."""


@dataclass(frozen=True, slots=True)
class Subquery:
    """`sql` is for the user's database, with a plain `:name` for each of `binds`.

    `rows` is how many rows settle the test: 1 for EXISTS, 2 for a single value, None (all) for IN.
    """

    sql: str
    binds: tuple[tuple[str, Parameter | Attribute], ...] = ()
    rows: int | None = None


@dataclass(frozen=True, slots=True)
class SqlCall:
    """An operator or a function, by its name in upper case."""

    name: str
    arguments: tuple["Expression", ...]


Expression = SqlLiteral | Parameter | Attribute | Sysdate | Subquery | SqlCall


def walk(expression: Expression) -> Iterator[Expression]:
    yield expression
    if isinstance(expression, SqlCall):
        for argument in expression.arguments:
            yield from walk(argument)
    elif isinstance(expression, Subquery):
        yield from (source for _, source in expression.binds)
