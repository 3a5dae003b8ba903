"""Choose the span of time that a Gantt chart shows, and the ticks on it."""

from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from typing import NamedTuple

_NEAR = 6 * 3600
_TICKS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)


class GanttRow(NamedTuple):
    """This is one run. With no finish it has a note in place of a bar."""

    label: str
    start: datetime | None
    finish: datetime | None
    latest_start: datetime | None
    deadline: datetime | None
    slack: timedelta | None
    note: str
    is_critical: bool = False
    is_late: bool = False
    is_done: bool = False


class TimeScale:
    """Covers the work of some rows, and the deadlines that are near it. Its ticks are in the zone of `now`."""

    def __init__(self, rows: Sequence[GanttRow], now: datetime) -> None:
        self.now = now
        work = [each.timestamp() for row in rows for each in (row.start, row.finish) if each]
        limits = [each.timestamp() for row in rows for each in (row.latest_start, row.deadline) if each]
        work = work or limits or [now.timestamp()]
        is_held = any(row.finish is None and (row.start is None or row.start <= now) for row in rows)
        if is_held and min(work) - _NEAR < now.timestamp() < max(work) + _NEAR:
            work.append(now.timestamp())
        first, last = min(work), max(work)
        # A deadline that is far beyond the work is cut off, lest it squeeze everything else.
        reach = max(3 * (last - first), 600 if 0 < last - first < 600 else 2 * _NEAR)
        near = [each for each in limits if first - reach <= each <= last + reach]
        first, last = min([first, *near]), max([last, *near, first + 1])
        self._first, self._last = first - (last - first) / 50, last + (last - first) / 50

    def ticks(self, most: int) -> Iterator[tuple[datetime, str]]:
        least = (self._last - self._first) / most
        step = next(
            (seconds for seconds in _TICKS if seconds >= least), 86_400 * (int(least * 1.2 / 86_400) + 1)
        )
        zone = self.now.tzinfo
        first = datetime.fromtimestamp(self._first, zone)
        moment = datetime.combine(first.date(), time(), zone)
        moment += timedelta(seconds=step) * ((first - moment) // timedelta(seconds=step))
        while moment.timestamp() <= self._last:
            if self.has(moment):
                yield (
                    moment,
                    f"{moment:{'%Y-%m-%d' if step >= 86_400 else '%H:%M' if step >= 60 else '%H:%M:%S'}}",
                )
            moment += timedelta(seconds=step)

    def has(self, moment: datetime) -> bool:
        return self._first <= moment.timestamp() <= self._last

    def share(self, moment: datetime) -> float:
        """Return how far along a moment lies, from 0 to 1. One that is outside is put at the edge."""
        return min(max((moment.timestamp() - self._first) / (self._last - self._first), 0.0), 1.0)
