"""Bring a job back to the present, after a clock that was ahead has left it waiting for a far-off time.

What was only skipped or queued by that clock is forgotten. A firing that has started a run is never repeated.
"""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.engine.deadlines.registration import forget_firing_deadlines
from chainflow.protocols.environment import AT_ONCE, is_ahead, latest_plausible
from chainflow.protocols.records import LogEntry, RunRecord
from chainflow.protocols.states import RunState
from chainflow.scheduler.active_definitions import LoadedJob
from chainflow.store.queries import audit_log, firings, runs
from chainflow.store.queries.firings import Firing
from chainflow.store.queries.jobs import JobRecord

_INSTANT = timedelta(microseconds=1)


class EarlyFiring(NamedTuple):
    """This firing was made before its time, and this is its latest run."""

    planned_at: datetime
    run: RunRecord


def rewind(
    tx: Connection, record: JobRecord, job: LoadedJob | None, user: str, reason: str | None, now: datetime
) -> list[EarlyFiring]:
    """Plan the job from the present, and return the firings that it has made early. The caller saves the record."""
    early = _rewind_schedule(tx, record, job, now) if is_ahead(record.fired_until, now) else []
    entry = LogEntry(at=now, operation=audit_log.REWIND, job_name=record.name, chain_name=record.chain_name)
    info = "; ".join(filter(None, ["the clock had been ahead, and what it skipped is void", reason]))
    log = [replace(entry, user_name=user, info=info)]
    for firing in firings.waiting(tx, record.name):
        failed = runs.get(tx, firing.run_id) if firing.run_id else None
        if failed and not firing.cause and is_ahead(firing.planned_at, now):
            firings.save(tx, replace(firing, due_at=None))
            log.append(failed.entry(now, "NOT_RESTARTED", info="its firing was made early"))
        elif failed and is_ahead(failed.ended_at, now):
            firings.save(tx, replace(firing, due_at=now))
    audit_log.write(tx, log)
    record.waiting, record.restart_at, record.next_check_at = None, None, AT_ONCE
    return early


def keep_only_made(tx: Connection, job: str, since: datetime) -> list[Firing]:
    """Forget the job's scheduled firings from then on that have no run, and return those that have one."""
    found = firings.scheduled_since(tx, job, since)
    if void := [firing.planned_at for firing in found if not firing.run_id]:
        firings.forget_without_run(tx, job, since)
        forget_firing_deadlines(tx, job, void)
    return [firing for firing in found if firing.run_id]


def _rewind_schedule(
    tx: Connection, record: JobRecord, job: LoadedJob | None, now: datetime
) -> list[EarlyFiring]:
    # The times that have truly come since the jump count as missed in an outage, so `catch_up` decides on them.
    skipped = (
        audit_log.first_skipped_after(tx, record.name, latest_plausible(now)) if record.enabled else None
    )
    since, fired_until = min(now, skipped or now), record.fired_until or now
    early = [
        EarlyFiring(firing.planned_at, run)
        for firing in keep_only_made(tx, record.name, since)
        if firing.planned_at <= fired_until and (run := runs.get(tx, firing.run_id or 0))
    ]
    # Each counts towards max_runs again when its time comes, and towards max_failures no more.
    record.firings_run = max(0, record.firings_run - len(early))
    if failures := sum(each.run.state is RunState.FAILED for each in early):
        record.failures_in_a_row = max(0, record.failures_in_a_row - failures)
        if record.failures_in_a_row < (record.max_failures or 0):
            record.broken = None
    record.fired_until = since - _INSTANT
    timetable = job.timetable if job and record.is_planned else None
    record.next_planned_at = timetable.next_after(record.fired_until) if timetable else None
    return early
