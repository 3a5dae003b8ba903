"""Bind the calendars that templates name in `add_workdays` to a chain, as the chain is read.

A run is pinned to them, so its templates give the same dates wherever and whenever they are rendered.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import Any

from chainflow import templates
from chainflow.calendars.expression import NEUTRAL_ORIGIN
from chainflow.calendars.model import Calendar
from chainflow.protocols.errors import TextError, suggest

# By name in lower case, the keys of a calendar and of each that it uses. None of them refers to a file.
WrittenCalendars = Mapping[str, Mapping[str, Any]]


class CalendarBinder:
    """A binder serves one reading of one chain, and notes the calendars that its templates use."""

    def __init__(self, known: Collection[str], written: Callable[[str], WrittenCalendars | None]) -> None:
        self._known, self._written = known, written
        self.used: dict[str, WrittenCalendars] = {}

    def bind(self, text: str) -> str:
        """Return the template with each calendar's name replaced by a key for its content. Raises TextError."""
        return templates.with_calendars(text, partial(self._key, text))

    def _key(self, text: str, name: str) -> str:
        if (written := self._written(name.casefold())) is None:
            advice = (
                suggest(name, self._known, "calendars") if self._known else "Declare it under 'calendars'."
            )
            raise TextError(f"chainflow.yaml has no calendar '{name}'. {advice}", text.rfind(name), len(name))
        content = json.dumps(written, sort_keys=True)
        calendar = _calendar(name.casefold(), content)
        if calendar.days_depend_on_origin:
            message = f"the days of the calendar '{name}' depend on when it starts. Give it a 'start'."
            raise TextError(message, text.rfind(name), len(name))
        self.used[name.casefold()] = written
        key = f"{name} #{hashlib.sha256(content.encode()).hexdigest()[:12]}"
        templates.register_calendar(key, partial(calendar.days_of, origin=NEUTRAL_ORIGIN))
        return key


@cache
def _calendar(name: str, content: str) -> Calendar:
    from chainflow.definitions.calendars import read_written_calendars

    return read_written_calendars(json.loads(content))[name]
