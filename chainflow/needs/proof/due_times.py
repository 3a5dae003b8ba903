"""Work out the deadlines of many firings."""

from collections.abc import Callable
from datetime import date, datetime
from itertools import chain as concatenate
from zoneinfo import ZoneInfo

from chainflow.calendars.expression import NEUTRAL_ORIGIN
from chainflow.calendars.model import Schedule, ScheduleOrigin
from chainflow.definitions.deadlines import Deadline
from chainflow.definitions.timetable import Timetable
from chainflow.needs.proof.start_times import NEVER
from chainflow.needs.scheduled_dates import ShiftedDates


class DueTimes:
    """Gives what `Deadline.due` gives, as timestamps, and without a search where it is once a day at most."""

    def __init__(self) -> None:
        self._days: dict[tuple[str, ZoneInfo], ShiftedDates | None] = {}

    def function_for(self, deadline: Deadline, zone: ZoneInfo) -> Callable[[float], float]:
        """Return the function from a planned time to its deadline."""
        if deadline.at is None:
            seconds = deadline.within.total_seconds() if deadline.within else NEVER
            return lambda planned: planned + seconds
        if (deadline.at.text, zone) not in self._days:
            self._days[deadline.at.text, zone] = _days_of(deadline.at, zone)
        days = self._days[deadline.at.text, zone]

        def due(planned: float) -> float:
            local = datetime.fromtimestamp(planned, zone)
            if days is None:
                return found.timestamp() if (found := deadline.due(local)) else NEVER
            for day in concatenate([local.date()], days.after(local.date())):
                if (found := days.time_of(day, ())) and (stamp := found.timestamp()) > planned:
                    return stamp
            return NEVER

        return due


def _days_of(schedule: Schedule, zone: ZoneInfo) -> ShiftedDates | None:
    origin = ScheduleOrigin(zone, NEUTRAL_ORIGIN.anchor, is_start=False)
    if schedule.days_depend_on_origin or len(schedule.times_of_day(origin) or ()) != 1:
        return None
    return ShiftedDates(Timetable(schedule, origin, None), _unchanged)


def _unchanged(day: date) -> date:
    return day
