"""Divide the calendar into numbered periods, which INTERVAL counts and BYSETPOS ranks within.

With a user-defined frequency, such as `FREQ=fiscal_year`, each day of that calendar starts a new period.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from itertools import count, pairwise
from typing import NamedTuple

from chainflow.calendars.expression import NEUTRAL_START, FreqExpression
from chainflow.calendars.model import Calendar, ScheduleOrigin
from chainflow.calendars.selection import days_of_period
from chainflow.calendars.zones import SECOND

_MAX_PERIOD_YEARS = 100


class Periods(NamedTuple):
    """A division of the calendar, given as a mapping from days to period numbers and back."""

    number_of: Callable[[date], int]
    first_day: Callable[[int], date]


DAYS = Periods(date.toordinal, date.fromordinal)
# Day 1 of the calendar is a Monday.
WEEKS = Periods(lambda day: (day.toordinal() - 1) // 7, lambda n: date.fromordinal(n * 7 + 1))
MONTHS = Periods(lambda day: day.year * 12 + day.month - 1, lambda n: date(n // 12, n % 12 + 1, 1))
YEARS = Periods(lambda day: day.year, lambda n: date(n, 1, 1))
# ISO 8601: a year of whole weeks, which may begin in December or end in January.
WEEK_YEARS = Periods(lambda day: day.isocalendar().year, lambda n: date.fromisocalendar(n, 1, 1))


def custom_periods(
    expression: FreqExpression, calendar: Calendar, origin: ScheduleOrigin, first: date, last: date
) -> Iterator[list[date]]:
    """Yield the selected days of each user-defined period from `first` to `last` that INTERVAL and BYPERIOD keep."""
    if (starts := _period_starts(calendar, origin)) is None:
        return
    first_start = starts.last_on_or_before(first)
    index = anchor = 0
    if expression.interval > 1 or expression.period_numbers:
        index = starts.index_of(first_start)
        anchor = starts.index_of(starts.last_on_or_before(origin.local_anchor.date()))
    for number, (start, following) in zip(count(index), pairwise(starts.since(first_start))):
        if start > last.toordinal():
            return
        in_cycle = number % (calendar.schedule.cycle or 1) + 1
        is_listed = not expression.period_numbers or in_cycle in expression.period_numbers
        if is_listed and (number - anchor) % expression.interval == 0:
            yield days_of_period(expression, origin, range(start, following))


@dataclass(frozen=True)
class _PeriodStarts:
    """The days on which a calendar starts a period, as ordinals. `first` starts period 1."""

    calendar: Calendar
    origin: ScheduleOrigin
    first: date

    def last_on_or_before(self, day: date) -> date:
        for year in range(day.year, self.first.year - 1, -1):
            if earlier := [start for start in self.in_year(year) if start <= day.toordinal()]:
                return date.fromordinal(earlier[-1])
        return self.first

    def since(self, day: date) -> Iterator[int]:
        year = latest = day.year
        while year <= latest + _MAX_PERIOD_YEARS:
            if starts := self.in_year(year):
                latest = year
                yield from (start for start in starts if start >= day.toordinal())
            year += 1

    def index_of(self, day: date) -> int:
        earlier_this_year = sum(start < day.toordinal() for start in self.in_year(day.year))
        return _count_before(self, day.year) + earlier_this_year

    def in_year(self, year: int) -> list[int]:
        days = self.calendar.days_of(year, self.origin)
        return sorted(day for day in days if day >= self.first.toordinal())


@lru_cache(maxsize=1024)
def _count_before(starts: _PeriodStarts, year: int) -> int:
    """Count the periods that start before that year. They differ in length, so no formula gives the number."""
    return sum(len(starts.in_year(each)) for each in range(starts.first.year, year))


@lru_cache(maxsize=1024)
def _period_starts(calendar: Calendar, outer: ScheduleOrigin) -> _PeriodStarts | None:
    origin = calendar.effective_origin(outer)
    # With no start at all, the numbering must not depend on the day on which the job was first seen.
    since = origin.utc_anchor if origin.is_start else NEUTRAL_START.replace(tzinfo=origin.zone)
    first = calendar.next_after(since - SECOND, origin)
    return _PeriodStarts(calendar, origin, first.date()) if first else None
