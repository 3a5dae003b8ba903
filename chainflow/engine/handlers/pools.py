"""Pools cap the attempts of all runs together. Use is counted from live attempts, so a crash leaks no place."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime

from sqlalchemy import Connection

from chainflow.engine.runtime.ownership import is_alive
from chainflow.store.queries import drivers, remote_attempts, runs


class Pools:
    def __init__(self) -> None:
        # Counted in memory, since this turn's attempts are not saved yet.
        self.ours: Counter[str] = Counter()
        self._driver_id = ""
        self._theirs: Counter[str] | None = None
        self._full: set[str] = set()

    def begin_round(self, driver_id: str) -> None:
        self._driver_id, self._theirs = driver_id, None
        self._full.clear()

    def has_room(self, tx: Connection, pool: str, sizes: Mapping[str, int], now: datetime) -> bool:
        if self._theirs is None:
            self._theirs = self._held_by_others(tx, now)
        if room := self._fits(pool, sizes, self._theirs):
            return room
        self._full.add(pool)
        return False

    def has_opened(self, tx: Connection, sizes: Mapping[str, int], now: datetime) -> bool:
        """Whether a pool that turned a step away has a place now."""
        theirs = self._held_by_others(tx, now) if self._full else Counter()
        return any(self._fits(pool, sizes, theirs) for pool in self._full)

    def _fits(self, pool: str, sizes: Mapping[str, int], theirs: Counter[str]) -> bool:
        # A pool that has been taken out of the settings since the run began caps nothing.
        return pool not in sizes or self.ours[pool] + theirs[pool] < sizes[pool]

    def _held_by_others(self, tx: Connection, now: datetime) -> Counter[str]:
        others = {
            key
            for key, driver in drivers.get_all(tx).items()
            if key != self._driver_id and is_alive(driver, now)
        }
        # An attempt on a worker outlives its driver.
        placed = {
            (p.run_id, p.step_name) for p in remote_attempts.active(tx) if p.driver_id != self._driver_id
        }
        holders = runs.pool_holders(tx)
        return Counter(h.pool for h in holders if h.driver_id in others or (h.run_id, h.step) in placed)
