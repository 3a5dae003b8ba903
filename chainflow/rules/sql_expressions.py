"""This is the syntax tree of values in the SQL form. A test is an expression too: its value is a truth."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction

# None is NULL. Times are on the wall clock of the run's zone, as Oracle's dates are.
Value = str | bool | Fraction | datetime | timedelta | None

ATTRIBUTES = ("state", "completed", "error_code", "exit_status", "start_date", "end_date", "duration")


@dataclass(frozen=True, slots=True)
class SqlLiteral:
    """A literal is a value that is written in the rule."""

    value: Value


@dataclass(frozen=True, slots=True)
class Parameter:
    """This is `:name`, a parameter of the run."""

    name: str


@dataclass(frozen=True, slots=True)
class Attribute:
    """This is `:step.name`, one of a step's ATTRIBUTES."""

    step: str
    name: str


@dataclass(frozen=True, slots=True)
class Sysdate:
    """This is SYSDATE or one of its synonyms."""


@dataclass(frozen=True, slots=True)
class Subquery:
    """A subquery runs on the user's database. Its `sql` has a plain `:name` for each of `binds`.

    `rows` is how many rows settle the test: 1 for EXISTS, 2 for a single value, None (all) for IN.
    """

    sql: str
    binds: tuple[tuple[str, Parameter | Attribute], ...] = ()
    rows: int | None = None


@dataclass(frozen=True, slots=True)
class SqlCall:
    """A call applies an operator or a function, named in upper case."""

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
