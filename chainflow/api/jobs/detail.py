"""Read jobs with when they fire, in words and in dates, and with the firings that did not run."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from chainflow.api.catalog import JobSummary, find_job, read_chains, settings_error
from chainflow.api.context import Context
from chainflow.api.jobs.in_force import JobFirings, MissedFiring
from chainflow.api.serialize import Hidden, Key, copy_as
from chainflow.calendars.schedule import Calendars
from chainflow.engine.runtime.ownership import has_scheduler
from chainflow.protocols.environment import latest_plausible, utc_now
from chainflow.protocols.records import LogEntry
from chainflow.scheduler.workspace_snapshot import settings_in_force
from chainflow.store.queries import audit_log, catalog, clock_jumps, jobs

COMING_FIRINGS = 8
MOST_LOG_ENTRIES = 30


@dataclass(frozen=True)
class JobDetail(JobSummary):
    """Describes a job with its schedule in words, its next firings and those that it missed."""

    firings: Hidden[JobFirings]
    # What the log says of it outside any run, the newest first.
    log: Hidden[list[LogEntry]]
    # The time that it waits for, if a clock that was ahead has left it so.
    ahead_until: Hidden[datetime | None]
    has_scheduler: Hidden[bool]

    @property
    def words(self) -> Annotated[str, Key("words")]:
        return self.firings.words

    @property
    def next_firings(self) -> Annotated[list[datetime], Key("coming")]:
        return self.firings.coming(COMING_FIRINGS)

    @property
    def missed(self) -> Annotated[list[MissedFiring], Key("missed")]:
        found, rewound_at = self.firings.overdue(has_scheduler=self.has_scheduler), None
        for each in self.log:
            if each.operation == audit_log.REWIND:
                rewound_at = each.at
            # What a clock that was ahead had skipped is void.
            elif each.operation == "SKIPPED" and not (rewound_at and each.at > rewound_at):
                found.append(MissedFiring(each.planned_at, each.info, each.at))
        return found


@dataclass(frozen=True)
class JobPage(JobDetail):
    """Adds what only the page of one job shows."""

    # How many entries `log` leaves out.
    older_entries: Hidden[int]
    # Why its chain's file is refused, if the job goes by the last good one.
    refused_edit: Hidden[str | None]
    # Why `chainflow.yaml` is refused, if the job goes by the last good one.
    settings_error: Hidden[str | None]


def get_job_detail(context: Context, name: str) -> JobPage:
    (job,) = job_details(context, [find_job(context, name)])
    with context.read() as tx:
        entries = audit_log.count_of_job(tx, name) if len(job.log) == MOST_LOG_ENTRIES else len(job.log)
        (chain,) = read_chains(tx, [job.chain])
        is_refused = chain.is_unsound and chain.name in catalog.last_good_definitions(tx)
    return copy_as(
        JobPage,
        job,
        older_entries=entries - len(job.log),
        refused_edit=chain.problem if is_refused else None,
        settings_error=settings_error(context) if settings_in_force(context.workspace) else None,
    )


def job_details(context: Context, summaries: list[JobSummary]) -> list[JobDetail]:
    """Add the details to these jobs. One that has just been removed is left out."""
    now, settings = utc_now(), settings_in_force(context.workspace)
    calendars = settings.calendars if settings else Calendars()
    with context.read() as tx:
        ahead, is_scheduled = clock_jumps.jobs_ahead(tx, latest_plausible(now)), has_scheduler(tx, now)
        return [
            copy_as(
                JobDetail,
                job,
                firings=JobFirings(job, record, calendars, now),
                log=audit_log.of_job(tx, job.name, MOST_LOG_ENTRIES),
                ahead_until=ahead.get(job.name),
                has_scheduler=is_scheduled,
            )
            for job in summaries
            if (record := jobs.get(tx, job.name))
        ]
