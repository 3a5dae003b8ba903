"""Parse a `FREQ=` expression or a schedule list, and check that its clauses may be combined."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeVar

from chainflow.calendars import values
from chainflow.calendars.expression import FreqExpression, Frequency
from chainflow.calendars.lists import ScheduleList
from chainflow.calendars.model import Calendar, CalendarRef, Combination
from chainflow.calendars.text_slice import TextSlice, one_of
from chainflow.calendars.values import NameResolver

_Value = TypeVar("_Value")

_REPEATABLE = ("INCLUDE", "EXCLUDE", "INTERSECT")
_LIST_CLAUSES = (*_REPEATABLE, "PERIODS")
_CLAUSES = (
    *("FREQ", "INTERVAL", "BYMONTH", "BYWEEKNO", "BYYEARDAY", "BYDATE", "BYMONTHDAY", "BYDAY"),
    *("BYHOUR", "BYMINUTE", "BYSECOND", "BYTIME", "BYSETPOS", "BYPERIOD", *_LIST_CLAUSES),
)
_MAX_INTERVAL = 99_999  # Oracle documents 99, but real jobs use more
_MAX_PERIODS = 100
_DATE_ARITHMETIC = re.compile(r"\b(SYSDATE|SYSTIMESTAMP)\b")


def is_list(whole: TextSlice) -> bool:
    first = whole.split(";")[0]
    return "=" not in first.text and _name_of(first).keyword != "FREQ"


def parse_list(text: str, names: NameResolver) -> ScheduleList:
    """Parse a list of calendars and the clauses that follow it. Raises TextError."""
    members, *rest = TextSlice(text).split(";")
    if _DATE_ARITHMETIC.search(members.keyword):
        raise members.error(
            f"found the PL/SQL interval {members.quoted}, which drifts with every late run; "
            "write a calendar expression such as 'FREQ=DAILY;BYHOUR=4' or 'FREQ=MINUTELY;INTERVAL=30'."
        )
    listed = names.members(members)
    for name in (_name_of(clause) for clause in rest if clause.text):
        if name.keyword not in _LIST_CLAUSES:
            raise name.error(
                f"expected {one_of(_LIST_CLAUSES)} after a list of calendars, but found {name.quoted}; "
                "to give their days a time, write 'FREQ=DAILY;BYHOUR=2;INTERSECT=...'."
            )
    clauses, combination = _read_clauses(rest, names)
    return ScheduleList(text, replace(combination, included=listed + combination.included), _periods(clauses))


def parse_expression(whole: TextSlice, names: NameResolver) -> FreqExpression:
    """Parse a `FREQ=` expression. Raises TextError."""
    first, *rest = whole.split(";")
    if _name_of(first).keyword != "FREQ":
        raise first.unexpected("FREQ as the first clause")
    frequency = names.frequency(_value_of(first))
    for clause in rest:
        _check_fits(_name_of(clause), frequency)
    clauses, combination = _read_clauses([first, *rest], names)
    cycle = (isinstance(frequency, Calendar) and frequency.schedule.cycle) or _MAX_PERIODS

    def each(name: str, read: Callable[[TextSlice], _Value]) -> tuple[_Value, ...]:
        return tuple(map(read, clauses[name].split(","))) if name in clauses else ()

    expression = FreqExpression(
        frequency,
        interval=values.number(clauses.get("INTERVAL", TextSlice("1")), "an interval", 1, _MAX_INTERVAL),
        months=each("BYMONTH", values.month),
        weeks=each("BYWEEKNO", lambda value: values.ordinal(value, "a week", 53)),
        year_days=each("BYYEARDAY", lambda value: values.ordinal(value, "a day of the year", 366)),
        dates=each("BYDATE", values.date_span),
        month_days=each("BYMONTHDAY", lambda value: values.ordinal(value, "a day of the month", 31)),
        weekdays=each("BYDAY", partial(values.weekday, frequency=frequency)),
        hours=each("BYHOUR", lambda value: values.number(value, "an hour", 0, 23)),
        minutes=each("BYMINUTE", lambda value: values.number(value, "a minute", 0, 59)),
        seconds=each("BYSECOND", lambda value: values.number(value, "a second", 0, 59)),
        times=each("BYTIME", values.clock_time),
        positions=each("BYSETPOS", lambda value: values.ordinal(value, "a position", 9999)),
        period_numbers=each("BYPERIOD", lambda value: values.number(value, "a period", 1, cycle)),
        periods=_periods(clauses),
        combination=combination,
    )
    if len({time.hour is None for time in expression.times}) > 1:
        raise clauses["BYTIME"].unexpected("every time as hhmmss or every time as mmss")
    if _days_are_ambiguous(expression):
        raise whole.error(
            "expected a clause that names the days, such as BYDAY or BYMONTHDAY: "
            "with INCLUDE or EXCLUDE, the start no longer supplies one."
        )
    return expression


def _read_clauses(
    written: Sequence[TextSlice], names: NameResolver
) -> tuple[Mapping[str, TextSlice], Combination]:
    """Return the value of each clause that may occur once, and the combination that the repeatable ones make."""
    clauses: dict[str, TextSlice] = {}
    groups: dict[str, list[tuple[CalendarRef, ...]]] = {name: [] for name in _REPEATABLE}
    for clause in (clause for clause in written if clause.text):
        name = _name_of(clause)
        if name.keyword not in _CLAUSES:
            raise name.unexpected(f"a clause ({one_of(_CLAUSES[1:])})", _CLAUSES)
        if name.keyword in clauses:
            raise name.error(f"expected {name.keyword} once, but found it a second time.")
        if name.keyword in groups:
            groups[name.keyword].append(names.references(_value_of(clause)))
        else:
            clauses[name.keyword] = _value_of(clause)
    included, excluded = (tuple(chain(*groups[name])) for name in ("INCLUDE", "EXCLUDE"))
    return clauses, Combination(included, excluded, tuple(groups["INTERSECT"]))


def _periods(clauses: Mapping[str, TextSlice]) -> int | None:
    written = clauses.get("PERIODS")
    return values.number(written, "a number of periods", 1, _MAX_PERIODS) if written else None


def _days_are_ambiguous(expression: FreqExpression) -> bool:
    """Detect the likes of `FREQ=MONTHLY;EXCLUDE=x`, which could mean one day a month, every day or none."""
    combination = expression.combination
    if not expression.lacks_day_clause:
        return False
    if combination.included:
        return bool(expression.months) and expression.frequency is not Frequency.MONTHLY
    return bool(combination.excluded) and not (combination.intersected or expression.positions)


def _name_of(clause: TextSlice) -> TextSlice:
    letters = re.match(r"[A-Za-z_]+", clause.text)
    return clause.cut(0, letters.end()) if letters else clause


def _value_of(clause: TextSlice) -> TextSlice:
    name = _name_of(clause)
    rest = clause.cut(len(name.text))
    if not rest.text.startswith("="):
        raise rest.unexpected(f"'=' after {name.keyword}")
    value = rest.cut(1)
    if run_on := value.find_all(r"\b[A-Za-z]+\s*="):
        raise run_on[0].unexpected("';' before the next clause")
    return value


def _check_fits(name: TextSlice, frequency: Frequency | Calendar) -> None:
    match name.keyword, frequency:
        case "BYWEEKNO", _ if frequency is not Frequency.YEARLY:
            wanted = "FREQ=YEARLY"
        case "BYSETPOS", Frequency() if frequency not in (Frequency.MONTHLY, Frequency.YEARLY):
            wanted = "FREQ=MONTHLY or FREQ=YEARLY"
        case "BYPERIOD", _ if isinstance(frequency, Frequency) or not frequency.schedule.cycle:
            wanted = "as FREQ a calendar that has PERIODS"
        case _:
            return
    raise name.error(f"expected {wanted} with {name.keyword}, but found FREQ={frequency.name}.")
