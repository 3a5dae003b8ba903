import sys

import pytest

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


@pytest.fixture(params=["bench", "pg"], ids=["sqlite", "postgresql"])
def db(request):
    """Return a bench on each database, with a table `t` that has no key and refuses negative amounts."""
    bench = request.getfixturevalue(request.param)
    bench.sql("CREATE TABLE t (id INTEGER, amount INTEGER CHECK (amount >= 0))")
    return bench
