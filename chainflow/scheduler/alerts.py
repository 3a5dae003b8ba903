"""Say, once, that a file is broken or that a run is taking too long."""

import hashlib
from datetime import datetime

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.notify import events
from chainflow.notify.notice import Notice, command_line
from chainflow.protocols.formats import write_duration
from chainflow.protocols.records import LogEntry, RunRecord
from chainflow.scheduler.active_definitions import ActiveDefinitions
from chainflow.scheduler.tick import SchedulerTick
from chainflow.scheduler.workspace_snapshot import LoadError, WorkspaceSnapshot
from chainflow.store.queries import audit_log, catalog, jobs


def consequence(flaw: LoadError) -> str:
    return "the last good definition stays in force" if flaw.has_last_good else "its jobs do not run"


def report_flaws(tx: Connection, found: WorkspaceSnapshot, now: datetime) -> None:
    """A flaw is news until some scheduler has reported it, and again after it was mended."""
    flaws: list[tuple[str | None, LoadError]] = [*found.errors.items()]
    flaws += [(None, found.settings_error)] if found.settings_error else []
    reported = catalog.reported_errors(tx)
    marks = {flaw.file: hashlib.sha256(ascii(flaw.details).encode()).hexdigest() for _, flaw in flaws}
    for name, flaw in flaws:
        if reported.get(flaw.file) != marks[flaw.file]:
            _report_flaw(tx, found, name, flaw, now)
    catalog.set_reported_errors(tx, marks)


def _report_flaw(
    tx: Connection, found: WorkspaceSnapshot, name: str | None, flaw: LoadError, now: datetime
) -> None:
    key, chain = f"{flaw.file} {now}", found.active.get(name or "")
    reason, info = (
        f"{flaw.details}\n\nUntil it is mended, {consequence(flaw)}.",
        f"{consequence(flaw)}: {flaw.summary}",
    )
    affected: list[str | None] = [job.name for job in jobs.get_all(tx).values() if job.chain_name == name]
    audit_log.write(
        tx,
        [
            LogEntry(at=now, operation="INVALID", job_name=job, chain_name=name, info=info)
            for job in affected or [None]
        ],
    )
    if chain:
        events.publish_job_event(tx, "invalid", chain, None, reason, key=key, now=now)
    elif name is None:
        channels = {channel for each in found.active.values() for channel in _channels_for_invalid(each)}
        notice = Notice(
            f"{flaw.file} has mistakes", f"{reason}\n\nTo check it again: {command_line('validate')}", "error"
        )
        events.enqueue(tx, sorted(channels), notice, event="invalid", key=key, now=now)


def _channels_for_invalid(chain: Chain) -> list[str]:
    sections = events.subscriptions(chain, chain.spec.jobs)
    return [channel for section in sections for message in section.invalid for channel in message.to]


def is_overrunning(run: RunRecord, loaded: ActiveDefinitions, now: datetime) -> bool:
    job = None if run.parent_id else loaded.jobs.get(run.job_name or "")
    limit = job.spec.max_run_duration if job else None
    return bool(limit and run.started_at and now - run.started_at > limit)


def report_overrun(run: RunRecord, round_: SchedulerTick) -> None:
    tx, now, job = round_.tx, round_.now, round_.catalog.jobs.get(run.job_name or "")
    if job is None or job.spec.max_run_duration is None or audit_log.has_overrun(tx, run.id):
        return
    reason = (
        f"run {run.id} has lasted longer than max_run_duration, {write_duration(job.spec.max_run_duration)}"
    )
    round_.log_entries.append(run.entry(now, "OVERRAN", info=reason))
    audit_log.write(tx, round_.log_entries[-1:])
    round_.outbox_changed |= events.publish_job_event(
        tx,
        "overran",
        job.chain,
        job.name,
        reason,
        key=str(run.id),
        now=now,
        planned=run.planned,
        run_id=run.id,
    )
