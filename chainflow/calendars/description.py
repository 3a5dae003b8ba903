"""Describe a schedule in plain words."""

import re
from calendar import day_name, month_name
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from cronsim import CronSim

from chainflow.calendars.cron import Cron
from chainflow.calendars.expression import (
    NEUTRAL_ORIGIN,
    NEUTRAL_START,
    SUB_DAILY,
    DateSpan,
    FreqExpression,
    Frequency,
    Weekday,
)
from chainflow.calendars.lists import ScheduleList
from chainflow.calendars.model import (
    Calendar,
    CalendarRef,
    Combination,
    Schedule,
    ScheduleOrigin,
    all_calendars_used,
)
from chainflow.calendars.recurrence import Recurrence
from chainflow.calendars.selection import selected_times
from chainflow.protocols.errors import counted

_UNITS = dict(zip(Frequency, ("year", "month", "week", "day", "hour", "minute", "second"), strict=True))
_MAX_TIMES_LISTED = 8


def describe(schedule: Schedule, origin: ScheduleOrigin = NEUTRAL_ORIGIN) -> str:
    """Describe the schedule in one sentence with no full stop, taking its missing fields from the origin."""
    words = _describe(schedule, origin)
    return words[:1].upper() + words[1:]


def describe_calendars(schedule: Schedule, origin: ScheduleOrigin = NEUTRAL_ORIGIN) -> dict[str, str]:
    """Describe, by name, each calendar that the schedule uses directly or indirectly."""
    return {
        calendar.name: _describe(calendar.schedule, calendar.effective_origin(origin))
        + (f", from {calendar.start:%Y-%m-%d}" if calendar.start else "")
        for calendar in all_calendars_used(schedule)
        if calendar.name != calendar.schedule.text
    }


def _describe(schedule: Schedule, origin: ScheduleOrigin) -> str:
    match schedule:
        case Cron():
            words = CronSim(" ".join(schedule.fields), NEUTRAL_START).explain()
            return words[:1].lower() + words[1:]
        case ScheduleList(combination=combination):
            return ", ".join([_on(_references(combination.included)), *_restrictions(combination)])
        case Recurrence() if schedule.expression.frequency in SUB_DAILY:
            return _describe_sub_daily(schedule.with_defaults(origin))
        case Recurrence():
            return _describe_daily(schedule.with_defaults(origin))
        case _:
            return schedule.text


def _describe_daily(expression: FreqExpression) -> str:
    at, positions = f"at {_times(expression)}", _joined(map(_position, _in_order(expression.positions)))
    if positions and len(selected_times(expression)) == 1 and not expression.combination.included:
        return f"{at} {_ranked_days(expression, positions)}"
    words = ", ".join([f"{at} {_days_of_periods(expression)}", *_combination(expression)])
    return f"{words}; of each period's firings, only the {positions}" if positions else words


def _ranked_days(expression: FreqExpression, positions: str) -> str:
    """Describe BYSETPOS as counting days, which it does when there is one firing a day."""
    days, period = _days(expression), _period(expression)
    if noun := {"": "day", "Monday to Friday": "weekday"}.get(days):
        restrictions = _restrictions(expression.combination, "not counting", "counting only")
        return ", ".join([f"on the {positions} {noun} of {period}", *restrictions])
    return ", ".join([f"on the {positions} of these days in {period}: {days}", *_combination(expression)])


def _days_of_periods(expression: FreqExpression) -> str:
    days, period = _days(expression), _period(expression)
    if expression.frequency is not Frequency.DAILY:
        return f"{_on(days or 'every day')} {'in' if expression.combination.included else 'of'} {period}"
    months = f" in {_months(expression)}" if expression.months else ""
    if not days:
        return period + months
    return (_on(days) if expression.interval == 1 else f"{period}, if it is {days}") + months


def _on(days: str) -> str:
    """Prefix `on` where grammar needs it: `on Friday`, but `2 days before payday`."""
    return days if re.match(r"\d+ (day|week)s? ", days) else f"on {days}"


def _describe_sub_daily(expression: FreqExpression) -> str:
    unit, interval = _unit(expression), expression.interval
    parts = [f"every {unit if interval == 1 else counted(interval, unit)}"]
    if expression.times:
        has_hours = expression.times[0].hour is not None
        parts.append(f"at {_times(expression)}" if has_hours else _past_the_hour(expression))
    else:
        # A zero that is finer than the frequency goes without saying.
        if expression.seconds and (expression.seconds != (0,) or unit == "second"):
            parts.append(f"at {_numbered('second', expression.seconds)}")
        if expression.minutes and (expression.minutes != (0,) or unit != "hour"):
            parts.append(f"at {_numbered('minute', expression.minutes)}")
    if expression.hours:
        parts.append(f"in {_numbered('hour', expression.hours)}")
    if days := _days(expression):
        parts.append(_on(days))
    if expression.months:
        parts.append(f"in {_months(expression)}")
    return ", ".join([*parts, *_combination(expression)])


def _past_the_hour(expression: FreqExpression) -> str:
    return f"at {_joined(f'{t.minute}m{t.second:02}s' for t in sorted(expression.times))} past the hour"


def _times(expression: FreqExpression) -> str:
    times = selected_times(expression)
    clocks = [f"{t // 3600:02}:{t // 60 % 60:02}" + (f":{t % 60:02}" if t % 60 else "") for t in times]
    if len(clocks) > _MAX_TIMES_LISTED:
        return f"{len(clocks):,} times ({', '.join(clocks[:3])} ... {clocks[-1]})"
    return _joined(clocks)


def _period(expression: FreqExpression) -> str:
    unit, frequency = _unit(expression), expression.frequency
    every = f"every {unit}" if expression.interval == 1 else f"every {_ordinal(expression.interval)} {unit}"
    if isinstance(frequency, Calendar) and expression.period_numbers:
        numbers = f"{_numbered('period', expression.period_numbers)} of {frequency.name}"
        every = numbers if expression.interval == 1 else f"{numbers}, within {every}"
    if not expression.months or frequency is Frequency.DAILY:
        return every
    if frequency in (Frequency.YEARLY, Frequency.MONTHLY) and expression.interval == 1:
        whole_year = frequency is Frequency.YEARLY and expression.positions
        return f"{_months(expression)} taken together" if whole_year else f"every {_months(expression)}"
    return f"{every}, in {_months(expression)}"


def _unit(expression: FreqExpression) -> str:
    frequency = expression.frequency
    return f"period of {frequency.name}" if isinstance(frequency, Calendar) else _UNITS[frequency]


def _months(expression: FreqExpression) -> str:
    return _ranges(expression.months, month_name.__getitem__)


def _days(expression: FreqExpression) -> str:
    """Describe the days that the BY clauses name. Each further clause narrows the first."""
    if expression.takes_day_from_start:
        return "the first day"
    if expression.lacks_day_clause and expression.combination.included:
        return _references(expression.combination.included)
    month = "" if expression.frequency is Frequency.MONTHLY or expression.months else " of the month"
    clauses = [
        _weekdays(expression.weekdays),
        _joined(map(_date_span, expression.dates)),
        _positions(expression.month_days, f"day{month}"),
        _positions(
            expression.year_days,
            "day"
            if expression.frequency is Frequency.YEARLY and not expression.months
            else "day of the year",
        ),
        _positions(expression.weeks, "ISO week"),
    ]
    first, *others = [clause for clause in clauses if clause] or [""]
    return first + "".join(f" (if that falls on {other})" for other in others)


def _weekdays(weekdays: Sequence[Weekday]) -> str:
    plain = _ranges([day.number for day in weekdays if not day.ordinal], day_name.__getitem__)
    numbered = [f"the {_position(day.ordinal)} {day_name[day.number]}" for day in weekdays if day.ordinal]
    return _joined(filter(None, [plain, *numbered]))


def _date_span(span: DateSpan) -> str:
    day = f"{span.day} {month_name[span.month]}" + (f" {span.year}" if span.year else "")
    first, last = span.shifts[0], span.shifts[-1]
    if first == last:
        return _shifted(day, first)
    return f"the {len(span.shifts)} days {'from' if first == 0 else 'up to' if last == 0 else 'around'} {day}"


def _combination(expression: FreqExpression) -> list[str]:
    combination = expression.combination
    adds = combination.included and not expression.lacks_day_clause
    additions = [f"and also on {_references(combination.included)}"] if adds else []
    return additions + _restrictions(combination)


def _restrictions(combination: Combination, without: str = "except on", only: str = "only on") -> list[str]:
    excluded = [f"{without} {_references(combination.excluded)}"] if combination.excluded else []
    return excluded + [f"{only} {_references(group, 'or')}" for group in combination.intersected]


def _references(references: Iterable[CalendarRef], conjunction: str = "and") -> str:
    return _joined((_shifted(calendar.name, offset) for calendar, offset in references), conjunction)


def _shifted(what: str, days: int) -> str:
    if not days:
        return what
    distance = counted(abs(days), "day") if days % 7 else counted(abs(days) // 7, "week")
    return f"{distance} {'after' if days > 0 else 'before'} {what}"


def _positions(positions: Sequence[int], noun: str) -> str:
    return f"the {_joined(map(_position, _in_order(positions)))} {noun}" if positions else ""


def _in_order(positions: Iterable[int]) -> list[int]:
    return sorted(set(positions), key=lambda position: (position < 0, position))


def _position(position: int) -> str:
    return (
        _ordinal(position) if position > 0 else "last" if position == -1 else f"{_ordinal(-position)}-to-last"
    )


def _ordinal(number: int) -> str:
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def _numbered(noun: str, numbers: Sequence[int]) -> str:
    return f"{noun}{'s' if len(set(numbers)) > 1 else ''} {_ranges(numbers, str)}"


def _ranges(numbers: Iterable[int], name: Callable[[int], str]) -> str:
    """List numbers like `1, 2 and 5 to 9`: three or more in a row become a range."""
    parts: list[str] = []
    for _, pairs in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        run = [name(number) for _, number in pairs]
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return _joined(parts)


def _joined(parts: Iterable[str], conjunction: str = "and") -> str:
    *others, last = list(parts) or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last
