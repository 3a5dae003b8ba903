"""Keep a driver known to the other processes, and its runs its own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from chainflow.engine.handlers.base import Executor
from chainflow.engine.runtime import ownership
from chainflow.engine.runtime.clock import Periodic
from chainflow.engine.runtime.tick import Tick
from chainflow.engine.state.run import LiveRun
from chainflow.executors.messages import Lease
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import StoreError
from chainflow.store.database import Store
from chainflow.store.queries import drivers, runs

# An integer column holds no more.
_MOST_STORED_CAPACITY = 2**31 - 1


class DriverLease:
    """Holds a driver's row in the store. Its ticks renew it, several times within its length."""

    def __init__(
        self, store: Store, length: timedelta, role: str, capacity: int, now: datetime, driver_id: str | None
    ) -> None:
        self._store = store
        self._length = length
        self._record = ownership.this_process(role, now)
        self._record.id = driver_id or self._record.id
        self._record.capacity = min(capacity, _MOST_STORED_CAPACITY)
        self.renewal = Periodic(ownership.renewal_interval(length))
        store.hold_seconds = ownership.longest_lock_hold(length).total_seconds()

    @property
    def driver_id(self) -> str:
        return self._record.id

    def change_role(self, role: str) -> None:
        """Be known to others by this role, from the next tick on."""
        self._record.role = role
        self.renewal.mark_due()

    def renew(self, tick: Tick, owned: Mapping[int, LiveRun], executors: Sequence[Executor]) -> None:
        """Extend the lease, and tell the tick which runs have passed to another driver meanwhile."""
        since = tick.now
        if self._store.is_shared:
            # Read in this order, so that our supervisors give up no later than other machines step in.
            lease, since = Lease.of(self._length), utc_now()
            tick.after_commit += [partial(executor.extend_lease, lease) for executor in executors]
            # We may have been frozen or cut off for long enough to lose runs.
            for run_id in owned.keys() - runs.ids_owned_by(tick.tx, self.driver_id):
                tick.lost[run_id] = owned[run_id]
        drivers.renew(tick.tx, self._record, since + self._length)
        tick.after_commit.append(partial(self.renewal.mark_done, tick.now))

    def renew_alone(self, executors: Sequence[Executor]) -> None:
        """Renew a lease that is due in a transaction of its own, since that of the tick may fail many more times."""
        tick = Tick(utc_now(), self.driver_id)
        if self._store.is_shared and self.renewal.is_due(tick.now):
            with self._store.write() as tick.tx:
                self.renew(tick, {}, executors)
            for work in tick.after_commit:
                work()

    def give_up(self) -> None:
        # If this fails the lease runs out by itself, and the error that matters is already on its way up.
        with suppress(StoreError), self._store.write() as tx:
            drivers.remove(tx, self.driver_id)
