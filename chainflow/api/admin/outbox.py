"""Test a notification channel, and list, retry or drop the messages that have not been delivered."""

import socket
import uuid
from collections.abc import Collection
from datetime import datetime
from typing import Annotated, NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.serialize import Hidden, Key, copy_as
from chainflow.definitions.fields import SETTINGS_FILE
from chainflow.notify.notice import Notice
from chainflow.notify.sender import OutboxSender
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, suggest
from chainflow.protocols.records import LogEntry
from chainflow.store.queries import audit_log, outbox
from chainflow.store.queries.outbox import OutboxMessage


class MessageSummary(NamedTuple):
    """Describes a message that is waiting for its channel."""

    id: int
    channel: str
    event: str
    level: str
    title: str
    body: str
    key: str
    queued_at: datetime
    attempts: int
    run_id: Annotated[int | None, Key("run")]
    due_at: Annotated[datetime, Key("next_attempt_at")]
    error: str | None
    undelivered_reason: Hidden[str]


class ChannelTestResult(NamedTuple):
    """Says whether a test message arrived, and why not."""

    channel: str
    delivered: bool
    error: str | None = None


class RetryResult(NamedTuple):
    """Holds the numbers of the messages that a retry delivered, and the messages that are still waiting."""

    delivered: list[int]
    undelivered: list[MessageSummary]


def send_test(context: Context, name: str) -> ChannelTestResult:
    """Send a test message to a channel. It is tried once, and never queued."""
    channels = context.workspace.settings.spec.channels
    if name not in channels:
        advice = (
            suggest(name, channels, "channels")
            if channels
            else f'Declare it like this: channels: {{{name}: "jsons://example.com/hook"}}'
        )
        raise BadInput(f"{SETTINGS_FILE} has no channel '{name}'. {advice}")
    from chainflow.notify import channel

    body = (
        f"{context.user} is testing the channel {name}, from {context.folder.root} on {socket.gethostname()}."
    )
    notice = Notice("Test message from chainflow", body, "info").as_plain_text()
    try:
        channel.send(notice, uuid.uuid4().hex, channels[name], context.folder.root)
    except channel.DeliveryFailed as error:
        return ChannelTestResult(name, delivered=False, error=str(error))
    return ChannelTestResult(name, delivered=True)


def list_undelivered(context: Context) -> list[MessageSummary]:
    with context.read() as tx:
        return [copy_as(MessageSummary, message) for message in outbox.undelivered(tx)]


def retry_messages(context: Context, wanted: Collection[str] = ()) -> RetryResult:
    """Try to deliver messages now. `wanted` holds their numbers and channels; by default, all are tried."""
    channels, now = context.workspace.settings.spec.channels, utc_now()
    with context.open_store() as store:
        with store.read() as tx:
            chosen = _select_messages(tx, wanted, channels)
        sender, their_channels = (
            OutboxSender(store, context.folder, channels),
            {message.channel for message in chosen},
        )
        sender.retry_now(their_channels, now)
        sender.deliver(only=their_channels)
        with store.read() as tx:
            left = {message.id: message for message in outbox.undelivered(tx)}
    return RetryResult(
        [message.id for message in chosen if message.id not in left],
        [copy_as(MessageSummary, left[message.id]) for message in chosen if message.id in left],
    )


def drop_messages(context: Context, wanted: Collection[str]) -> list[int]:
    """Give up on the messages with these numbers and channels, or on all, and return their numbers."""
    now = utc_now()
    with context.write() as tx:
        chosen = _select_messages(tx, wanted, ())
        outbox.drop(tx, chosen, now)
        infos = (f"to {message.channel}: {message.title}" for message in chosen)
        audit_log.write(
            tx,
            [LogEntry(at=now, operation="NOTIFY_DROP", user_name=context.user, info=info) for info in infos],
        )
    return [message.id for message in chosen]


def _select_messages(
    tx: Connection, wanted: Collection[str], idle_channels: Collection[str]
) -> list[OutboxMessage]:
    messages = outbox.undelivered(tx)
    known = {*idle_channels, *(name for message in messages for name in (str(message.id), message.channel))}
    if unknown := [word for word in wanted if word not in known]:
        raise BadInput(
            f"'{unknown[0]}' is neither the number nor the channel of an undelivered message."
            " To see them: chainflow notify list"
        )
    return [each for each in messages if not wanted or str(each.id) in wanted or each.channel in wanted]
