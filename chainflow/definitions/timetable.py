"""Work out when a job fires."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from chainflow.calendars.model import Schedule, ScheduleOrigin, in_zone
from chainflow.definitions.jobs import Job


@dataclass(frozen=True)
class Timetable:
    """A timetable is a job's schedule, together with its time zone, start and end."""

    schedule: Schedule
    origin: ScheduleOrigin
    end: datetime | None

    @classmethod
    def of(cls, schedule: Schedule, job: Job, zone: ZoneInfo, first_seen: datetime) -> "Timetable":
        return cls(schedule, ScheduleOrigin.of(zone, job.start, first_seen), in_zone(job.end, zone))

    def next_after(self, moment: datetime) -> datetime | None:
        """Return the next firing, in UTC, where the two copies of a repeated hour differ."""
        found = self.schedule.next_after(moment, self.origin)
        return found.astimezone(UTC) if found and not (self.end and found > self.end) else None

    def after(self, moment: datetime) -> Iterator[datetime]:
        while following := self.next_after(moment):
            yield (moment := following)

    def latest_until(self, first: datetime, now: datetime) -> datetime:
        """Return the last firing from `first` to `now`. It is found by bisection, however many lie between."""
        low, high = first, now
        while (following := self.next_after(low)) and following <= high:
            middle = following + (high - following) / 2
            found = self.next_after(middle)
            low, high = (found, high) if found and found <= high else (following, middle)
        return low
