"""A set of planned dates has no first or last, so it is worked out a month at a time, when that is asked for."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import date

from chainflow.calendars.model import YEARS

# A search for the nearest date gives up after ten years without one.
_MAX_GAP_MONTHS = 120


def month_of(day: date) -> int:
    """Return a number for the date's month, which goes up by one from each month to the next."""
    return day.year * 12 + day.month - 1


def first_day_of(month: int) -> date:
    return date(month // 12, month % 12 + 1, 1)


class PlannedDates(ABC):
    """This is a sorted set of dates. Chains that are planned alike share one, so it can key a cache."""

    def __init__(self, parts: Sequence["PlannedDates"] = ()) -> None:
        self._parts = parts
        self._months: dict[int, list[date]] = {}
        self._last_before_month: dict[int, date | None] = {}

    def __contains__(self, day: date) -> bool:
        return day in self.in_month(month_of(day))

    def between(self, first: date, last: date) -> list[date]:
        """Return the dates from `first` to `last`, both included."""
        days = [day for month in range(month_of(first), month_of(last) + 1) for day in self.in_month(month)]
        return days[bisect_left(days, first) : bisect_right(days, last)]

    def latest(self, day: date) -> date | None:
        """Return the last date up to this one."""
        return day if day in self else self.previous(day)

    def previous(self, day: date) -> date | None:
        """Return the last date before this one."""
        days = self.in_month(month := month_of(day))
        if index := bisect_left(days, day):
            return days[index - 1]
        if month not in self._last_before_month:
            earlier = map(self.in_month, range(month - 1, month - 1 - _MAX_GAP_MONTHS, -1))
            self._last_before_month[month] = next((days[-1] for days in earlier if days), None)
        return self._last_before_month[month]

    def after(self, day: date) -> Iterator[date]:
        """Yield the dates after this one, in order."""
        month = last_found = month_of(day)
        while month <= last_found + _MAX_GAP_MONTHS:
            if days := self.in_month(month):
                yield from days[bisect_right(days, day) :]
                last_found = month
            month += 1

    def in_month(self, month: int) -> list[date]:
        if month in self._months:
            return self._months[month]
        # Without recursion, since a thousand chains may each take their dates from the one before.
        pending = [self]
        while pending:
            dates = pending[-1]
            if missing := [part for part in dates._parts if month not in part._months]:
                pending += missing
            elif month not in pending.pop()._months:
                dates._months[month] = dates._work_out(month) if month // 12 in YEARS else []
        return self._months[month]

    @abstractmethod
    def _work_out(self, month: int) -> list[date]:
        """Return the month's dates, in order."""


class DatesOfAny(PlannedDates):
    """These are the dates that at least one of its parts has."""

    def _work_out(self, month: int) -> list[date]:
        return sorted({day for part in self._parts for day in part.in_month(month)})


class DatesOfAll(PlannedDates):
    """These are the dates that all of its parts have."""

    def _work_out(self, month: int) -> list[date]:
        return sorted(set.intersection(*(set(part.in_month(month)) for part in self._parts)))
