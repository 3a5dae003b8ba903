"""Limit how many attempts work at once: on a queue, in a run, in a partitioned step and in a pool."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.engine.runtime.ownership import is_alive
from chainflow.engine.state.run import LiveRun
from chainflow.executors.supervisor_pool import AttemptKey
from chainflow.planning.slot_queue import SlotGroup
from chainflow.store.queries import drivers, remote_attempts, runs


class SlotRequest(NamedTuple):
    """The limits that an attempt counts against."""

    run: LiveRun
    part_of: str | None
    group: SlotGroup

    @classmethod
    def of(cls, run: LiveRun, step: str, queue: str | None) -> "SlotRequest":
        job = run.record.job_name or run.record.chain_name
        return cls(run, run.steps[step].part_of, SlotGroup(job, queue, run.definition(step).pool))


class Slots:
    """Counts the attempts of one driver. Those of others are read from the store, so a crash leaks no slot."""

    def __init__(self, driver_id: str, capacity: int) -> None:
        """`capacity` is for each queue, so that one with no worker holds up no other."""
        self._driver_id = driver_id
        self.capacity = capacity
        self._taken: dict[AttemptKey, SlotRequest] = {}
        # Keyed by queue, by run id and by partitioned step.
        self._load: Counter[int | AttemptKey | str | None] = Counter()
        self._by_job: Counter[str] = Counter()
        self._by_pool: Counter[str] = Counter()
        self._others_by_pool: Counter[str] | None = None
        self._full_pools: set[str] = set()

    def take(self, key: AttemptKey, request: SlotRequest) -> None:
        self._taken[key] = request
        self._count(request, +1)

    def free(self, key: AttemptKey) -> None:
        # A tick that failed may have attached an attempt, and not got as far as its slot.
        if request := self._taken.pop(key, None):
            self._count(request, -1)

    def close(self) -> None:
        """Give out no more slots."""
        self.capacity = 0
        self._full_pools.clear()

    def busy_runs(self) -> set[LiveRun]:
        return {request.run for request in self._taken.values()}

    def taken_by_job(self, job: str) -> int:
        return self._by_job[job]

    def is_full(self, queue: str | None) -> bool:
        return self._load[queue] >= self.capacity

    def begin_round(self) -> None:
        """Have the next look at a pool read anew what other drivers hold."""
        self._others_by_pool = None
        self._full_pools.clear()

    def has_room_in_run(self, request: SlotRequest) -> bool:
        """Tell whether the run and the partitioned step each allow one more attempt."""
        run, part_of, _ = request
        limit = run.record.options.max_parallel or run.chain.spec.max_parallel
        if limit and self._load[run.id] >= limit:
            return False
        partition = run.chain.steps[part_of].partition if part_of else None
        most_parts = partition and partition.max_parallel
        return not most_parts or self._load[AttemptKey(run.id, str(part_of))] < most_parts

    def has_room_in_pool(
        self, tx: Connection, pool: str | None, pools: Mapping[str, int], now: datetime
    ) -> bool:
        if pool is None:
            return True
        if self._others_by_pool is None:
            self._others_by_pool = self._read_others(tx, now)
        if not (fits := self._fits(pool, pools, self._others_by_pool)):
            self._full_pools.add(pool)
        return fits

    def has_pool_opened(self, tx: Connection, pools: Mapping[str, int], now: datetime) -> bool:
        """Tell whether a pool that turned a step away has room now."""
        others = self._read_others(tx, now) if self._full_pools else Counter()
        return any(self._fits(pool, pools, others) for pool in self._full_pools)

    def _count(self, request: SlotRequest, change: int) -> None:
        run, part_of, (job, queue, pool) = request
        for group in (queue, run.id, *([AttemptKey(run.id, part_of)] if part_of else [])):
            self._load[group] += change
            if not self._load[group]:
                del self._load[group]
        self._by_job[job] += change
        if pool:
            self._by_pool[pool] += change

    def _fits(self, pool: str, pools: Mapping[str, int], others: Counter[str]) -> bool:
        # A pool that has been taken out of the settings since the run began caps nothing.
        return pool not in pools or self._by_pool[pool] + others[pool] < pools[pool]

    def _read_others(self, tx: Connection, now: datetime) -> Counter[str]:
        alive = {key for key, d in drivers.get_all(tx).items() if key != self._driver_id and is_alive(d, now)}
        # An attempt on a worker outlives its driver.
        remote = {
            (a.run_id, a.step_name) for a in remote_attempts.active(tx) if a.driver_id != self._driver_id
        }
        holders = runs.pool_holders(tx)
        return Counter(h.pool for h in holders if h.driver_id in alive or (h.run_id, h.step) in remote)


class FreeSlots(NamedTuple):
    """Tells which slots are free during one tick."""

    slots: Slots
    pools: Mapping[str, int]
    tx: Connection
    now: datetime

    def has_room(self, queue: str | None, pool: str | None) -> bool:
        return not self.slots.is_full(queue) and self.slots.has_room_in_pool(
            self.tx, pool, self.pools, self.now
        )

    def has_room_in_run(self, request: SlotRequest) -> bool:
        return self.slots.has_room_in_run(request)

    def taken_by_job(self, job: str) -> int:
        return self.slots.taken_by_job(job)
