"""Decide whether a firing starts, waits or is skipped, by its job's `catch_up`, `overlap` and `schedule_limit`."""

from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import NamedTuple

from chainflow.protocols.environment import is_ahead
from chainflow.protocols.formats import write_duration
from chainflow.scheduler.active_definitions import LoadedJob
from chainflow.store.queries.firings import Firing

# So many firings are dealt with in one transaction. Past that, those that are skipped share one record.
MOST_AT_ONCE = 1000
# A running scheduler that comes later than this was suspended, or cut off from the store.
GRACE = timedelta(minutes=1)


class Skip(NamedTuple):
    """The firing does not run."""

    reason: str


class Defer(NamedTuple):
    """The firing stays in the job's queue."""

    reason: str
    # When to decide again, even if nothing else has happened.
    until: datetime | None = None


class Overlap(NamedTuple):
    """This is what a firing would overlap with: a live run, or a failed one that is to be restarted."""

    reason: str
    since: datetime


class MissedFirings(NamedTuple):
    """These are a job's overdue times up to `until`, sorted into those to run and those to skip."""

    to_run: list[datetime]
    skipped: list[tuple[datetime, str]]
    until: datetime


def apply_catch_up(job: LoadedJob, first: datetime, now: datetime, running_since: datetime) -> MissedFirings:
    """Decide which times from `first` to `now` still run. Some scheduler has been up since `running_since`."""
    assert job.timetable is not None
    later = takewhile(lambda time: time <= now, job.timetable.after(first))
    times = [first, *islice(later, MOST_AT_ONCE - 1)]
    if job.catch_up == "all":
        return MissedFirings(times, [], times[-1])
    unlisted = next(later, None)
    last = job.timetable.latest_until(unlisted, now) if unlisted else times.pop()
    reason = f"it was missed, and catch_up is {job.catch_up}"
    skipped = [(time, reason) for time in times]
    if unlisted and unlisted != last:
        skipped.append(
            (unlisted, f"{reason}; so were all the firings from it until before {job.format_time(last)}")
        )
    if job.catch_up == "none" and (last < running_since <= now or now - last > GRACE):
        return MissedFirings([], [*skipped, (last, reason)], last)
    return MissedFirings([last], skipped, last)


def decide_start(
    job: LoadedJob, firing: Firing, blocked: str | None, overlapping: Overlap | None, now: datetime
) -> Skip | Defer | None:
    """Return why a firing does not start now, or None if it does. `blocked` is why the job cannot run, if so."""
    assert firing.due_at is not None
    if not firing.cause and is_ahead(firing.due_at, now):
        return Defer(
            f"a clock that was ahead has queued {job.format_time(firing.due_at)} early", firing.due_at
        )
    limit, overlap = job.spec.schedule_limit, job.spec.overlap
    if limit and now - firing.due_at > limit:
        late = write_duration(now - firing.due_at)
        return Skip(f"it was {late} late, and schedule_limit is {write_duration(limit)}")
    expiry = firing.due_at + limit + timedelta(milliseconds=1) if limit else None
    if blocked:  # A time on the schedule comes again, but a trigger does not, so it is kept.
        return Defer(blocked, expiry) if firing.cause else Skip(blocked)
    if overlapping is None or overlap == "allow":
        return None
    # Times that were missed together did not come due during one another's runs.
    if overlap == "skip" and (firing.cause or firing.due_at >= overlapping.since):
        return Skip(f"{overlapping.reason}, and overlap is skip")
    return Defer(overlapping.reason, expiry)


def decide_restart(
    job: LoadedJob, firing: Firing, blocked: str | None, overlapping: Overlap | None, now: datetime
) -> Skip | Defer | None:
    """Return why a firing's failed run is not restarted now, or None if it is."""
    assert firing.due_at is not None
    if blocked:
        return Skip(f"run {firing.run_id} was not restarted: {blocked}")
    if firing.due_at > now:
        which = f"restart {firing.restarts} of {job.spec.restarts} is at {job.format_time(firing.due_at)}"
        return Defer(f"run {firing.run_id} failed; {which}", firing.due_at)
    return Defer(overlapping.reason) if overlapping and job.spec.overlap != "allow" else None
