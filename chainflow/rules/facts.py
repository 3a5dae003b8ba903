"""Evaluate an outside fact from what the engine has seen. Nothing here reads a clock or a database."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple, Protocol

from chainflow.protocols.errors import ChainflowError
from chainflow.protocols.states import COMPLETED, StepState, StepStatus
from chainflow.rules.sql_expressions import (
    Attribute,
    Expression,
    Parameter,
    SqlCall,
    SqlLiteral,
    Subquery,
    Sysdate,
    Value,
    walk,
)
from chainflow.rules.sql_functions import apply_operation, as_number
from chainflow.rules.syntax import OutsideFact, Truth


class FactError(ChainflowError):
    """A fact has no truth, because a value does not suit what the rule does with it."""


class ObservedStep(Protocol):
    """This is what a fact can read of a step."""

    @property
    def status(self) -> StepStatus: ...
    @property
    def started_at(self) -> datetime | None: ...
    @property
    def ended_at(self) -> datetime | None: ...


class FactContext(NamedTuple):
    """A context holds what a fact can read besides the database. `now` is SYSDATE, in the run's zone."""

    params: Mapping[str, object]
    step: Callable[[str], ObservedStep]
    now: datetime


@dataclass(frozen=True, slots=True)
class FactQuery:
    """A fact needs this query run on the chain's connection. The answer is the first column of `rows` rows."""

    subquery: Subquery

    @property
    def sql(self) -> str:
        return self.subquery.sql

    @property
    def rows(self) -> int | None:
        """Return how many rows to fetch, or None for all."""
        return self.subquery.rows

    def values(self, context: FactContext) -> dict[str, object]:
        """Return the value to bind to each `:name`. A duration goes as seconds, which every driver takes."""
        values = {name: _read(source, context) for name, source in self.subquery.binds}
        return {name: v.total_seconds() if isinstance(v, timedelta) else v for name, v in values.items()}


Answers = Mapping[FactQuery, Sequence[object]]


def queries_of(fact: OutsideFact) -> tuple[FactQuery, ...]:
    return tuple(dict.fromkeys(FactQuery(part) for part in walk(fact.test) if isinstance(part, Subquery)))


def evaluate_fact(fact: OutsideFact, context: FactContext, answers: Answers) -> Truth:
    """Return the fact's truth, which is unknown if one of its queries has no answer. Raises FactError."""
    if any(query not in answers for query in queries_of(fact)):
        return None
    try:
        value = evaluate(fact.test, context, answers)
    except ValueError as error:
        raise FactError(f"{fact} cannot be tested: {error}") from None
    return None if value is None else bool(value)


def evaluate(expression: Expression, context: FactContext, answers: Answers) -> Value:
    """Return the value of an expression. Raises ValueError."""
    match expression:
        case SqlLiteral(value):
            return value
        case Sysdate():
            return _sql_value(context.now, context)
        case Parameter() | Attribute():
            return _sql_value(_read(expression, context), context)
        case Subquery():
            rows = answers[FactQuery(expression)]
            if len(rows) > 1:
                raise ValueError(
                    "its subquery gives several rows where one value is wanted. Use IN or EXISTS."
                )
            return _sql_value(rows[0], context) if rows else None
        case SqlCall("EXISTS", (Subquery() as subquery,)):
            return bool(answers[FactQuery(subquery)])
        case SqlCall("IN", (item, Subquery(rows=None) as subquery)):
            choices = (_sql_value(row, context) for row in answers[FactQuery(subquery)])
            return apply_operation("IN", evaluate(item, context, answers), *choices)
        case _:
            arguments = (evaluate(part, context, answers) for part in expression.arguments)
            return apply_operation(expression.name, *arguments)


def _read(source: Parameter | Attribute, context: FactContext) -> object:
    if isinstance(source, Parameter):
        return context.params[source.name]
    step = context.step(source.step)
    state, error_code, exit_status = step.status
    start = None if state is StepState.NOT_STARTED else step.started_at
    end = step.ended_at if state in COMPLETED else None
    return {
        "state": state.value,
        "completed": "TRUE" if state in COMPLETED else "FALSE",
        "error_code": error_code,
        "exit_status": exit_status and exit_status.upper(),
        "start_date": start and start.astimezone(context.now.tzinfo),
        "end_date": end and end.astimezone(context.now.tzinfo),
        # A step that was skipped, or stopped before it began, took no time.
        "duration": end and end - (start or end),
    }[source.name]


def _sql_value(given: object, context: FactContext) -> Value:
    match given:
        case None | bool() | str() | timedelta():
            return given
        case int():
            return Fraction(given)
        case float() | Decimal():
            return as_number(str(given))
        case datetime():
            return (given.astimezone(context.now.tzinfo) if given.tzinfo else given).replace(tzinfo=None)
        case date():
            return datetime.combine(given, time())
    return str(given)
