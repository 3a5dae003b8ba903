"""Bring the store's catalog and jobs up to date with the workspace, so that the views tell the truth."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection

from chainflow.calendars.model import in_zone
from chainflow.definitions.chain import Chain
from chainflow.definitions.jobs import Job
from chainflow.definitions.timetable import Timetable
from chainflow.engine.launch.verdict_cache import CachedVerdict
from chainflow.engine.needs import edits
from chainflow.engine.runtime.ownership import has_scheduler
from chainflow.needs.resolver import NeedResolver
from chainflow.protocols.environment import AT_ONCE
from chainflow.protocols.errors import TextError
from chainflow.protocols.records import LogEntry
from chainflow.scheduler.active_definitions import ActiveDefinitions, LoadedJob
from chainflow.scheduler.job_checks import trigger_error
from chainflow.scheduler.workspace_snapshot import WorkspaceSnapshot, read_snapshot, restrict_to_published
from chainflow.store.admin import roles
from chainflow.store.database import Store
from chainflow.store.queries import (
    audit_log,
    catalog,
    dated_instances,
    definitions,
    firings,
    job_needs,
    jobs,
    runs,
)
from chainflow.store.queries.jobs import JobRecord
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

# A change in one of these makes it another schedule.
_SCHEDULE_COLUMNS = ("schedule", "timezone", "starts_at")


def refresh_catalog(store: Store, folder: Folder, now: datetime) -> WorkspaceSnapshot:
    """Read the workspace, and sync the catalog unless a scheduler does. Raise InvalidDefinition on bad settings."""
    snapshot = read_snapshot(store, folder)
    with store.read() as tx:
        snapshot = restrict_to_published(tx, snapshot)
    with store.write() as tx:
        # A scheduler syncs the catalog itself, and this process may see other files or another time zone.
        if not has_scheduler(tx, now):
            sync_catalog(tx, snapshot, now)
    return snapshot


def sync_catalog(
    tx: Connection, snapshot: WorkspaceSnapshot, now: datetime, *, is_scheduler: bool = False
) -> ActiveDefinitions:
    """Store the snapshot's chains, programs and jobs. Once a scheduler has done so, missed firings count."""
    if snapshot.published is None:
        _sync_definitions(tx, snapshot)
        if is_scheduler:
            _save_last_good_definitions(tx, snapshot)
    dated_instances.update_dates(tx, {name: chain.date_param for name, chain in snapshot.active.items()})
    anchors = {name: state["anchor"] for name, state in jobs.removed(tx).items()} | jobs.anchors(tx)
    resolver = snapshot.workspace.need_resolver(lambda job: anchors.get(job, now), snapshot.chain_named)
    loaded = _load_all(snapshot, anchors, resolver, now)
    _sync_jobs(tx, snapshot, loaded, now, is_scheduler)
    if is_scheduler:
        triggered = (job for job in loaded.values() if job.spec.fires_on_needs)
        job_needs.set_followed(
            tx, {job.name: [n.chain for n in job.chain.spec.needs] for job in triggered}, now
        )
        edits.refresh(tx, resolver, runs.unstarted(tx, also_waiting=True), now)
    return ActiveDefinitions(snapshot.active, loaded, resolver)


def _sync_definitions(tx: Connection, snapshot: WorkspaceSnapshot) -> None:
    folder = snapshot.workspace.folder
    for chain, proof in snapshot.readable.values():
        catalog.put_chain(tx, chain, *proof)
    for name in snapshot.errors.keys() - snapshot.readable.keys():
        error = snapshot.errors[name]
        about = snapshot.workspace.attribution_of(folder.root / error.file)
        catalog.put_invalid_chain(tx, name, error.file, error.summary, about)
    for name, label in catalog.chain_files(tx).items():
        if name not in snapshot.readable and name not in snapshot.errors:
            file = folder.root / label
            # Any other was run by its path.
            if snapshot.workspace.holds(file) or file.parent == folder.chains or not file.exists():
                catalog.drop_chain(tx, name)
    catalog.put_programs(tx, snapshot.workspace.settings.spec.programs)
    # Settings that are wrong must be found again by the next command, which then warns of them.
    catalog.set_fingerprint(tx, "" if snapshot.settings_error else snapshot.fingerprint)


def _save_last_good_definitions(tx: Connection, snapshot: WorkspaceSnapshot) -> None:
    known, good = catalog.last_good_definitions(tx), {}
    for name, chain in snapshot.active.items():
        # A chain with nothing to fire and nobody to tell needs none.
        if (chain.spec.jobs or chain.spec.notify) and not snapshot.obstacle(name):
            good[name] = catalog.LastGoodDefinition(chain.file, chain.digest)
            if name not in known or known[name].digest != chain.digest:
                definitions.pin(tx, chain)
    catalog.set_last_good_definitions(tx, good)


def sync_chain(
    tx: Connection, workspace: Workspace, chain: Chain, proof: CachedVerdict, now: datetime
) -> None:
    """Store one chain and its new jobs, so that a run need not wait until every other file has been read."""
    if not roles.may_define(tx):
        return
    folder = workspace.folder
    known_file = folder.root / (catalog.file_of(tx, chain.name) or chain.file)
    if known_file != folder.root / chain.file and workspace.holds(known_file) and known_file.exists():
        return
    catalog.put_chain(tx, chain, *proof)
    catalog.put_programs(tx, workspace.settings.spec.programs)
    if chain.spec.jobs and workspace.holds(folder.root / chain.file):
        overrides = catalog.overrides(tx, "job")
        # One that is back after being removed is left to `sync_catalog`, which restores its state.
        names = chain.spec.jobs.keys() - jobs.names(tx) - jobs.removed(tx).keys()
        loaded = [load_job(workspace, chain, name, now) for name in names]
        jobs.add(tx, [_job_record(job, None, overrides, now) for job in loaded])


def load_job(
    workspace: Workspace, chain: Chain, name: str, anchor: datetime, resolver: NeedResolver | None = None
) -> LoadedJob:
    """Return one of the chain's jobs. `anchor` is when it was first seen, from which its intervals count."""
    spec = chain.spec.jobs[name]
    zone = workspace.zone(spec)
    timetable = Timetable.of(spec.schedule, spec, zone, anchor) if spec.schedule else None
    return LoadedJob(name, chain, zone, timetable, resolver=resolver)


def stored_job(snapshot: WorkspaceSnapshot, record: JobRecord) -> LoadedJob | None:
    """Return the job that a record is of, unless its file no longer has it."""
    chain = snapshot.active.get(record.chain_name)
    if chain is None or record.name not in chain.spec.jobs:
        return None
    return with_calendars(load_job(snapshot.workspace, chain, record.name, record.anchor), snapshot)


def timing_of(job: LoadedJob) -> dict[str, Any]:
    """Return the columns that a job's next firing is worked out from."""
    spec = job.spec
    return {
        "schedule": spec.schedule and spec.schedule.text,
        "timezone": str(job.zone),
        "starts_at": in_zone(spec.start, job.zone),
        "ends_at": in_zone(spec.end, job.zone),
    }


def plan_from_now(record: JobRecord, job: LoadedJob, now: datetime) -> None:
    """Plan the job's next firing from now, so that a new schedule or a newly enabled job has missed nothing."""
    since = max(now, record.fired_until or now)
    record.fired_until = record.fired_until and since
    record.next_planned_at = job.next_planned_after(since) if record.is_planned else None


def _sync_jobs(
    tx: Connection,
    snapshot: WorkspaceSnapshot,
    loaded: dict[str, LoadedJob],
    now: datetime,
    is_scheduler: bool,
) -> None:
    stored, removed, overrides = jobs.get_all(tx), jobs.removed(tx), catalog.overrides(tx, "job")
    records = {
        name: _job_record(job, stored.get(name), overrides, now, removed.get(name))
        for name, job in loaded.items()
    }
    for name in removed.keys() & loaded.keys():
        if (overdue := removed[name]["next_planned_at"]) and overdue <= now:
            why = "the job was missing from the files, from before this firing until now"
            _log_skips(tx, records[name], [(overdue, why)], now)
    for name, old in stored.items():
        if name not in loaded and old.chain_name in snapshot.errors and old.chain_name not in snapshot.active:
            # It stays in sight, rather than vanish with a typo.
            records[name] = replace(old, obstacle=snapshot.obstacle(old.chain_name), next_planned_at=None)
        _skip_lost_firings(tx, old, records.get(name), now)
    for record in records.values():
        record.fired_until = record.fired_until or (now if is_scheduler else None)
    jobs.drop(tx, [_without_overdue_firing(old, now) for name, old in stored.items() if name not in records])
    jobs.add(tx, [record for name, record in records.items() if name not in stored])
    jobs.save(tx, [record for name, record in records.items() if record != stored.get(name, record)])


def _without_overdue_firing(old: JobRecord, now: datetime) -> JobRecord:
    """Keep the next firing of a removed job only if a scheduler was to fire it, and it is still to come."""
    is_ahead = old.fired_until and old.next_planned_at and old.next_planned_at > now
    return old if is_ahead else replace(old, next_planned_at=None)


def _load_all(
    snapshot: WorkspaceSnapshot, anchors: dict[str, datetime], resolver: NeedResolver, now: datetime
) -> dict[str, LoadedJob]:
    loaded: dict[str, LoadedJob] = {}
    # Last good definitions first, so that a job which has moved to a valid file is taken from there.
    for chain_name, chain in sorted(snapshot.active.items(), key=lambda item: item[0] not in snapshot.errors):
        for name in chain.spec.jobs:
            job = load_job(snapshot.workspace, chain, name, anchors.get(name, now), resolver)
            is_stored = chain_name in snapshot.errors or snapshot.published
            loaded[name] = with_calendars(job, snapshot) if is_stored else job
    specs: dict[str, Job] = {name.casefold(): job.spec for name, job in loaded.items()}
    for name, job in loaded.items():
        if job.spec.trigger and not job.obstacle:
            loaded[name] = replace(job, obstacle=trigger_error(name, job.spec, specs.get, loaded.keys))
    return loaded


def with_calendars(job: LoadedJob, snapshot: WorkspaceSnapshot) -> LoadedJob:
    """Resolve the calendars of a job whose definition came from the store, which does not keep them."""
    job = replace(job, obstacle=snapshot.obstacle(job.chain.name))
    if job.timetable is None:
        return job
    try:
        schedule = snapshot.workspace.settings.resolved(job.timetable.schedule)
    except TextError as error:
        return replace(job, obstacle=f"its schedule can no longer be read: {error}")
    return replace(job, timetable=replace(job.timetable, schedule=schedule))


def _job_record(
    job: LoadedJob,
    old: JobRecord | None,
    overrides: dict[str, bool],
    now: datetime,
    removed_state: dict[str, Any] | None = None,
) -> JobRecord:
    spec = job.spec
    fields: dict[str, Any] = timing_of(job) | {
        "name": job.name,
        "chain_name": job.chain.name,
        "fired_by": spec.trigger and str(spec.trigger),
        "enabled": overrides.get(job.name, spec.enabled),
        "max_runs": spec.max_runs,
        "max_failures": spec.max_failures,
        "schedule_limit": spec.schedule_limit and spec.schedule_limit.total_seconds(),
        "max_run_duration": spec.max_run_duration and spec.max_run_duration.total_seconds(),
        "restarts": spec.restarts,
        "comments": spec.description,
        "obstacle": job.obstacle,
    }
    record = replace(old, **fields) if old else JobRecord(**fields, **(removed_state or {"anchor": now}))
    if (
        not (old and old.fired_until and job.has_planned_times)
        or not (old.is_planned and record.is_planned)
        or any(getattr(old, column) != fields[column] for column in _SCHEDULE_COLUMNS)
    ):
        plan_from_now(record, job, now)
    elif (
        not job.timetable
        or job.timetable.schedule.uses
        or old.ends_at != record.ends_at
        or not old.next_planned_at
    ):
        record.next_planned_at = job.next_planned_after(_replan_from(record, now))
    if record.waiting:  # What it waits for may have gone with this edit.
        record.next_check_at = AT_ONCE
    else:
        record.next_check_at = min(filter(None, [record.next_check_at, record.next_planned_at]), default=None)
    return record


def _replan_from(record: JobRecord, now: datetime) -> datetime:
    """Return the moment to plan from in case a calendar has changed. If none has, the plan comes out the same.

    An overdue firing stays overdue, and none is added before it.
    """
    if record.next_planned_at and record.next_planned_at <= now:
        return record.next_planned_at - timedelta(seconds=1)
    return max(now, record.fired_until or now)


def _skip_lost_firings(tx: Connection, old: JobRecord, new: JobRecord | None, now: datetime) -> None:
    """Log as skipped the overdue and waiting firings that an edit has taken away."""
    overdue = old.next_planned_at if old.fired_until and old.next_planned_at else None
    lost = []
    if overdue and overdue <= now and not (new and new.next_planned_at and new.next_planned_at <= now):
        edit = "changed" if new else "removed"
        lost.append((overdue, f"the job was {edit} before this and any later firing ran"))
    for firing in [] if new else firings.waiting(tx, old.name):
        firings.save(tx, replace(firing, due_at=None))
        lost.append((firing.planned_at, "the job was removed while this firing waited"))
    _log_skips(tx, old, lost, now)


def _log_skips(tx: Connection, job: JobRecord, lost: list[tuple[datetime, str]], now: datetime) -> None:
    entry = LogEntry(at=now, operation="SKIPPED", job_name=job.name, chain_name=job.chain_name)
    audit_log.write(tx, [replace(entry, planned_at=planned, info=why) for planned, why in lost])
