from contextlib import closing

import pytest

from tests.approvals.office import Office
from tests.notify.receivers import Webhook


@pytest.fixture
def office(project, monkeypatch):
    office = Office(project, monkeypatch)
    yield office
    office.go_home()
    if "store" in vars(office):
        office.store.close()


@pytest.fixture
def webhook(office, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with closing(Webhook().come_up()) as webhook:
        yield webhook
        office.go_home()
