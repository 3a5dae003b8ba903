import threading
from datetime import UTC, datetime, timedelta

import pytest

from chainflow.notify.sender import (
    LEASE,
    MAX_FAILURES,
    MAX_RETRY_DELAY,
    POLL_INTERVAL,
    OutboxSender,
    retry_delay,
)
from chainflow.store.queries import outbox
from tests.notify.outbox_helpers import NOON, post, waiting
from tests.project import eventually

SECOND = timedelta(seconds=1)


@pytest.fixture
def make_sender(store, project):
    made = []

    def make(**channels):
        made.append(OutboxSender(store, project.folder, channels))
        return made[-1]

    yield make
    for each in made:
        each.finish(0)


def test_a_mail_and_a_webhook_arrive_once_with_one_key(store, make_sender, webhook, mailbox):
    assert post(store, "Load failed", "ops", "mail")
    both = make_sender(ops=webhook.url, mail=mailbox.url)
    both.deliver(NOON)
    assert not post(store, "Load failed", "ops", "mail")
    both.deliver(NOON + LEASE)
    assert webhook.titles == [mail["Subject"] for mail in mailbox.mails] == ["Load failed"]
    assert webhook.posts[0]["key"] == mailbox.mails[0]["Idempotency-Key"]
    assert waiting(store) == []


def test_a_retry_that_was_timed_by_a_clock_a_year_ahead_is_made_all_the_same(
    store, make_sender, dead_webhook
):
    ahead = NOON + timedelta(days=365)
    post(store, "Load failed", now=ahead)
    ops = make_sender(ops=dead_webhook.url)
    ops.deliver(ahead)
    dead_webhook.come_up()
    ops.deliver(NOON)
    assert dead_webhook.titles == ["Load failed"]


def test_a_dead_webhook_gets_its_message_when_it_comes_back(store, make_sender, dead_webhook):
    post(store, "Load failed")
    ops = make_sender(ops=dead_webhook.url)
    for seconds in (0, 0.9, 1, 4.9):
        ops.deliver(NOON + seconds * SECOND)
    (queued,) = waiting(store)
    assert (queued.attempts, queued.due_at) == (2, NOON + 5 * SECOND)
    assert "Connection refused" in queued.undelivered_reason
    dead_webhook.come_up()
    ops.deliver(queued.due_at)
    assert [post["key"] for post in dead_webhook.posts] == [queued.key]
    assert waiting(store) == []


def test_the_delay_grows_to_a_limit():
    assert [retry_delay(n).total_seconds() for n in range(1, 7)] == [1, 4, 16, 64, 256, 300]
    assert retry_delay(10**6) == MAX_RETRY_DELAY


def test_a_dead_channel_is_not_tried_with_its_whole_backlog(store, make_sender, dead_webhook):
    for number in range(10):
        post(store, f"m{number}")
    ops = make_sender(ops=dead_webhook.url)
    ops.deliver(NOON)
    ops.deliver(NOON + SECOND)
    assert sum(queued.attempts for queued in waiting(store)) == MAX_FAILURES
    dead_webhook.come_up()
    ops.deliver(NOON + POLL_INTERVAL)
    assert dead_webhook.titles == [f"m{number}" for number in range(10)]


def test_one_success_brings_the_channels_older_messages_forward(store, make_sender, webhook):
    post(store, "old", now=NOON + MAX_RETRY_DELAY)
    post(store, "new")
    make_sender(ops=webhook.url).deliver(NOON)
    assert webhook.titles == ["new", "old"]


def test_a_message_that_is_always_refused_blocks_no_other(store, make_sender, webhook):
    webhook.answer = lambda payload: 400 if payload["title"] == "refused" else 200
    post(store, "refused")
    post(store, "fine")
    make_sender(ops=webhook.url).deliver(NOON)
    assert [queued.title for queued in waiting(store)] == ["refused"]


def test_a_channel_that_is_gone_keeps_its_messages_until_it_is_declared_again(store, make_sender, webhook):
    post(store, "Load failed")
    ops = make_sender()
    ops.deliver(NOON)
    assert (
        waiting(store)[0].undelivered_reason
        == "chainflow.yaml has no channel 'ops'. Declare it again, or drop the message."
    )
    ops.set_channels({"ops": webhook.url})
    ops.deliver(NOON)
    assert webhook.titles == ["Load failed"]


def test_a_message_whose_sender_was_killed_is_sent_again_with_its_key(project, store, make_sender, webhook):
    project.write("chainflow.yaml", f"channels: {{ops: '{webhook.url}?rto=60'}}")
    post(store, "Load failed")
    webhook.may_answer.clear()
    sender = project.spawn("notify", "retry")
    eventually(lambda: webhook.posts)
    ops, now = make_sender(ops=webhook.url), datetime.now(UTC)
    assert not ops.retry_now(["ops"], now)
    sender.kill()
    sender.wait()
    webhook.may_answer.set()
    assert ops.retry_now(["ops"], now)
    ops.deliver(now)
    first, second = webhook.posts
    assert first == second
    assert waiting(store) == []


def test_a_claim_from_another_host_is_taken_over_when_its_lease_ends(store, make_sender, webhook):
    post(store, "Load failed")
    with store.write() as tx:
        outbox.claim(tx, "ops", "99999999@elsewhere", NOON, NOON + LEASE)
    ops = make_sender(ops=webhook.url)
    ops.retry_now(["ops"], NOON)
    ops.deliver(NOON + LEASE - SECOND)
    assert waiting(store)[0].undelivered_reason == "process 99999999@elsewhere has begun to send it."
    ops.deliver(NOON + LEASE)
    assert webhook.titles == ["Load failed"]


def test_several_senders_send_each_message_once(store, make_sender, webhook):
    titles = [f"m{number:02}" for number in range(30)]
    for title in titles:
        post(store, title)
    threads = [threading.Thread(target=make_sender(ops=webhook.url).deliver, args=(NOON,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(webhook.titles) == titles


def test_a_silent_channel_holds_up_neither_another_nor_the_exit(store, make_sender, webhook, mailbox):
    webhook.may_answer.clear()
    both = make_sender(ops=webhook.url + "?rto=60", mail=mailbox.url)
    both.start()
    for title in ("first", "second"):
        post(store, title, "ops", "mail")
        both.wake()
    eventually(lambda: webhook.posts and {queued.channel for queued in waiting(store)} == {"ops"})
    assert [(queued.title, queued.undelivered_reason) for queued in both.finish(0.05)] == [
        ("first", "the channel had not answered when chainflow had to exit."),
        ("second", "it has not been tried yet."),
    ]
    assert len(mailbox.mails) == 2


def test_finishing_outlasts_a_single_hiccup(store, make_sender, webhook):
    webhook.answer = lambda _: 503 if len(webhook.posts) == 1 else 200
    post(store, "Load failed")
    assert make_sender(ops=webhook.url).finish(60) == []
    assert len(webhook.posts) == 2


def test_a_new_process_tries_at_once_what_an_earlier_one_put_off(store, make_sender, webhook):
    post(store, "Load failed")
    with store.write() as tx:
        outbox.reschedule(
            tx,
            outbox.claim(tx, "ops", "1@elsewhere", NOON, NOON),
            "down.",
            datetime.now(UTC) + MAX_RETRY_DELAY,
        )
    ops = make_sender(ops=webhook.url)
    ops.start()
    assert ops.finish(60) == []
    assert webhook.titles == ["Load failed"]
