"""Store the drivers and their leases. A lease is stored by the database's clock, and read back by ours."""

from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Select, delete, insert, select, update

from chainflow.protocols.records import DriverRecord
from chainflow.store.backends.base import DATABASE_NOW, is_postgres
from chainflow.store.schema.history import drivers

_SELECT_NOW = select(DATABASE_NOW)


class ExpiredDriver(DriverRecord):
    """This driver's lease in a shared store has ended, so it counts as dead even on its own machine."""


def renew(tx: Connection, driver: DriverRecord, until: datetime) -> None:
    """Extend the driver's lease and store its role. Register the driver if it is new."""
    driver.lease_ends_at, lease = until, {"lease_ends_at": until + _clock_skew(tx), "role": driver.role}
    if not tx.execute(update(drivers).where(drivers.c.id == driver.id).values(lease)).rowcount:
        tx.execute(insert(drivers), vars(driver) | lease)


def remove(tx: Connection, driver_id: str) -> None:
    tx.execute(delete(drivers).where(drivers.c.id == driver_id))


def get_all(tx: Connection) -> dict[str, DriverRecord]:
    return _records(tx, select(drivers))


def get(tx: Connection, driver_id: str) -> DriverRecord | None:
    return _records(tx, select(drivers).where(drivers.c.id == driver_id)).get(driver_id)


def _records(tx: Connection, query: Select[*tuple[Any, ...]]) -> dict[str, DriverRecord]:
    found = {row["id"]: DriverRecord(**row) for row in tx.execute(query).mappings()}
    if found and is_postgres(tx):
        skew, now = _clock_skew(tx), datetime.now(UTC)
        for key, driver in found.items():
            driver.lease_ends_at -= skew
            if driver.lease_ends_at <= now:
                found[key] = ExpiredDriver(**vars(driver))
    return found


def _clock_skew(tx: Connection) -> timedelta:
    """Return how far the database's clock is ahead of ours.

    A delay in asking can only make it seem less. So a lease that we write ends no later than we think, and one that
    we read no earlier.
    """
    if not is_postgres(tx):
        return timedelta()
    theirs: datetime = tx.execute(_SELECT_NOW).scalar_one()
    return theirs - datetime.now(UTC)
