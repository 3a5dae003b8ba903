"""Attempts on queues, as their driver sees them. The worker's side is in `claims`."""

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


# Built once: these run for every step.
_ALL = select(*by_key(placements))
_THIS = placements.c.id == bindparam("placement")
_LAPSED = placements.c.lease_ends_at <= DATABASE_NOW
_ADD = insert(placements)
_CHANGE = update(placements).where(_THIS)
_REMOVE = delete(placements).where(_THIS)
_CALLING = _ALL.where(
    placements.c.driver_id == bindparam("driver"),
    (placements.c.report_number > placements.c.acknowledged_number) | _LAPSED,
)


def add(tx: Connection, placement: RemoteAttempt) -> None:
    tx.execute(_ADD, vars(placement))


def needing_attention(tx: Connection, driver_id: str) -> list[RemoteAttempt]:
    """Those that have news, or whose worker has lost its lease."""
    return [RemoteAttempt(**row) for row in tx.execute(_CALLING, {"driver": driver_id}).mappings()]


def of_run(tx: Connection, run_id: int) -> list[RemoteAttempt]:
    return _found(tx, _ALL.where(placements.c.run_id == run_id))


def active(tx: Connection) -> list[RemoteAttempt]:
    """Those that a worker holds, or may claim at any moment."""
    return _found(tx, _ALL.where(placements.c.token.is_(None) | ~_LAPSED))


def change_driver(tx: Connection, placement: RemoteAttempt, driver_id: str) -> None:
    tx.execute(_CHANGE, {"placement": placement.id, "driver_id": driver_id})


def acknowledge_report(tx: Connection, placement: RemoteAttempt, reply: list[Any] | None) -> None:
    tx.execute(
        _CHANGE, {"placement": placement.id, "acknowledged_number": placement.report_number, "reply": reply}
    )
    if reply is not None:
        pg_notify.notify(tx, placement.worker_id)


def send_stop_signal(tx: Connection, placement_id: str, stop_signal: str) -> None:
    ordering = _CHANGE.returning(placements.c.worker_id)
    pg_notify.notify(tx, tx.scalar(ordering, {"placement": placement_id, "stop_signal": stop_signal}))


def remove(tx: Connection, placement: RemoteAttempt) -> None:
    """A worker that still holds it is fenced out by this."""
    tx.execute(_REMOVE, {"placement": placement.id})


def remove_unclaimed(tx: Connection, placement_id: str) -> bool:
    """If so, no worker has begun it and none ever will."""
    return _remove_if(tx, placement_id, placements.c.token.is_(None))


def remove_expired(tx: Connection, placement: RemoteAttempt) -> bool:
    """False if its worker has been heard from since it was read."""
    return _remove_if(tx, placement.id, _LAPSED, placements.c.report_number == placement.report_number)


def delete_attempt_record(tx: Connection, run_id: int, step: str, number: int) -> None:
    this = attempts.c.run_id == run_id, attempts.c.step_name == step, attempts.c.number == number
    tx.execute(delete(attempts).where(*this))


def _remove_if(tx: Connection, placement_id: str, *conditions: ColumnElement[bool]) -> bool:
    return tx.execute(_REMOVE.where(*conditions), {"placement": placement_id}).rowcount == 1


def _found(tx: Connection, query: Select[*tuple[Any, ...]]) -> list[RemoteAttempt]:
    return [RemoteAttempt(**row) for row in tx.execute(query).mappings()] if is_postgres(tx) else []


_OURS = placements.c.token == bindparam("ours")
_LEASED = update(placements).values(lease_ends_at=DATABASE_NOW + bindparam("lease", type_=Interval))
_CLAIM = (
    _LEASED.where(_THIS, placements.c.token.is_(None) | _OURS)
    .values(token=bindparam("ours"), report_number=1)
    .returning(*by_key(placements))
)
_REPORT = _LEASED.where(_THIS, _OURS).returning(
    placements.c.id, case((bindparam("urgent"), pg_notify.ringing(placements.c.driver_id)))
)


class DriverInstruction(NamedTuple):
    stop_signal: str | None
    acknowledged_number: int
    reply: list[Any] | None


def claim(
    db: Connection, placement_id: str, token: str, lease: timedelta, worker_id: str, worker_name: str
) -> RemoteAttempt | None:
    """None if another claim was first, or the attempt is no longer wanted. The claim is report number 1."""
    values = {"placement": placement_id, "ours": token, "lease": lease}
    found = db.execute(_CLAIM, values | {"worker_id": worker_id, "worker_name": worker_name})
    return RemoteAttempt(**row) if (row := found.mappings().first()) else None


def save_report(
    db: Connection, placement: RemoteAttempt, number: int, lease: timedelta, *, urgent: bool
) -> bool:
    """Store the placement's report under that number, and renew its lease. False if we have been fenced out."""
    values = {"placement": placement.id, "ours": placement.token, "lease": lease, "urgent": urgent}
    news = {"report_number": number, "report": placement.report}
    return db.execute(_REPORT, values | news).first() is not None


def instructions(db: Connection, tokens: Collection[str | None]) -> dict[str | None, DriverInstruction]:
    """By token. One that is missing has been fenced out."""
    query = select(
        placements.c.token, placements.c.stop_signal, placements.c.acknowledged_number, placements.c.reply
    )
    return {
        row[0]: DriverInstruction(*row[1:]) for row in db.execute(query.where(placements.c.token.in_(tokens)))
    }
