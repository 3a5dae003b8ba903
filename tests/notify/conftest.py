from contextlib import closing

import pytest

from chainflow.store.database import Store
from tests.notify.receivers import Webhook, mail_server


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def webhook():
    with closing(Webhook().come_up()) as webhook:
        yield webhook


@pytest.fixture
def dead_webhook():
    with closing(Webhook()) as webhook:
        yield webhook


@pytest.fixture
def mailbox():
    with mail_server() as mailbox:
        yield mailbox


@pytest.fixture
def store(project):
    with Store.open(project.folder.store) as store:
        yield store


@pytest.fixture
def telegram(webhook, monkeypatch):
    """The URL of a chat whose messages go to the webhook."""
    monkeypatch.setattr("apprise.plugins.telegram.NotifyTelegram.notify_url", f"http://{webhook.address}/bot")
    return "tgram://123456789:abcdefg/42"
