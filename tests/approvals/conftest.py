import pytest

from tests.approvals.office import Office


@pytest.fixture
def office(project, monkeypatch):
    office = Office(project, monkeypatch)
    yield office
    office.go_home()
