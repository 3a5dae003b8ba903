import pytest

from chainflow.store.database import Store


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """Return where a store can be made. Every test that takes this runs on both databases."""
    return str(tmp_path / "s.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def store(location):
    with Store.open(location) as store:
        yield store
