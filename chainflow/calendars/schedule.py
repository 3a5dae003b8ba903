"""Parse schedules and sets of named calendars. This is the package's interface to the other layers."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from chainflow.calendars.cron import parse_cron
from chainflow.calendars.dates import DateSet
from chainflow.calendars.expression import NEUTRAL_ORIGIN
from chainflow.calendars.model import Calendar, Schedule, ScheduleOrigin, in_zone
from chainflow.calendars.parser import is_list, parse_expression, parse_list
from chainflow.calendars.recurrence import Recurrence
from chainflow.calendars.text_slice import TextSlice
from chainflow.calendars.values import NameResolver
from chainflow.calendars.zones import SECOND
from chainflow.protocols.errors import TextError

MAX_LENGTH = 4000  # Oracle's limit
MAX_DEPTH = 12
MAX_SIZE = 1000
_TOO_DEEP = f"calendars use one another more than {MAX_DEPTH} deep here; merge some."

# A search looks a century ahead, so these two cover every date that matters.
_PROBES = (datetime(2020, 1, 1, tzinfo=UTC), datetime(1921, 1, 1, tzinfo=UTC))


def parse_schedule(text: str, calendars: "Calendars | None" = None) -> Schedule:
    """Parse a cron line, a `FREQ=` expression or a list of names. Raises TextError if it is wrong or never fires."""
    known = calendars or Calendars()
    return _parse(text, NameResolver(known, known.find))


def parse_unresolved(text: str) -> Schedule:
    """Parse a schedule without the workspace's calendars. If it names one, it keeps its text and never fires."""

    def refuse(_name: TextSlice) -> Calendar:
        raise _UnusableCalendar

    try:
        return _parse(text, NameResolver((), refuse))
    except _UnusableCalendar:
        return DateSet(text, lambda _year: frozenset())


def ever_fires(schedule: Schedule, origin: ScheduleOrigin, end: datetime | None = None) -> bool:
    """Return whether the schedule fires at least once from its origin up to `end`."""
    moments = (origin.utc_anchor - SECOND, _PROBES[0]) if origin.is_start else _PROBES
    firings = (schedule.next_after(moment, origin) for moment in moments)
    return any(firing and (end is None or firing <= end) for firing in firings)


def fires_between(schedule: Schedule, start: datetime, end: datetime | None, zone: ZoneInfo) -> bool:
    return ever_fires(schedule, ScheduleOrigin.of(zone, start, start), in_zone(end, zone))


class CalendarDefinition(NamedTuple):
    """The unparsed definition of a calendar. `body` is a schedule's text, a set of days, or None if unreadable."""

    body: str | DateSet | None
    start: datetime | None = None


class Calendars(Mapping[str, Calendar]):
    """A mapping from case-insensitive names to calendars. They may use one another, but not in a cycle."""

    def __init__(self, definitions: Mapping[str, CalendarDefinition] | None = None) -> None:
        self._entries = {name.casefold(): _Entry(name, each) for name, each in (definitions or {}).items()}
        self._parsing: list[_Entry] = []

    def __getitem__(self, name: str) -> Calendar:
        return self._calendar(self._entries[name.casefold()])

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name.casefold() in self._entries

    def __iter__(self) -> Iterator[str]:
        return (entry.name for entry in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def with_overrides(self, definitions: Mapping[str, CalendarDefinition]) -> "Calendars":
        """Return these calendars with more definitions, which replace those of the same name."""
        existing = {entry.name: entry.definition for entry in self._entries.values()}
        return Calendars(existing | dict(definitions))

    def mistakes(self) -> dict[str, TextError]:
        """Return the error of each invalid calendar, by name. One that only uses an invalid calendar has none."""
        for entry in self._entries.values():
            with suppress(_UnusableCalendar):
                self._calendar(entry)
        return {entry.name: entry.mistake for entry in self._entries.values() if entry.mistake}

    def find(self, name: TextSlice) -> Calendar | None:
        if (entry := self._entries.get(name.text.casefold())) is None:
            return None
        if entry in self._parsing:
            circle = " -> ".join(each.name for each in [*self._parsing[self._parsing.index(entry) :], entry])
            raise name.error(f"a calendar cannot use itself, but {circle}.")
        if len(self._parsing) > MAX_DEPTH:
            raise name.error(_TOO_DEEP)
        return self._calendar(entry)

    def _calendar(self, entry: "_Entry") -> Calendar:
        if not entry.is_parsed:
            self._parsing.append(entry)
            try:
                body, start = entry.definition
                schedule = _parse(body, NameResolver(self, self.find)) if isinstance(body, str) else body
                entry.calendar = Calendar(entry.name, schedule, start) if schedule else None
            except TextError as error:
                entry.mistake = error
            finally:
                entry.is_parsed = True
                self._parsing.pop()
        if entry.calendar is None:
            raise _UnusableCalendar
        return entry.calendar


@dataclass(eq=False)
class _Entry:
    name: str
    definition: CalendarDefinition
    is_parsed: bool = False
    calendar: Calendar | None = None
    mistake: TextError | None = None


class _UnusableCalendar(Exception):
    """Raised when a schedule names a calendar that is invalid or unavailable."""


def _parse(text: str, names: NameResolver) -> Schedule:
    if len(text) > MAX_LENGTH:
        raise TextError(f"expected at most {MAX_LENGTH:,} characters, but found {len(text):,}.", MAX_LENGTH)
    whole = TextSlice(text).strip()
    if whole.text and not whole.text[0].isalpha() and whole.text[0] != '"' and "=" not in text:
        return parse_cron(text)
    schedule = parse_list(text, names) if is_list(whole) else Recurrence(text, parse_expression(whole, names))
    if any(used.depth > MAX_DEPTH for used in schedule.uses):
        raise whole.error(_TOO_DEEP)
    if sum(used.size for used in schedule.uses) > MAX_SIZE:
        raise whole.error(
            f"this uses over {MAX_SIZE:,} calendars once every name is written out; merge some."
        )
    if reason := _never_fires_reason(schedule):
        raise whole.error(f"this schedule can never fire: {reason}.")
    return schedule


def _never_fires_reason(schedule: Schedule) -> str | None:
    """Return why no start and no zone could make the schedule fire, or None."""
    if isinstance(schedule, Recurrence):
        if reason := schedule.never_fires_reason():
            return reason
        schedule = Recurrence(schedule.text, replace(schedule.expression, interval=1))
    if schedule.uses and not schedule.days_depend_on_origin and not ever_fires(schedule, NEUTRAL_ORIGIN):
        return "its calendars leave it no date"
    return None
