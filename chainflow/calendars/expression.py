"""A `FREQ=` expression as it was written. An empty tuple is a clause that was left out."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum, auto
from typing import NamedTuple
from zoneinfo import ZoneInfo

from chainflow.calendars.model import Calendar, Combination, ScheduleOrigin

MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")

# Supplies the missing fields of a job with no start: a Monday, the 1st, January, 00:00:00.
NEUTRAL_START = datetime(2001, 1, 1)  # noqa: DTZ001 (a wall-clock reading)
NEUTRAL_ORIGIN = ScheduleOrigin(ZoneInfo("UTC"), NEUTRAL_START.replace(tzinfo=UTC), is_start=False)


class Frequency(Enum):
    YEARLY = auto()
    MONTHLY = auto()
    WEEKLY = auto()
    DAILY = auto()
    HOURLY = auto()
    MINUTELY = auto()
    SECONDLY = auto()


# The length of a period in seconds, for the frequencies that are shorter than a day.
SUB_DAILY: dict[Frequency | Calendar, int] = {
    Frequency.HOURLY: 3600,
    Frequency.MINUTELY: 60,
    Frequency.SECONDLY: 1,
}


class Weekday(NamedTuple):
    """`FRI`, or with an ordinal `-1FRI`. Monday is 0."""

    number: int
    ordinal: int | None = None


class DateSpan(NamedTuple):
    """The days that lie `shifts` away from a date, which recurs if it has no year."""

    year: int | None
    month: int
    day: int
    shifts: range


class ClockTime(NamedTuple):
    """`hhmmss`, or `mmss` with no hour."""

    hour: int | None
    minute: int
    second: int


@dataclass(frozen=True, slots=True)
class FreqExpression:
    frequency: Frequency | Calendar
    interval: int = 1
    months: tuple[int, ...] = ()
    weeks: tuple[int, ...] = ()
    year_days: tuple[int, ...] = ()
    dates: tuple[DateSpan, ...] = ()
    month_days: tuple[int, ...] = ()
    weekdays: tuple[Weekday, ...] = ()
    hours: tuple[int, ...] = ()
    minutes: tuple[int, ...] = ()
    seconds: tuple[int, ...] = ()
    times: tuple[ClockTime, ...] = ()
    positions: tuple[int, ...] = ()
    period_numbers: tuple[int, ...] = ()
    periods: int | None = None
    combination: Combination = field(default_factory=Combination)

    @property
    def has_day_clause(self) -> bool:
        """Whether a clause chooses the days, so that the start does not."""
        return bool(self.weeks or self.year_days or self.dates or self.month_days or self.weekdays)

    @property
    def lacks_day_clause(self) -> bool:
        """Whether a period has several days, and no BY clause says which."""
        return (
            not self.has_day_clause
            and self.frequency is not Frequency.DAILY
            and self.frequency not in SUB_DAILY
        )

    @property
    def takes_day_from_start(self) -> bool:
        """As in Oracle, INCLUDE, EXCLUDE and INTERSECT switch that default off."""
        return self.lacks_day_clause and not self.combination.uses
