"""Attempts on queues, as a worker sees them.

Each function is one statement that can safely be repeated. A worker runs them outside any transaction,
so it does not wait for the writers' turn, and holds no lock if it freezes.
"""

from collections.abc import Collection
from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, Interval, bindparam, case, select, update

from chainflow.store import pg_notify
from chainflow.store.clock import NOW
from chainflow.store.queries.remote_attempts import RemoteAttempt
from chainflow.store.schema.workers import placements

_THIS = placements.c.id == bindparam("placement")
_OURS = placements.c.token == bindparam("ours")
_LEASED = update(placements).values(lease_ends_at=NOW + bindparam("lease", type_=Interval))
_CLAIM = (
    _LEASED.where(_THIS, placements.c.token.is_(None) | _OURS)
    .values(token=bindparam("ours"), reported=1)
    .returning(placements)
)
_REPORT = _LEASED.where(_THIS, _OURS).returning(
    placements.c.id, case((bindparam("urgent"), pg_notify.ringing(placements.c.driver_id)))
)


class DriverInstruction(NamedTuple):
    order: str | None
    heard: int
    answer: list[Any] | None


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
    news = {"reported": number, "report": placement.report}
    return db.execute(_REPORT, values | news).first() is not None


def instructions(db: Connection, tokens: Collection[str | None]) -> dict[str | None, DriverInstruction]:
    """By token. One that is missing has been fenced out."""
    query = select(placements.c.token, placements.c.order, placements.c.heard, placements.c.answer)
    return {
        row[0]: DriverInstruction(*row[1:]) for row in db.execute(query.where(placements.c.token.in_(tokens)))
    }
