"""List the firings that a job has had, or should have had, in a span of the past."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.runs.start import StartOptions
from chainflow.calendars.model import YEARS
from chainflow.engine.launch.open import RunRequest
from chainflow.engine.needs import requirements
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, InvalidDefinition, suggest
from chainflow.protocols.formats import read_date, read_datetime
from chainflow.protocols.wording import (
    Control,
)
from chainflow.scheduler.active_definitions import LoadedJob
from chainflow.scheduler.catalog_sync import load_job
from chainflow.store.queries import dated_instances, jobs

MOST_FIRINGS = 10_000
# A business date can lie this far after the time that it is planned for.
_FURTHEST_AHEAD = timedelta(days=731)


class PastFirings(NamedTuple):
    """Holds a request for each firing of a job, the oldest first."""

    job: LoadedJob
    requests: list[RunRequest]
    warnings: list[str]


def read_past_firings(
    context: Context, wanted: str, first: str, last: str, options: StartOptions, *, upstream: bool = False
) -> PastFirings:
    """Find the firings from `first` to `last`, as a person typed them. With `trigger: needs`, those are dates."""
    workspace, now = context.workspace, utc_now()
    file, name = workspace.find_job(wanted) or workspace.find(wanted)
    chain = workspace.chain(file)
    context.permissions.check_start(chain)
    if name is None and len(chain.spec.jobs) != 1:
        raise BadInput(
            f"'{wanted}' is a chain, and a backfill wants a job. {suggest('', chain.spec.jobs, 'jobs in it')}"
        )
    name = name or next(iter(chain.spec.jobs))
    if problems := workspace.need_problems(chain):
        raise InvalidDefinition(problems)
    with context.read() as tx:
        record, resolver = jobs.get(tx, name), requirements.stored_resolver(tx, workspace, now)
        job = load_job(workspace, chain, name, record.anchor if record else now, resolver)
        begin, end = (
            _parse_bound(Control.FIRST, first, time.min, job.zone),
            _parse_bound(Control.LAST, last, time.max, job.zone),
        )
        if end < begin:
            raise BadInput(f"{Control.LAST} is before {Control.FIRST}. Swap them.")
        if job.spec.fires_on_needs:
            times = _times_of_dates(tx, job, begin, end, now, upstream)
            requests = [job.run_request(planned, {"date": day.isoformat()}) for day, planned in times.items()]
            goes_on = end > now and end.astimezone(job.zone).date() > max(times)
        else:
            requests = [job.run_request(planned) for planned in _past_times(job, begin, end, now)]
            goes_on = bool(job.timetable and (ahead := job.timetable.next_after(now)) and ahead <= end)
    reason = f"backfill: {options.reason}" if options.reason else "backfill"
    return PastFirings(
        job,
        [
            replace(each, given={**each.given, **options.params}, user=context.user, reason=reason)
            for each in requests
        ],
        ["times that have not come yet are left out."] if goes_on else [],
    )


def _parse_bound(option: Control, text: str, of_day: time, zone: ZoneInfo) -> datetime:
    """Read one end of the span. A day without a time gets the time `of_day`."""
    try:
        moment = read_datetime(text)
    except ValueError as error:
        raise BadInput(f"{option}: {error}") from None
    with suppress(ValueError):
        moment = datetime.combine(read_date(text), of_day)
    if moment.year not in YEARS:
        raise BadInput(f"{option}: the year must be from {YEARS.start} to {YEARS.stop - 1}.")
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)


def _past_times(job: LoadedJob, begin: datetime, end: datetime, now: datetime) -> list[datetime]:
    if job.timetable is None:
        raise BadInput(f"job {job.name} has a trigger and no schedule, so it has no past times to run.")
    later = job.timetable.after(begin - timedelta(microseconds=1))
    times = list(islice(takewhile(lambda moment: moment <= min(end, now), later), MOST_FIRINGS + 1))
    _check_limit(len(times))
    if not times:
        start = f" Nothing fires before its 'start', {job.spec.start}." if job.spec.start else ""
        raise BadInput(
            f"job {job.name} has no past firing from {job.format_time(begin)} to {job.format_time(end)}.{start}"
        )
    return times


def _times_of_dates(
    tx: Connection, job: LoadedJob, begin: datetime, end: datetime, now: datetime, upstream: bool
) -> dict[date, datetime]:
    """Return the planned time of each business date of a job with `trigger: needs`, unless that is still to come."""
    chain, resolver = job.chain, job.resolver
    assert resolver is not None
    first, last = begin.astimezone(job.zone).date(), end.astimezone(job.zone).date()
    _check_limit((min(last, now.date()) - first).days + 1)

    def stored_dates(chain_name: str) -> set[date]:
        return {
            each.business_date
            for each in dated_instances.between(tx, chain_name, first, last)
            if each.business_date
        }

    days = stored = stored_dates(chain.name)
    if expected := resolver.planner.expected_dates(chain, job.name):
        days = stored.union(expected.between(first, min(last, now.date() + _FURTHEST_AHEAD)))
    elif upstream:  # Nothing tells its dates, so any may be meant.
        days = stored.union(
            map(date.fromordinal, range(first.toordinal(), min(last, now.date()).toordinal() + 1))
        )
    else:
        same = (index for index, need in enumerate(chain.spec.needs) if need.date == "same")
        days = stored.union(*(stored_dates(resolver.bind(chain, index).other.name) for index in same))
    times = {
        day: resolver.planned_time(resolver.instance_of_job(chain, job.name, day))
        or datetime.combine(day, time.min, job.zone)
        for day in sorted(days)
    }
    if not (past := {day: planned for day, planned in times.items() if planned <= now or day in stored}):
        raise BadInput(f"job {job.name} has no past business date from {first} to {last}.")
    return past


def _check_limit(firings: int) -> None:
    if firings > MOST_FIRINGS:
        raise BadInput(
            f"that is more than {MOST_FIRINGS:,} firings, the limit of one backfill. Shorten the span."
        )
