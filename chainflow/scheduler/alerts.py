"""Report, once, that a file is broken."""

import hashlib
from dataclasses import replace
from datetime import datetime

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.notify import events
from chainflow.notify.notice import Notice, command_line
from chainflow.protocols.records import Attribution, LogEntry
from chainflow.scheduler.workspace_snapshot import LoadError, WorkspaceSnapshot
from chainflow.store.queries import audit_log, catalog, jobs


def report_load_errors(tx: Connection, snapshot: WorkspaceSnapshot, now: datetime) -> None:
    """Log and send each error that no scheduler has reported yet, or that came back after it was mended."""
    errors: list[tuple[str | None, LoadError]] = [*snapshot.errors.items()]
    errors += [(None, snapshot.settings_error)] if snapshot.settings_error else []
    reported = catalog.reported_errors(tx)
    hashes = {error.file: hashlib.sha256(ascii(error.details).encode()).hexdigest() for _, error in errors}
    for name, error in errors:
        if reported.get(error.file) != hashes[error.file]:
            _report_load_error(tx, snapshot, name, error, now)
    catalog.set_reported_errors(tx, hashes)


def _report_load_error(
    tx: Connection, snapshot: WorkspaceSnapshot, name: str | None, error: LoadError, now: datetime
) -> None:
    key, chain = f"{error.file} {now}", snapshot.active.get(name or "")
    reason = f"{error.details}\n\nUntil it is mended, {error.consequence}."
    entry = LogEntry(
        at=now, operation="INVALID", chain_name=name, info=f"{error.consequence}: {error.summary}"
    )
    affected = [job.name for job in jobs.get_all(tx).values() if job.chain_name == name]
    audit_log.write(tx, [replace(entry, job_name=job) for job in affected] or [entry])
    if chain:
        events.publish_job_event(tx, "invalid", chain, None, reason, key=key, now=now)
    elif name is None:
        channels = {channel for each in snapshot.active.values() for channel in _channels_for_invalid(each)}
        body = f"{reason}\n\nTo check it again: {command_line('validate')}"
        notice = Notice(f"{error.file} has mistakes", body, "error")
        notice = notice.attributed(Attribution(profile=snapshot.workspace.folder.profile))
        events.enqueue(tx, sorted(channels), notice, event="invalid", key=key, now=now)


def _channels_for_invalid(chain: Chain) -> list[str]:
    sections = events.subscriptions(chain, chain.spec.jobs)
    return [channel for section in sections for message in section.invalid for channel in message.to]
