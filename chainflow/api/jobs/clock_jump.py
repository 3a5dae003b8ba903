"""Revive the jobs and the deadlines that a clock which was ahead has left silent."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.engine.deadlines.registration import rearm_deadline
from chainflow.protocols.environment import is_ahead, latest_plausible, utc_now
from chainflow.protocols.errors import counted, listing
from chainflow.protocols.states import RunState
from chainflow.protocols.wording import (
    run_action,
)
from chainflow.scheduler.active_definitions import LoadedJob
from chainflow.scheduler.catalog_sync import refresh_catalog, stored_job
from chainflow.scheduler.rewind import EarlyFiring, rewind
from chainflow.scheduler.workspace_snapshot import WorkspaceSnapshot
from chainflow.store.queries import clock_jumps, deadlines, firings, instances, jobs
from chainflow.store.queries.jobs import JobRecord

_MOST_NAMED = 3


class RevivedJob(NamedTuple):
    """Names a job that was brought back to the present, and says what follows from that."""

    name: str
    notes: list[str]


class Revival(NamedTuple):
    """Lists the jobs that were revived, and counts the deadlines whose alerts are to come again."""

    jobs: list[RevivedJob]
    deadlines: int


def revive_all(context: Context, reason: str | None) -> Revival:
    """Revive all that `status` warns of. It enables nothing that is disabled."""
    revived = []
    with context.open_store() as store:
        snapshot = refresh_catalog(store, context.folder, utc_now())
        with store.read() as tx:
            names = clock_jumps.jobs_ahead(tx, latest_plausible(utc_now()))
        for name in names:
            with store.write() as tx:
                if record := jobs.get(tx, name):
                    job, now = stored_job(snapshot, record), utc_now()
                    notes = revive_job(tx, record, job, context.user, reason, now)
                    jobs.save(tx, [record])
                    revived.append(RevivedJob(name, [*notes, *_next_firing(tx, record, job, now)]))
        with store.write() as tx:
            return Revival(revived, rearm_deadlines(tx, snapshot, utc_now()))


def needs_reviving(tx: Connection, record: JobRecord, now: datetime) -> bool:
    # A disabled job is not warned of, but must be planned from the present once it is enabled.
    is_dormant = not record.enabled and record.schedule and is_ahead(record.fired_until, now)
    return bool(is_dormant) or record.name in clock_jumps.jobs_ahead(tx, latest_plausible(now))


def revive_job(
    tx: Connection, record: JobRecord, job: LoadedJob | None, user: str, reason: str | None, now: datetime
) -> list[str]:
    """Bring the job's record back to the present, and return what the operator should know. The caller saves it."""
    early = rewind(tx, record, job, user, reason, now)
    return list(_describe_early(tx, job, early)) if job and early else []


def rearm_deadlines(
    tx: Connection, snapshot: WorkspaceSnapshot, now: datetime, job: str | None = None
) -> int:
    """Give back their alerts to the deadlines that have raised them early: the job's, or all. Return how many."""
    silent = [
        each for each in deadlines.alerted_early(tx, latest_plausible(now)) if job in (None, each.job_name)
    ]
    for deadline in silent:
        rearm_deadline(tx, deadline, snapshot.active.get(deadline.chain_name), now)
    return len(silent)


def describe_next_firing(tx: Connection, record: JobRecord, job: LoadedJob, now: datetime) -> str:
    if (planned := record.next_planned_at) is None:
        return f"It fires on each {job.spec.trigger}."
    if planned <= now:
        return f"It has missed its times from {job.format_time(planned)} on, and catch_up is {job.catch_up}."
    made = {
        firing.planned_at for firing in firings.scheduled_since(tx, record.name, planned) if firing.run_id
    }
    while planned in made and job.timetable:
        if (planned := job.timetable.next_after(planned)) is None:
            return "It has made all its remaining firings early."
    return f"It fires next at {job.format_time(planned)}."


def _next_firing(tx: Connection, record: JobRecord, job: LoadedJob | None, now: datetime) -> Iterator[str]:
    if record.inactive_state:
        yield f"It is {record.inactive_state} all the same."
    elif job and (record.next_planned_at or job.spec.trigger):
        yield describe_next_firing(tx, record, job, now)


def _describe_early(tx: Connection, job: LoadedJob, early: list[EarlyFiring]) -> Iterator[str]:
    made = listing([f"{job.format_time(each.planned_at)} (run {each.run.id})" for each in early], _MOST_NAMED)
    yield f"It made {counted(len(early), 'firing')} early, which will be skipped and not repeated: {made}."
    unfinished = [each.run for each in early if not instances.get(tx, each.run.instance_id).outcome]
    live = [run for run in unfinished if run.state in (RunState.QUEUED, RunState.RUNNING)]
    for run in live[:_MOST_NAMED]:
        yield f"Run {run.id} has not ended, and may hold the job back. To stop it: {run_action('stop', run.id)}"
    holding = (run for run in unfinished if run not in live and (job.chain.spec.serial or not run.ended_at))
    for run in list(holding)[:_MOST_NAMED]:
        yield f"Run {run.id} is {run.state}, and holds the job back. To give it up: {run_action('abandon', run.id)}"
