"""Parse and evaluate Vixie cron. cronsim finds the matching local times, and `zones` turns them into instants."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from chainflow.calendars.expression import MONTHS, NEUTRAL_START, WEEKDAYS
from chainflow.calendars.model import Schedule, ScheduleOrigin
from chainflow.calendars.patterns import matching_days
from chainflow.calendars.selection import clock_times
from chainflow.calendars.text_slice import TextSlice, one_of
from chainflow.calendars.zones import SECOND, Window, next_by_elapsed_time, next_by_wall_clock

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_WEEKDAY_NUMBERS = {name: number % 7 for number, name in enumerate(WEEKDAYS, 1)}
_WEEKDAY_NUMBERS |= {str(number): number for number in range(8)}
_RANGE = re.compile(r"0*(\w+)-0*(\w+)(?:/0*([1-9][0-9]*))?")


class _Field(NamedTuple):
    wanted: str
    words: tuple[str, ...] = ()


_FIELDS = (
    _Field("a second (0 to 59)"),
    _Field("a minute (0 to 59)"),
    _Field("an hour (0 to 23)"),
    _Field("a day of the month (1 to 31, L or LW)"),
    _Field("a month (1 to 12 or JAN to DEC)", MONTHS),
    _Field("a weekday (0 to 7 or SUN to SAT)", WEEKDAYS),
)


@dataclass(frozen=True)
class Cron(Schedule):
    """A schedule that is written as a cron line of five or six fields."""

    fields: tuple[str, ...]

    def next_after(self, moment: datetime, origin: ScheduleOrigin) -> datetime | None:
        instants = origin.window_after(moment)
        minute, hour = self.fields[-5:-3]
        # Vixie's own test for a job that has no fixed time of day.
        if minute.startswith("*") or hour.startswith("*"):
            return next_by_elapsed_time(lambda _clock: self, instants, origin.zone)
        return next_by_wall_clock(self, instants, origin.zone)

    def times_of_day(self, origin: ScheduleOrigin) -> Sequence[int]:
        line = CronSim(" ".join(self.fields), NEUTRAL_START)
        return clock_times(*(tuple(sorted(field)) for field in (line.hours, line.minutes, line.seconds)), ())

    def days_of(self, year: int, origin: ScheduleOrigin) -> Iterable[int]:
        return _days_of(self.fields[-3:], year)

    def first_in(self, window: Window) -> datetime | None:
        # Given a zone, cronsim can answer with a past instant, and loses firings to a half-hour change.
        local = next(CronSim(" ".join(self.fields), window.start - SECOND), None)
        return local if local and local < window.end else None


@lru_cache(maxsize=256)
def _days_of(day_fields: tuple[str, ...], year: int) -> tuple[int, ...]:
    """Return the days that a line's last three fields match. Lines that differ only in their time share them."""
    return tuple(matching_days(Cron("", ("0", "0", *day_fields)), year))


def parse_cron(text: str) -> Cron:
    """Parse a cron line or a shorthand such as `@daily`. Raises TextError."""
    line = TextSlice(text).strip()
    if line.text.startswith("@"):
        if line.text.lower() not in _SHORTHANDS:
            raise line.unexpected(one_of(_SHORTHANDS), _SHORTHANDS)
        return Cron(text, tuple(_SHORTHANDS[line.text.lower()].split()))

    fields = line.find_all(r"\S+")
    if len(fields) not in (5, 6):
        raise line.error(
            "expected 5 cron fields (minute, hour, day, month, weekday), or 6 with seconds first, "
            f"but found {len(fields)}."
        )
    for position, field in enumerate(fields, start=len(_FIELDS) - len(fields)):
        for term in field.split(","):
            _check_term(term, position)
    *others, weekdays = (field.text for field in fields)
    cron = Cron(text, (*others, ",".join(map(_expand_weekday_range, weekdays.split(",")))))
    if not _ever_fires(" ".join(cron.fields)):
        raise line.error("this schedule can never fire: no date matches its day, month and weekday.")
    return cron


def _expand_weekday_range(term: str) -> str:
    """Turn a range of weekdays that reaches or passes Sunday, like sat-sun, into a list, which cronsim can read."""
    if not (parts := _RANGE.fullmatch(term.upper())):
        return term
    first, last = _WEEKDAY_NUMBERS.get(parts[1]), _WEEKDAY_NUMBERS.get(parts[2])
    if first is None or last is None or first <= last:
        return term
    days = range(first, first + (last - first) % 7 + 1, int(parts[3] or 1))
    return ",".join(str(day % 7) for day in days)


def _check_term(term: TextSlice, position: int) -> None:
    """Raise TextError if cronsim rejects this term alone. It gives no position for a mistake in a whole line."""
    probe = ["*"] * len(_FIELDS)
    is_weekday = position == len(_FIELDS) - 1
    probe[position] = _expand_weekday_range(term.text) if is_weekday else term.text
    try:
        CronSim(" ".join(probe), NEUTRAL_START)
    except CronSimError:
        wanted, words = _FIELDS[position]
        if words:
            for word in term.find_all(r"[A-Za-z]{2,}"):
                if word.keyword not in words:
                    raise word.unexpected(wanted, words) from None
        a_range = "a range" if is_weekday else "a rising range"
        raise term.unexpected(f"{wanted}, {a_range}, '*' or a step such as '*/2'") from None


def _ever_fires(line: str) -> bool:
    try:
        return next(CronSim(line, NEUTRAL_START), None) is not None
    except CronSimError:
        return False
