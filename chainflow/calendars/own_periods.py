"""A user-defined frequency, `FREQ=fiscal_year`: each day of that calendar opens a period, up to the next."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from itertools import count, pairwise

from chainflow.calendars.expression import NEUTRAL_START, Expression
from chainflow.calendars.model import Calendar
from chainflow.calendars.origin import ScheduleOrigin
from chainflow.calendars.selection import days_of_period
from chainflow.calendars.zones import SECOND

# How many years may pass between two openings.
_LONGEST_PERIOD = 100


def used_periods(
    expression: Expression, calendar: Calendar, origin: ScheduleOrigin, first: date, last: date
) -> Iterator[list[date]]:
    """The selected days of each period from `first` to `last` that INTERVAL and BYPERIOD use."""
    if (openings := _openings(calendar, origin)) is None:
        return
    opens = openings.latest_by(first)
    index = anchor = 0
    if expression.interval > 1 or expression.period_numbers:
        index, anchor = (
            openings.index_of(opens),
            openings.index_of(openings.latest_by(origin.local_anchor.date())),
        )
    for number, (opening, following) in zip(count(index), pairwise(openings.since(opens))):
        if opening > last.toordinal():
            return
        in_cycle = number % (calendar.schedule.cycle or 1) + 1
        if (number - anchor) % expression.interval == 0 and in_cycle in (
            expression.period_numbers or [in_cycle]
        ):
            yield days_of_period(expression, origin, range(opening, following))


@dataclass(frozen=True)
class _Openings:
    """The days on which a calendar opens a period, as ordinals. `first` opens period 1."""

    calendar: Calendar
    origin: ScheduleOrigin
    first: date

    def latest_by(self, day: date) -> date:
        for year in range(day.year, self.first.year - 1, -1):
            if earlier := [opening for opening in self.in_year(year) if opening <= day.toordinal()]:
                return date.fromordinal(earlier[-1])
        return self.first

    def since(self, day: date) -> Iterator[int]:
        year = latest = day.year
        while year <= latest + _LONGEST_PERIOD:
            if openings := self.in_year(year):
                latest = year
                yield from (opening for opening in openings if opening >= day.toordinal())
            year += 1

    def index_of(self, day: date) -> int:
        return _count_before(self, day.year) + sum(
            opening < day.toordinal() for opening in self.in_year(day.year)
        )

    def in_year(self, year: int) -> list[int]:
        return sorted(
            day for day in self.calendar.days_of(year, self.origin) if day >= self.first.toordinal()
        )


@lru_cache(maxsize=1024)
def _count_before(openings: _Openings, year: int) -> int:
    """Periods differ in length, so no arithmetic gives their number. They are counted, and that only once."""
    return sum(len(openings.in_year(each)) for each in range(openings.first.year, year))


@lru_cache(maxsize=1024)
def _openings(calendar: Calendar, outer: ScheduleOrigin) -> _Openings | None:
    origin = calendar.origin_under(outer)
    # With no start at all, the numbering must not depend on the day on which the job was first seen.
    since = origin.utc_anchor if origin.is_start else NEUTRAL_START.replace(tzinfo=origin.zone)
    first = calendar.next_after(since - SECOND, origin)
    return _Openings(calendar, origin, first.date()) if first else None
