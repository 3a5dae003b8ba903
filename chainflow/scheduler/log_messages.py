"""Write what happens to jobs to the scheduler's own log."""

import logging
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import groupby

from chainflow.protocols.environment import is_ahead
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


def log_reload(
    snapshot: WorkspaceSnapshot,
    before: ActiveDefinitions,
    after: ActiveDefinitions,
    records: Mapping[str, JobRecord],
    chain_overrides: Mapping[str, bool],
    now: datetime,
) -> None:
    """Log what a reload found: broken files, jobs that will not run, and when new or edited jobs fire."""
    for error in filter(None, [snapshot.settings_error, *snapshot.errors.values()]):
        logger.error("%s fails validation, so %s:\n%s", error.file, error.consequence, error.details)
    enabled = [job for job in after.jobs.values() if not records[job.name].inactive_state]
    logger.info("watching %s in %s", counted(len(enabled), "enabled job"), snapshot.workspace.folder.root)
    if gone := sorted(before.jobs.keys() - records.keys()):
        logger.warning("no longer in the files, and no longer fired: %s", listing(gone))
    for job in enabled:
        if job.obstacle:
            logger.error("job %s will not run: %s", job.name, job.obstacle)
        elif not chain_overrides.get(job.chain.name, job.chain.spec.enabled):
            logger.warning("job %s will not run while its chain %s is disabled", job.name, job.chain.name)
        elif job.timetable and is_ahead(records[job.name].fired_until, now):
            logger.warning("job %s was left ahead by a wrong clock. See: chainflow status", job.name)
        elif job.timetable and records[job.name].next_planned_at is None:
            logger.warning("job %s has no firing ahead of it", job.name)
    edited = [job for job in enabled if not job.obstacle and _is_edited(job, before)]
    for job in edited if len(edited) <= _MOST_DESCRIBED else ():
        if job.spec.trigger:
            logger.info("job %s fires on each %s", job.name, job.spec.trigger)
        elif next_time := records[job.name].next_planned_at:
            when = "fires next at" if next_time > now else "is overdue since"
            logger.info("job %s %s %s", job.name, when, job.format_time(next_time))
        if warning := shared_identity_warning(job.chain, job.name, job.zone, now):
            logger.warning("%s", warning)


def log_job_entries(entries: Iterable[LogEntry], active: ActiveDefinitions) -> None:
    """Repeat a tick's audit entries in the log, with one line for all the firings that a job skipped together."""
    for (name, operation), group in groupby(entries, lambda entry: (str(entry.job_name), entry.operation)):
        *earlier, last = group
        if operation == "SKIPPED" and last.planned_at:
            others = f", and {counted(len(earlier), 'firing')} before it" if earlier else ""
            planned = active.jobs[name].format_time(last.planned_at)
            logger.warning("job %s skipped the firing of %s%s: %s", name, planned, others, last.info)
        else:
            level = _LEVELS.get(operation, logging.WARNING)
            for entry in (*earlier, last):
                logger.log(level, "job %s %s: %s", name, operation, entry.info)


def _is_edited(job: LoadedJob, before: ActiveDefinitions) -> bool:
    return job.name not in before.jobs or before.jobs[job.name].chain.digest != job.chain.digest
