"""Evaluate a `FREQ=` expression: fill in its missing fields, and choose how it handles daylight saving."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from chainflow.calendars.expression import (
    NEUTRAL_ORIGIN,
    NEUTRAL_START,
    SUB_DAILY,
    FreqExpression,
    Frequency,
    Weekday,
)
from chainflow.calendars.model import YEARS, Calendar, Combination, Schedule, ScheduleOrigin
from chainflow.calendars.patterns import CalendarPattern, SubDailyPattern, matching_days
from chainflow.calendars.selection import MAX_OFFSET_YEARS, selected_days, selected_times
from chainflow.calendars.zones import Window, next_by_elapsed_time, next_by_wall_clock, to_local

# Weekdays and leap years fall in every possible way within any 28 years of this century.
_EVERY_KIND_OF_YEAR = range(2001, 2029)


@dataclass(frozen=True)
class Recurrence(Schedule):
    """A schedule that is written as a `FREQ=` expression."""

    expression: FreqExpression

    @property
    def uses(self) -> Sequence[Calendar]:
        frequency = self.expression.frequency
        return [*([frequency] if isinstance(frequency, Calendar) else []), *self.expression.combination.uses]

    @property
    def cycle(self) -> int | None:
        return self.expression.periods

    @property
    def days_depend_on_origin(self) -> bool:
        expression = self.expression
        if expression.interval > 1 or any(used.days_depend_on_origin for used in self.uses):
            return True
        if isinstance(expression.frequency, Calendar):
            return bool(expression.period_numbers) and expression.frequency.start is None
        return expression.takes_day_from_start

    def with_defaults(self, origin: ScheduleOrigin) -> FreqExpression:
        """Return the expression with its missing fields filled in."""
        return _with_defaults(self.expression, origin.local_anchor if origin.is_start else NEUTRAL_START)

    def times_of_day(self, origin: ScheduleOrigin) -> Sequence[int] | None:
        expression = self.with_defaults(origin)
        # The defaults of a frequency shorter than a day come from a start whose clock time moves with the seasons.
        if expression.frequency in SUB_DAILY and (expression.interval > 1 or origin.is_start):
            return None
        times = selected_times(expression)
        return None if expression.positions and times[1:] else times

    def next_after(self, moment: datetime, origin: ScheduleOrigin) -> datetime | None:
        def pattern_on(clock: timezone) -> SubDailyPattern:
            # Converting the anchor again for each offset keeps the elapsed time between firings constant.
            anchor = to_local(origin.utc_anchor, clock)
            expression = _with_defaults(self.expression, anchor if origin.is_start else NEUTRAL_START)
            return SubDailyPattern(expression, origin, anchor)

        instants = origin.window_after(moment)
        if self.expression.frequency in SUB_DAILY:
            return next_by_elapsed_time(pattern_on, instants, origin.zone)
        return next_by_wall_clock(CalendarPattern(self.with_defaults(origin), origin), instants, origin.zone)

    def days_of(self, year: int, origin: ScheduleOrigin) -> Iterable[int]:
        if self.expression.frequency in SUB_DAILY:
            pattern = SubDailyPattern(self.with_defaults(origin), origin, origin.local_anchor)
            return matching_days(pattern, year)
        return CalendarPattern(self.with_defaults(origin), origin).days_of(year)

    def never_fires_reason(self) -> str | None:
        """Return why the clauses can never match, whatever the start, the zone and the calendars, or None."""
        expression = replace(self.with_defaults(NEUTRAL_ORIGIN), interval=1)
        if not selected_times(expression):
            return "no time of day matches all of its clauses"
        if expression.combination.included or isinstance(expression.frequency, Calendar):
            return None
        expression = replace(expression, combination=Combination())
        years = list(_representative_years(expression))
        days = (selected_days(expression, NEUTRAL_ORIGIN, start.date(), end.date()) for start, end in years)
        if not any(map(any, days)):
            return "no date matches all of its clauses"
        if expression.positions and not any(map(CalendarPattern(expression, NEUTRAL_ORIGIN).first_in, years)):
            return "no period has as many firings as BYSETPOS counts"
        return None


def _representative_years(expression: FreqExpression) -> Iterator[Window]:
    """Yield years of which at least one has a match if any year has."""
    distances = range(-MAX_OFFSET_YEARS, MAX_OFFSET_YEARS + 1)
    named = {span.year + distance for span in expression.dates if span.year for distance in distances}
    for year in sorted(named.union(_EVERY_KIND_OF_YEAR)):
        if year in YEARS:
            yield Window(NEUTRAL_START.replace(year=year), NEUTRAL_START.replace(year=year + 1))


def _with_defaults(expression: FreqExpression, start: datetime) -> FreqExpression:
    """Take from `start` each field that is finer than the frequency and that no clause gives."""
    return _with_default_time(_with_default_day(expression, start), start)


def _with_default_day(expression: FreqExpression, start: datetime) -> FreqExpression:
    if not expression.takes_day_from_start:
        return expression
    match expression.frequency:
        case Frequency.YEARLY:
            return replace(expression, months=expression.months or (start.month,), month_days=(start.day,))
        case Frequency.MONTHLY:
            return replace(expression, month_days=(start.day,))
        case Frequency.WEEKLY:
            return replace(expression, weekdays=(Weekday(start.weekday()),))
        case _:
            return expression


def _with_default_time(expression: FreqExpression, start: datetime) -> FreqExpression:
    frequency, times = expression.frequency, expression.times
    hours, minutes, seconds = expression.hours, expression.minutes, expression.seconds
    if frequency not in SUB_DAILY and all(time.hour is None for time in times):
        hours = hours or (start.hour,)
    if frequency not in (Frequency.MINUTELY, Frequency.SECONDLY) and not times:
        minutes = minutes or (start.minute,)
    if frequency is not Frequency.SECONDLY and not times:
        seconds = seconds or (start.second,)
    return replace(expression, hours=hours, minutes=minutes, seconds=seconds)
