"""What every kind of schedule can do, and how one schedule refers to another by name."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property, lru_cache
from typing import NamedTuple

from chainflow.calendars.origin import YEARS, ScheduleOrigin


@dataclass(frozen=True)
class Schedule(ABC):
    text: str

    @property
    def uses(self) -> Sequence["Calendar"]:
        """The calendars that it names."""
        return ()

    @property
    def cycle(self) -> int | None:
        """Its PERIODS: how many periods make one round, where it serves as a frequency."""
        return None

    @property
    def days_depend_on_origin(self) -> bool:
        """Whether another start or anchor could put it on other days."""
        return False

    @abstractmethod
    def next_after(self, moment: datetime, origin: ScheduleOrigin) -> datetime | None:
        """The first firing strictly later than `moment`, in the origin's zone; None if there is none."""

    @abstractmethod
    def days_of(self, year: int, origin: ScheduleOrigin) -> Iterable[int]:
        """The days of that year on which it falls, as ordinals. Those before the start count too."""


@dataclass(frozen=True, eq=False)
class Calendar:
    """A schedule with a name. Unless it has a start of its own, it takes that of the schedule that uses it."""

    name: str
    schedule: Schedule
    start: datetime | None = None

    @cached_property
    def depth(self) -> int:
        return 1 + max((used.depth for used in self.schedule.uses), default=0)

    @cached_property
    def size(self) -> int:
        """How many calendars it holds once every name is written out."""
        return 1 + sum(used.size for used in self.schedule.uses)

    @cached_property
    def days_depend_on_origin(self) -> bool:
        return self.start is None and self.schedule.days_depend_on_origin

    def effective_origin(self, outer: ScheduleOrigin) -> ScheduleOrigin:
        return ScheduleOrigin.of(outer.zone, self.start, outer.anchor) if self.start else outer

    def next_after(self, moment: datetime, origin: ScheduleOrigin) -> datetime | None:
        return self.schedule.next_after(moment, self.effective_origin(origin))

    def days_of(self, year: int, origin: ScheduleOrigin) -> frozenset[int]:
        return _days_of(self, year, self.effective_origin(origin)) if year in YEARS else frozenset()


@lru_cache(maxsize=1024)
def _days_of(calendar: Calendar, year: int, origin: ScheduleOrigin) -> frozenset[int]:
    first = origin.local_anchor.toordinal() if calendar.start else 0
    return frozenset(day for day in calendar.schedule.days_of(year, origin) if day >= first)


class CalendarRef(NamedTuple):
    """`payday`, or with an offset in days `payday-2D`."""

    calendar: Calendar
    offset: int = 0

    def days_among(self, days: range, origin: ScheduleOrigin) -> Iterator[int]:
        first, last = (date.fromordinal(day - self.offset).year for day in (days[0], days[-1]))
        for year in range(first, last + 1):
            shifted = (day + self.offset for day in self.calendar.days_of(year, origin))
            yield from (day for day in shifted if day in days)


def days_in_any(references: Iterable[CalendarRef], days: range, origin: ScheduleOrigin) -> set[int]:
    return {day for reference in references for day in reference.days_among(days, origin)}


@dataclass(frozen=True, slots=True)
class Combination:
    """The INCLUDE, EXCLUDE and INTERSECT clauses of a schedule, which act on whole days in that order."""

    included: tuple[CalendarRef, ...] = ()
    excluded: tuple[CalendarRef, ...] = ()
    intersected: tuple[tuple[CalendarRef, ...], ...] = ()

    @property
    def uses(self) -> list[Calendar]:
        return [
            each.calendar for group in (self.included, self.excluded, *self.intersected) for each in group
        ]

    def filter_days(self, chosen: set[int], days: range, origin: ScheduleOrigin) -> set[int]:
        """What EXCLUDE and INTERSECT leave of the days that were chosen among `days`."""
        kept = chosen - days_in_any(self.excluded, days, origin)
        return kept.intersection(*(days_in_any(group, days, origin) for group in self.intersected))


def all_calendars_used(schedule: Schedule) -> list[Calendar]:
    """Every calendar that a schedule depends on, however indirectly, once each."""
    found = (each for used in schedule.uses for each in (used, *all_calendars_used(used.schedule)))
    return list(dict.fromkeys(found))
