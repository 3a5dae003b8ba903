"""Tell which driver owns a run, and whether it is still alive."""

import os
import socket
import uuid
from datetime import datetime, timedelta

import psutil
from sqlalchemy import Connection

from chainflow.engine.runtime.machine import this_machine
from chainflow.protocols.records import DriverRecord, RunRecord
from chainflow.store.queries import drivers

# The roles of drivers that others ask for. A stopping scheduler takes on no more runs.
SCHEDULER, STOPPING_SCHEDULER = "scheduler", "stopping scheduler"


def renewal_interval(lease: timedelta) -> timedelta:
    return lease / 6


def longest_lock_hold(lease: timedelta) -> timedelta:
    """Return for how long a frozen writer may hold up the others, which still have to renew their leases."""
    return lease / 3


def this_process(role: str, now: datetime) -> DriverRecord:
    return DriverRecord(
        id=uuid.uuid4().hex,
        role=role,
        host=socket.gethostname(),
        machine=this_machine(),
        pid=os.getpid(),
        born=_born(os.getpid()),
        started_at=now,
        lease_ends_at=now,
    )


def is_alive(driver: DriverRecord | None, now: datetime) -> bool:
    """Go by the lease or, on this machine, by the process, which is quicker and not fooled by a suspended laptop."""
    if driver is None or isinstance(driver, drivers.ExpiredDriver):
        return False
    if driver.machine != this_machine():
        return driver.lease_ends_at > now
    try:
        is_zombie = psutil.Process(driver.pid).status() == psutil.STATUS_ZOMBIE
        return not is_zombie and abs(_born(driver.pid) - driver.born) < 1.5
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return driver.lease_ends_at > now


def is_driven(tx: Connection, run: RunRecord, now: datetime) -> bool:
    return run.driver_id is not None and is_alive(drivers.get(tx, run.driver_id), now)


def has_scheduler(tx: Connection, now: datetime) -> bool:
    return any(driver.role == SCHEDULER and is_alive(driver, now) for driver in drivers.get_all(tx).values())


def _born(pid: int) -> float:
    """Return when a process began, counted from the boot so that setting the clock does not change it."""
    # In this order, since psutil before 7.1 counts from the time of the boot as it last read it.
    booted = psutil.boot_time()
    return psutil.Process(pid).create_time() - booted
