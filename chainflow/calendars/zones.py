"""Convert between local times and instants, and handle daylight saving in the two ways that schedules need.

A local time is a naive datetime, as a wall clock shows it. An instant is an aware one, in UTC. Patterns deal only in
local times, so all handling of daylight saving is in this module.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import NamedTuple, Protocol

SECOND = timedelta(seconds=1)
# Zones do not list their changes, so we probe for them. None changes its clocks twice in a week.
_PROBE = timedelta(weeks=1)
_MAX_WINDOW = timedelta(weeks=26)


class Window(NamedTuple):
    """A range of time from `start` up to, but not including, `end`."""

    start: datetime
    end: datetime


class Pattern(Protocol):
    """A set of local times that can be searched in order."""

    def first_in(self, window: Window) -> datetime | None:
        """Return the earliest matching local time in the window, or None."""


def next_by_wall_clock(pattern: Pattern, instants: Window, zone: tzinfo) -> datetime | None:
    """Return the next firing if each local time fires once: a repeated one at first, a skipped one after the gap."""
    # Step back before converting: if a gap ends just now, the local times inside it are still due.
    start = to_local(instants.start - SECOND, zone) + SECOND
    end = to_local(instants.end, zone)
    while local := pattern.first_in(Window(start, end)):
        if (instant := to_instant(local, zone)) >= instants.start:
            return instant.astimezone(zone)
        start = local + SECOND
    return None


def next_by_elapsed_time(
    pattern_on: Callable[[timezone], Pattern], instants: Window, zone: tzinfo
) -> datetime | None:
    """Return the next firing if each matching instant fires: twice in a repeated hour, and never in a gap.

    Between two changes the zone has a fixed offset, and `pattern_on` returns the pattern for that offset.
    """
    pattern_on = cache(pattern_on)
    for start, end in _fixed_offset_windows(instants, zone):
        clock = timezone(_offset_at(start, zone))
        if local := pattern_on(clock).first_in(Window(to_local(start, clock), to_local(end, clock))):
            return local.replace(tzinfo=clock).astimezone(zone)
    return None


def to_local(instant: datetime, zone: tzinfo) -> datetime:
    return instant.astimezone(zone).replace(tzinfo=None, fold=0)


def to_instant(local: datetime, zone: tzinfo) -> datetime:
    """Return the first instant at which the clock shows `local` or, having skipped it, something later."""
    by_old_offset, by_new_offset = _interpretations(local, zone)
    if by_new_offset < by_old_offset:
        return _change_between(by_new_offset, by_old_offset, zone)
    return by_old_offset


def is_skipped(local: datetime, zone: tzinfo) -> bool:
    by_old_offset, by_new_offset = _interpretations(local, zone)
    return by_new_offset < by_old_offset


def _interpretations(local: datetime, zone: tzinfo) -> list[datetime]:
    """Return the instants for the offsets before and after a change. They are equal away from a change."""
    return [local.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)]


def _fixed_offset_windows(instants: Window, zone: tzinfo) -> Iterator[Window]:
    """Cut the window so that the clocks do not change within a piece."""
    start = instants.start
    while start < instants.end:
        limit = min(start + _MAX_WINDOW, instants.end)
        end = min(_next_change(start, limit, zone), limit)
        yield Window(start, end)
        start = end


def _next_change(start: datetime, limit: datetime, zone: tzinfo) -> datetime:
    offset = _offset_at(start, zone)
    while start < limit:
        if _offset_at(start + _PROBE, zone) != offset:
            return _change_between(start, start + _PROBE, zone)
        start += _PROBE
    return limit


def _change_between(before: datetime, after: datetime, zone: tzinfo) -> datetime:
    """Return the first instant with the new offset."""
    old = _offset_at(before, zone)
    seconds = range((after - before) // SECOND)
    unchanged = bisect_left(seconds, True, key=lambda n: _offset_at(before + SECOND * n, zone) != old)
    return before + SECOND * unchanged


def _offset_at(instant: datetime, zone: tzinfo) -> timedelta:
    return instant.astimezone(zone).utcoffset() or timedelta()
