"""Find the first local time that an expression matches, once its missing fields are filled in.

The search begins in the period that holds the window's start, and a remainder tells whether INTERVAL uses a period.
Nothing is counted up from the anchor, so an old anchor costs no more than a recent one.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import groupby

from chainflow.calendars import periods
from chainflow.calendars.expression import SUB_DAILY, FreqExpression, Frequency
from chainflow.calendars.model import Calendar, ScheduleOrigin
from chainflow.calendars.selection import indexes, selected_days, selected_times
from chainflow.calendars.zones import SECOND, Pattern, Window

_PERIODS = {
    Frequency.YEARLY: periods.YEARS,
    Frequency.MONTHLY: periods.MONTHS,
    Frequency.WEEKLY: periods.WEEKS,
    Frequency.DAILY: periods.DAYS,
}


class CalendarPattern:
    """A pattern for an expression whose periods are whole days."""

    def __init__(self, expression: FreqExpression, origin: ScheduleOrigin) -> None:
        self._expression = expression
        self._origin = origin
        self._times = selected_times(expression)

    def first_in(self, window: Window) -> datetime | None:
        start, end = window
        used = self._used_periods(start.date(), end.date())
        local = next((each for days in used for each in self._within_period(days, start)), None)
        return local if local and local < end else None

    def days_of(self, year: int) -> Iterator[int]:
        positions, times = self._expression.positions, len(self._times)
        for days in self._used_periods(date(year, 1, 1), date(year, 12, 31)):
            kept = (
                [days[rank // times] for rank in indexes(positions, len(days) * times)] if positions else days
            )
            yield from (day.toordinal() for day in kept if day.year == year)

    def _used_periods(self, first: date, last: date) -> Iterator[list[date]]:
        """Yield the selected days of each period. Periods are never cut short, since BYSETPOS ranks within them."""
        expression, frequency = self._expression, self._expression.frequency
        if isinstance(frequency, Calendar):
            yield from periods.custom_periods(expression, frequency, self._origin, first, last)
            return
        anchor = _PERIODS[frequency].number_of(self._origin.local_anchor.date())
        # Keep a week in one piece. The anchor stays in its calendar year, which is what 1 January means.
        number_of, first_day = periods.WEEK_YEARS if expression.weeks else _PERIODS[frequency]
        first, last = first_day(number_of(first)), first_day(number_of(last) + 1) - timedelta(days=1)
        for period, days in groupby(selected_days(expression, self._origin, first, last), number_of):
            if (period - anchor) % expression.interval == 0:
                yield list(days)

    def _within_period(self, days: Sequence[date], start: datetime) -> Iterator[datetime]:
        """Return the period's local times from `start` on. There can be millions, so they are computed lazily."""

        def local(rank: int) -> datetime:
            nth_day, nth_time = divmod(rank, len(self._times))
            return _local_time(days[nth_day], self._times[nth_time])

        count = len(days) * len(self._times)
        positions = self._expression.positions
        ranks = sorted(indexes(positions, count)) if positions else range(count)
        return map(local, ranks[bisect_left(ranks, start, key=local) :])


class SubDailyPattern:
    """A pattern for an expression whose periods are hours, minutes or seconds, on a clock with a fixed offset."""

    def __init__(self, expression: FreqExpression, origin: ScheduleOrigin, anchor: datetime) -> None:
        self._expression = expression
        self._origin = origin
        self._times = selected_times(expression)
        self._length = SUB_DAILY[expression.frequency]
        self._stride = self._length * expression.interval
        self._anchor = anchor - SECOND * (_seconds_since_midnight(anchor) % self._length)
        # INTERVAL and the times may miss each other for ever; this keeps that search short.
        self._empty_phases: set[int] = set()

    def first_in(self, window: Window) -> datetime | None:
        start, end = window
        for day in selected_days(self._expression, self._origin, start.date(), end.date()):
            phase = (_local_time(day, 0) - self._anchor) // SECOND % self._stride
            if phase in self._empty_phases:
                continue
            earliest = _seconds_since_midnight(start) if day == start.date() else 0
            if (second := self._first_time(earliest, phase)) is not None:
                local = _local_time(day, second)
                return local if local < end else None
            if earliest == 0:
                self._empty_phases.add(phase)
        return None

    def _first_time(self, earliest: int, phase: int) -> int | None:
        """Return the first time that INTERVAL allows, on a day that begins `phase` seconds into a stride."""
        while (index := bisect_left(self._times, earliest)) < len(self._times):
            second = self._times[index]
            into_stride = (phase + second) % self._stride
            if into_stride < self._length:
                return second
            earliest = second + self._stride - into_stride
        return None


def matching_days(pattern: Pattern, year: int) -> Iterator[int]:
    """Yield the ordinals of the days in a year on which a pattern matches at least once."""
    start, end = _local_time(date(year, 1, 1), 0), _local_time(date(year + 1, 1, 1), 0)
    while local := pattern.first_in(Window(start, end)):
        yield local.toordinal()
        start = _local_time(local.date() + timedelta(days=1), 0)


def _local_time(day: date, second: int) -> datetime:
    return datetime.combine(day, time()) + SECOND * second


def _seconds_since_midnight(local: datetime) -> int:
    return local.hour * 3600 + local.minute * 60 + local.second
