"""Implement the operators and functions of the SQL form. Values are converted as Oracle converts them."""

import calendar
import fnmatch
import math
import operator
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from chainflow.protocols import formats
from chainflow.rules.sql_expressions import Value

_MICROSECOND = timedelta(microseconds=1)
_MICROSECONDS_A_DAY = timedelta(days=1) // _MICROSECOND
_NUMBER = re.compile(r"\s*[-+]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40})(?:[eE][-+]?\d{1,2})?\s*")
_DATE_FORMATS = {
    "YYYY": "%Y",
    "YY": "%y",
    "RRRR": "%Y",
    "RR": "%y",
    "MM": "%m",
    "MONTH": "%B",
    "MON": "%b",
    "DDD": "%j",
    "DD": "%d",
    "DY": "%a",
    "DAY": "%A",
    "HH24": "%H",
    "HH12": "%I",
    "HH": "%I",
    "MI": "%M",
    "SS": "%S",
    "AM": "%p",
    "PM": "%p",
    "FM": "",
}
_DATE_ELEMENT = re.compile("|".join([*sorted(_DATE_FORMATS, key=len, reverse=True), r"[^\W_]+|%"]), re.I)
_FIRST_OF = {"month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0, "microsecond": 0}
# How many of those fields TRUNC keeps.
_FIELDS_KEPT = {"YYYY": 0, "YEAR": 0, "MM": 1, "MONTH": 1, "DD": 2, "HH": 3, "HH24": 3, "MI": 4}
UNITS = ("DAY", "HOUR", "MINUTE", "SECOND")


def as_number(value: Value) -> Fraction:
    """Convert a value to a number. An interval counts in days, as the difference of two dates does."""
    if isinstance(value, timedelta):
        return Fraction(value // _MICROSECOND, _MICROSECONDS_A_DAY)
    if isinstance(value, Fraction | bool) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return Fraction(value)
    raise ValueError(
        f"'{value[:60]}' is not a number." if isinstance(value, str) else "a date is not a number."
    )


def as_text(value: Value) -> str:
    if isinstance(value, Fraction):
        return str(Decimal(value.numerator) / value.denominator)
    return str(value).upper() if isinstance(value, bool) else str(value)


def as_time(value: Value) -> datetime:
    if isinstance(value, datetime):
        return value
    if not isinstance(value, str):
        raise ValueError("a date is wanted where there is a number or an interval.")
    return formats.read_datetime(value).replace(tzinfo=None)


def as_truth(value: Value) -> bool:
    return formats.read_bool(as_text(value))


def _as_interval(value: Value) -> timedelta:
    return round(as_number(value) * _MICROSECONDS_A_DAY) * _MICROSECOND


def _compare(holds: Callable[[Any, Any], bool], left: Value, right: Value) -> bool:
    """Compare two values, converting text to the type of the other side."""
    for kind, convert in ((datetime, as_time), (bool, as_truth), (Fraction | timedelta, as_number)):
        if isinstance(left, kind) or isinstance(right, kind):
            return holds(convert(left), convert(right))
    return holds(left, right)


def _is_time(value: Value) -> bool:
    """Return whether the value is a time. Text may be one, since SQLite keeps its dates as text."""
    return isinstance(value, datetime) or (isinstance(value, str) and not _NUMBER.fullmatch(value))


def _add(left: Value, right: Value) -> Value:
    if _is_time(right):
        left, right = right, left
    return as_time(left) + _as_interval(right) if _is_time(left) else as_number(left) + as_number(right)


def _subtract(left: Value, right: Value) -> Value:
    return as_time(left) - as_time(right) if _is_time(right) else _add(left, -as_number(right))


def _divide(left: Value, right: Value) -> Fraction:
    if not as_number(right):
        raise ValueError("it divides by zero.")
    return as_number(left) / as_number(right)


def _like(text: Value, pattern: Value, escape: Value = None) -> bool:
    glob, characters = "", iter(as_text(pattern))
    for character in characters:
        if character in "%_" and character != escape:
            glob += "*" if character == "%" else "?"
        else:
            literal = next(characters, "") if character == escape else character
            glob += f"[{literal}]" if literal in ("*", "?", "[") else literal
    # Unlike a naive regular expression, fnmatch's does not backtrack over many wildcards.
    return fnmatch.fnmatchcase(as_text(text), glob)


def _trunc(value: Value, unit: Value = "DD") -> Value:
    if not _is_time(value):
        scale = Fraction(10) ** (0 if unit == "DD" else max(-38, min(38, int(as_number(unit)))))
        return math.trunc(as_number(value) * scale) / scale
    if (kept := _FIELDS_KEPT.get(as_text(unit).upper())) is None:
        raise ValueError(f"TRUNC has no unit '{as_text(unit)}'. Use {', '.join(_FIELDS_KEPT)}.")
    reset: dict[str, Any] = dict(list(_FIRST_OF.items())[kept:])
    return as_time(value).replace(**reset)


def date_format(pattern: Value) -> str:
    """Translate an Oracle date format to strftime's. Raises ValueError."""

    def directive(element: re.Match[str]) -> str:
        if element[0].upper() not in _DATE_FORMATS:
            raise ValueError(f"a date format has no '{element[0]}'. Use {', '.join(_DATE_FORMATS)}.")
        return _DATE_FORMATS[element[0].upper()]

    return _DATE_ELEMENT.sub(directive, as_text(pattern))


def _to_char(value: Value, pattern: Value = None) -> str:
    if pattern is None:
        return as_text(value)
    text, pattern = as_time(value).strftime(date_format(pattern)), as_text(pattern)
    if "FM" in pattern.upper():
        text, pattern = re.sub(r"\b0+(?=\d)", "", text), re.sub("(?i)FM", "", pattern)
    # The format's own case chooses between MON, Mon and mon.
    return text.upper() if pattern.isupper() else text.lower() if pattern.islower() else text


def _to_date(text: Value, pattern: Value = None) -> datetime:
    if pattern is None:
        return as_time(text)
    directives = date_format(pattern)
    try:
        return datetime.strptime(as_text(text), directives)  # noqa: DTZ007
    except (ValueError, re.error):
        raise ValueError(f"'{as_text(text)[:60]}' is not a date of the form '{as_text(pattern)}'.") from None


def _last_day(value: Value) -> datetime:
    time = as_time(value)
    return time.replace(day=calendar.monthrange(time.year, time.month)[1])


def _add_months(value: Value, count: Value) -> datetime:
    time = as_time(value)
    year, month = divmod(time.year * 12 + time.month - 1 + int(as_number(count)), 12)
    last = _last_day(time.replace(year, month + 1, 1))
    return last if time == _last_day(time) else last.replace(day=min(time.day, last.day))


def _extract(field: Value, value: Value) -> Fraction:
    if _is_time(value):
        return Fraction(getattr(as_time(value), as_text(field).lower()))
    if field not in UNITS:
        raise ValueError(f"an interval has no {field}.")
    interval = _as_interval(value)
    parts = interval.days, interval.seconds // 3600, interval.seconds // 60 % 60, interval.seconds % 60
    return Fraction(parts[UNITS.index(field)])


def interval_of(count: Value, unit: Value) -> timedelta:
    if as_text(unit).upper() not in UNITS:
        raise ValueError(f"an interval has no unit '{as_text(unit)}'. Use {', '.join(UNITS)}.")
    return timedelta(**{f"{as_text(unit).lower()}s": float(as_number(count))})


def _mod(left: Value, right: Value) -> Fraction:
    divisor = as_number(right)
    return as_number(left) - (divisor and divisor * math.trunc(as_number(left) / divisor))


def _is_in(value: Value, *choices: Value) -> bool | None:
    matches = {apply_operation("=", value, choice) for choice in choices}
    return True if True in matches else None if None in matches else False


def _is_between(value: Value, low: Value, high: Value) -> bool | None:
    bounds = {apply_operation(">=", value, low), apply_operation("<=", value, high)}
    return False if False in bounds else None if None in bounds else True


COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "ABS": lambda number: abs(as_number(number)),
    "ADD_MONTHS": _add_months,
    "COALESCE": lambda first, *rest: next((value for value in (first, *rest) if value is not None), None),
    "LAST_DAY": _last_day,
    "LOWER": lambda text: as_text(text).lower(),
    "MOD": _mod,
    "NUMTODSINTERVAL": interval_of,
    "NVL": lambda value, fallback: fallback if value is None else value,
    "TO_CHAR": _to_char,
    "TO_DATE": _to_date,
    "TO_NUMBER": as_number,
    "TO_TIMESTAMP": _to_date,
    "TRUNC": _trunc,
    "TRIM": lambda text: as_text(text).strip(" "),
    "UPPER": lambda text: as_text(text).upper(),
}
_OPERATIONS: dict[str, Callable[..., Value]] = {
    **FUNCTIONS,
    **{name: partial(_compare, holds) for name, holds in COMPARISONS.items()},
    "+": _add,
    "-": _subtract,
    "*": lambda left, right: as_number(left) * as_number(right),
    "/": _divide,
    "||": lambda *texts: "".join(as_text(text) for text in texts if text is not None),
    "EXTRACT": _extract,
    "LIKE": _like,
    "IS NULL": lambda value: value is None,
    "IN": _is_in,
    "BETWEEN": _is_between,
}
# Every other operation on NULL gives NULL.
ACCEPTS_NULL = frozenset({"COALESCE", "NVL", "||", "IS NULL", "IN", "BETWEEN"})


def apply_operation(name: str, *values: Value) -> Value:
    """Apply an operator or a function. Raises ValueError for a value that does not suit it."""
    if None in values and name not in ACCEPTS_NULL:
        return None
    try:
        return _OPERATIONS[name](*values)
    except OverflowError:
        raise ValueError("a date or an interval is out of range.") from None
