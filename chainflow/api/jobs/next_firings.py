"""Work out the next firings of a job or of a schedule, and put the schedule in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from chainflow.api.context import Context
from chainflow.calendars.description import describe, describe_calendars
from chainflow.calendars.model import Schedule, ScheduleOrigin, in_zone
from chainflow.calendars.schedule import CalendarDefinition, Calendars, ever_fires, parse_schedule
from chainflow.calendars.values import check_name
from chainflow.definitions.jobs import Job
from chainflow.definitions.timetable import Timetable
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import (
    BadInput,
    InvalidDefinition,
    Position,
    Problem,
    TextError,
    listing,
    suggest,
)
from chainflow.workspace.files import Workspace

if TYPE_CHECKING:
    from chainflow.store.queries.jobs import JobRecord


@dataclass(frozen=True)
class NextFirings:
    """Holds a schedule in words, and the times at which it fires next."""

    job: str | None
    words: str
    # What each name in those words stands for.
    calendars: dict[str, str]
    zone: ZoneInfo
    firings: list[datetime]
    warnings: list[str]


def next_firings(
    context: Context,
    wanted: str,
    *,
    count: int,
    start: datetime | None = None,
    after: datetime | None = None,
    zone: ZoneInfo | None = None,
    calendars: Mapping[str, str] | None = None,
) -> NextFirings:
    """List the firings of a job, by name, or of a schedule. `start`, `zone` and `calendars` override the files."""
    workspace, now = Workspace(context.folder), utc_now()
    if calendars:
        workspace.settings = replace(workspace.settings, calendars=_with_calendars(workspace, calendars))
    name, job = _find_job(workspace, wanted) or (None, None)
    if name and job and job.fires_on_needs:
        zone = zone or workspace.zone(job)
        return _expected_firings(context, workspace, name, in_zone(after, zone) or now, zone, count)
    schedule = job.schedule if job else _parse_schedule(workspace, wanted)
    if schedule is None:
        raise BadInput(f"job {name} has no schedule. Its trigger fires it: {job and job.trigger}.")
    zone = zone or workspace.zone(job)
    start, moment = start or (job.start if job else None), in_zone(after, zone) or now
    # A job that no scheduler has seen yet would be anchored now.
    record = _stored_job(context, name) if name else None
    first_seen = record.anchor if record else now if name else moment
    origin = ScheduleOrigin.of(zone, start, first_seen)
    if start and not ever_fires(schedule, origin):
        raise BadInput(f"this schedule can never fire from the start {start}. Change one of them.")
    timetable = Timetable(schedule, origin, in_zone(job.end, zone) if job else None)
    firings = [firing.astimezone(zone) for firing in islice(timetable.after(moment), count)]
    inactive_state = record.inactive_state if record else "DISABLED" if job and not job.enabled else None
    warnings = (
        [f"job {name} is {inactive_state.lower()}, so it will not fire until: chainflow enable {name}"]
        if inactive_state
        else []
    )
    if len(firings) < count:
        warnings.append("nothing fires after that." if firings else "no firing lies ahead.")
    return NextFirings(
        name, describe(schedule, origin), describe_calendars(schedule, origin), zone, firings, warnings
    )


def _expected_firings(
    context: Context, workspace: Workspace, name: str, after: datetime, zone: ZoneInfo, count: int
) -> NextFirings:
    """List the planned times of a job with `trigger: needs`."""
    found = workspace.find_job(name)
    assert found is not None
    chain = workspace.chain(found[0])
    if problems := workspace.need_problems(chain):
        raise InvalidDefinition(problems)
    resolver = workspace.need_resolver(
        lambda job: record.anchor if (record := _stored_job(context, job)) else utc_now()
    )
    firings = [
        planned.astimezone(zone)
        for planned, _ in islice(resolver.expected_firings(chain, name, after), count)
    ]
    words = (
        f"once for each date, when its needs are met: {listing([need.chain for need in chain.spec.needs])}"
    )
    if not firings:
        return NextFirings(name, words, {}, zone, [], ["no schedule tells when its needs will be met."])
    return NextFirings(name, f"{words}, planned as follows", {}, zone, firings, [])


def _find_job(workspace: Workspace, wanted: str) -> tuple[str, Job] | None:
    """Return the job of that name, or the only job of the chain of that name."""
    if "=" in wanted or "*" in wanted:
        return None
    if found := workspace.find_job(wanted):
        return found[1], workspace.chain(found[0]).spec.jobs[found[1]]
    if wanted in workspace.settings.calendars:
        return None
    try:
        file, _ = workspace.find(wanted)
    except BadInput:
        return None
    chain = workspace.chain(file)
    if len(chain.spec.jobs) != 1:
        raise BadInput(
            f"'{wanted}' is a chain, and `next` wants a job. {suggest('', chain.spec.jobs, 'jobs in it')}"
        )
    return next(iter(chain.spec.jobs.items()))


def _parse_schedule(workspace: Workspace, text: str) -> Schedule:
    calendars = workspace.settings.calendars
    try:
        return parse_schedule(text, calendars)
    except TextError as error:
        if text.isidentifier() and (jobs := workspace.job_names()):
            advice = suggest(text, [*jobs, *calendars], "jobs and calendars")
            raise BadInput(f"there is no job or calendar '{text}'. {advice}") from None
        raise InvalidDefinition([_as_problem(error, "EXPRESSION", text)]) from None


def _with_calendars(workspace: Workspace, texts: Mapping[str, str]) -> Calendars:
    try:
        given = {check_name(name): CalendarDefinition(text) for name, text in texts.items()}
    except ValueError as error:
        raise BadInput(f"--calendar: {error}") from None
    calendars = workspace.settings.calendars.with_overrides(given)
    if mistakes := calendars.mistakes():
        raise InvalidDefinition(
            [_as_problem(error, f"calendar {name}", texts.get(name, "")) for name, error in mistakes.items()]
        )
    return calendars


def _as_problem(error: TextError, label: str, text: str) -> Problem:
    return Problem(Position(label, 1, error.offset + 1, text, error.width), str(error))


def _stored_job(context: Context, name: str) -> "JobRecord | None":
    from chainflow.store.queries import jobs

    if not context.unopened_store().exists():
        return None
    with context.read() as tx:
        return jobs.get(tx, name)
