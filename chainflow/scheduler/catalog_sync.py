"""Bring the store's mirror of the workspace up to date, so that the views tell the truth."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection

from chainflow.calendars.model import in_zone
from chainflow.definitions.chain import Chain
from chainflow.definitions.jobs import Job
from chainflow.engine.launch.verdict_cache import CachedVerdict
from chainflow.engine.runtime.ownership import has_scheduler
from chainflow.protocols.errors import TextError
from chainflow.protocols.records import LogEntry
from chainflow.scheduler.active_definitions import ActiveDefinitions, LoadedJob
from chainflow.scheduler.job_checks import trigger_error
from chainflow.scheduler.timetable import Timetable
from chainflow.scheduler.workspace_snapshot import WorkspaceSnapshot, read_snapshot, restrict_to_published
from chainflow.store.admin import roles
from chainflow.store.database import Store
from chainflow.store.queries import audit_log, catalog, firings, jobs
from chainflow.store.queries.jobs import JobRecord
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

# A change in one of these makes it another schedule.
_TIMING = ("schedule", "timezone", "starts_at")


def refresh_catalog(store: Store, folder: Folder, now: datetime) -> WorkspaceSnapshot:
    """For a command that looks. Raises InvalidDefinition if there are no settings to go by."""
    found = read_snapshot(store, folder)
    with store.read() as tx:
        found = restrict_to_published(tx, found)
    with store.write() as tx:
        # A scheduler keeps the mirror itself, and this process may see other files or another time zone.
        if not has_scheduler(tx, now):
            sync_catalog(tx, found, now)
    return found


def sync_catalog(
    tx: Connection, found: WorkspaceSnapshot, now: datetime, *, to_fire: bool = False
) -> ActiveDefinitions:
    """`to_fire` says that a scheduler is asking, so that firings are owed from now on."""
    if found.published is None:
        _mirror_definitions(tx, found)
    return ActiveDefinitions(found.active, _mirror_jobs(tx, found, now, to_fire))


def _mirror_definitions(tx: Connection, found: WorkspaceSnapshot) -> None:
    folder = found.workspace.folder
    for chain, judgement in found.readable.values():
        catalog.put_chain(tx, chain, *judgement)
    for name in found.errors.keys() - found.readable.keys():
        catalog.put_invalid_chain(tx, name, found.errors[name].file, found.errors[name].summary)
    for name, label in catalog.chain_files(tx).items():
        if name not in found.readable and name not in found.errors:
            file = folder.root / label
            if file.parent == folder.chains or not file.exists():  # Else it was run by its path.
                catalog.drop_chain(tx, name)
    catalog.put_programs(tx, found.workspace.settings.spec.programs)
    # Settings that are wrong must be found again by the next command, which then warns of them.
    catalog.set_fingerprint(tx, "" if found.settings_error else found.fingerprint)


def sync_chain(
    tx: Connection, workspace: Workspace, chain: Chain, judgement: CachedVerdict, now: datetime
) -> None:
    """For a run, which should not have to wait until every other file has been read."""
    if not roles.may_define(tx):
        return
    folder = workspace.folder
    holder = folder.root / (catalog.file_of(tx, chain.name) or chain.file)
    if holder != folder.root / chain.file and holder.parent == folder.chains and holder.exists():
        return
    catalog.put_chain(tx, chain, *judgement)
    catalog.put_programs(tx, workspace.settings.spec.programs)
    if chain.spec.jobs and (folder.root / chain.file).parent == folder.chains:
        said = catalog.overrides(tx, "job")
        # One that is back after being removed is left to `mirror`, which knows what to make of its past.
        names = chain.spec.jobs.keys() - jobs.names(tx) - jobs.removed(tx).keys()
        jobs.add(tx, [_record(load_job(workspace, chain, name, now), None, said, now) for name in names])


def load_job(workspace: Workspace, chain: Chain, name: str, anchor: datetime) -> LoadedJob:
    spec = chain.spec.jobs[name]
    zone = workspace.zone(spec)
    timetable = Timetable.of(spec.schedule, spec, zone, anchor) if spec.schedule else None
    return LoadedJob(name, chain, zone, timetable)


def timing_of(job: LoadedJob) -> dict[str, Any]:
    """The columns that a job's next firing was worked out from."""
    spec = job.spec
    return {
        "schedule": spec.schedule and spec.schedule.text,
        "timezone": str(job.zone),
        "starts_at": in_zone(spec.start, job.zone),
        "ends_at": in_zone(spec.end, job.zone),
    }


def plan_from_now(record: JobRecord, job: LoadedJob, now: datetime) -> None:
    """What a new schedule, or a job that was off, would have fired in the past was never missed."""
    since = max(now, record.fired_until or now)
    record.fired_until = record.fired_until and since
    record.next_planned_at = job.timetable.next_after(since) if job.timetable and record.is_planned else None


def _mirror_jobs(
    tx: Connection, found: WorkspaceSnapshot, now: datetime, to_fire: bool
) -> dict[str, LoadedJob]:
    stored, pasts, said = jobs.get_all(tx), jobs.removed(tx), catalog.overrides(tx, "job")
    anchors = {name: past["anchor"] for name, past in pasts.items()}
    loaded = _load_all(found, anchors | {name: old.anchor for name, old in stored.items()}, now)
    records = {
        name: _record(job, stored.get(name), said, now, pasts.get(name)) for name, job in loaded.items()
    }
    for name in pasts.keys() & loaded.keys():
        if (owed := pasts[name]["next_planned_at"]) and owed <= now:
            why = "the job was missing from the files, from before this firing until now"
            _log_losses(tx, records[name], [(owed, why)], now)
    for name, old in stored.items():
        if name not in loaded and old.chain_name in found.errors and old.chain_name not in found.active:
            # It stays in sight, rather than vanish with a typo.
            records[name] = replace(old, obstacle=found.obstacle(old.chain_name), next_planned_at=None)
        _record_losses(tx, old, records.get(name), now)
    for record in records.values():
        record.fired_until = record.fired_until or (now if to_fire else None)
    jobs.drop(tx, [_as_left(old, now) for name, old in stored.items() if name not in records])
    jobs.add(tx, [record for name, record in records.items() if name not in stored])
    jobs.save(tx, [record for name, record in records.items() if record != stored.get(name, record)])
    return loaded


def _as_left(old: JobRecord, now: datetime) -> JobRecord:
    """Its next firing counts only if a scheduler was to fire it, and its loss is not yet on record."""
    is_ahead = old.fired_until and old.next_planned_at and old.next_planned_at > now
    return old if is_ahead else replace(old, next_planned_at=None)


def _load_all(found: WorkspaceSnapshot, anchors: dict[str, datetime], now: datetime) -> dict[str, LoadedJob]:
    loaded: dict[str, LoadedJob] = {}
    # Stand-ins first, so that a job which has moved to a sound file is taken from there.
    for chain_name, chain in sorted(found.active.items(), key=lambda item: item[0] not in found.errors):
        for name in chain.spec.jobs:
            job = load_job(found.workspace, chain, name, anchors.get(name, now))
            is_stored = chain_name in found.errors or found.published
            loaded[name] = with_calendars(job, found) if is_stored else job
    specs: dict[str, Job] = {name.casefold(): job.spec for name, job in loaded.items()}
    for name, job in loaded.items():
        if job.spec.trigger and not job.obstacle:
            loaded[name] = replace(job, obstacle=trigger_error(name, job.spec, specs.get, loaded.keys))
    return loaded


def with_calendars(job: LoadedJob, found: WorkspaceSnapshot) -> LoadedJob:
    """A definition from the store has lost its calendars."""
    job = replace(job, obstacle=found.obstacle(job.chain.name))
    if job.timetable is None:
        return job
    try:
        schedule = found.workspace.settings.resolved(job.timetable.schedule)
    except TextError as error:
        return replace(job, obstacle=f"its schedule can no longer be read: {error}")
    return replace(job, timetable=replace(job.timetable, schedule=schedule))


def _record(
    job: LoadedJob,
    old: JobRecord | None,
    said: dict[str, bool],
    now: datetime,
    past: dict[str, Any] | None = None,
) -> JobRecord:
    spec = job.spec
    fields: dict[str, Any] = timing_of(job) | {
        "name": job.name,
        "chain_name": job.chain.name,
        "fired_by": spec.trigger and str(spec.trigger),
        "enabled": said.get(job.name, spec.enabled),
        "max_runs": spec.max_runs,
        "max_failures": spec.max_failures,
        "schedule_limit": spec.schedule_limit and spec.schedule_limit.total_seconds(),
        "max_run_duration": spec.max_run_duration and spec.max_run_duration.total_seconds(),
        "restarts": spec.restarts,
        "comments": spec.description,
        "obstacle": job.obstacle,
    }
    record = replace(old, **fields) if old else JobRecord(**fields, **(past or {"anchor": now}))
    if (
        not (old and old.fired_until and job.timetable)
        or not (old.is_planned and record.is_planned)
        or _is_retimed(old, record)
    ):
        plan_from_now(record, job, now)
    elif job.timetable.schedule.uses or old.ends_at != record.ends_at or not old.next_planned_at:
        record.next_planned_at = job.timetable.next_after(_settled_until(record, now))
    if record.waiting:  # What it waits for may have gone with this edit.
        record.next_check_at = now
    else:
        record.next_check_at = min(filter(None, [record.next_check_at, record.next_planned_at]), default=None)
    return record


def _is_retimed(old: JobRecord, new: JobRecord) -> bool:
    return any(getattr(old, column) != getattr(new, column) for column in _TIMING)


def _settled_until(record: JobRecord, now: datetime) -> datetime:
    """Up to when a calendar's edit changes nothing: a firing that is owed stays so, and none is added behind it.

    Planning from here gives the same answer again if no calendar has changed, so nobody needs to know whether one has.
    """
    if record.next_planned_at and record.next_planned_at <= now:
        return record.next_planned_at - timedelta(seconds=1)
    return max(now, record.fired_until or now)


def _record_losses(tx: Connection, old: JobRecord, new: JobRecord | None, now: datetime) -> None:
    """An edit can take away firings that were owed."""
    owed = old.next_planned_at if old.fired_until and old.next_planned_at else None
    lost = []
    if owed and owed <= now and not (new and new.next_planned_at and new.next_planned_at <= now):
        lost.append(
            (owed, f"the job was {'changed' if new else 'removed'} before this and any later firing ran")
        )
    for firing in [] if new else firings.waiting(tx, old.name):
        firings.save(tx, replace(firing, due_at=None))
        lost.append((firing.planned_at, "the job was removed while this firing waited"))
    _log_losses(tx, old, lost, now)


def _log_losses(tx: Connection, job: JobRecord, lost: list[tuple[datetime, str]], now: datetime) -> None:
    about: dict[str, Any] = {
        "at": now,
        "operation": "SKIPPED",
        "job_name": job.name,
        "chain_name": job.chain_name,
    }
    audit_log.write(tx, [LogEntry(planned_at=planned, info=why, **about) for planned, why in lost])
