"""Work out a job's schedule in force, its coming firings, and those that have passed with nobody to fire them.

All of it goes by the job as it is stored. That is what a scheduler fires, whatever a bad edit has done to the files.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import islice, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from chainflow.api.catalog import JobSummary
from chainflow.api.serialize import Hidden
from chainflow.calendars.description import describe, describe_calendars
from chainflow.calendars.model import ScheduleOrigin
from chainflow.calendars.schedule import Calendars, parse_schedule
from chainflow.definitions.timetable import Timetable
from chainflow.protocols.errors import TextError
from chainflow.protocols.formats import zoned_time
from chainflow.store.queries.jobs import JobRecord

MOST_OVERDUE = 30


class MissedFiring(NamedTuple):
    """Says which firing has not run, when that was logged if it has been, and why."""

    planned: datetime | None
    reason: str | None
    logged_at: Hidden[datetime | None] = None


@dataclass(frozen=True)
class JobFirings:
    """Says when one job fires, as things stand at `now`."""

    job: JobSummary
    record: JobRecord
    calendars: Calendars
    now: datetime

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.record.timezone)

    @cached_property
    def timetable(self) -> Timetable | None:
        """Return None if a trigger fires the job, or its schedule names a calendar that is gone."""
        record, zone = self.record, self.zone
        if record.schedule:
            origin = ScheduleOrigin.of(
                zone, record.starts_at and record.starts_at.astimezone(zone), record.anchor
            )
            with suppress(TextError):
                return Timetable(parse_schedule(record.schedule, self.calendars), origin, record.ends_at)
        return None

    @property
    def words(self) -> str:
        if self.timetable:
            return describe(self.timetable.schedule, self.timetable.origin)
        return self.job.schedule or f"on each {self.job.trigger}"

    @property
    def calendar_words(self) -> dict[str, str]:
        """Say what each name in `words` stands for."""
        return describe_calendars(self.timetable.schedule, self.timetable.origin) if self.timetable else {}

    def coming(self, most: int) -> list[datetime]:
        """List the times at which it is going to fire. A job that cannot fire has none."""
        record = self.record
        if not (self.job.next_run_at and record.next_planned_at) or record.inactive_state:
            return []
        if self.timetable is None:
            return [record.next_planned_at.astimezone(self.zone)] if record.next_planned_at > self.now else []
        # A clock that was ahead has used up the times until then.
        times = self.timetable.after(max(self.now, record.fired_until or self.now))
        return [time.astimezone(self.zone) for time in islice(times, record.runs_left(most))]

    def overdue(self, *, has_scheduler: bool) -> list[MissedFiring]:
        """List the times that have passed and that no scheduler has dealt with, the newest first."""
        first = self.record.next_planned_at
        if not (first and self.job.is_overdue(self.now) and first <= self.now):
            return []
        why = "the scheduler has not come to it yet" if has_scheduler else "no scheduler is running"
        later = takewhile(
            lambda time: time <= self.now, self.timetable.after(first) if self.timetable else ()
        )
        missed = [MissedFiring(time, why) for time in (first, *islice(later, MOST_OVERDUE - 1))]
        if self.timetable and (unlisted := next(later, None)):
            last = self.timetable.latest_until(unlisted, self.now)
            since = zoned_time(unlisted.astimezone(self.zone))
            missed.append(
                MissedFiring(last, why if last == unlisted else f"{why}; all from {since} on were missed")
            )
        return missed[::-1]
