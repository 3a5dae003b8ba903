"""Define the parsed form of a `FREQ=` expression."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum, auto
from typing import NamedTuple
from zoneinfo import ZoneInfo

from chainflow.calendars.model import Calendar, Combination, ScheduleOrigin

MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")

# Supplies the missing fields of a job with no start: Monday, 1 January, 00:00:00.
NEUTRAL_START = datetime(2001, 1, 1)  # noqa: DTZ001 (a local time)
NEUTRAL_ORIGIN = ScheduleOrigin(ZoneInfo("UTC"), NEUTRAL_START.replace(tzinfo=UTC), is_start=False)


class Frequency(Enum):
    """The built-in values of FREQ."""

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
    """A BYDAY value: `FRI`, or with an ordinal `-1FRI`. Monday is 0."""

    number: int
    ordinal: int | None = None


class DateSpan(NamedTuple):
    """A BYDATE value: the days that lie `shifts` away from a date. Without a year, it recurs every year."""

    year: int | None
    month: int
    day: int
    shifts: range


class ClockTime(NamedTuple):
    """A BYTIME value: `hhmmss`, or `mmss` with no hour."""

    hour: int | None
    minute: int
    second: int


@dataclass(frozen=True, slots=True)
class FreqExpression:
    """The clauses of a `FREQ=` expression. An empty tuple is a clause that was left out."""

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
        return bool(self.weeks or self.year_days or self.dates or self.month_days or self.weekdays)

    @property
    def lacks_day_clause(self) -> bool:
        """Return whether a period has several days and no BY clause chooses among them."""
        return not (self.has_day_clause or self.frequency is Frequency.DAILY or self.frequency in SUB_DAILY)

    @property
    def takes_day_from_start(self) -> bool:
        """Return whether the start supplies the day. As in Oracle, INCLUDE, EXCLUDE and INTERSECT prevent that."""
        return self.lacks_day_clause and not self.combination.uses
