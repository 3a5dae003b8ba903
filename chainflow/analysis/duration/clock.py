"""Recognise the outside facts that say that a fixed time has passed, like SYSDATE > :planned + INTERVAL '2' HOUR."""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from chainflow.analysis.duration.limits import Millis
from chainflow.analysis.model import ChainModel
from chainflow.rules.sql_expressions import (
    Attribute,
    Expression,
    Parameter,
    SqlCall,
    SqlLiteral,
    Sysdate,
    Value,
    walk,
)
from chainflow.rules.sql_functions import apply_operation, as_number
from chainflow.rules.syntax import Not, Or, OutsideFact

_MILLIS_IN_A_DAY = 86_400_000
# Each time in a sum with its sign, and under None the days that are added.
_Sum = dict[Expression | None, Fraction]


class Alarm(NamedTuple):
    """A fact has the value `truth` from this long after a step's start or end or, with None, the planned time."""

    since: Attribute | None
    after: Millis
    truth: bool


def reads_clock(fact: OutsideFact) -> bool:
    return any(isinstance(part, Sysdate) for part in walk(fact.test))


def end_by_the_clock(model: ChainModel, alarms: Mapping[OutsideFact, Alarm]) -> Millis:
    """Return the time after the planned one from which an END rule holds, whatever the steps do."""
    conditions = [model.conditions[rule] for rule in model.end_rules] if alarms else []
    enough = {part for each in conditions for part in (each.operands if isinstance(each, Or) else [each])}
    ending = (alarm for fact, alarm in alarms.items() if (fact if alarm.truth else Not(fact)) in enough)
    return min((alarm.after for alarm in ending if alarm.since is None), default=math.inf)


def alarm_of(fact: OutsideFact) -> Alarm | None:
    test = fact.test
    if not (isinstance(test, SqlCall) and test.name in ("<", ">")):
        return None
    if (
        excess := _as_sum(SqlCall("-", test.arguments if test.name == ">" else test.arguments[::-1]))
    ) is None:
        return None
    days, sign = excess.pop(None, Fraction()), excess.pop(Sysdate(), Fraction())
    if abs(sign) != 1 or list(excess.values()) != [-sign]:
        return None
    after = max(0, math.ceil(-days * sign * _MILLIS_IN_A_DAY))
    match next(iter(excess)):
        case Parameter("planned"):
            return Alarm(None, after, sign > 0)
        case Attribute(_, "start_date" | "end_date") as since:
            return Alarm(since, after, sign > 0)
    return None


def _as_constant(expression: Expression) -> Fraction | None:
    def value_of(part: Expression) -> Value:
        if isinstance(part, SqlCall):
            return apply_operation(part.name, *map(value_of, part.arguments))
        assert isinstance(part, SqlLiteral)
        return part.value

    if all(isinstance(part, SqlLiteral | SqlCall) for part in walk(expression)):
        with suppress(ValueError):
            return as_number(value_of(expression))
    return None


def _as_sum(expression: Expression) -> _Sum | None:
    match expression:
        case SqlLiteral() | SqlCall() if (days := _as_constant(expression)) is not None:
            return {None: days}
        case Sysdate() | Parameter() | Attribute():
            return {expression: Fraction(1)}
        case SqlCall("+" | "-" as operator, (left, right)):
            total: _Sum = defaultdict(Fraction)
            for side, sign in ((left, 1), (right, 1 if operator == "+" else -1)):
                if (terms := _as_sum(side)) is None:
                    return None
                for term, factor in terms.items():
                    total[term] += sign * factor
            return total
    return None
