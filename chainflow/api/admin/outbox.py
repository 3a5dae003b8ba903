"""Test a notification channel, and list, retry or drop the messages that have not been delivered."""

import socket
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection

from chainflow.api.context import open_store
from chainflow.definitions.fields import SETTINGS_FILE
from chainflow.notify.notice import Notice
from chainflow.notify.sender import OutboxSender
from chainflow.protocols.environment import user_name
from chainflow.protocols.errors import BadInput, suggest
from chainflow.protocols.records import LogEntry
from chainflow.store.queries import audit_log, outbox
from chainflow.store.queries.outbox import OutboxMessage
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder


@dataclass(frozen=True)
class RetryResult:
    delivered: list[OutboxMessage]
    undelivered: list[OutboxMessage]


def send_test(folder: Folder, name: str) -> str | None:
    """Why the message did not arrive, if it did not. It is sent once, and never queued."""
    channels = _channels(folder)
    if name not in channels:
        advice = (
            suggest(name, channels, "channels")
            if channels
            else f'Declare it like this: channels: {{{name}: "jsons://example.com/hook"}}'
        )
        raise BadInput(f"{SETTINGS_FILE} has no channel '{name}'. {advice}")
    from chainflow.notify import channel

    body = f"{user_name()} is testing the channel {name}, from {folder.root} on {socket.gethostname()}."
    notice = Notice("Test message from chainflow", body, "info").as_plain_text()
    try:
        channel.send(notice, uuid.uuid4().hex, channels[name], folder.root)
    except channel.DeliveryFailed as error:
        return str(error)
    return None


def list_undelivered(folder: Folder) -> list[OutboxMessage]:
    with open_store(folder) as store, store.read() as tx:
        return outbox.undelivered(tx)


def retry_messages(folder: Folder, wanted: Collection[str] = ()) -> RetryResult:
    """Try now, without waiting for the next retry. `wanted` is numbers and channels; by default, all."""
    channels, now = _channels(folder), datetime.now(UTC)
    with open_store(folder) as store:
        with store.read() as tx:
            chosen = _select_messages(tx, wanted, channels)
        courier, concerned = OutboxSender(store, folder, channels), {letter.channel for letter in chosen}
        courier.retry_now(concerned, now)
        courier.deliver(only=concerned)
        with store.read() as tx:
            left = {letter.id: letter for letter in outbox.undelivered(tx)}
    return RetryResult(
        [letter for letter in chosen if letter.id not in left],
        [left[letter.id] for letter in chosen if letter.id in left],
    )


def drop_messages(folder: Folder, wanted: Collection[str]) -> list[OutboxMessage]:
    """Give up on these numbers and channels or, given none, on all. The job log says who did."""
    now, user = datetime.now(UTC), user_name()
    with open_store(folder) as store, store.write() as tx:
        chosen = _select_messages(tx, wanted, ())
        outbox.drop(tx, chosen, now)
        audit_log.write(
            tx,
            [
                LogEntry(
                    at=now, operation="NOTIFY_DROP", user_name=user, info=f"to {each.channel}: {each.title}"
                )
                for each in chosen
            ],
        )
    return chosen


def as_json(letter: OutboxMessage) -> dict[str, Any]:
    shown = ("id", "channel", "event", "level", "title", "body", "key", "queued_at", "attempts")
    return {name: getattr(letter, name) for name in shown} | {
        "run": letter.run_id,
        "next_attempt_at": letter.due_at,
        "error": letter.error,
    }


def _channels(folder: Folder) -> Mapping[str, str]:
    return Workspace(folder).settings.spec.channels


def _select_messages(
    tx: Connection, wanted: Collection[str], idle_channels: Collection[str]
) -> list[OutboxMessage]:
    letters = outbox.undelivered(tx)
    known = {*idle_channels, *(name for letter in letters for name in (str(letter.id), letter.channel))}
    if unknown := [word for word in wanted if word not in known]:
        raise BadInput(
            f"'{unknown[0]}' is neither the number nor the channel of an undelivered message."
            " To see them: chainflow notify list"
        )
    return [each for each in letters if not wanted or str(each.id) in wanted or each.channel in wanted]
