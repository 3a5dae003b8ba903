"""Read jobs with when they fire, in words and in dates, and with the firings that did not run."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import islice
from typing import Annotated, NamedTuple
from zoneinfo import ZoneInfo

from chainflow.api.catalog import JobSummary, find_job, list_jobs
from chainflow.api.context import Context
from chainflow.api.serialize import Hidden, Key, copy_as
from chainflow.calendars.description import describe
from chainflow.definitions.timetable import Timetable
from chainflow.protocols.environment import latest_plausible, utc_now
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import LogEntry
from chainflow.scheduler.catalog_sync import load_job
from chainflow.store.queries import audit_log, clock_jumps, jobs
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

COMING_FIRINGS = 8
MOST_LOG_ENTRIES = 30


class MissedFiring(NamedTuple):
    """Says which firing was skipped, when that was logged, and why."""

    planned: datetime | None
    reason: str | None
    logged_at: Hidden[datetime]


@dataclass(frozen=True)
class JobDetail(JobSummary):
    """Describes a job with its schedule in words, its next firings and those that it missed."""

    # None if a trigger fires it, or its file cannot be read.
    timetable: Hidden[Timetable | None]
    # What the log says of it outside any run, the newest first.
    log: Hidden[list[LogEntry]]
    # The time that it waits for, if a clock that was ahead has left it so.
    ahead_until: Hidden[datetime | None]

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def words(self) -> Annotated[str, Key("words")]:
        if self.timetable:
            return describe(self.timetable.schedule, self.timetable.origin)
        return self.schedule or f"on each {self.trigger}"

    @property
    def next_firings(self) -> Annotated[list[datetime], Key("coming")]:
        if self.next_run_at is None:
            return []
        if self.timetable is None:
            return [] if self.schedule else [self.next_run_at.astimezone(self.zone)]
        times = islice(self.timetable.after(utc_now()), COMING_FIRINGS)
        return [time.astimezone(self.zone) for time in times]

    @property
    def missed(self) -> Annotated[list[MissedFiring], Key("missed")]:
        found, rewound_at = [], None
        for each in self.log:
            if each.operation == audit_log.REWIND:
                rewound_at = each.at
            # What a clock that was ahead had skipped is void.
            elif each.operation == "SKIPPED" and not (rewound_at and each.at > rewound_at):
                found.append(MissedFiring(each.planned_at, each.info, each.at))
        return found


def list_job_details(context: Context) -> list[JobDetail]:
    return _job_details(context, list_jobs(context))


def get_job_detail(context: Context, name: str) -> JobDetail:
    return _job_details(context, [find_job(context, name)])[0]


def _job_details(context: Context, summaries: list[JobSummary]) -> list[JobDetail]:
    with context.read() as tx:
        anchors = tuple((name, job.anchor) for name, job in jobs.get_all(tx).items())
        logs = {job.name: audit_log.of_job(tx, job.name, MOST_LOG_ENTRIES) for job in summaries}
        ahead = clock_jumps.jobs_ahead(tx, latest_plausible(utc_now()))
    timetables = _timetables(context.folder, context.folder.fingerprint(), anchors)
    return [
        copy_as(
            JobDetail,
            job,
            timetable=timetables.get(job.name),
            log=logs[job.name],
            ahead_until=ahead.get(job.name),
        )
        for job in summaries
    ]


@lru_cache(maxsize=4)
def _timetables(
    folder: Folder, _fingerprint: str, anchors: tuple[tuple[str, datetime], ...]
) -> dict[str, Timetable | None]:
    workspace, timetables = Workspace(folder), {}
    for name, anchor in anchors:
        with suppress(BadInput):
            if found := workspace.find_job(name):
                timetables[name] = load_job(workspace, workspace.chain(found[0]), found[1], anchor).timetable
    return timetables
