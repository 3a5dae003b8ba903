from contextlib import suppress
from datetime import timedelta

from chainflow.protocols.errors import Refused
from chainflow.store.admin import purge
from chainflow.store.queries import outbox
from tests.notify.outbox_helpers import NOON, post, waiting

MINUTE = timedelta(minutes=1)


def test_an_event_is_queued_once_for_each_channel(store):
    assert [post(store, "a", "ops"), post(store, "a", "ops"), post(store, "a", "ops", "mail")] == [
        True,
        False,
        True,
    ]
    assert [message.channel for message in waiting(store)] == ["ops", "mail"]


def test_a_message_is_undone_with_its_transaction(store):
    message = outbox.OutboxMessage(
        key="k", channel="ops", event="e", level="info", title="t", body="b", queued_at=NOON, due_at=NOON
    )
    with suppress(Refused), store.write() as tx:
        assert outbox.add(tx, message)
        raise Refused("on second thoughts")
    assert waiting(store) == []


def test_a_claim_is_exclusive_until_its_lease_ends_and_a_stale_one_changes_nothing(store):
    post(store, "a")
    with store.write() as tx:
        stale = outbox.claim(tx, "ops", "1@elsewhere", NOON, NOON + MINUTE)
        assert outbox.retry_now(tx, ["ops"], NOON) == 0
        assert outbox.claim(tx, "ops", "1@elsewhere", NOON + MINUTE / 2, NOON + 2 * MINUTE) is None
        fresh = outbox.claim(tx, "ops", "1@elsewhere", NOON + MINUTE, NOON + 2 * MINUTE)
        outbox.reschedule(tx, stale, "late", NOON)
    assert waiting(store) == [fresh]


def test_the_summary_counts_by_channel(store):
    post(store, "a", "ops", "mail")
    post(store, "b", "ops", now=NOON + MINUTE)
    with store.write() as tx:
        outbox.reschedule(tx, outbox.claim(tx, "ops", "1@elsewhere", NOON, NOON), "down.", NOON + 2 * MINUTE)
        assert outbox.backlogs(tx) == [
            outbox.ChannelBacklog("mail", 1, NOON, NOON, None),
            outbox.ChannelBacklog("ops", 2, NOON, NOON + MINUTE, "down."),
        ]


def test_a_purge_never_takes_an_undelivered_message(store):
    for title in ("delivered", "dropped", "recent", "waiting"):
        post(store, title)
    delivered, dropped, recent, _ = waiting(store)
    with store.write() as tx:
        outbox.mark_delivered(tx, delivered, NOON)
        outbox.drop(tx, [dropped], NOON)
        outbox.mark_delivered(tx, recent, NOON + MINUTE)
        assert purge.old_messages(NOON + MINUTE).delete_all(tx) == 2
    assert [message.title for message in waiting(store)] == ["waiting"]
    assert not post(store, "recent")
