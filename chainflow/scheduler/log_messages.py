"""What the scheduler writes to its own log about its jobs."""

import logging
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import groupby

from chainflow.protocols.errors import counted, listing
from chainflow.protocols.records import LogEntry
from chainflow.scheduler.active_definitions import ActiveDefinitions, LoadedJob
from chainflow.scheduler.job_checks import shared_identity_warning
from chainflow.scheduler.workspace_snapshot import WorkspaceSnapshot
from chainflow.store.queries.jobs import JobRecord

logger = logging.getLogger("chainflow.scheduler")

# With more new or edited jobs than this, `status` and `validate` are the places to read about them.
_MOST_DESCRIBED = 50
_LEVELS = {"COMPLETED": logging.INFO, "BROKEN": logging.ERROR, "BLOCKED": logging.ERROR}


def reloaded(
    found: WorkspaceSnapshot,
    before: ActiveDefinitions,
    after: ActiveDefinitions,
    records: Mapping[str, JobRecord],
    chains_on: Mapping[str, bool],
    now: datetime,
) -> None:
    for flaw in filter(None, [found.settings_error, *found.errors.values()]):
        logger.error("%s fails validation, so %s:\n%s", flaw.file, flaw.consequence, flaw.details)
    enabled = [job for job in after.jobs.values() if not records[job.name].inactive_state]
    logger.info("watching %s in %s", counted(len(enabled), "enabled job"), found.workspace.folder.root)
    if gone := sorted(before.jobs.keys() - records.keys()):
        logger.warning("no longer in the files, and no longer fired: %s", listing(gone))
    for job in enabled:
        if job.obstacle:
            logger.error("job %s will not run: %s", job.name, job.obstacle)
        elif not chains_on.get(job.chain.name, job.chain.spec.enabled):
            logger.warning("job %s will not run while its chain %s is disabled", job.name, job.chain.name)
        elif job.timetable and records[job.name].next_planned_at is None:
            logger.warning("job %s has no firing ahead of it", job.name)
    edited = [job for job in enabled if not job.obstacle and _is_edited(job, before)]
    for job in edited if len(edited) <= _MOST_DESCRIBED else ():
        if job.spec.trigger:
            logger.info("job %s fires on each %s", job.name, job.spec.trigger)
        elif coming := records[job.name].next_planned_at:
            logger.info(
                "job %s %s %s",
                job.name,
                "fires next at" if coming > now else "is overdue since",
                job.format_time(coming),
            )
        if doubt := shared_identity_warning(job.chain, job.name, job.zone, now):
            logger.warning("%s", doubt)


def happened(news: Iterable[LogEntry], loaded: ActiveDefinitions) -> None:
    """One line for all the firings that a job skipped together."""
    for (name, operation), group in groupby(news, lambda entry: (str(entry.job_name), entry.operation)):
        *earlier, last = group
        if operation == "SKIPPED" and last.planned_at:
            others = f", and {counted(len(earlier), 'firing')} before it" if earlier else ""
            planned = loaded.jobs[name].format_time(last.planned_at)
            logger.warning("job %s skipped the firing of %s%s: %s", name, planned, others, last.info)
        else:
            for entry in (*earlier, last):
                logger.log(
                    _LEVELS.get(operation, logging.WARNING), "job %s %s: %s", name, operation, entry.info
                )


def _is_edited(job: LoadedJob, before: ActiveDefinitions) -> bool:
    return job.name not in before.jobs or before.jobs[job.name].chain.digest != job.chain.digest
