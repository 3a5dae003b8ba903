import sys

import pytest

from chainflow.steps.chunk.checkpoints.dialects import SERVER_SESSIONS, GenericChunkSession
from tests.steps.chunk.bench import Bench


@pytest.fixture(autouse=True)
def forget_own_module():
    yield
    sys.modules.pop("own", None)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path, "sqlite:///dwh.db")


@pytest.fixture(scope="session")
def shared_database(postgres_server):
    """Return one database for all tests, since emptying it costs far less than making another."""
    return postgres_server.new_database()


@pytest.fixture
def pg(tmp_path, shared_database):
    bench = Bench(tmp_path, shared_database)
    bench.sql("DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
    return bench


@pytest.fixture
def maria(tmp_path, mariadb_url):
    return Bench(tmp_path, mariadb_url)


@pytest.fixture
def generic(pg, monkeypatch):
    """Return a bench that treats PostgreSQL as it would Oracle or SQL Server."""
    monkeypatch.setitem(SERVER_SESSIONS, "postgresql", GenericChunkSession)
    return pg


@pytest.fixture(
    params=["bench", "pg", "maria", "generic"], ids=["sqlite", "postgresql", "mariadb", "generic"]
)
def any_db(request):
    return with_table(request.getfixturevalue(request.param))


@pytest.fixture(params=["bench", "pg"], ids=["sqlite", "postgresql"])
def db(request):
    return with_table(request.getfixturevalue(request.param))


def with_table(bench):
    """Give the bench a table `t` that has no key and refuses negative amounts."""
    bench.sql("CREATE TABLE t (id INTEGER, amount INTEGER CHECK (amount >= 0))")
    return bench
