import logging
from pathlib import Path

import pytest

from chainflow.notify.channel import DeliveryFailed, send
from chainflow.notify.notice import Notice

NOTICE = Notice("Load failed", "Zürich <b>is</b> *down*\nsecond line", "critical")


def why_not(url, root=Path()):
    with pytest.raises(DeliveryFailed) as caught:
        send(NOTICE, "k1", url, root)
    return str(caught.value)


def test_a_webhook_gets_the_text_unchanged_and_the_key_as_a_header(webhook):
    send(NOTICE, "k1", webhook.url, Path())
    (post,) = webhook.posts
    assert (post["title"], post["message"], post["type"], post["key"]) == (
        NOTICE.title,
        NOTICE.body,
        "failure",
        "k1",
    )


def test_a_mail_is_plain_text_and_bears_the_key(mailbox):
    send(NOTICE, "k1", mailbox.url, Path())
    (mail,) = mailbox.mails
    assert (mail["Subject"], mail["Idempotency-Key"]) == ("Load failed", "k1")
    assert mail.get_content_type() == "text/plain"
    assert mail.get_content().splitlines() == NOTICE.body.splitlines()


def test_text_is_escaped_for_a_channel_that_asks_for_html(mailbox):
    send(NOTICE, "k1", mailbox.url + "&format=html", Path())
    page = mailbox.mails[0].get_body(["html"]).get_content()
    assert "&lt;b&gt;is&lt;/b&gt;" in page
    assert "<b>" not in page


def test_a_title_cannot_add_a_header(mailbox):
    notice = Notice("Café\r\nBcc: other@example.com\u2028X-More: 1", "Body", "info").as_plain_text()
    send(notice, "k1", mailbox.url, Path())
    assert mailbox.recipients == ["ops@example.com"]
    assert mailbox.mails[0]["Subject"] == "Café Bcc: other@example.com X-More: 1"
    assert not {"Bcc", "X-More"} & set(mailbox.mails[0].keys())


def test_a_chat_service_gets_the_key_in_the_text_and_rings_nobody(webhook):
    send(
        Notice("T", "bad row: @channel " + "x" * 9000, "info"),
        "k1",
        f"mmost://{webhook.address}/token123",
        Path(),
    )
    text = webhook.posts[0]["text"]
    assert "@\u200bchannel" in text
    assert text.endswith("\n\nKey: k1")
    assert len(text) <= 4000


def test_references_are_read_when_the_message_is_sent(webhook, tmp_path, monkeypatch):
    url = "json://${HOOK_HOST}/${file:token}"
    assert (
        why_not(url, tmp_path)
        == "the environment variable HOOK_HOST is not set. Set it where chainflow runs."
    )
    monkeypatch.setenv("HOOK_HOST", webhook.address)
    assert why_not(url, tmp_path) == "cannot read the secret in token: No such file or directory."
    (tmp_path / "token").write_text("s3cret\n")
    send(NOTICE, "k1", url, tmp_path)
    assert webhook.posts[0]["path"] == "/s3cret"


def test_a_failure_names_its_cause(webhook, dead_webhook, mailbox):
    webhook.answer = lambda _: 401
    assert "error=401" in why_not(webhook.url)
    assert why_not(dead_webhook.url).endswith("to 127.0.0.1: Connection refused.")
    assert why_not(f"mailto://{dead_webhook.address}?from=a@example.com").endswith(": Connection refused.")
    assert "Mailbox is full" in why_not(mailbox.url.replace("ops@", "full@"))
    webhook.may_answer.clear()
    assert why_not(webhook.url + "?rto=0.05").endswith(": Read timed out.")


def test_a_url_that_apprise_cannot_use_gets_advice(webhook):
    assert why_not(f"http://{webhook.address}/hook").endswith(
        "write json:// for http://, jsons:// for https://."
    )
    for url in ("", "ops@example.com", f"jsno://{webhook.address}"):
        assert why_not(url).startswith(
            "Apprise cannot read this channel's URL. Write it like jsons://host/path"
        )
    assert not webhook.posts


@pytest.mark.parametrize("rest", ["?method=${TOKEN}", "?method=hunter2hunter2"])
def test_a_secret_that_apprise_quotes_is_masked(rest, webhook, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    reason = why_not(webhook.url + rest)
    assert "***" in reason
    assert "hunter2" not in reason.lower()


def test_nothing_about_our_messages_reaches_the_log(dead_webhook, caplog):
    with caplog.at_level(logging.DEBUG):
        why_not(dead_webhook.url + "/hunter2hunter2")
    assert "hunter2" not in caplog.text
