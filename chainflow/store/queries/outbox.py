"""The outbox stores a message with the event that causes it, and keeps it until it is delivered or dropped."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from sqlalchemy import ColumnElement, Connection, func, insert, select, update
from sqlalchemy.exc import IntegrityError

from chainflow.store.schema.alerts import outbox

if TYPE_CHECKING:
    from chainflow.definitions.notifications import Level

_UNDELIVERED = outbox.c.closed_at.is_(None)


@dataclass(kw_only=True)
class OutboxMessage:
    """This is one message to one channel."""

    id: int = 0
    key: str
    channel: str
    event: str
    run_id: int | None = None
    level: "Level"
    title: str
    body: str
    queued_at: datetime
    due_at: datetime
    sender: str | None = None
    attempts: int = 0
    error: str | None = None
    outcome: str | None = None
    closed_at: datetime | None = None

    @property
    def reached(self) -> list[str]:
        """Return the recipients that already have a message which is only partly delivered."""
        return list(json.loads(self.outcome)) if self.outcome and not self.closed_at else []

    @property
    def undelivered_reason(self) -> str:
        if self.sender:
            earlier = f" Before that: {self.error}" if self.error else ""
            return f"process {self.sender} has begun to send it.{earlier}"
        return self.error or "it has not been tried yet."


@dataclass(frozen=True)
class ChannelBacklog:
    """A backlog sums up the undelivered messages of one channel."""

    channel: str
    count: int
    since: datetime
    due_at: datetime
    # The error of the oldest message that has failed.
    error: str | None


def add(tx: Connection, message: OutboxMessage) -> bool:
    """Queue the message. Return False if the channel already has one with this key."""
    try:
        with tx.begin_nested():
            tx.execute(insert(outbox), {name: value for name, value in vars(message).items() if name != "id"})
    except IntegrityError:
        return False
    return True


def undelivered(tx: Connection) -> list[OutboxMessage]:
    # Sorted here, since ORDER BY id would tempt the planner away from the index.
    rows = tx.execute(select(outbox).where(_UNDELIVERED)).mappings()
    return sorted((OutboxMessage(**row) for row in rows), key=lambda message: message.id)


def backlogs(tx: Connection) -> list[ChannelBacklog]:
    """Return each channel's backlog. No delivered message is read, so the cost does not grow with the history."""
    other = outbox.alias()
    failed = other.c.channel == outbox.c.channel, other.c.closed_at.is_(None), other.c.error.is_not(None)
    error = select(other.c.error).where(*failed).order_by(other.c.id).limit(1).scalar_subquery()
    query = select(
        outbox.c.channel, func.count(), func.min(outbox.c.queued_at), func.min(outbox.c.due_at), error
    )
    return [ChannelBacklog(*row) for row in tx.execute(query.where(_UNDELIVERED).group_by(outbox.c.channel))]


def claim(tx: Connection, channel: str, sender: str, now: datetime, until: datetime) -> OutboxMessage | None:
    """Claim the channel's oldest message that is due. Nobody else gets it before `until`.

    Partly delivered messages come last, so that one bad address holds up nothing new.
    """
    due = select(outbox).where(_UNDELIVERED, outbox.c.channel == channel, outbox.c.due_at <= now)
    first = due.order_by(outbox.c.outcome.is_not(None), outbox.c.id).limit(1)
    row = tx.execute(first.with_for_update(skip_locked=True)).mappings().first()
    if row is None:
        return None
    claimed = {"sender": sender, "due_at": until, "attempts": row["attempts"] + 1}
    _update(tx, outbox.c.id == row["id"], **claimed)
    return OutboxMessage(**{**row, **claimed})


def mark_delivered(tx: Connection, message: OutboxMessage, now: datetime) -> None:
    """Mark the message as delivered, even if its claim has run out meanwhile."""
    _update(tx, outbox.c.id == message.id, outcome="delivered", closed_at=now, sender=None, error=None)


def reschedule(
    tx: Connection, message: OutboxMessage, error: str, due_at: datetime, reached: Collection[str] = ()
) -> None:
    """Record a failure, and when to try again. Do nothing if the message has been claimed again since."""
    still_ours = outbox.c.id == message.id, outbox.c.attempts == message.attempts
    outcome = json.dumps(sorted(reached)) if reached else message.outcome
    _update(tx, *still_ours, sender=None, error=error, due_at=due_at, outcome=outcome)


def retry_now(tx: Connection, channels: Collection[str], now: datetime) -> int:
    """Make the channels' unclaimed messages due now, and return how many were not yet."""
    waiting = outbox.c.channel.in_(channels), outbox.c.sender.is_(None), outbox.c.due_at > now
    return _update(tx, *waiting, due_at=now)


def due_after(tx: Connection, moment: datetime, partly_delivered: datetime) -> list[OutboxMessage]:
    """Return the messages that are due after the first moment or, if partly delivered, the second."""
    is_later = (outbox.c.due_at > partly_delivered) | (
        outbox.c.outcome.is_(None) & (outbox.c.due_at > moment)
    )
    return [
        OutboxMessage(**row) for row in tx.execute(select(outbox).where(_UNDELIVERED, is_later)).mappings()
    ]


def make_due(tx: Connection, messages: Collection[OutboxMessage], now: datetime) -> None:
    for message in messages:
        _update(tx, outbox.c.id == message.id, due_at=now)


def senders(tx: Connection) -> set[str]:
    return set(tx.scalars(select(outbox.c.sender).where(_UNDELIVERED, outbox.c.sender.is_not(None))))


def release_claims(tx: Connection, dead_senders: Collection[str]) -> None:
    _update(tx, outbox.c.sender.in_(dead_senders), sender=None)


def drop(tx: Connection, messages: Collection[OutboxMessage], now: datetime) -> None:
    for message in messages:
        _update(tx, outbox.c.id == message.id, outcome="dropped", closed_at=now, sender=None)


def _update(tx: Connection, *conditions: ColumnElement[bool], **values: Any) -> int:
    """Update the undelivered messages that meet the conditions, and return how many there were."""
    return tx.execute(update(outbox).where(_UNDELIVERED, *conditions).values(values)).rowcount
