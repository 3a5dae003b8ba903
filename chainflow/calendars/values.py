"""Parse the values of a clause: numbers, months, weekdays, dates, times and the names of calendars."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import date

from chainflow.calendars.dates import holidays_of
from chainflow.calendars.expression import MONTHS, WEEKDAYS, ClockTime, DateSpan, Frequency, Weekday
from chainflow.calendars.model import Calendar, CalendarRef
from chainflow.calendars.text_slice import TextSlice, one_of
from chainflow.protocols.errors import TextError

_LEAP_YEAR = 2000
_MOST_WEEKS_IN: dict[Frequency | Calendar, int] = {Frequency.MONTHLY: 5, Frequency.YEARLY: 53}

_SIGNED = re.compile(r"[+-]?\s*[0-9]+")
_RANGE = re.compile(r"\w\s*-\s*\w|[*/]")
_DATE = re.compile(r"(?P<year>[0-9]{4})?(?P<month>[0-9]{2})(?P<day>[0-9]{2})(?![0-9])")
_TIME = re.compile(r"(?P<hour>[01][0-9]|2[0-3])?(?P<minute>[0-5][0-9])(?P<second>[0-5][0-9])")
_SHIFT = re.compile(r"(?P<sign>[-+^])\s*(?:(?P<kind>OFFSET|SPAN)\s*:)?\s*(?P<count>[0-9]+)\s*(?P<unit>[DW])")
_NAME = re.compile(r"[^\W\d_][\w$#.-]{0,127}")
_OFFSET = re.compile(r"[+^].*|-\s*(?:(?:OFFSET|SPAN)\s*:.*|[0-9]+\s*[DW])$", re.IGNORECASE | re.DOTALL)
_HOLIDAYS = re.compile(r"holidays\s*:", re.IGNORECASE)


def number(value: TextSlice, noun: str, least: int, most: int) -> int:
    found = _integer(value)
    if found is None or not least <= found <= most:
        raise value.unexpected(f"{noun} ({least} to {most})")
    return found


def ordinal(value: TextSlice, noun: str, most: int) -> int:
    """Parse a position that is counted from the front or, if negative, from the end."""
    found = _integer(value)
    if not found or abs(found) > most:
        raise value.unexpected(f"{noun} (1 to {most}, or -1 to -{most} from the end)")
    return found


def month(value: TextSlice) -> int:
    found = MONTHS.index(value.keyword) + 1 if value.keyword in MONTHS else _integer(value)
    if found is None or not 1 <= found <= 12:
        raise value.unexpected("a month (1 to 12 or JAN to DEC)", MONTHS)
    return found


def weekday(value: TextSlice, frequency: Frequency | Calendar) -> Weekday:
    _refuse_range(value)
    prefix = _SIGNED.match(value.text)
    name = value.cut(prefix.end()) if prefix else value
    if name.keyword not in WEEKDAYS:
        raise (name if name.text else value).unexpected("a weekday (MON to SUN)", WEEKDAYS)
    if not prefix:
        return Weekday(WEEKDAYS.index(name.keyword))
    if isinstance(frequency, Frequency) and frequency not in _MOST_WEEKS_IN:
        raise value.error(
            f"expected FREQ=MONTHLY or FREQ=YEARLY with a numbered weekday such as {value.quoted}, "
            f"but found FREQ={frequency.name}."
        )
    nth = ordinal(value.cut(0, prefix.end()), "the weekday's number", _MOST_WEEKS_IN.get(frequency, 53))
    return Weekday(WEEKDAYS.index(name.keyword), nth)


def clock_time(value: TextSlice) -> ClockTime:
    found = _TIME.fullmatch(value.text)
    if not found:
        raise value.unexpected("a time (hhmmss, or mmss within the hour)")
    hour = int(found["hour"]) if found["hour"] else None
    return ClockTime(hour, int(found["minute"]), int(found["second"]))


def date_span(value: TextSlice) -> DateSpan:
    found = _DATE.match(value.text)
    if not found:
        raise value.unexpected("a date (MMDD or YYYYMMDD)")
    year = int(found["year"]) if found["year"] else None
    try:
        day = date(_LEAP_YEAR if year is None else year, int(found["month"]), int(found["day"]))
    except ValueError:
        raise value.cut(0, found.end()).unexpected("a date that exists (MMDD or YYYYMMDD)") from None
    return DateSpan(year, day.month, day.day, shifts(value.cut(found.end())))


def shifts(suffix: TextSlice) -> range:
    """Parse an offset or a span into the distances, in days, of the days that it selects."""
    if not suffix.text:
        return range(1)
    found = _SHIFT.fullmatch(suffix.keyword)
    if not found or (found["sign"] == "^" and found["kind"] != "SPAN"):
        raise suffix.unexpected("an offset such as '-14D' or '+OFFSET:2W', or a span such as '+SPAN:5D'")
    days = int(found["count"]) * (7 if found["unit"] == "W" else 1)
    if not 1 <= days <= 376:
        raise suffix.unexpected("1 to 376 days or 1 to 53 weeks")
    match found["kind"], found["sign"]:
        case "SPAN", "+":
            return range(days)
        case "SPAN", "-":
            return range(1 - days, 1)
        case "SPAN", "^":
            return range(-(days // 2), days // 2 + 1)
        case _, sign:
            offset = days if sign == "+" else -days
            return range(offset, offset + 1)


def _integer(value: TextSlice) -> int | None:
    _refuse_range(value)
    return int("".join(value.text.split())) if _SIGNED.fullmatch(value.text) else None


def _refuse_range(value: TextSlice) -> None:
    if _RANGE.search(value.text):
        raise value.error(
            f"expected values separated by commas, but found {value.quoted}; "
            "only cron has ranges, steps and wildcards."
        )


def check_name(name: str) -> str:
    """Return the name if a schedule could refer to a calendar by it. Raises ValueError otherwise."""
    if name.upper() in (*Frequency.__members__, "FREQ"):
        raise ValueError(f"'{name}' is a word of the schedule language. Give the calendar another name.")
    if not _NAME.fullmatch(name) or _OFFSET.search(name):
        raise ValueError(
            f"a schedule could not refer to {name[:60]!r}. Begin with a letter, then use letters, digits and '_'."
        )
    return name


@dataclass(frozen=True)
class NameResolver:
    """Resolves the names of calendars in a schedule. `known` supplies the suggestions for a misspelt one."""

    known: Collection[str]
    find: Callable[[TextSlice], Calendar | None]

    def frequency(self, value: TextSlice) -> Frequency | Calendar:
        built_in = Frequency.__members__
        if found := built_in.get(value.keyword) or self._calendar(value):
            return found
        wanted = f"a frequency ({one_of(built_in)})" + (" or a calendar" if self.known else "")
        raise value.unexpected(wanted, [*built_in, *self.known])

    def references(self, value: TextSlice) -> tuple[CalendarRef, ...]:
        return tuple(self._reference(each, self._unknown) for each in value.split(","))

    def members(self, value: TextSlice) -> tuple[CalendarRef, ...]:
        """Resolve the members of a schedule list. A single unknown word is reported as a bad schedule."""
        members = value.split(",")
        return self.references(value) if members[1:] else (self._reference(value, self._no_schedule),)

    def _reference(self, value: TextSlice, unknown: Callable[[TextSlice], TextError]) -> CalendarRef:
        offset = _OFFSET.search(value.text)
        name = value.cut(0, offset.start()) if offset else value
        if (calendar := self._calendar(name)) is None:
            raise unknown(name)
        suffix = value.cut(len(name.text))
        if "SPAN" in suffix.keyword:
            raise suffix.unexpected("an offset such as '+2D' or '-OFFSET:1W'")
        return CalendarRef(calendar, shifts(suffix).start)

    def _calendar(self, name: TextSlice) -> Calendar | None:
        if prefix := _HOLIDAYS.match(name.text):
            code = name.cut(prefix.end())
            try:
                dates = holidays_of(code.text)
            except ValueError as error:
                raise code.error(str(error)) from None
            return Calendar(dates.text, dates)
        # Oracle's scripts may quote a name, and put a schema in front of it.
        plain = name.text.replace('"', "")
        spellings = (plain, plain.partition(".")[2])
        found = (self.find(TextSlice(each, name.offset)) for each in spellings if _NAME.fullmatch(each))
        return next(filter(None, found), None)

    def _unknown(self, name: TextSlice) -> TextError:
        wanted = "a calendar from 'calendars' in chainflow.yaml, or holidays such as 'holidays:DE-BY'"
        return name.unexpected(wanted, self.known)

    def _no_schedule(self, name: TextSlice) -> TextError:
        or_calendar = ", or a calendar" if self.known else ""
        wanted = f"a schedule such as 'FREQ=DAILY;BYHOUR=2' or '0 2 * * *'{or_calendar}"
        return name.unexpected(wanted, [*self.known, *(f"FREQ={each}" for each in Frequency.__members__)])
