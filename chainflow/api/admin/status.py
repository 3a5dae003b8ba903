"""Read the state of a whole workspace: its daemons, runs, deadlines and jobs."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection

from chainflow.api.admin.views import refresh_catalog
from chainflow.api.admin.workers import Fleet, fleet
from chainflow.api.context import open_store
from chainflow.api.runs.outlook import open_deadlines, outlook_of
from chainflow.api.runs.report import is_dead, run_as_json
from chainflow.deadlines.status import DeadlineReport, DeadlineStatus
from chainflow.engine.runtime.ownership import is_alive
from chainflow.protocols.errors import InvalidDefinition, listing
from chainflow.protocols.records import DriverRecord, RunRecord
from chainflow.protocols.states import RunState, StepState, Verdict
from chainflow.store import views
from chainflow.store.queries import audit_log, catalog, drivers, outbox, runs
from chainflow.store.queries.outbox import ChannelBacklog
from chainflow.store.queries.runs import PoolHolder
from chainflow.workspace.folder import Folder

RECENT_RUNS = 10


@dataclass(frozen=True)
class LiveSummary:
    run: RunRecord
    dead: bool
    done: int
    total: int
    active: list[str]
    outlook: DeadlineReport
    # Why it is not getting on, and the words of the command that most likely helps.
    why: str | None
    remedy: tuple[str, ...]


@dataclass(frozen=True)
class PoolUsage:
    name: str
    size: int | None
    holders: list[PoolHolder]


@dataclass(frozen=True)
class WorkspaceStatus:
    schedulers: list[DriverRecord]
    fleet: Fleet
    live: list[LiveSummary]
    deadlines: list[DeadlineStatus]
    pools: list[PoolUsage]
    undelivered: list[ChannelBacklog]
    recent: list[RunRecord]
    jobs: list[dict[str, Any]]
    unsound_chains: list[dict[str, Any]]
    warning: str | None
    at: datetime

    def as_json(self) -> dict[str, Any]:
        return {
            "schedulers": [{"host": s.host, "pid": s.pid, "since": s.started_at} for s in self.schedulers],
            "running": [
                run_as_json(live.run, live.dead)
                | {"steps_done": live.done, "steps_total": live.total, "active_steps": live.active}
                | {"parent": live.run.parent_id, "why": live.why}
                | {"next_command": " ".join(["chainflow", *live.remedy]) if live.remedy else None}
                | live.outlook.as_json()
                for live in self.live
            ],
            "deadlines": [due.as_json() for due in self.deadlines],
            "pools": [
                {
                    "pool": pool.name,
                    "size": pool.size,
                    "holders": [{"run": holder.run_id, "step": holder.step} for holder in pool.holders],
                }
                for pool in self.pools
            ],
            "undelivered": [vars(backlog) for backlog in self.undelivered],
            "recent": [run_as_json(run, dead=False) for run in self.recent],
            "jobs": self.jobs,
            "unsound_chains": self.unsound_chains,
            **self.fleet.as_json(),
        }


def get_status(folder: Folder) -> WorkspaceStatus:
    with open_store(folder) as store:
        warning = refresh_catalog(store, folder)
        with store.read() as tx:
            now, known, live = datetime.now(UTC), drivers.get_all(tx), runs.live(tx)
            alive = {key: driver for key, driver in known.items() if is_alive(driver, now)}
            schedulers = [driver for driver in alive.values() if driver.role == "scheduler"]
            latest = runs.latest(tx, RECENT_RUNS + len(live), parent_id=None)
            return WorkspaceStatus(
                schedulers=schedulers,
                fleet=fleet(tx, now),
                live=[
                    LiveSummary(
                        *(run, dead, *runs.progress(tx, run.id), outlook_of(tx, folder, run, now)),
                        *_blocked_reason(tx, run, dead, bool(schedulers), now),
                    )
                    for run in live
                    for dead in [is_dead(run, known.get(run.driver_id or ""), now)]
                ],
                deadlines=open_deadlines(tx, folder, now),
                pools=_pools_in_use(
                    folder, [held for held in runs.pool_holders(tx) if held.driver_id in alive]
                ),
                undelivered=outbox.backlogs(tx),
                recent=[run for run in latest if run.ended_at][:RECENT_RUNS],
                jobs=_jobs(tx),
                unsound_chains=_unsound_chains(tx),
                warning=warning,
                at=now,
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


def _jobs(tx: Connection) -> list[dict[str, Any]]:
    """A job whose firings are refused one by one would look healthy in the view."""
    rows: list[dict[str, Any]] = views.rows(tx, "jobs")
    skips = audit_log.last_skips(tx)
    for job in rows:
        skip, started = skips.get(job["job_name"]), job["last_start_date"]
        is_news = skip and (started is None or skip.at > started) and job["state"] == "SCHEDULED"
        job["last_skip"] = skip.info if skip and is_news else None
    return rows


def _pools_in_use(folder: Folder, holders: list[PoolHolder]) -> list[PoolUsage]:
    if not holders:
        return []
    from chainflow.workspace.files import Workspace

    try:
        sizes = Workspace(folder).settings.spec.pools
    except InvalidDefinition:
        sizes = {}
    names = sorted({holder.pool for holder in holders})
    return [
        PoolUsage(name, sizes.get(name), [each for each in holders if each.pool == name]) for name in names
    ]


def _unsound_chains(tx: Connection) -> list[dict[str, Any]]:
    goods, flawed = catalog.last_good_definitions(tx), catalog.reported_errors(tx)
    return [
        {**chain, "last_good_in_force": chain["chain_name"] in goods and is_broken}
        for chain in views.rows(tx, "chains")
        if chain["verdict"] in (Verdict.INVALID, Verdict.STALLS)
        for is_broken in [chain["verdict"] == Verdict.INVALID or chain["file"] in flawed]
    ]
