"""Say why a schedule does not fire on a day."""

from calendar import day_name
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

from chainflow.calendars.dates import DateSet
from chainflow.calendars.description import describe
from chainflow.calendars.lists import ScheduleList
from chainflow.calendars.model import CalendarRef, Combination, Schedule, ScheduleOrigin
from chainflow.calendars.recurrence import Recurrence

# A schedule with fewer days in a year than this can miss a weekday by chance.
_WEEKLY = 40


class Gap(NamedTuple):
    """A gap has two endings for "it does not run": one for this day, and one for all days of its kind."""

    this_day: str
    such_days: str


def explain_gap(schedule: Schedule, origin: ScheduleOrigin, day: date) -> Gap:
    """Explain a day, between its start and its end, on which the schedule does not fire."""
    if day.toordinal() in _days_of(schedule, origin, day.year):
        return Gap("on that day, when the clocks change", "when the clocks skip its time")
    words = describe(schedule, origin)
    only = f"only {words[:1].lower()}{words[1:]}"
    return _simple_gap(schedule, origin, day) or Gap(f"on that day, but {only}", f"on them, but {only}")


def _simple_gap(schedule: Schedule, origin: ScheduleOrigin, day: date) -> Gap | None:
    """Return the gap if a weekday or a calendar explains it."""
    if day.weekday() in _weekdays_off(schedule, origin, day.year):
        return Gap(*[f"on {day_name[day.weekday()]}s"] * 2)
    combination = _deciding_combination(schedule, origin, day)
    if excluded := next((each for each in combination.excluded if _has(each, origin, day)), None):
        name, holiday = _written(excluded), None if excluded.offset else _holiday(excluded, origin, day)
        this_day = f"on {holiday} (calendar {name})" if holiday else f"on that day, which is in {name}"
        return Gap(this_day, f"on the days in {name}")
    for group in filter(None, (combination.included, *combination.intersected)):
        if not any(_has(each, origin, day) for each in group):
            return _gap_outside(group, origin, day)
    return None


def _deciding_combination(schedule: Schedule, origin: ScheduleOrigin, day: date) -> Combination:
    """Return the calendars that decide on the day. There are none if the schedule's own clauses rule it out."""
    if isinstance(schedule, ScheduleList):
        return schedule.combination
    if not isinstance(schedule, Recurrence) or schedule.expression.positions:
        return Combination()
    expression = schedule.expression
    if expression.lacks_day_clause:
        return expression.combination
    bare = Recurrence("", replace(expression, combination=Combination()))
    is_selected = day.toordinal() in _days_of(bare, origin, day.year)
    return replace(expression.combination, included=()) if is_selected else Combination()


def _gap_outside(group: Sequence[CalendarRef], origin: ScheduleOrigin, day: date) -> Gap:
    calendar, offset = group[0]
    is_plain = len(group) == 1 and not offset
    if is_plain and (inner := _simple_gap(calendar.schedule, calendar.effective_origin(origin), day)):
        return inner
    names = " or ".join(map(_written, group))
    # A list of dates may simply have run out.
    if is_plain and isinstance(calendar.schedule, DateSet):
        names += f" ({calendar.schedule.text})"
    return Gap(f"on that day, which is not in {names}", f"on days that are not in {names}")


def _holiday(reference: CalendarRef, origin: ScheduleOrigin, day: date) -> str | None:
    schedule = reference.calendar.schedule
    if isinstance(schedule, DateSet):
        return schedule.name_of(day) if schedule.name_of else None
    members = schedule.combination.included if isinstance(schedule, ScheduleList) else ()
    names = (_holiday(each, origin, day) for each in members if not each.offset and _has(each, origin, day))
    return next(filter(None, names), None)


def _has(reference: CalendarRef, origin: ScheduleOrigin, day: date) -> bool:
    day -= timedelta(days=reference.offset)
    return day.toordinal() in reference.calendar.days_of(day.year, origin)


def _written(reference: CalendarRef) -> str:
    return reference.calendar.name + (f"{reference.offset:+}D" if reference.offset else "")


@lru_cache(maxsize=64)
def _days_of(schedule: Schedule, origin: ScheduleOrigin, year: int) -> frozenset[int]:
    return frozenset(schedule.days_of(year, origin))


@lru_cache(maxsize=64)
def _weekdays_off(schedule: Schedule, origin: ScheduleOrigin, year: int) -> set[int]:
    days = _days_of(schedule, origin, year)
    return (
        set(range(7)) - {date.fromordinal(day).weekday() for day in days} if len(days) >= _WEEKLY else set()
    )
