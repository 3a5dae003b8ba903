"""Enable or disable a chain, a job or a program."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple, get_args

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.jobs import clock_jump
from chainflow.api.permissions import Permissions, with_nested
from chainflow.engine.runtime.ownership import has_scheduler
from chainflow.protocols.environment import AT_ONCE, utc_now
from chainflow.protocols.errors import BadInput, counted, listing, suggest
from chainflow.protocols.guards import check_guard, mark
from chainflow.protocols.records import LogEntry
from chainflow.protocols.wording import (
    enable_chain,
    run_action,
)
from chainflow.scheduler.catalog_sync import plan_from_now, refresh_catalog, stored_job
from chainflow.scheduler.workspace_snapshot import WorkspaceSnapshot
from chainflow.store.queries import audit_log, catalog, jobs
from chainflow.store.queries.catalog import OverrideKind
from chainflow.store.queries.jobs import JobRecord
from chainflow.store.queries.request_keys import Receipt

KINDS: tuple[OverrideKind, ...] = get_args(OverrideKind)


class EnableResult(NamedTuple):
    """Says whether the chain, job or program is now enabled, and whether that is a change."""

    kind: OverrideKind
    name: str
    enabled: bool
    changed: bool
    # What follows from it.
    notes: list[str]

    @property
    def message(self) -> str:
        return " ".join(
            [f"The {self.kind} {self.name} is {'enabled' if self.enabled else 'disabled'}.", *self.notes]
        )


class SwitchPreview(NamedTuple):
    """Says whether a chain or a job is enabled, with the guard that refuses a switch once that has changed."""

    enabled: bool
    guard: str


def preview_switch(context: Context, kind: OverrideKind, wanted: str) -> SwitchPreview:
    with context.open_store() as store:
        snapshot = refresh_catalog(store, context.folder, utc_now())
        with store.read() as tx:
            in_files = _enabled_in_files(tx, snapshot)
            _, name = _resolve_name(_seen(context.permissions, in_files), kind, wanted)
            _check_switch(tx, context.permissions, snapshot, kind, name)
            return _read_switch(tx, kind, name, in_files[kind][name])


def _read_switch(tx: Connection, kind: OverrideKind, name: str, default: bool) -> SwitchPreview:
    record = jobs.get(tx, name) if kind == "job" else None
    is_enabled = not record.inactive_state if record else catalog.is_enabled(tx, kind, name, default=default)
    # Somebody may have switched it and switched it back, for a reason of their own.
    last_switch = audit_log.last_switch(tx, name if kind == "job" else None, name)
    return SwitchPreview(
        is_enabled, mark(kind, name, is_enabled, bool(record and record.broken), last_switch)
    )


def set_enabled(
    context: Context,
    kind: OverrideKind | None,
    wanted: str,
    enabled: bool | None,
    reason: str | None,
    guard: str | None = None,
) -> EnableResult:
    """Enable or disable by name. With no `kind`, the name must be unique; `enabled=None` lets the file decide."""
    with context.open_store() as store:
        snapshot = refresh_catalog(store, context.folder, utc_now())
        with store.write() as tx:
            now, in_files = utc_now(), _enabled_in_files(tx, snapshot)
            kind, name = _resolve_name(_seen(context.permissions, in_files), kind, wanted)
            _check_switch(tx, context.permissions, snapshot, kind, name)
            default, record = in_files[kind][name], jobs.get(tx, name) if kind == "job" else None
            was_enabled, current = _read_switch(tx, kind, name, default)
            check_guard(guard, [current], f"the {kind} {name}")
            is_enabled = default if enabled is None else enabled
            catalog.set_override(tx, kind, name, enabled)
            is_revived = False
            if kind == "job":
                notes: list[str] = []
                if record and is_enabled:
                    is_revived, notes = _revive(tx, snapshot, record, context.user, now)
                notes += _update_job(tx, snapshot, name, is_enabled, now)
            elif kind == "chain":
                jobs.mark_due_in_chain(tx, name)
                notes = [] if is_enabled else ["No run of it starts, by a job or by hand. Live runs go on."]
            else:
                users = [n for n, chain in snapshot.active.items() if name in chain.programs]
                notes = (
                    [] if is_enabled or not users else [f"Steps that use it will fail, in: {listing(users)}"]
                )
            entry = LogEntry(
                at=now,
                operation="ENABLE" if is_enabled else "DISABLE",
                job_name=name if kind == "job" else None,
                chain_name=name if kind == "chain" else record.chain_name if record else None,
                user_name=context.user,
                info=f"{kind} {name}"
                + (", as its file says" if enabled is None else "")
                + (f"; {reason}" if reason else ""),
            )
            audit_log.write(tx, [entry])
            result = EnableResult(kind, name, is_enabled, is_enabled != was_enabled or is_revived, notes)
            context.record_work(tx, Receipt(result.message))
    return result


def _enabled_in_files(tx: Connection, snapshot: WorkspaceSnapshot) -> dict[OverrideKind, dict[str, bool]]:
    """Return what the files enable. Names in broken files are included, since those may need disabling most."""
    chains = snapshot.active.values()
    return {
        "chain": dict.fromkeys(snapshot.errors, True) | {chain.name: chain.spec.enabled for chain in chains},
        "job": dict.fromkeys(jobs.names(tx), True)
        | {name: job.enabled for chain in chains for name, job in chain.spec.jobs.items()},
        "program": {name: each.enabled for name, each in snapshot.workspace.settings.spec.programs.items()},
    }


def _seen(
    permissions: Permissions, in_files: Mapping[OverrideKind, Mapping[str, bool]]
) -> dict[OverrideKind, Mapping[str, bool]]:
    return {
        "chain": permissions.seen(in_files["chain"]),
        "job": {name: each for name, each in in_files["job"].items() if permissions.sees_job(name)},
        # Any chain may use one.
        "program": {} if permissions.is_limited else in_files["program"],
    }


def _check_switch(
    tx: Connection, permissions: Permissions, snapshot: WorkspaceSnapshot, kind: OverrideKind, name: str
) -> None:
    """Check a switch. It decides whether the chains nested in this one run, and whether those that nest it can."""
    permissions.check_action()
    if not permissions.is_limited:
        return
    own = record.chain_name if kind == "job" and (record := jobs.get(tx, name)) else name
    for chain in snapshot.active.values():
        if chain.name == own:
            permissions.check_start(chain)
        elif kind == "chain" and any(each.name == own for each in with_nested(chain)):
            permissions.check_action([chain.name])


def _resolve_name(
    known: Mapping[OverrideKind, Mapping[str, bool]], kind: OverrideKind | None, wanted: str
) -> tuple[OverrideKind, str]:
    names = [(each, name) for each in ([kind] if kind else KINDS) for name in known[each]]
    matches = [pair for pair in names if pair[1] == wanted]
    matches = matches or [pair for pair in names if pair[1].casefold() == wanted.casefold()]
    if not matches:
        advice = suggest(wanted, [name for _, name in names], f"{kind}s" if kind else "names")
        raise BadInput(f"there is no {kind or 'chain, job or program'} '{wanted}'. {advice}")
    if matches[1:]:
        choices = " or ".join(f"'{each} {name}'" for each, name in matches)
        raise BadInput(f"'{wanted}' names more than one thing. Say which: {choices}.")
    return matches[0]


def _revive(
    tx: Connection, snapshot: WorkspaceSnapshot, record: JobRecord, user: str, now: datetime
) -> tuple[bool, list[str]]:
    """Undo what a clock that was ahead has done to the job. Return whether there was any, and what to know of it."""
    notes = []
    if is_ahead := clock_jump.needs_reviving(tx, record, now):
        notes = ["A clock that was ahead had left it waiting. It is back in the present."]
        broken = record.broken
        notes += clock_jump.revive_job(tx, record, stored_job(snapshot, record), user, None, now)
        # Whatever broke it, to enable it is to begin its counts again.
        record.broken = broken
        jobs.save(tx, [record])
    if rearmed := clock_jump.rearm_deadlines(tx, snapshot, now, record.name):
        notes.append(
            f"The alerts of {counted(rearmed, 'deadline')} were raised early, and will be again if need be."
        )
    return is_ahead or bool(rearmed), notes


def _update_job(
    tx: Connection, snapshot: WorkspaceSnapshot, name: str, is_enabled: bool, now: datetime
) -> Iterator[str]:
    """Enable or disable a job's record and replan it, yielding what the operator should know."""
    record = jobs.get(tx, name)
    if record is None:  # It is new, and a scheduler will read it within a moment.
        return
    job = stored_job(snapshot, record)
    was_off, record.enabled = record.inactive_state, is_enabled
    if is_enabled and (record.broken or record.is_completed):
        yield f"It was {'BROKEN' if record.broken else 'COMPLETED'}, and its counts begin again."
        record.broken = None
        record.run_count = record.failure_count = record.firings_run = record.failures_in_a_row = 0
    if not is_enabled:
        record.next_planned_at = None
    elif was_off and job:
        plan_from_now(record, job, now)
    record.next_check_at = AT_ONCE
    jobs.save(tx, [record])
    if not is_enabled:
        yield from (
            f"Run {run.id} goes on. To stop it: {run_action('stop', run.id)}"
            for run in jobs.live_runs(tx, name)[:3]
        )
    elif record.obstacle or not job:
        yield f"But it will not run: {record.obstacle or 'its file no longer has it.'}"
    elif not catalog.is_enabled(tx, "chain", job.chain.name, default=job.chain.spec.enabled):
        yield f"But its chain is disabled. To enable that too: {enable_chain(job.chain.name)}"
    elif job.timetable and record.next_planned_at is None:
        yield "But no firing lies ahead. Change its 'end' or its 'schedule'."
    else:
        yield clock_jump.describe_next_firing(tx, record, job, now)
        if not has_scheduler(tx, now):
            yield "No scheduler is running. To start one: chainflow scheduler"
