"""A message that only some of a channel's recipients take."""

from datetime import timedelta

import pytest

from chainflow.notify.sender import DELAY_AFTER_REFUSAL, MAX_FAILURES, MAX_RETRY_DELAY, OutboxSender
from tests.notify.outbox_helpers import NOON, post, waiting

GONE, OPS, BOSS = "gone@example.com", "ops@example.com", "boss@example.com"


@pytest.fixture
def deliver(store, project):
    """Each call is a new sender, so only the store can remember who has the message."""

    def deliver(url, later=timedelta()):
        OutboxSender(store, project.folder, {"ops": url}).deliver(NOON + later)

    return deliver


def addressed(mailbox, recipients):
    return mailbox.url.replace(f"to={OPS}", recipients)


@pytest.mark.parametrize(
    "recipients",
    [
        f"to={OPS},{GONE},{BOSS}",
        f"to={GONE}&cc={OPS}&bcc={BOSS}",
        f"to={OPS},{BOSS}&cc={GONE}",
        f"to={OPS}&cc=The Boss<{BOSS}>&bcc={GONE}",
    ],
)
def test_a_refused_address_is_reported_and_the_others_get_the_mail_once(store, deliver, mailbox, recipients):
    mailbox.refusals[GONE] = "550 No such user"
    post(store, "Load failed")
    url = addressed(mailbox, recipients)
    for later in (timedelta(), MAX_RETRY_DELAY, DELAY_AFTER_REFUSAL):
        deliver(url, later)
    assert sorted(mailbox.recipients) == [BOSS, OPS]
    (queued,) = waiting(store)
    assert queued.attempts == 2
    assert (
        queued.undelivered_reason
        == f"the mail server refused {GONE}: 550 No such user. The other recipients have the message."
    )

    deliver(url.replace("gone@", "here@"), DELAY_AFTER_REFUSAL * 2)
    assert mailbox.recipients[2:] == ["here@example.com"]
    assert waiting(store) == []


def test_an_address_refused_for_now_gets_the_same_mail_later(store, deliver, mailbox):
    mailbox.refusals[BOSS] = "451 Try later"
    post(store, "Load failed")
    url = addressed(mailbox, f"to={OPS}&cc={BOSS}")
    deliver(url)
    mailbox.refusals.clear()
    deliver(url, timedelta(seconds=1))
    assert mailbox.recipients == [OPS, BOSS]
    assert [(mail["To"], mail["Cc"]) for mail in mailbox.mails] == [(OPS, BOSS)] * 2
    assert waiting(store) == []


def test_a_mail_that_nobody_takes_is_retried_as_usual(store, deliver, mailbox):
    mailbox.refusals = dict.fromkeys((OPS, BOSS), "554 Relay denied")
    post(store, "Load failed")
    deliver(addressed(mailbox, f"to={OPS},{BOSS}"))
    (queued,) = waiting(store)
    assert queued.due_at == NOON + timedelta(seconds=1)
    assert (
        queued.undelivered_reason.count("554 Relay denied"),
        "other recipients" in queued.undelivered_reason,
    ) == (2, False)


def test_a_bad_address_holds_up_no_other_message(store, deliver, mailbox, monkeypatch):
    mailbox.refusals[GONE] = "550 No such user"
    url, titles = addressed(mailbox, f"to={GONE},{OPS}"), [f"m{n}" for n in range(MAX_FAILURES + 2)]
    for title in titles:
        post(store, title)
    deliver(url)
    assert [mail["Subject"] for mail in mailbox.mails] == titles

    post(store, "new")
    mailbox.refusals.clear()
    deliver(url, DELAY_AFTER_REFUSAL)
    assert [mail["Subject"] for mail in mailbox.mails[len(titles) :]] == ["new", "new", *titles]


def test_a_chat_that_has_the_message_does_not_get_it_again(store, deliver, webhook, telegram):
    webhook.answer = lambda payload: 400 if payload["chat_id"] == 43 else 200
    post(store, "Load failed")
    deliver(f"{telegram}/43")
    assert "error=400" in waiting(store)[0].undelivered_reason
    webhook.answer = lambda payload: 200
    deliver(f"{telegram}/43", MAX_RETRY_DELAY)
    assert [each["chat_id"] for each in webhook.posts] == [42, 43, 43]
    assert waiting(store) == []


@pytest.mark.parametrize("between", [",", ", ", "\n"])
def test_of_several_urls_only_the_one_that_failed_is_tried_again(
    store, deliver, webhook, dead_webhook, between
):
    post(store, "Load failed")
    urls = between.join([dead_webhook.url, webhook.url])
    deliver(urls)
    assert "Connection refused" in waiting(store)[0].undelivered_reason
    dead_webhook.come_up()
    deliver(urls, MAX_RETRY_DELAY)
    assert webhook.titles == dead_webhook.titles == ["Load failed"]
    assert waiting(store) == []
