"""Evaluate a schedule list, such as `month_end,quarter_end+2D`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache

from chainflow.calendars.model import (
    Calendar,
    CalendarRef,
    Combination,
    Schedule,
    ScheduleOrigin,
    days_in_any,
)
from chainflow.calendars.selection import whole_year
from chainflow.calendars.zones import SECOND, Window, next_by_wall_clock, to_instant, to_local


@dataclass(frozen=True)
class ScheduleList(Schedule):
    """A schedule that fires whenever one of the calendars that it includes does, each at its own times of day."""

    combination: Combination
    periods: int | None

    @property
    def cycle(self) -> int | None:
        return self.periods

    @property
    def uses(self) -> Sequence[Calendar]:
        return self.combination.uses

    @property
    def days_depend_on_origin(self) -> bool:
        return any(used.days_depend_on_origin for used in self.uses)

    def days_of(self, year: int, origin: ScheduleOrigin) -> frozenset[int]:
        return _days_of(self.combination, year, origin)

    def next_after(self, moment: datetime, origin: ScheduleOrigin) -> datetime | None:
        start, end = origin.window_after(moment)
        while start < end and (firing := self._first_from(start, origin)):
            local = firing.astimezone(origin.zone)
            day = self._first_day_from(local.date(), end.year, origin)
            if day is None or day == local.date():
                return local if day else None
            start = to_instant(datetime.combine(day, time()), origin.zone)
        return None

    def _first_from(self, start: datetime, origin: ScheduleOrigin) -> datetime | None:
        firings = (_firing_of(member, start, origin) for member in self.combination.included)
        return min((firing.astimezone(UTC) for firing in firings if firing), default=None)

    def _first_day_from(self, day: date, last_year: int, origin: ScheduleOrigin) -> date | None:
        if not (self.combination.excluded or self.combination.intersected):
            return day
        for year in range(day.year, last_year + 1):
            if later := [each for each in self.days_of(year, origin) if each >= day.toordinal()]:
                return date.fromordinal(min(later))
        return None


@lru_cache(maxsize=256)
def _days_of(combination: Combination, year: int, origin: ScheduleOrigin) -> frozenset[int]:
    days = whole_year(year)
    return frozenset(combination.filter_days(days_in_any(combination.included, days, origin), days, origin))


def _firing_of(member: CalendarRef, start: datetime, origin: ScheduleOrigin) -> datetime | None:
    if not member.offset:
        return member.calendar.next_after(start - SECOND, origin)
    return next_by_wall_clock(_Shifted(member, origin), origin.window_after(start - SECOND), origin.zone)


@dataclass(frozen=True)
class _Shifted:
    """A pattern that matches a member's local times, moved by whole days."""

    member: CalendarRef
    origin: ScheduleOrigin

    def first_in(self, window: Window) -> datetime | None:
        zone, shift = self.origin.zone, timedelta(days=self.member.offset)
        moment = to_instant(window.start - shift, zone) - SECOND
        while firing := self.member.calendar.next_after(moment, self.origin):
            # The second copy of a repeated hour shows an earlier local time than the end of the first.
            if (local := to_local(firing, zone) + shift) >= window.start:
                return local if local < window.end else None
            moment = firing
        return None
