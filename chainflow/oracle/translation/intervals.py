"""Turn a repeat_interval that is a PL/SQL expression, such as SYSDATE+1, into a calendar."""

from datetime import timedelta
from fractions import Fraction
from typing import NamedTuple

from chainflow.oracle.plsql.clock import CLOCKS
from chainflow.oracle.plsql.datetimes import UNITS
from chainflow.oracle.plsql.evaluation import evaluate_constant
from chainflow.oracle.plsql.expressions import read_expression
from chainflow.oracle.plsql.source import ScriptSource, Text
from chainflow.oracle.plsql.syntax import Expression, Operation, Reference
from chainflow.oracle.plsql.tokens import tokenize
from chainflow.protocols.errors import TextError

_DAY, _HOUR, _MINUTE = UNITS["DAY"], UNITS["HOUR"], UNITS["MINUTE"]
_FREQUENCIES = {7 * _DAY: "WEEKLY", _DAY: "DAILY", _HOUR: "HOURLY", _MINUTE: "MINUTELY", 1: "SECONDLY"}
_TRUNCATIONS = {"DD": _DAY, "DDD": _DAY, "HH": _HOUR, "HH12": _HOUR, "HH24": _HOUR, "MI": _MINUTE}


class _NextRun(NamedTuple):
    """A time that lies `seconds` after the present moment, once that is truncated to a multiple of `unit`."""

    seconds: int = 0
    unit: int = 1


def uses_clock(interval: str) -> bool:
    return any(clock in interval.upper() for clock in CLOCKS)


def as_calendar(interval: str) -> str | None:
    """Return the equivalent calendar for a fixed step, or a fixed time in each day, hour or minute, or else None."""
    following = _read(interval)
    if following is None or following.seconds < following.unit:
        return None
    count, within = divmod(following.seconds, following.unit)
    step = count * following.unit
    period = next(length for length in _FREQUENCIES if step % length == 0)
    clauses = [f"FREQ={_FREQUENCIES[period]}", *([f"INTERVAL={step // period}"] if step > period else [])]
    fields = {"BYHOUR": (_HOUR, 24), "BYMINUTE": (_MINUTE, 60), "BYSECOND": (1, 60)}
    clauses += [
        f"{name}={within // size % many}" for name, (size, many) in fields.items() if size < following.unit
    ]
    return ";".join(clauses)


def _read(text: str) -> _NextRun | None:
    try:
        tokens = [token for token in tokenize(text) if token.key != ";"]
    except TextError:
        return None
    return _next(read_expression(tokens, ScriptSource(text, ""))) if tokens else None


def _next(expression: Expression) -> _NextRun | None:
    match expression:
        case Reference(parts=(clock,)) if clock in CLOCKS:
            return _NextRun()
        case Operation(name="TRUNC", operands=(moment, *model)) if len(model) <= 1:
            inner, spelled = _next(moment), evaluate_constant(model[0]) if model else None
            unit = _TRUNCATIONS.get(spelled.value.upper() if isinstance(spelled, Text) else "DD")
            if inner and unit and inner.unit == 1 and inner.seconds % unit == 0:
                return _NextRun(inner.seconds, unit)
        case Operation(name="+" | "-" as sign, operands=(first, *rest)):
            durations = [_seconds(each) for each in rest]
            if (inner := _next(first)) and None not in durations:
                change = sum(filter(None, durations))
                return inner._replace(seconds=inner.seconds + (change if sign == "+" else -change))
    return None


def _seconds(expression: Expression) -> int | None:
    value = evaluate_constant(expression)
    if isinstance(value, Fraction):
        return round(value * _DAY)
    return round(value.total_seconds()) if isinstance(value, timedelta) else None
