"""Turn the firings of a schedule into business dates, each with its planned time."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import cache
from itertools import groupby, pairwise
from typing import Generic, TypeVar
from zoneinfo import ZoneInfo

from chainflow.calendars.model import YEARS
from chainflow.calendars.selection import whole_year
from chainflow.calendars.zones import SECOND, to_instant
from chainflow.definitions.timetable import Timetable
from chainflow.needs.instances import FurtherParams, are_same
from chainflow.needs.job_params import JobParams
from chainflow.needs.planned_dates import PlannedDates, first_day_of, month_of
from chainflow.protocols.errors import BadInput

# How far a business date may lie from the firing that is for it.
MAX_LAG_MONTHS = 26
# Of a job whose parameters must be rendered for each firing. One every five minutes is within it.
MAX_FIRINGS_A_MONTH = 10_000

_Firing = TypeVar("_Firing")


class ScheduledDates(PlannedDates, Generic[_Firing]):
    """These are the business dates of a timetable's firings. A later firing is taken not to have an earlier date."""

    def __init__(self, timetable: Timetable) -> None:
        super().__init__()
        self.timetable, self._zone = timetable, timetable.origin.zone
        self._by_month_of_firing: dict[int, list[tuple[date, _Firing]]] = {}
        self._by_date: dict[date, list[_Firing]] = {}

    @abstractmethod
    def time_of(self, day: date, params: FurtherParams) -> datetime | None:
        """Return the planned time of the first firing for this instance, in the job's zone."""

    @abstractmethod
    def _work_out_firings(self, month: int) -> Iterator[tuple[date, _Firing]]:
        """Yield the firings that fall in a month, in order, each with its business date."""

    def _firings_for(self, day: date) -> list[_Firing]:
        return self._by_date[day] if day in self._by_date or day in self else []

    def _work_out(self, month: int) -> list[date]:
        first = last = month
        while first > month - MAX_LAG_MONTHS and not any(
            month_of(d) < month for d, _ in self._fired_in(first)[:1]
        ):
            first -= 1
        while last < month + MAX_LAG_MONTHS and not any(
            month_of(d) > month for d, _ in self._fired_in(last)[-1:]
        ):
            last += 1
        begin, end = first_day_of(month), first_day_of(month + 1)
        found: dict[date, list[_Firing]] = {}
        for each in range(first, last + 1):
            for day, firing in self._fired_in(each):
                if begin <= day < end:
                    found.setdefault(day, []).append(firing)
        self._by_date |= found
        return sorted(found)

    def _fired_in(self, month: int) -> list[tuple[date, _Firing]]:
        if month not in self._by_month_of_firing:
            self._by_month_of_firing[month] = (
                list(self._work_out_firings(month)) if month // 12 in YEARS else []
            )
        return self._by_month_of_firing[month]

    def _first_firing_from(self, day: date) -> datetime | None:
        return self._firing_after(to_instant(datetime.combine(day, time()), self._zone) - SECOND)

    def _firing_after(self, moment: datetime) -> datetime | None:
        found = self.timetable.next_after(moment)
        return found and found.astimezone(self._zone)


class ShiftedDates(ScheduledDates[date]):
    """Each of these is a function of the day of its firing, so no template is rendered and no time is sought."""

    def __init__(self, timetable: Timetable, shift: Callable[[date], date]) -> None:
        super().__init__(timetable)
        self._shift = shift
        self._days: dict[int, dict[int, list[date]]] = {}
        self._sought: dict[date, datetime | None] = {}
        times = timetable.schedule.times_of_day(timetable.origin)
        self._usual_time = (datetime.min + times[0] * SECOND).time() if times else None  # noqa: DTZ901

    def time_of(self, day: date, params: FurtherParams) -> datetime | None:
        if not (firings := self._firings_for(day)):
            return None
        if self._usual_time is None or firings[0] in self._sought:
            return self._seek(firings[0])
        return datetime.combine(firings[0], self._usual_time, self._zone)

    def _seek(self, day: date) -> datetime | None:
        if day not in self._sought:
            self._sought[day] = self._first_firing_from(day)
        return self._sought[day]

    def _work_out_firings(self, month: int) -> Iterator[tuple[date, date]]:
        if (year := month // 12) not in self._days:
            self._days[year] = {key: list(days) for key, days in groupby(self._firing_days(year), month_of)}
        with suppress(OverflowError, ValueError):  # The shift leads out of the calendar.
            yield from ((self._shift(day), day) for day in self._days[year].get(month, ()))

    def _firing_days(self, year: int) -> list[date]:
        if self._usual_time is None and self.timetable.schedule.days_depend_on_origin:
            # An INTERVAL of hours counts elapsed time, so a change of the clocks can move a firing to another day.
            return list(self._days_by_search(year))
        origin, end = self.timetable.origin, self.timetable.end
        first = origin.local_anchor.date() if origin.is_start else date.min
        last = end.astimezone(self._zone).date() if end and end.year in YEARS else date.max
        if not first.year <= year <= last.year:
            return []
        # On these days, the time of day decides whether the schedule fires, and when.
        doubtful = {first, last, *_clock_changes(self._zone, year)}
        days = map(date.fromordinal, sorted(set(self.timetable.schedule.days_of(year, origin))))
        return [day for day in days if first <= day <= last and (day not in doubtful or self._fires_on(day))]

    def _days_by_search(self, year: int) -> Iterator[date]:
        firing = self._first_firing_from(date(year, 1, 1))
        while firing and firing.year == year:
            yield firing.date()
            firing = self._first_firing_from(firing.date() + timedelta(days=1))

    def _fires_on(self, day: date) -> bool:
        return (firing := self._seek(day)) is not None and firing.date() == day


class RenderedDates(ScheduledDates[tuple[FurtherParams, datetime]]):
    """These come from rendering a job's parameters for each of its firings."""

    def __init__(self, timetable: Timetable, params: JobParams) -> None:
        super().__init__(timetable)
        self._params = params
        self._times: dict[date, dict[FurtherParams, datetime]] = {}

    def times_on(self, day: date) -> Mapping[FurtherParams, datetime]:
        """Return the planned time of each instance of this date, in order."""
        if day not in self._times:
            times: dict[FurtherParams, datetime] = {}
            for params, planned in self._firings_for(day):
                times.setdefault(params, planned)
            self._times[day] = times
        return self._times[day]

    def time_of(self, day: date, params: FurtherParams) -> datetime | None:
        times = self.times_on(day)
        # A moment that is one of the parameters may be written with another offset.
        return times.get(params) or next((times[each] for each in times if are_same(each, params)), None)

    def _work_out_firings(self, month: int) -> Iterator[tuple[date, tuple[FurtherParams, datetime]]]:
        planned, each_firing_counts = (
            self._first_firing_from(first_day_of(month)),
            self._params.use_time_of_day,
        )
        for _ in range(MAX_FIRINGS_A_MONTH + 1):
            if planned is None or month_of(planned) != month:
                return
            if instance := self._params.at_time(planned):
                yield instance[0], (instance[1], planned)
            tomorrow = planned.date() + timedelta(days=1)
            planned = self._firing_after(planned) if each_firing_counts else self._first_firing_from(tomorrow)
        raise BadInput(
            f"the schedule {self.timetable.schedule.text} fires over {MAX_FIRINGS_A_MONTH:,} times a month, too"
            " often to plan each firing. Have its job's parameters use only planned.date()."
        )


@cache
def _clock_changes(zone: ZoneInfo, year: int) -> list[date]:
    """Return the days of a year on which the zone's clocks may change: those around each change."""
    ordinals = whole_year(year)
    days = map(date.fromordinal, range(ordinals.start - 1, ordinals.stop + 1))
    noons = [datetime.combine(day, time(12), zone) for day in days]
    return [
        noon.date() for pair in pairwise(noons) if pair[0].utcoffset() != pair[1].utcoffset() for noon in pair
    ]
