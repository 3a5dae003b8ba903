"""Read the state of a whole workspace: its daemons, runs, deadlines and jobs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache
from typing import Annotated, NamedTuple

from sqlalchemy import Connection

from chainflow.api.admin.live_runs import LiveRunSummary, read_live_runs
from chainflow.api.approvals.report import ApprovalReport, pending_approvals
from chainflow.api.catalog import (
    OVERDUE_AFTER,
    ChainSummary,
    JobSummary,
    load_changed_files,
    read_chains,
    read_jobs,
)
from chainflow.api.context import Context
from chainflow.api.runs.outlook import DeadlineSummary
from chainflow.api.runs.redaction import explain_staleness
from chainflow.api.runs.report import RunSummary, summarise_run
from chainflow.api.selection import EVERY_CHAIN, Selection
from chainflow.api.serialize import Hidden, Key, copy_as
from chainflow.api.text import local_time
from chainflow.engine.runtime.ownership import SCHEDULER, STOPPING_SCHEDULER, is_alive
from chainflow.protocols.environment import latest_plausible, utc_now
from chainflow.protocols.errors import InvalidDefinition, counted, listing
from chainflow.protocols.states import Verdict
from chainflow.store.queries import (
    audit_log,
    catalog,
    clock_jumps,
    dated_instances,
    deadlines,
    drivers,
    job_outlook,
    outbox,
    run_history,
    runs,
    workers,
)
from chainflow.store.queries.job_outlook import JobCounts
from chainflow.store.queries.live_runs import LiveDrivers, RunCount
from chainflow.store.queries.outbox import ChannelBacklog
from chainflow.store.queries.runs import PoolHolder

RECENT_RUNS = 10
MOST_LIVE_RUNS = 30


@dataclass(frozen=True)
class DaemonSummary:
    """Names the process of a scheduler or a worker."""

    host: str
    pid: int
    started_at: Annotated[datetime, Key("since")]


@dataclass(frozen=True)
class WorkerSummary(DaemonSummary):
    """Says which queues a worker serves, and how busy it is."""

    queues: list[str]
    running: int
    capacity: Annotated[int, Key("max_parallel")]


class QueueSummary(NamedTuple):
    """Counts the workers and the attempts of a queue."""

    name: Annotated[str, Key("queue")]
    workers: int
    running: int
    waiting: int
    waiting_since: datetime | None


class PoolSlot(NamedTuple):
    """Names a step that holds a place in a pool."""

    run: int
    step: str


class PoolUsage(NamedTuple):
    """Says who holds the places of a pool."""

    name: Annotated[str, Key("pool")]
    size: int | None
    holders: list[PoolSlot]


@dataclass(frozen=True)
class JobStatus(JobSummary):
    """Describes a job, and why its last firing was skipped, since the job itself would look healthy."""

    last_skip: str | None


@dataclass(frozen=True)
class UnsoundChain(ChainSummary):
    """Describes a chain that is invalid, or can stall and is not meant to."""

    last_good_in_force: bool


class ClockJump(NamedTuple):
    """Says what is silent because a clock was once ahead: jobs that wait for its time, and deadlines with no alert."""

    jobs: list[str]
    # The latest time that one of the jobs has seen.
    until: datetime | None
    deadlines: int

    @property
    def effects(self) -> str:
        effects = []
        if self.until:
            names = f"{counted(len(self.jobs), 'job')} ({listing(self.jobs, 3)})"
            effects.append(f"{names} may not fire before {local_time(self.until)}")
        if self.deadlines:
            effects.append(f"{counted(self.deadlines, 'deadline')} will raise no alert")
        return ", and ".join(effects)


class StaleSummary(NamedTuple):
    """Counts the stale instances of one chain, and says why the first is stale."""

    chain: str
    instances: int
    first_date: date
    last_date: date
    why: str
    # The words of the command that mends it, after "chainflow".
    mend: Hidden[tuple[str, ...]]


class WorkspaceStatus(NamedTuple):
    """Holds the state of a whole workspace at one moment."""

    schedulers: list[DaemonSummary]
    # They fire no more jobs and take on no more runs, and end once their steps have.
    stopping_schedulers: list[DaemonSummary]
    live: Annotated[list[LiveRunSummary], Key("running")]
    # Of all the live runs, whether or not they are listed.
    live_counts: Hidden[list[RunCount]]
    deadlines: list[DeadlineSummary]
    approvals: list[ApprovalReport]
    stale: list[StaleSummary]
    pools: list[PoolUsage]
    undelivered: list[ChannelBacklog]
    recent: list[RunSummary]
    jobs: list[JobStatus]
    # Of all the jobs, whether or not they are listed.
    job_counts: Hidden[JobCounts]
    unsound_chains: list[UnsoundChain]
    workers: list[WorkerSummary]
    queues: list[QueueSummary]
    clock_jump: ClockJump | None
    warning: Hidden[str | None]
    # The chains that were selected, or None for all.
    chains: Hidden[set[str] | None]
    at: Hidden[datetime]

    @property
    def unlisted(self) -> list[RunCount]:
        """Count the live runs that `live` leaves out, the largest group first."""
        listed: Counter[tuple[str, str, object]] = Counter(
            (each.run.chain_name, each.run.state, each.trouble) for each in self.live
        )
        rest = (each._replace(runs=each.runs - listed[each[:3]]) for each in self.live_counts)
        return sorted((each for each in rest if each.runs), key=lambda each: (-each.runs, each.chain))


def get_status(
    context: Context,
    most_runs: int | None = MOST_LIVE_RUNS,
    selection: Selection = EVERY_CHAIN,
    *,
    next_jobs: int | None = None,
) -> WorkspaceStatus:
    """Read the status of the workspace from one snapshot of the store, listing `most_runs` live runs or all.

    With `next_jobs`, it lists only so many of the jobs that fire next, and those that may be in trouble.
    """
    with context.open_store() as store:
        warning = load_changed_files(store, context.folder)
        with store.read() as tx:
            now, remote = utc_now(), workers.overview(tx)
            alive = {key: driver for key, driver in drivers.get_all(tx).items() if is_alive(driver, now)}
            schedulers = [driver for driver in alive.values() if driver.role == SCHEDULER]
            chains = _chains_in_view(tx, context, selection)
            owners, overdue_before = LiveDrivers(set(alive), bool(schedulers)), now - OVERDUE_AFTER
            live = read_live_runs(tx, context, owners, most_runs, now, chains)
            status = WorkspaceStatus(
                schedulers=[copy_as(DaemonSummary, scheduler) for scheduler in schedulers],
                stopping_schedulers=[
                    copy_as(DaemonSummary, each) for each in alive.values() if each.role == STOPPING_SCHEDULER
                ],
                live=live.listed,
                live_counts=live.counts,
                deadlines=live.deadlines,
                approvals=pending_approvals(tx, now, chains),
                stale=list(_stale(tx, context)),
                pools=_pools_in_use(
                    tx, context, [held for held in runs.pool_holders(tx) if held.driver_id in alive]
                ),
                undelivered=outbox.backlogs(tx),
                recent=[
                    summarise_run(tx, context, run, owners)
                    for run in run_history.last_ended(tx, RECENT_RUNS, chains)
                ],
                jobs=list(_jobs(tx, context, next_jobs, chains, overdue_before if schedulers else None)),
                job_counts=job_outlook.count(tx, chains, overdue_before),
                unsound_chains=list(_unsound_chains(tx)),
                workers=[
                    copy_as(WorkerSummary, each, running=remote.busy[each.id]) for each in remote.workers
                ],
                queues=[copy_as(QueueSummary, queue) for queue in remote.queues.values()],
                clock_jump=_clock_jump(tx, now),
                warning=warning,
                chains=chains,
                at=now,
            )
    if context.permissions.is_limited:
        # These count and quote the work of every chain.
        status = status._replace(undelivered=[], workers=[], queues=[], clock_jump=None)
    return status if chains is None else _only_of(status, chains)


def _chains_in_view(tx: Connection, context: Context, selection: Selection) -> set[str] | None:
    permissions = context.permissions
    if selection:
        return selection.among(permissions.seen(catalog.attributions(tx)))
    return None if permissions.chains is None else set(permissions.chains)


def _stale(tx: Connection, context: Context) -> Iterator[StaleSummary]:
    for each in dated_instances.stale_chains(tx):
        why, mend = explain_staleness(tx, context.permissions, each.staleness)
        yield copy_as(StaleSummary, each, why=why, mend=mend)


def _only_of(status: WorkspaceStatus, chains: set[str]) -> WorkspaceStatus:
    """Leave out what is about other chains. Daemons, pools and channels concern everybody."""
    return status._replace(
        live_counts=[each for each in status.live_counts if each.chain in chains],
        deadlines=[each for each in status.deadlines if each.chain in chains],
        stale=[each for each in status.stale if each.chain in chains],
        jobs=[each for each in status.jobs if each.chain in chains],
        unsound_chains=[each for each in status.unsound_chains if each.name in chains],
    )


def _pools_in_use(tx: Connection, context: Context, holders: list[PoolHolder]) -> list[PoolUsage]:
    if context.permissions.is_limited:
        holding = run_history.with_ids(tx, {held.run_id for held in holders})
        seen = {run.id for run in holding if context.permissions.sees(run.chain_name)}
        holders = [held for held in holders if held.run_id in seen]
    try:
        sizes = context.workspace.settings.spec.pools if holders else {}
    except InvalidDefinition:
        sizes = {}
    return [
        PoolUsage(
            name, sizes.get(name), [PoolSlot(held.run_id, held.step) for held in holders if held.pool == name]
        )
        for name in sorted({held.pool for held in holders})
    ]


def _clock_jump(tx: Connection, now: datetime) -> ClockJump | None:
    limit = latest_plausible(now)
    ahead, silent = clock_jumps.jobs_ahead(tx, limit), deadlines.alerted_early(tx, limit)
    return ClockJump(list(ahead), max(ahead.values(), default=None), len(silent)) if ahead or silent else None


def _jobs(
    tx: Connection,
    context: Context,
    soonest: int | None,
    chains: set[str] | None,
    overdue_before: datetime | None,
) -> Iterator[JobStatus]:
    skips, names = audit_log.last_skips(tx), None
    if soonest is not None:
        names = {*skips, *job_outlook.soonest(tx, chains, soonest), *job_outlook.held_up(tx, overdue_before)}
    for job in read_jobs(tx, names, context=context):
        skip = skips.get(job.name)
        is_current = skip and job.state == "SCHEDULED"
        yield copy_as(JobStatus, job, last_skip=skip.info if skip and is_current else None)


def _unsound_chains(tx: Connection) -> Iterator[UnsoundChain]:
    last_good = cache(lambda: catalog.last_good_definitions(tx))
    for chain in read_chains(tx, catalog.chains_with_verdicts(tx, [Verdict.INVALID, Verdict.STALLS])):
        if chain.is_unsound:
            yield copy_as(UnsoundChain, chain, last_good_in_force=chain.name in last_good())
