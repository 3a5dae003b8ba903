"""Store named events. Each is kept until a wait or a job consumes it, which happens once."""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, insert, select, update

from chainflow.store.backends.base import insert_and_get_id
from chainflow.store.schema.history import events

_UNCONSUMED = select(events.c.name, events.c.key).where(events.c.taken_at.is_(None)).distinct()
_LAST_ID = select(func.max(events.c.id))


class EventRecord(NamedTuple):
    """This is an event as it was sent."""

    id: int
    name: str
    key: str
    payload: Any
    sent_at: datetime
    user_name: str


def send(tx: Connection, name: str, key: str, payload: Any, user: str, now: datetime) -> int:
    row = {"name": name.casefold(), "key": key, "payload": payload, "sent_at": now, "user_name": user}
    return insert_and_get_id(tx, insert(events), row)


def last_id(tx: Connection) -> int:
    """Return the id of the latest event. The store has one writer at a time, so none with a lower id can follow."""
    return tx.scalar(_LAST_ID) or 0


def sent_after(tx: Connection, event_id: int, most: int) -> list[EventRecord]:
    query = select(*events.c[EventRecord._fields]).where(events.c.id > event_id)
    return [EventRecord(*row) for row in tx.execute(query.order_by(events.c.id).limit(most))]


def sender_after(tx: Connection, event_id: int, name: str, key: str) -> str | None:
    """Return who has sent this name and key after that event, if anybody has."""
    query = select(events.c.user_name).where(events.c.id > event_id).filter_by(name=name.casefold(), key=key)
    found: str | None = tx.scalar(query.limit(1))
    return found


def oldest_unconsumed(tx: Connection, name: str, key: str | None) -> EventRecord | None:
    """Return the oldest unconsumed event with this name. `key=None` matches any key."""
    query = select(*events.c[EventRecord._fields])
    query = query.where(events.c.taken_at.is_(None), events.c.name == name.casefold())
    query = query if key is None else query.where(events.c.key == key)
    row = tx.execute(query.order_by(events.c.id).limit(1)).first()
    return EventRecord(*row) if row else None


def consume(tx: Connection, name: str, key: str | None, consumer: str, now: datetime) -> EventRecord | None:
    """Mark the oldest matching event as consumed, and return it."""
    while event := oldest_unconsumed(tx, name, key):
        unconsumed = update(events).where(events.c.id == event.id, events.c.taken_at.is_(None))
        if tx.execute(unconsumed.values(taken_at=now, taken_by=consumer)).rowcount:
            return event
    return None


def unconsumed_names_and_keys(tx: Connection) -> list[tuple[str, str]]:
    """Return each name and key that has an unconsumed event."""
    return [(name, key) for name, key in tx.execute(_UNCONSUMED)]
