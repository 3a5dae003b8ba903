import pytest

from tests.cluster.deployment import deployed
from tests.cluster.redis_server import running_redis


@pytest.fixture(scope="session")
def redis_server():
    with running_redis() as server:
        yield server


@pytest.fixture(scope="module")
def deployment(postgres_server, redis_server, tmp_path_factory):
    """Its processes are slow to start, so the tests of a module share them."""
    with deployed(tmp_path_factory.mktemp("machines"), postgres_server, redis_server) as deployment:
        yield deployment


@pytest.fixture
def cluster(deployment, plain_environment, monkeypatch):
    """Return the deployment, with this process acting as one of its machines."""
    for name, value in deployment.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(deployment.client.root)
    yield deployment
    deployment.clean_up()
