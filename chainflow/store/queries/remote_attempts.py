"""Attempts on queues, as their driver sees them. The worker's side is in `claims`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, bindparam, delete, insert, select, update

from chainflow.store import pg_notify
from chainflow.store.clock import NOW
from chainflow.store.database import is_postgres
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
    order: str | None = None
    heard: int = 0
    answer: list[Any] | None = None
    token: str | None = None
    worker_id: str | None = None
    worker_name: str | None = None
    lease_ends_at: datetime | None = None
    reported: int = 0
    report: dict[str, Any] | None = None

    @property
    def has_new_report(self) -> bool:
        return self.reported > self.heard


# Built once: these run for every step.
_THIS = placements.c.id == bindparam("placement")
_LAPSED = placements.c.lease_ends_at <= NOW
_ADD = insert(placements)
_CHANGE = update(placements).where(_THIS)
_REMOVE = delete(placements).where(_THIS)
_CALLING = select(placements).where(
    placements.c.driver_id == bindparam("driver"), (placements.c.reported > placements.c.heard) | _LAPSED
)


def add(tx: Connection, placement: RemoteAttempt) -> None:
    tx.execute(_ADD, vars(placement))


def needing_attention(tx: Connection, driver_id: str) -> list[RemoteAttempt]:
    """Those that have news, or whose worker has lost its lease."""
    return [RemoteAttempt(**row) for row in tx.execute(_CALLING, {"driver": driver_id}).mappings()]


def of_run(tx: Connection, run_id: int) -> list[RemoteAttempt]:
    return _found(tx, select(placements).where(placements.c.run_id == run_id))


def active(tx: Connection) -> list[RemoteAttempt]:
    """Those that a worker holds, or may claim at any moment."""
    return _found(tx, select(placements).where(placements.c.token.is_(None) | ~_LAPSED))


def change_driver(tx: Connection, placement: RemoteAttempt, driver_id: str) -> None:
    tx.execute(_CHANGE, {"placement": placement.id, "driver_id": driver_id})


def acknowledge_report(tx: Connection, placement: RemoteAttempt, answer: list[Any] | None) -> None:
    tx.execute(_CHANGE, {"placement": placement.id, "heard": placement.reported, "answer": answer})
    if answer is not None:
        pg_notify.notify(tx, placement.worker_id)


def send_stop_signal(tx: Connection, placement_id: str, order: str) -> None:
    ordering = _CHANGE.returning(placements.c.worker_id)
    pg_notify.notify(tx, tx.scalar(ordering, {"placement": placement_id, "order": order}))


def remove(tx: Connection, placement: RemoteAttempt) -> None:
    """A worker that still holds it is fenced out by this."""
    tx.execute(_REMOVE, {"placement": placement.id})


def remove_unclaimed(tx: Connection, placement_id: str) -> bool:
    """If so, no worker has begun it and none ever will."""
    return _remove_if(tx, placement_id, placements.c.token.is_(None))


def remove_expired(tx: Connection, placement: RemoteAttempt) -> bool:
    """False if its worker has been heard from since it was read."""
    return _remove_if(tx, placement.id, _LAPSED, placements.c.reported == placement.reported)


def delete_attempt_record(tx: Connection, run_id: int, step: str, number: int) -> None:
    this = attempts.c.run_id == run_id, attempts.c.step_name == step, attempts.c.number == number
    tx.execute(delete(attempts).where(*this))


def _remove_if(tx: Connection, placement_id: str, *conditions: ColumnElement[bool]) -> bool:
    return tx.execute(_REMOVE.where(*conditions), {"placement": placement_id}).rowcount == 1


def _found(tx: Connection, query: Select[*tuple[Any, ...]]) -> list[RemoteAttempt]:
    return [RemoteAttempt(**row) for row in tx.execute(query).mappings()] if is_postgres(tx) else []
