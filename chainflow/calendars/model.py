"""Define what all schedules share: the base class, the origin, named calendars and references to them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from chainflow.calendars.zones import SECOND, Window, is_skipped, to_instant, to_local

# Leaves a margin at both ends of what `datetime` can hold, so that no search overflows.
YEARS = range(10, 9900)
_ALL_TIME = Window(datetime(YEARS.start, 1, 1, tzinfo=UTC), datetime(YEARS.stop, 1, 1, tzinfo=UTC))
_SEARCH_LIMIT = timedelta(days=100 * 366)


@dataclass(frozen=True, slots=True)
class ScheduleOrigin:
    """The zone that a schedule is evaluated in, and the anchor that INTERVAL counts from.

    If `is_start`, the anchor is the job's `start`: nothing fires before it, and it supplies the fields that an
    expression leaves out. Otherwise it is only the moment at which the job was first seen.
    """

    zone: ZoneInfo
    anchor: datetime
    is_start: bool

    @classmethod
    def of(cls, zone: ZoneInfo, start: datetime | None, first_seen: datetime) -> "ScheduleOrigin":
        return cls(zone, in_zone(start, zone) or first_seen, is_start=start is not None)

    @property
    def local_anchor(self) -> datetime:
        return to_local(_clamped(self.anchor), self.zone).replace(microsecond=0)

    @property
    def utc_anchor(self) -> datetime:
        """Return the anchor in UTC. Like a firing, a start inside a daylight-saving gap moves to the gap's end."""
        if is_skipped(self.local_anchor, self.zone):
            return to_instant(self.local_anchor, self.zone)
        return _clamped(self.anchor).astimezone(UTC).replace(microsecond=0)

    def window_after(self, moment: datetime) -> Window:
        """Return the range of instants in which to search for the next firing."""
        earliest = _clamped(moment).astimezone(UTC).replace(microsecond=0) + SECOND
        if self.is_start:
            earliest = max(earliest, self.utc_anchor)
        return Window(earliest, earliest + min(_SEARCH_LIMIT, _ALL_TIME.end - earliest))


def in_zone(moment: datetime | None, zone: ZoneInfo) -> datetime | None:
    return moment.replace(tzinfo=zone) if moment and moment.tzinfo is None else moment


def _clamped(moment: datetime) -> datetime:
    return max(_ALL_TIME.start, min(moment, _ALL_TIME.end))


@dataclass(frozen=True)
class Schedule(ABC):
    """The base class of all parsed schedules. `text` is the schedule as it was written."""

    text: str

    @property
    def uses(self) -> Sequence["Calendar"]:
        """Return the calendars that the schedule names directly."""
        return ()

    @property
    def cycle(self) -> int | None:
        """Return the PERIODS clause: how many periods make one cycle when the schedule serves as a frequency."""
        return None

    @property
    def days_depend_on_origin(self) -> bool:
        """Return whether another start or anchor could put the schedule on other days."""
        return False

    def times_of_day(self, origin: ScheduleOrigin) -> Sequence[int] | None:
        """Return its times as seconds on the clock, in order, or None unless they are the same on all its days."""
        return None

    @abstractmethod
    def next_after(self, moment: datetime, origin: ScheduleOrigin) -> datetime | None:
        """Return the first firing strictly after `moment`, in the origin's zone, or None if there is none."""

    @abstractmethod
    def days_of(self, year: int, origin: ScheduleOrigin) -> Iterable[int]:
        """Return the ordinals of the days in that year on which it fires, including those before the start."""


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
        """Return the number of calendars in this one once every name is expanded."""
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
    """A use of a calendar in a schedule: `payday`, or with an offset in days `payday-2D`."""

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
        groups = (self.included, self.excluded, *self.intersected)
        return [reference.calendar for group in groups for reference in group]

    def filter_days(self, chosen: set[int], days: range, origin: ScheduleOrigin) -> set[int]:
        """Apply EXCLUDE and INTERSECT to the days that were chosen among `days`."""
        kept = chosen - days_in_any(self.excluded, days, origin)
        return kept.intersection(*(days_in_any(group, days, origin) for group in self.intersected))


def all_calendars_used(schedule: Schedule) -> list[Calendar]:
    """Return every calendar that a schedule depends on, directly or not, without duplicates."""
    found = (each for used in schedule.uses for each in (used, *all_calendars_used(used.schedule)))
    return list(dict.fromkeys(found))
