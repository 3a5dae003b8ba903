"""Make the plan of a workspace from a snapshot of the store. `plan`, `show`, `status` and the scheduler ask here."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import partial
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.runtime.ownership import SCHEDULER, is_alive
from chainflow.executors.broker import DEFAULT_QUEUE
from chainflow.planning.expected import Capacity, ExpectedRun
from chainflow.planning.plan import PlanModel
from chainflow.protocols.environment import SCHEDULER_SLOTS
from chainflow.protocols.records import DriverRecord
from chainflow.scheduler.lookahead.coming_runs import ComingRuns
from chainflow.scheduler.lookahead.gathering import Gathering
from chainflow.scheduler.lookahead.networks import LoadedChains, Networks
from chainflow.scheduler.lookahead.outlines import OutlineCache
from chainflow.scheduler.lookahead.stored_runs import StoredRuns, runs_to_plan
from chainflow.scheduler.lookahead.timetables import Timetables
from chainflow.store.queries import catalog, deadlines, drivers, jobs, lookahead, workers
from chainflow.store.queries.dated_instances import DatedInstance
from chainflow.store.queries.deadlines import DeadlineRecord
from chainflow.store.queries.lazy_rows import LazyRows
from chainflow.workspace.files import Workspace

HORIZON = timedelta(hours=24)
# The firings this near to a business date's are planned with it, since they may want the same slots.
_AROUND_A_DATE = timedelta(hours=12)


@dataclass(frozen=True)
class PlanScope:
    """Says what a plan is to cover, besides all that those runs need."""

    # The runs that are live or have just failed, and the firings up to the HORIZON.
    is_whole: bool = True
    # These runs in any case.
    also: Collection[int] = ()
    # This business date instead of those firings.
    day: date | None = None
    # Of each chain's runs that have no step at work.
    most_idle: int = 100


@dataclass(frozen=True)
class Lookahead:
    """Holds a plan, with what ties it to the store."""

    plan: PlanModel
    by_id: Mapping[int, ExpectedRun]
    # The deadlines that the store has already, by run and step.
    deadlines: Mapping[tuple[ExpectedRun, str], DeadlineRecord]
    # Of the business date that was asked for.
    succeeded: list[DatedInstance]
    has_scheduler: bool
    # What it leaves out: idle runs by their chain, and the later firings of some jobs.
    runs_left_out: Counter[str]
    jobs_cut_short: Collection[str]


class WorkspacePlanner:
    """Plans a workspace for as long as its definitions stay the same, using again what earlier plans have read."""

    def __init__(
        self, tx: Connection, workspace: Workspace, fingerprint: str, find_chain: Callable[[str], Chain]
    ) -> None:
        """`fingerprint` is that of the files that `find_chain` reads."""
        known = fingerprint, str(workspace.zone()), catalog.fingerprint(tx), lookahead.definitions_stamp(tx)
        stamp = hashlib.sha256(json.dumps(known, sort_keys=True, default=str).encode()).hexdigest()
        self._workspace, self._find_chain = workspace, find_chain
        self._cache = OutlineCache(stamp, workspace.folder.state / "plan-cache.json")
        self._loaded = LoadedChains()

    def look_ahead(self, tx: Connection, scope: PlanScope, now: datetime) -> Lookahead:
        alive = {key: driver for key, driver in drivers.get_all(tx).items() if is_alive(driver, now)}
        since = [driver.started_at for driver in alive.values() if driver.role == SCHEDULER]
        capacity = self._capacity(tx, alive)
        # The plan of a few runs needs only a few of these.
        records = LazyRows(partial(jobs.get, tx), partial(jobs.get_all, tx))
        extents = LazyRows(partial(lookahead.chain_extent, tx), partial(lookahead.chain_extents, tx))
        timetables = Timetables(self._workspace, self._find_chain, records, self._cache, now)
        networks = Networks(tx, self._find_chain, extents, capacity, self._cache, self._loaded, now)
        stored = StoredRuns(tx, timetables, networks, alive)
        coming = ComingRuns(tx, timetables, networks, records, min(since, default=now), now)
        gathering = Gathering(tx, timetables, stored, coming, records, extents, now)
        found, left_out = (
            runs_to_plan(tx, scope.most_idle, extents, now) if scope.is_whole else ([], Counter())
        )
        gathering.add_stored(found)
        gathering.add_stored(run for run in lookahead.runs_with_ids(tx, scope.also) if not run.parent_id)
        succeeded = []
        if scope.is_whole:
            for queued in lookahead.queued_firings(tx):
                if job := records.get(queued.job_name):
                    firing = timetables.firing(job, queued.planned_at.timestamp(), queued.details)
                    gathering.add_firing(firing, is_queued=True)
            for after, until in self._spans(timetables, extents, scope.day, now):
                for firing in coming.firings_between(after, until):
                    gathering.add_firing(firing)
            if scope.day:
                succeeded = [each for chain in extents for each in gathering.add_date(chain, scope.day)]
            for deadline in deadlines.pending_without_run(tx):
                gathering.add_deadline(deadline)
            gathering.add_downstream()
        gathering.link()
        if scope.is_whole:
            self._cache.keep()
        self._loaded = networks.loaded
        plan = PlanModel(gathering.runs, capacity, now.timestamp())
        return Lookahead(
            plan, gathering.by_id, stored.deadlines, succeeded, bool(since), left_out, timetables.cut_short
        )

    def _spans(
        self, timetables: Timetables, chains: Collection[str], day: date | None, now: datetime
    ) -> Iterator[tuple[float, float]]:
        """Yield the spans of time whose firings are to be planned."""
        if day is None:
            yield now.timestamp(), (now + HORIZON).timestamp()
            return
        zone: ZoneInfo = self._workspace.zone()
        planned = (firing.planned for chain in chains for firing in timetables.firings_for(chain, day))
        for each in sorted(
            {day, *(datetime.fromtimestamp(moment, zone).date() for moment in planned if moment)}
        ):
            midnight = datetime.combine(each, time(), zone)
            if (until := midnight + timedelta(days=1) + _AROUND_A_DATE) > now:
                yield max(now, midnight - _AROUND_A_DATE).timestamp(), until.timestamp()

    def _capacity(self, tx: Connection, alive: Mapping[str, DriverRecord]) -> Capacity:
        """Count the slots. While no scheduler is running, one is supposed to start with its default."""
        settings = self._workspace.settings.spec
        sizes: dict[str | None, int] = {
            key: driver.capacity or SCHEDULER_SLOTS for key, driver in alive.items()
        }
        shared = (
            sum(sizes.pop(key) for key, driver in alive.items() if driver.role == SCHEDULER)
            or SCHEDULER_SLOTS
        )
        on_workers: Counter[str | None] = Counter()
        for worker in workers.overview(tx).workers:
            on_workers.update(dict.fromkeys(worker.queues, worker.capacity))
        if not (on_workers or settings.executor == "celery"):
            return Capacity({None: shared, **sizes}, settings.pools)
        slots = {queue: min(size, shared) for queue, size in on_workers.items()}
        return Capacity({None: shared, **slots}, settings.pools, DEFAULT_QUEUE)
