"""The processes that drive runs, and their leases. A record's times are by the clock of whoever holds it."""

from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Select, delete, insert, select, update

from chainflow.protocols.records import DriverRecord
from chainflow.store.backends.base import DATABASE_NOW, is_postgres
from chainflow.store.schema.history import drivers

_SELECT_NOW = select(DATABASE_NOW)


class ExpiredDriver(DriverRecord):
    """In a shared store other machines take it for dead, so it is dead on its own machine too."""


def renew(tx: Connection, driver: DriverRecord, until: datetime) -> None:
    driver.lease_ends_at, lease = until, {"lease_ends_at": until + _clock_skew(tx)}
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
        lead, now = _clock_skew(tx), datetime.now(UTC)
        for key, driver in found.items():
            driver.lease_ends_at -= lead
            if driver.lease_ends_at <= now:
                found[key] = ExpiredDriver(**vars(driver))
    return found


def _clock_skew(tx: Connection) -> timedelta:
    """How far the database's clock is ahead of ours. A delay in asking can only make it seem less.

    So a lease that we write ends no later than we think, and one that we read no earlier.
    """
    if not is_postgres(tx):
        return timedelta()
    theirs: datetime = tx.execute(_SELECT_NOW).scalar_one()
    return theirs - datetime.now(UTC)
