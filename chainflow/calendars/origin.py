"""Where and when a job's schedule is rooted."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from chainflow.calendars.zones import SECOND, Window, is_skipped, to_instant, to_local

# Leaves a margin at both ends of what `datetime` can hold, so that no search overflows.
YEARS = range(10, 9900)
_ALL_TIME = Window(datetime(YEARS.start, 1, 1, tzinfo=UTC), datetime(YEARS.stop, 1, 1, tzinfo=UTC))
_SEARCH_LIMIT = timedelta(days=100 * 366)


@dataclass(frozen=True, slots=True)
class ScheduleOrigin:
    """The zone that a schedule is read in, and the moment that INTERVAL counts from.

    If `is_start`, the anchor is the job's `start`: nothing fires before it, and it supplies the fields that
    an expression leaves out. Otherwise it is only the moment at which the job was first seen.
    """

    zone: ZoneInfo
    anchor: datetime
    is_start: bool

    @classmethod
    def of(cls, zone: ZoneInfo, start: datetime | None, first_seen: datetime) -> "ScheduleOrigin":
        return cls(zone, in_zone(start, zone) or first_seen, is_start=start is not None)

    @property
    def local_anchor(self) -> datetime:
        """The anchor on the zone's wall clock."""
        return to_local(_clamped(self.anchor), self.zone).replace(microsecond=0)

    @property
    def utc_anchor(self) -> datetime:
        """The anchor in UTC. Like a firing, a start inside a gap comes when the gap closes."""
        if is_skipped(self.local_anchor, self.zone):
            return to_instant(self.local_anchor, self.zone)
        return _clamped(self.anchor).astimezone(UTC).replace(microsecond=0)

    def window_after(self, moment: datetime) -> Window:
        """The instants among which the next firing is sought."""
        earliest = _clamped(moment).astimezone(UTC).replace(microsecond=0) + SECOND
        if self.is_start:
            earliest = max(earliest, self.utc_anchor)
        return Window(earliest, earliest + min(_SEARCH_LIMIT, _ALL_TIME.end - earliest))


def in_zone(moment: datetime | None, zone: ZoneInfo) -> datetime | None:
    return moment.replace(tzinfo=zone) if moment and moment.tzinfo is None else moment


def _clamped(moment: datetime) -> datetime:
    return max(_ALL_TIME.start, min(moment, _ALL_TIME.end))
