"""Read the names of calendars within a schedule."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from chainflow.calendars import values
from chainflow.calendars.dates import holidays_of
from chainflow.calendars.expression import Frequency
from chainflow.calendars.model import Calendar, CalendarRef
from chainflow.calendars.text_slice import TextSlice, one_of
from chainflow.protocols.errors import TextError

_NAME = re.compile(r"[^\W\d_][\w$#.-]{0,127}")
_OFFSET = re.compile(r"[+^].*|-\s*(?:(?:OFFSET|SPAN)\s*:.*|[0-9]+\s*[DW])$", re.IGNORECASE | re.DOTALL)
_HOLIDAYS = re.compile(r"holidays\s*:", re.IGNORECASE)


def check_name(name: str) -> str:
    """Raises ValueError unless a schedule could refer to a calendar of this name."""
    if name.upper() in (*Frequency.__members__, "FREQ"):
        raise ValueError(f"'{name}' is a word of the schedule language. Give the calendar another name.")
    if not _NAME.fullmatch(name) or _OFFSET.search(name):
        raise ValueError(
            f"a schedule could not refer to {name[:60]!r}. Begin with a letter, then use letters, digits and '_'."
        )
    return name


@dataclass(frozen=True)
class NameResolver:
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
        """The head of a schedule list. A lone word that is no calendar may not have been meant as one."""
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
        return CalendarRef(calendar, values.shifts(suffix).start)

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
        wanted = "a schedule such as 'FREQ=DAILY;BYHOUR=2' or '0 2 * * *'" + (
            ", or a calendar" if self.known else ""
        )
        return name.unexpected(wanted, [*self.known, *(f"FREQ={each}" for each in Frequency.__members__)])
