"""Work out the next firings of a job or of a schedule, and put the schedule in plain words."""

from collections.abc import Mapping
from contextlib import suppress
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
    from chainflow.api.jobs.detail import JobPage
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
    stored = _stored_detail(context, wanted)
    if stored and not (start or zone or calendars) and (found := _despite_bad_edit(stored, count, after)):
        return found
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
    most = _runs_left(job, record, count)
    firings = [firing.astimezone(zone) for firing in islice(timetable.after(moment), most)]
    inactive_state = record.inactive_state if record else "DISABLED" if job and not job.enabled else None
    warnings = (
        [f"job {name} is {inactive_state.lower()}, so it will not fire until: chainflow enable {name}"]
        if inactive_state
        else []
    )
    if stored and stored.state == "BLOCKED":
        warnings.append(f"job {name} is blocked, so it will not fire: {stored.problem}")
    if len(firings) < count:
        warnings.append("nothing fires after that." if firings else "no firing lies ahead.")
    return NextFirings(
        name, describe(schedule, origin), describe_calendars(schedule, origin), zone, firings, warnings
    )


def _stored_detail(context: Context, wanted: str) -> "JobPage | None":
    """Return the job of that name, or the only job of the chain of that name, if the store has one."""
    if "=" in wanted or "*" in wanted or not context.unopened_store().exists():
        return None
    from chainflow.api.jobs.detail import get_job_detail
    from chainflow.store.queries import jobs

    with context.read() as tx:
        records = jobs.get_all(tx).values()
    names = [job.name for job in records if job.name.casefold() == wanted.casefold()]
    names = names or [job.name for job in records if job.chain_name.casefold() == wanted.casefold()]
    with suppress(BadInput):  # It has been removed from its file since.
        return get_job_detail(context, names[0]) if len(names) == 1 else None
    return None


def _despite_bad_edit(job: "JobPage", count: int, after: datetime | None) -> NextFirings | None:
    """List the firings of the last good schedule, if that is in force in place of the files'."""
    firings, problem = job.firings, job.refused_edit or job.settings_error
    if not (problem and firings.timetable and job.next_run_at):
        return None
    times = replace(firings, now=in_zone(after, firings.zone) or firings.now).coming(count)
    warning = f"this is the last good schedule, which stays in force: {problem}"
    return NextFirings(job.name, firings.words, firings.calendar_words, firings.zone, times, [warning])


def _runs_left(job: Job | None, record: "JobRecord | None", count: int) -> int:
    """Apply `max_runs`. A job that has reached it counts from zero once it is enabled."""
    if record and not record.is_completed:
        return record.runs_left(count)
    return min(count, job.max_runs) if job and job.max_runs else count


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
