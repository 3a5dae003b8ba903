"""Read the state of a whole workspace: its daemons, runs, deadlines and jobs."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, NamedTuple

from sqlalchemy import Connection

from chainflow.api.catalog import ChainSummary, JobSummary, load_changed_files, read_chains, read_jobs
from chainflow.api.context import Context
from chainflow.api.runs.outlook import DeadlineSummary, Outlook, open_deadlines, outlook_of
from chainflow.api.runs.report import RunSummary, is_dead, summarise_run
from chainflow.api.serialize import Hidden, Inline, Key, copy_as
from chainflow.engine.runtime.ownership import is_alive
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import InvalidDefinition, listing
from chainflow.protocols.records import DriverRecord, RunRecord
from chainflow.protocols.states import RunState, StepState, Verdict
from chainflow.store.queries import audit_log, catalog, drivers, outbox, runs, workers
from chainflow.store.queries.outbox import ChannelBacklog
from chainflow.store.queries.runs import PoolHolder

RECENT_RUNS = 10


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


class LiveRunSummary(NamedTuple):
    """Says how far a run that has not ended has come, and what holds it up."""

    run: Inline[RunSummary]
    steps_done: int
    steps_total: int
    active_steps: list[str]
    blocked_reason: Annotated[str | None, Key("why")]
    next_command: str | None
    outlook: Inline[Outlook]
    # The words of `next_command`, after "chainflow".
    remedy: Hidden[tuple[str, ...]]
    record: Hidden[RunRecord]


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
    """Describes a chain that is invalid or can stall."""

    last_good_in_force: bool


class WorkspaceStatus(NamedTuple):
    """Holds the state of a whole workspace at one moment."""

    schedulers: list[DaemonSummary]
    live: Annotated[list[LiveRunSummary], Key("running")]
    deadlines: list[DeadlineSummary]
    pools: list[PoolUsage]
    undelivered: list[ChannelBacklog]
    recent: list[RunSummary]
    jobs: list[JobStatus]
    unsound_chains: list[UnsoundChain]
    workers: list[WorkerSummary]
    queues: list[QueueSummary]
    warning: Hidden[str | None]
    at: Hidden[datetime]


def get_status(context: Context) -> WorkspaceStatus:
    """Read the status of the workspace from one snapshot of the store."""
    with context.open_store() as store:
        warning = load_changed_files(store, context.folder)
        with store.read() as tx:
            now, known, live = utc_now(), drivers.get_all(tx), runs.live(tx)
            alive = {key: driver for key, driver in known.items() if is_alive(driver, now)}
            schedulers = [driver for driver in alive.values() if driver.role == "scheduler"]
            latest, remote = runs.latest(tx, RECENT_RUNS + len(live), parent_id=None), workers.overview(tx)
            return WorkspaceStatus(
                schedulers=[copy_as(DaemonSummary, scheduler) for scheduler in schedulers],
                live=[
                    _live_run(tx, context, run, known.get(run.driver_id or ""), bool(schedulers), now)
                    for run in live
                ],
                deadlines=open_deadlines(tx, context.folder, now),
                pools=_pools_in_use(
                    context, [held for held in runs.pool_holders(tx) if held.driver_id in alive]
                ),
                undelivered=outbox.backlogs(tx),
                recent=[summarise_run(run, dead=False) for run in latest if run.ended_at][:RECENT_RUNS],
                jobs=list(_jobs(tx)),
                unsound_chains=list(_unsound_chains(tx)),
                workers=[
                    copy_as(WorkerSummary, each, running=remote.busy[each.id]) for each in remote.workers
                ],
                queues=[copy_as(QueueSummary, queue) for queue in remote.queues.values()],
                warning=warning,
                at=now,
            )


def _live_run(
    tx: Connection,
    context: Context,
    run: RunRecord,
    driver: DriverRecord | None,
    has_scheduler: bool,
    now: datetime,
) -> LiveRunSummary:
    dead = is_dead(run, driver, now)
    reason, remedy = _blocked_reason(tx, run, dead, has_scheduler, now)
    return LiveRunSummary(
        summarise_run(run, dead=dead),
        *runs.progress(tx, run.id),
        blocked_reason=reason,
        next_command=" ".join(["chainflow", *remedy]) if remedy else None,
        outlook=outlook_of(tx, context.folder, run, now),
        remedy=remedy,
        record=run,
    )


def _blocked_reason(
    tx: Connection, run: RunRecord, dead: bool, has_scheduler: bool, now: datetime
) -> tuple[str | None, tuple[str, ...]]:
    """Return why a live run makes no progress, and the words of the command that most likely helps."""
    number = str(run.id)
    if run.parent_id:
        return (run.reason if run.state is not RunState.RUNNING else None), ()
    if dead:
        return "; ".join(filter(None, ["its process died", run.reason])), ("resume", number)
    if run.state is RunState.CHAIN_STALLED:
        is_paused = any(step.state is StepState.PAUSED for step in runs.steps_of(tx, run.id))
        return run.reason, ("resume" if is_paused else "show", number)
    if run.state is not RunState.QUEUED:
        return _capacity_shortage(tx, run, now), ()
    if run.driver_id or has_scheduler:
        return run.reason or "a scheduler is about to take it up", ()
    return "; ".join(filter(None, [run.reason, "it waits for a scheduler"])), ("scheduler",)


def _capacity_shortage(tx: Connection, run: RunRecord, now: datetime) -> str | None:
    """Explain a run that looks busy, although other runs have taken every place that its steps could use."""
    steps = runs.steps_of(tx, run.id)
    ready = [s.name for s in steps if s.state is StepState.SCHEDULED and (s.due_at or now) <= now]
    if not ready or any(step.state is StepState.RUNNING for step in steps):
        return None
    return f"no step is at work, for lack of a free worker or of room in a pool: {listing(ready, 3)}"


def _pools_in_use(context: Context, holders: list[PoolHolder]) -> list[PoolUsage]:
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


def _jobs(tx: Connection) -> Iterator[JobStatus]:
    skips = audit_log.last_skips(tx)
    for job in read_jobs(tx):
        skip, started = skips.get(job.name), job.last_started_at
        is_current = skip and (started is None or skip.at > started) and job.state == "SCHEDULED"
        yield copy_as(JobStatus, job, last_skip=skip.info if skip and is_current else None)


def _unsound_chains(tx: Connection) -> Iterator[UnsoundChain]:
    last_good, files_with_errors = catalog.last_good_definitions(tx), catalog.reported_errors(tx)
    for chain in read_chains(tx):
        if chain.verdict in (Verdict.INVALID, Verdict.STALLS):
            is_broken = chain.verdict is Verdict.INVALID or chain.file in files_with_errors
            yield copy_as(UnsoundChain, chain, last_good_in_force=chain.name in last_good and is_broken)
