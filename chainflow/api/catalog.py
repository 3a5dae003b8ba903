"""List the chains and jobs of a workspace as the store knows them, after loading any files that have changed."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal, TypeVar

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.runs.state import live_drivers
from chainflow.api.serialize import Hidden, Inline
from chainflow.engine.runtime.ownership import has_scheduler
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, InvalidDefinition, suggest
from chainflow.protocols.states import RunState, Verdict
from chainflow.store import views
from chainflow.store.admin import roles
from chainflow.store.database import Store
from chainflow.store.queries import catalog, live_runs
from chainflow.workspace.fingerprint import fingerprint_now
from chainflow.workspace.folder import Folder

JobState = Literal[
    "SCHEDULED",
    "RUNNING",
    "CHAIN_STALLED",
    "DEAD",
    "RETRY SCHEDULED",
    "BLOCKED",
    "BROKEN",
    "DISABLED",
    "COMPLETED",
]
# A scheduler that is at work fires a job within moments of its time.
OVERDUE_AFTER = timedelta(seconds=30)


@dataclass(frozen=True)
class ChainSummary:
    """Describes a chain. Its JSON is its row in the view `chains`."""

    view_row: Inline[dict[str, Any]]
    name: Hidden[str]
    file: Hidden[str]
    description: Hidden[str | None]
    enabled: Hidden[bool]
    step_count: Hidden[int]
    verdict: Hidden[Verdict]
    problem: Hidden[str | None]

    @property
    def stalls_on_purpose(self) -> bool:
        """Tell whether a run can stall, as its `on_stall: wait` intends."""
        return self.verdict in (Verdict.STALLS, Verdict.STALLS_IF_STOPPED) and self.problem is None

    @property
    def is_unsound(self) -> bool:
        """Tell whether a scheduler refuses its file."""
        return self.verdict in (Verdict.INVALID, Verdict.STALLS) and not self.stalls_on_purpose


@dataclass(frozen=True)
class JobSummary:
    """Describes a job. Its JSON is its row in the view `jobs`, with DEAD where its last run is."""

    view_row: Inline[dict[str, Any]]
    name: Hidden[str]
    chain: Hidden[str]
    description: Hidden[str | None]
    enabled: Hidden[bool]
    state: Hidden[JobState]
    problem: Hidden[str | None]
    schedule: Hidden[str | None]
    trigger: Hidden[str | None]
    timezone: Hidden[str]
    next_run_at: Hidden[datetime | None]
    last_started_at: Hidden[datetime | None]
    last_run_id: Hidden[int | None]
    last_status: Hidden[str | None]
    run_count: Hidden[int]
    failure_count: Hidden[int]

    def is_overdue(self, now: datetime) -> bool:
        return self.next_run_at is not None and now - self.next_run_at > OVERDUE_AFTER


_Summary = TypeVar("_Summary", ChainSummary, JobSummary)


@contextmanager
def current_catalog(context: Context) -> Iterator[Connection]:
    """Open a transaction that reads, once the catalog is up to date with the files."""
    with context.open_store() as store:
        load_changed_files(store, context.folder)
        with store.read() as tx:
            yield tx


def find_chain(context: Context, name: str) -> ChainSummary:
    """Find a chain by its name alone, since a path could lead out of the workspace."""
    return _find(context, "chain", name, read_chains, context.permissions.chains)


def find_job(context: Context, name: str) -> JobSummary:
    return _find(context, "job", name, partial(read_jobs, context=context), context.permissions.jobs)


def _find(
    context: Context,
    kind: str,
    name: str,
    read: Callable[[Connection, Collection[str] | None], list[_Summary]],
    allowed: Collection[str] | None,
) -> _Summary:
    with current_catalog(context) as tx:
        if (allowed is None or name in allowed) and (found := read(tx, [name])):
            return found[0]
        names = [summary.name for summary in read(tx, allowed)]
    raise BadInput(f"there is no {kind} '{name}'. {suggest(name, names, f'{kind}s')}")


def read_chains(tx: Connection, names: Collection[str] | None = None) -> list[ChainSummary]:
    rows: list[dict[str, Any]] = views.rows(tx, "chains", named=names)
    return [
        ChainSummary(
            view_row=row,
            name=row["chain_name"],
            file=row["file"],
            description=row["comments"],
            enabled=row["enabled"] == "TRUE",
            step_count=row["number_of_steps"],
            verdict=Verdict(row["verdict"]),
            problem=row["problem"],
        )
        for row in rows
    ]


def read_jobs(tx: Connection, names: Collection[str] | None = None, *, context: Context) -> list[JobSummary]:
    rows: list[dict[str, Any]] = views.rows(tx, "jobs", named=names)
    _mark_dead_runs(tx, rows)
    for row in rows if context.permissions.is_limited else ():
        # The problem of a trigger lists the jobs that it could name.
        if row["state"] == "BLOCKED" and (row["fired_by"] or "").startswith("success of"):
            row["problem"] = "it cannot fire. For the reason: chainflow validate"
    return [
        JobSummary(
            view_row=row,
            name=row["job_name"],
            chain=row["job_action"],
            description=row["comments"],
            enabled=row["enabled"] == "TRUE",
            state=row["state"],
            problem=row["problem"],
            schedule=row["repeat_interval"],
            trigger=row["fired_by"],
            timezone=row["timezone"],
            next_run_at=row["next_run_date"],
            last_started_at=row["last_start_date"],
            last_run_id=row["last_run_id"],
            last_status=row["last_status"],
            run_count=row["run_count"],
            failure_count=row["failure_count"],
        )
        for row in rows
    ]


def _mark_dead_runs(tx: Connection, job_rows: list[dict[str, Any]]) -> None:
    """Correct what a view cannot know: whether the process of a job's last run is still there."""
    states = RunState.QUEUED, RunState.RUNNING, RunState.CHAIN_STALLED
    if live := {row["last_run_id"]: row for row in job_rows if row["last_status"] in states}:
        for run_id in live_runs.dead_among(tx, live_drivers(tx, utc_now()), live):
            live[run_id].update(state="DEAD", last_status="DEAD")


def settings_error(context: Context) -> str | None:
    """Return the first mistake in `chainflow.yaml`, if it has one."""
    try:
        context.workspace.settings  # noqa: B018
    except InvalidDefinition as error:
        return f"{error.problems[0].position}: {error.problems[0].message}"
    return None


def load_changed_files(store: Store, folder: Folder) -> str | None:
    """Load the definitions into the store if their files have changed. Return a warning if that fails."""
    with store.read() as tx:
        if not roles.may_define(tx):
            return None
        stored = catalog.fingerprint(tx) or ""
        found = fingerprint_now(folder, stored)
        # A scheduler keeps the catalog by its own environment, whatever vars would read in ours.
        if stored != found and stored.split()[:1] == found.split()[:1] and has_scheduler(tx, utc_now()):
            return None
        # A store may be watched from a folder that has no definitions at all.
        if stored == found or not folder.has_chain_folder:
            return None
    loads = folder.cached("catalog loads", _Loads)
    with loads.lock:
        if (state := _catalog_state(store)) not in loads.warnings:
            warning = _load_files(store, folder)
            loads.warnings = {(state := _catalog_state(store)): warning}
        return loads.warnings[state]


@dataclass
class _Loads:
    """Keeps a server from loading one version of the files twice, even if the catalog does not take it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    # By the state in which the last load left the catalog.
    warnings: dict[tuple[str | None, bool], str | None] = field(default_factory=dict)


def _catalog_state(store: Store) -> tuple[str | None, bool]:
    with store.read() as tx:
        return catalog.fingerprint(tx), has_scheduler(tx, utc_now())


def _load_files(store: Store, folder: Folder) -> str | None:
    from chainflow.scheduler.catalog_sync import refresh_catalog

    try:
        settings_error = refresh_catalog(store, folder, utc_now()).settings_error
    except InvalidDefinition as error:
        return f"definitions are shown as they last were, since the settings cannot be read:\n{error}"
    if settings_error is None:
        return None
    return f"the settings cannot be read, so the last good ones are in force:\n{settings_error.details}"
