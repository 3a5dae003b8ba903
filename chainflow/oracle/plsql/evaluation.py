"""Evaluate PL/SQL expressions without a database."""

import operator
from collections.abc import Callable
from datetime import datetime, timedelta
from fractions import Fraction
from functools import partial, reduce
from itertools import pairwise
from typing import Any

from chainflow.oracle.plsql import clock, collections, datetimes
from chainflow.oracle.plsql.datetimes import MonthInterval
from chainflow.oracle.plsql.source import SourceSpan, Text, Unknown
from chainflow.oracle.plsql.syntax import (
    Collection,
    CollectionType,
    Expression,
    Operation,
    PlsqlLiteral,
    Reference,
    Value,
)

# PL/SQL's own limits for a VARCHAR2 and a NUMBER. They also end a value that doubles in a loop.
_MAX_TEXT = 32767
_MAX_NUMBER = 10**38
_ANY_TIME = datetime(2001, 1, 1)  # noqa: DTZ001

_COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def _left_padded(text: str | Fraction, width: Fraction, fill: str = " ") -> str:
    size = min(int(width), _MAX_TEXT + 1)
    return _to_string(text).rjust(size, fill)[:size]


def _to_string(value: object) -> str:
    if isinstance(value, str) or (isinstance(value, Fraction) and value.denominator == 1):
        return str(value)
    raise TypeError("its spelling depends on the session")


def _to_char(value: object, model: str | None = None) -> str:
    if model is None:
        return _to_string(value)
    if not isinstance(value, datetime):
        raise TypeError("only formats of dates are known")
    return datetimes.formatted(value, model)


def _replaced(text: str, old: str | None, new: str | None = None) -> str:
    if old is None:
        return text
    new = new or ""
    if text.count(old) * len(new) > _MAX_TEXT:
        raise OverflowError
    return text.replace(old, new)


# Each takes plain values. With a NULL among them the result is NULL, except for REPLACE's later ones.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "NOT": operator.not_,
    "NEGATIVE": operator.neg,
    "UPPER": str.upper,
    "LOWER": str.lower,
    "TRIM": lambda text: text.strip(" "),
    "REPLACE": _replaced,
    "LPAD": _left_padded,
    "CHR": lambda code: bytes([int(code)]).decode("ascii"),
    "TO_CHAR": _to_char,
    "TO_NUMBER": lambda text: Fraction(int(_to_string(text))),
    "TRUNC": datetimes.truncated,
    "NEXT_DAY": datetimes.next_day,
    "LAST_DAY": datetimes.last_day,
    "ADD_MONTHS": datetimes.add_months,
    "FROM_TZ": datetimes.from_tz,
    "AT TIME ZONE": datetimes.at_time_zone,
    **dict.fromkeys(("CAST AS DATE", "CAST AS TIMESTAMP"), datetimes.as_date),
    "CAST AS TIMESTAMP WITH TIME ZONE": datetime.replace,
    "NUMTOYMINTERVAL": datetimes.months_of,
    **dict.fromkeys(("TO_YMINTERVAL", "INTERVAL YEAR"), datetimes.read_months),
    "INTERVAL MONTH": partial(datetimes.read_months, leading="MONTH"),
    "TIMESTAMP": datetimes.read_timestamp,
    **dict.fromkeys(("TO_DATE", "TO_TIMESTAMP", "TO_TIMESTAMP_TZ"), datetimes.read_moment),
    "TO_DSINTERVAL": datetimes.read_interval,
    "NUMTODSINTERVAL": lambda amount, unit: timedelta(
        seconds=float(amount) * datetimes.UNITS[unit.strip().upper()]
    ),
    **{f"INTERVAL {unit}": partial(datetimes.read_interval, leading=unit) for unit in datetimes.UNITS},
}
# What is raised by a function that is not known here, or one that Oracle would first convert values for.
_NOT_KNOWN = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_CONDITIONS = frozenset({"AND", "OR", "NOT", "IS NULL", "IS NOT NULL", *_COMPARISONS})
_OPERATORS = frozenset({"||", *_CONDITIONS, *_ARITHMETIC})

LookUp = Callable[[Reference], Value]


def evaluate(expression: Expression, look_up: LookUp) -> Value:
    """Return the expression's value, or an unknown Text if the script alone does not determine it."""
    try:
        match expression:
            case PlsqlLiteral(value=value):
                return value
            case Reference(span, parts):
                return _named(parts, None, span, look_up)
            case Operation(span, name, operands):
                values = [evaluate(operand, look_up) for operand in operands]
                if name in _OPERATORS or " " in name:
                    return _apply(name, values, span)
                return _named(tuple(name.split(".")), values, span, look_up)
    except _NOT_KNOWN:
        pass
    return Text.unknown_at(expression.span)


def evaluate_constant(expression: Expression) -> Value:
    return evaluate(expression, lambda reference: Text.unknown_at(reference.span))


def _named(parts: tuple[str, ...], arguments: list[Value] | None, span: SourceSpan, look_up: LookUp) -> Value:
    """Return the value of a name. `arguments` is None if no parentheses follow it."""
    name = ".".join(parts)
    if name in clock.CLOCKS:
        return clock.clock_value(name, span)
    if parts[1:] and not unknown_in(owner := look_up(Reference(span, parts[:-1]))):
        return collections.member(owner, parts[-1], arguments or [], span)
    value = look_up(Reference(span, parts))
    if arguments is None:
        return value
    if isinstance(value, Collection):
        return collections.element(value, *arguments)
    if isinstance(value, CollectionType) or name in collections.BUILT_IN_TYPES:
        return collections.collection_of(*arguments)
    return _apply(name, arguments, span)


def unknown_in(value: Value) -> Unknown | None:
    return value.unknown if isinstance(value, Text) else None


def as_text(value: Value, span: SourceSpan) -> Text:
    if isinstance(value, Text):
        return value
    try:
        return Text.at("" if value is None else _to_string(value), span)
    except TypeError:
        return Text.unknown_at(span)


def _apply(name: str, values: list[Value], span: SourceSpan) -> Value:
    if name in ("||", "CONCAT"):
        texts = [as_text(value, span) for value in values if value is not None]
        if sum(len(text.value) for text in texts) > _MAX_TEXT:
            raise OverflowError
        return Text.joined(texts) if texts else None
    if name in collections.OPERATIONS:
        return collections.OPERATIONS[name](*values)
    if name in ("NVL", "COALESCE"):
        first = next((value for value in values if value is not None), None)
        # An unknown value may be NULL, unless it is a date that the clock gives.
        is_sure = not unknown_in(first) or isinstance(clock.value_at(first, _ANY_TIME), datetime)
        return first if is_sure else Text.unknown_at(span)
    if _gives_null(name, values):
        return None
    decisive = name == "OR"
    if name in ("AND", "OR") and any(value is decisive for value in values):
        return decisive
    if any(map(unknown_in, values)):
        if name in _CONDITIONS:
            return Text.unknown_at(span)
        return clock.derived(partial(_apply_if_known, name, span), values, span)
    if name in ("IS NULL", "IS NOT NULL"):
        return (values[0] is None) == (name == "IS NULL")
    plain: list[Any] = [value.value if isinstance(value, Text) else value for value in values]
    if None in plain and name in ("AND", "OR", *_COMPARISONS):
        return None
    if name in ("AND", "OR"):
        return not decisive
    if name in _COMPARISONS and len(set(map(type, plain))) == 1:
        return all(_COMPARISONS[name](left, right) for left, right in pairwise(plain))
    if name in _ARITHMETIC:
        return reduce(partial(_calculate, name), values)
    result = _FUNCTIONS[name](*plain)
    return (Text.at(result, span) if result else None) if isinstance(result, str) else result


def _gives_null(name: str, values: list[Value]) -> bool:
    is_strict = name in _FUNCTIONS or name in _ARITHMETIC or name.startswith("CAST AS ")
    return is_strict and any(value is None for value in (values[:1] if name == "REPLACE" else values))


def _apply_if_known(name: str, span: SourceSpan, values: list[Value]) -> Value:
    try:
        return Text.unknown_at(span) if any(map(unknown_in, values)) else _apply(name, values, span)
    except _NOT_KNOWN:
        return Text.unknown_at(span)


def _calculate(name: str, left: Value, right: Value) -> Value:
    if name == "+" and isinstance(right, datetime):
        left, right = right, left
    if isinstance(left, datetime) and isinstance(right, MonthInterval):
        return datetimes.plus_months(left, {"+": 1, "-": -1}[name] * right.count)
    if isinstance(left, datetime) and isinstance(right, Fraction):
        left, right = datetimes.as_date(left), timedelta(seconds=round(right * datetimes.UNITS["DAY"]))
    if isinstance(left, datetime) and isinstance(right, datetime) and name == "-":
        raise TypeError("this is a number for dates and an interval for timestamps")
    if name in "*/" and isinstance(left, timedelta) and isinstance(right, Fraction):
        return timedelta(seconds=round(_ARITHMETIC[name](Fraction(left.total_seconds()), right)))
    if name == "*" and isinstance(left, Fraction) and isinstance(right, timedelta):
        return _calculate(name, right, left)
    result = _ARITHMETIC[name](left, right)
    if not isinstance(result, Fraction | datetime | timedelta):
        raise TypeError
    if isinstance(result, Fraction) and max(abs(result.numerator), result.denominator) > _MAX_NUMBER:
        raise OverflowError
    return result
