"""Store the attempts that are queued for workers or running on them.

A worker calls only `claim`, `save_report` and `instructions`. Each is one statement that is safe to repeat, and
runs outside a transaction, so a worker never waits for the write lock, nor holds it if it freezes.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Interval,
    Select,
    bindparam,
    case,
    delete,
    insert,
    select,
    update,
)

from chainflow.store import pg_notify
from chainflow.store.backends.base import DATABASE_NOW, is_postgres
from chainflow.store.schema.columns import by_key
from chainflow.store.schema.history import attempts
from chainflow.store.schema.workers import placements


@dataclass(kw_only=True)
class RemoteAttempt:
    """This is a row of the `placements` table, through which a driver and a worker talk about one attempt."""

    id: str
    run_id: int
    step_name: str
    queue: str
    queued_at: datetime
    run_context: dict[str, Any] | None = None
    driver_id: str
    stop_signal: str | None = None
    acknowledged_number: int = 0
    reply: list[Any] | None = None
    token: str | None = None
    worker_id: str | None = None
    worker_name: str | None = None
    lease_ends_at: datetime | None = None
    report_number: int = 0
    report: dict[str, Any] | None = None

    @property
    def has_new_report(self) -> bool:
        return self.report_number > self.acknowledged_number


class DriverInstruction(NamedTuple):
    """This is what a driver has told the worker that runs an attempt."""

    stop_signal: str | None
    acknowledged_number: int
    reply: list[Any] | None


# Built once: these run for every step.
_ALL = select(*by_key(placements))
_THIS = placements.c.id == bindparam("attempt")
_EXPIRED = placements.c.lease_ends_at <= DATABASE_NOW
_ADD = insert(placements)
_UPDATE = update(placements).where(_THIS)
_REMOVE = delete(placements).where(_THIS)
_NEEDING_ATTENTION = _ALL.where(
    placements.c.driver_id == bindparam("driver"),
    (placements.c.report_number > placements.c.acknowledged_number) | _EXPIRED,
)
_OURS = placements.c.token == bindparam("ours")
_LEASED = update(placements).values(lease_ends_at=DATABASE_NOW + bindparam("lease", type_=Interval))
_CLAIM = (
    _LEASED.where(_THIS, placements.c.token.is_(None) | _OURS)
    .values(token=bindparam("ours"), report_number=1)
    .returning(*by_key(placements))
)
_REPORT = _LEASED.where(_THIS, _OURS).returning(
    placements.c.id, case((bindparam("urgent"), pg_notify.notify_expression(placements.c.driver_id)))
)


def add(tx: Connection, attempt: RemoteAttempt) -> None:
    tx.execute(_ADD, vars(attempt))


def needing_attention(tx: Connection, driver_id: str) -> list[RemoteAttempt]:
    """Return the driver's attempts that have a new report, or whose worker has lost its lease."""
    return [RemoteAttempt(**row) for row in tx.execute(_NEEDING_ATTENTION, {"driver": driver_id}).mappings()]


def of_run(tx: Connection, run_id: int) -> list[RemoteAttempt]:
    return _records(tx, _ALL.where(placements.c.run_id == run_id))


def active(tx: Connection) -> list[RemoteAttempt]:
    """Return the attempts that a worker holds, or may claim at any moment."""
    return _records(tx, _ALL.where(placements.c.token.is_(None) | ~_EXPIRED))


def change_driver(tx: Connection, attempt: RemoteAttempt, driver_id: str) -> None:
    tx.execute(_UPDATE, {"attempt": attempt.id, "driver_id": driver_id})


def acknowledge_report(tx: Connection, attempt: RemoteAttempt, reply: list[Any] | None) -> None:
    """Note that the latest report is recorded, and wake the worker if there is a reply for it."""
    tx.execute(_UPDATE, {"attempt": attempt.id, "acknowledged_number": attempt.report_number, "reply": reply})
    if reply is not None:
        pg_notify.notify(tx, attempt.worker_id)


def send_stop_signal(tx: Connection, attempt_id: str, stop_signal: str) -> None:
    statement = _UPDATE.returning(placements.c.worker_id)
    pg_notify.notify(tx, tx.scalar(statement, {"attempt": attempt_id, "stop_signal": stop_signal}))


def remove(tx: Connection, attempt: RemoteAttempt) -> None:
    """Delete the attempt, which fences out a worker that still holds it."""
    tx.execute(_REMOVE, {"attempt": attempt.id})


def remove_unclaimed(tx: Connection, attempt_id: str) -> bool:
    """Delete the attempt if no worker has claimed it. Return whether it was deleted."""
    return _remove_if(tx, attempt_id, placements.c.token.is_(None))


def remove_expired(tx: Connection, attempt: RemoteAttempt) -> bool:
    """Delete the attempt if its lease has ended with no further report. Return whether it was deleted."""
    return _remove_if(tx, attempt.id, _EXPIRED, placements.c.report_number == attempt.report_number)


def delete_attempt_record(tx: Connection, run_id: int, step: str, number: int) -> None:
    """Delete from the run's history an attempt that no worker began."""
    tx.execute(delete(attempts).filter_by(run_id=run_id, step_name=step, number=number))


def claim(
    db: Connection, attempt_id: str, token: str, lease: timedelta, worker_id: str, worker_name: str
) -> RemoteAttempt | None:
    """Claim the attempt, as report number 1. Return None if another worker was first, or it was withdrawn."""
    values = {"attempt": attempt_id, "ours": token, "lease": lease}
    found = db.execute(_CLAIM, values | {"worker_id": worker_id, "worker_name": worker_name})
    return RemoteAttempt(**row) if (row := found.mappings().first()) else None


def save_report(
    db: Connection, attempt: RemoteAttempt, number: int, lease: timedelta, *, urgent: bool
) -> bool:
    """Store the attempt's report under this number, and renew its lease. Return False if we are fenced out."""
    values = {"attempt": attempt.id, "ours": attempt.token, "lease": lease, "urgent": urgent}
    report = {"report_number": number, "report": attempt.report}
    return db.execute(_REPORT, values | report).first() is not None


def instructions(db: Connection, tokens: Collection[str | None]) -> dict[str | None, DriverInstruction]:
    """Return the drivers' instructions by token. An attempt whose token is missing has been fenced out."""
    query = select(placements.c.token, *placements.c[DriverInstruction._fields])
    rows = db.execute(query.where(placements.c.token.in_(tokens)))
    return {token: DriverInstruction(*rest) for token, *rest in rows}


def _remove_if(tx: Connection, attempt_id: str, *conditions: ColumnElement[bool]) -> bool:
    return tx.execute(_REMOVE.where(*conditions), {"attempt": attempt_id}).rowcount == 1


def _records(tx: Connection, query: Select[*tuple[Any, ...]]) -> list[RemoteAttempt]:
    return [RemoteAttempt(**row) for row in tx.execute(query).mappings()] if is_postgres(tx) else []
