"""Store the fallbacks that deadlines' alerts have asked for."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict

from sqlalchemy import Connection, Select, insert, select, true, update

from chainflow.store.schema.alerts import fallbacks

_PENDING = select(fallbacks).where(fallbacks.c.is_pending == true())

# The id of a deadline, and the number of its alert.
FallbackKey = tuple[int, int]


class FiringInstance(TypedDict):
    """This is the instance that a firing is for. It may not exist yet."""

    key: str
    identity: dict[str, str]
    # In ISO form.
    business_date: str | None


@dataclass(kw_only=True)
class FallbackRecord:
    """This is the fallback of one alert of one deadline."""

    deadline_id: int
    alert: int
    name: str
    channels: list[str]
    takes_over: bool
    firing_instance: FiringInstance | None = None
    is_pending: bool = False
    overdue_at: datetime | None = None
    run_id: int | None = None

    @property
    def key(self) -> FallbackKey:
        return self.deadline_id, self.alert


def add(tx: Connection, fallback: FallbackRecord) -> None:
    tx.execute(insert(fallbacks), vars(fallback))


def save(tx: Connection, fallback: FallbackRecord) -> None:
    this = update(fallbacks).filter_by(deadline_id=fallback.deadline_id, alert=fallback.alert)
    tx.execute(
        this.values(is_pending=fallback.is_pending, overdue_at=fallback.overdue_at, run_id=fallback.run_id)
    )


def pending(tx: Connection) -> list[FallbackRecord]:
    """Return the fallbacks that wait for a late run to end."""
    return _records(tx, _PENDING)


def get_pending(tx: Connection, key: FallbackKey) -> FallbackRecord | None:
    return next(iter(_records(tx, _PENDING.filter_by(deadline_id=key[0], alert=key[1]))), None)


def of_deadline(tx: Connection, deadline_id: int) -> list[FallbackRecord]:
    return _records(tx, select(fallbacks).filter_by(deadline_id=deadline_id).order_by(fallbacks.c.alert))


def of_run(tx: Connection, run_id: int) -> FallbackRecord | None:
    return next(iter(_records(tx, select(fallbacks).filter_by(run_id=run_id))), None)


def _records(tx: Connection, query: Select[*tuple[Any, ...]]) -> list[FallbackRecord]:
    return [FallbackRecord(**row) for row in tx.execute(query).mappings()]
