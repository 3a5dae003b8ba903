"""Select the days and the times of day that an expression's clauses allow.

Each clause yields its days of one year, as ordinals, and a day must be in all of them.
"""

from bisect import bisect_left
from calendar import isleap, monthrange
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import lru_cache

from chainflow.calendars.expression import ClockTime, DateSpan, FreqExpression, Frequency, Weekday
from chainflow.calendars.model import ScheduleOrigin, days_in_any

# An offset of 376 days can carry a date into the year after next.
MAX_OFFSET_YEARS = 2


def selected_days(
    expression: FreqExpression, origin: ScheduleOrigin, first: date, last: date
) -> Iterator[date]:
    """Yield the days from `first` to `last` that the clauses select, in order."""
    for year in range(first.year, last.year + 1):
        days = _selected_in(year, expression, origin)
        for day in map(date.fromordinal, days[bisect_left(days, first.toordinal()) :]):
            if day > last:
                return
            yield day


def days_of_period(expression: FreqExpression, origin: ScheduleOrigin, period: range) -> list[date]:
    """Return the selected days of one period of a user-defined frequency. A numbered weekday counts within it."""
    days = set(period[:1] if expression.takes_day_from_start else period)
    years = range(date.fromordinal(period[0]).year, date.fromordinal(period[-1]).year + 1)
    any_weekday = replace(expression, weekdays=())
    days &= set[int]().union(*(_days_by_clauses(year, any_weekday) for year in years))
    if expression.weekdays:
        days.intersection_update(_on_weekdays(expression.weekdays, [period]))
    return [date.fromordinal(day) for day in _combined(days, period, expression, origin)]


def whole_year(year: int) -> range:
    return _day_range(date(year, 1, 1), 365 + isleap(year))


@lru_cache(maxsize=512)
def _selected_in(year: int, expression: FreqExpression, origin: ScheduleOrigin) -> Sequence[int]:
    return _combined(_days_by_clauses(year, expression), whole_year(year), expression, origin)


def _combined(
    chosen: set[int], among: range, expression: FreqExpression, origin: ScheduleOrigin
) -> list[int]:
    """Apply INCLUDE, EXCLUDE and INTERSECT to the days that the BY clauses chose."""
    combination = expression.combination
    if combination.included:
        added = days_in_any(combination.included, among, origin)
        if expression.frequency is Frequency.MONTHLY and expression.months:
            # Here BYMONTH skips whole periods, as INTERVAL does.
            added = {day for day in added if date.fromordinal(day).month in expression.months}
        chosen = added if expression.lacks_day_clause else chosen | added
    return sorted(combination.filter_days(chosen, among, origin))


def indexes(ordinals: Iterable[int], length: int) -> list[int]:
    """Turn ordinals (1 is the first, -1 the last) into indexes, dropping those that are out of range."""
    return [nth - 1 if nth > 0 else length + nth for nth in ordinals if abs(nth) <= length]


def _days_by_clauses(year: int, expression: FreqExpression) -> set[int]:
    months = [_day_range(date(year, n, 1), monthrange(year, n)[1]) for n in expression.months or range(1, 13)]
    days = set[int]().union(*months)
    if expression.weeks:
        days.intersection_update(_in_weeks(expression.weeks, year))
    if expression.year_days:
        days.intersection_update(_pick(expression.year_days, [whole_year(year)]))
    if expression.dates:
        days.intersection_update(_on_dates(expression.dates, year))
    if expression.month_days:
        days.intersection_update(_pick(expression.month_days, months))
    if expression.weekdays:
        counts_in_year = expression.frequency is Frequency.YEARLY and not expression.months
        ranges = [whole_year(year)] if counts_in_year else months
        days.intersection_update(_on_weekdays(expression.weekdays, ranges))
    return days


def _day_range(first: date, length: int) -> range:
    return range(first.toordinal(), first.toordinal() + length)


def _pick(ordinals: Sequence[int], ranges: Iterable[range]) -> Iterator[int]:
    return (days[index] for days in ranges for index in indexes(ordinals, len(days)))


def _in_weeks(weeks: Sequence[int], year: int) -> Iterator[int]:
    # The first and last weeks of the neighbouring years may reach into this one.
    for week_year in (year - 1, year, year + 1):
        first, following = (date.fromisocalendar(n, 1, 1).toordinal() for n in (week_year, week_year + 1))
        for monday in _pick(weeks, [range(first, following, 7)]):
            yield from range(monday, monday + 7)


def _on_dates(spans: Sequence[DateSpan], year: int) -> Iterator[int]:
    for base_year in range(year - MAX_OFFSET_YEARS, year + MAX_OFFSET_YEARS + 1):
        for span in spans:
            if span.year in (None, base_year) and span.day <= monthrange(base_year, span.month)[1]:
                base = date(base_year, span.month, span.day).toordinal()
                yield from range(base + span.shifts.start, base + span.shifts.stop)


def _on_weekdays(weekdays: Sequence[Weekday], ranges: Iterable[range]) -> Iterator[int]:
    for days in ranges:
        opens_on = date.fromordinal(days.start).weekday()
        for number, ordinal in weekdays:
            every = days[(number - opens_on) % 7 :: 7]
            yield from _pick([ordinal], [every]) if ordinal else every


def selected_times(expression: FreqExpression) -> Sequence[int]:
    """Return the seconds since midnight that every clause allows, in order. A missing clause allows all."""
    return clock_times(expression.hours, expression.minutes, expression.seconds, expression.times)


@lru_cache(maxsize=128)
def clock_times(
    by_hour: Sequence[int], by_minute: Sequence[int], by_second: Sequence[int], by_time: Sequence[ClockTime]
) -> Sequence[int]:
    hours = set(by_hour or range(24))
    minutes = set(by_minute or range(60))
    seconds = set(by_second or range(60))
    if by_time:
        times = {
            hour * 3600 + time.minute * 60 + time.second
            for time in by_time
            for hour in hours
            if time.hour in (None, hour) and time.minute in minutes and time.second in seconds
        }
    else:
        times = {h * 3600 + m * 60 + s for h in hours for m in minutes for s in seconds}
    return tuple(sorted(times))
