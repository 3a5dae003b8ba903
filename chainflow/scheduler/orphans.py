"""Find the runs that need a scheduler: those that are queued, and those whose driver has died."""

import time
from datetime import datetime, timedelta

from sqlalchemy import Connection

from chainflow.engine.runtime.ownership import is_alive
from chainflow.protocols.records import DriverRecord
from chainflow.store.queries import drivers, runs


class OrphanFinder:
    """Holds each lease against the monotonic clock too, since setting the store's clock forward ends them all."""

    def __init__(self, driver_id: str, lease: timedelta) -> None:
        self._driver_id = driver_id
        self._lease = lease
        self._leased_until: dict[str, float] = {}

    def find(self, tx: Connection, now: datetime) -> list[int]:
        """Return the ids of the outermost runs to adopt, without reading those that are looked after."""
        known = drivers.get_all(tx)
        self._leased_until = {key: until for key, until in self._leased_until.items() if key in known}
        others = (owner for owner in runs.owners(tx) if owner != self._driver_id)
        dead = [owner for owner in others if owner not in known or self._is_dead(known[owner], now)]
        return runs.ids_queued_or_owned_by(tx, dead)

    def _is_dead(self, driver: DriverRecord, now: datetime) -> bool:
        left, until = driver.lease_ends_at - now, self._leased_until.get(driver.id, 0)
        if is_alive(driver, now):
            self._leased_until[driver.id] = max(
                until, time.monotonic() + min(left, self._lease).total_seconds()
            )
            return False
        has_expired = isinstance(driver, drivers.ExpiredDriver) or left <= timedelta()
        return not has_expired or time.monotonic() >= until
