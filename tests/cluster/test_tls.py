"""A rediss:// broker is checked. The server's certificate is self-signed, and names 127.0.0.1 but not localhost."""

import pytest

from chainflow.definitions.settings import SettingsFile
from chainflow.executors.broker import Broker
from tests.cluster.redis_server import running_redis
from tests.project import eventually


@pytest.fixture(scope="module")
def server():
    with running_redis(tls=True) as server:
        yield server


@pytest.fixture
def send(server, tmp_path, caplog):
    """Return a function that sends one message, and returns the warning if that fails."""
    from kombu import pools

    # The whole process shares them, and they tell connections apart by their address, not by what they check.
    pools.reset()

    def send(host, query):
        server.client.flushdb()
        url = server.url.replace("127.0.0.1", host) + query.replace("FILE", server.certificate)
        broker = Broker(SettingsFile(broker=url), tmp_path)
        broker.start_sending()
        broker.send("an-attempt", "q")
        broker.close()

        def warnings():
            return "".join(
                record.getMessage() for record in caplog.records if record.name == "chainflow.broker"
            )

        eventually(lambda: warnings() or server.client.llen("chainflow:q"))
        return warnings()

    return send


@pytest.mark.parametrize(
    ("host", "query"),
    [
        ("127.0.0.1", "?ssl_ca_certs=FILE"),
        ("localhost", "?ssl_ca_certs=FILE&ssl_check_hostname=false"),
        ("localhost", "?ssl_cert_reqs=none"),
        ("localhost", "?ssl_cert_reqs=CERT_NONE"),
    ],
)
def test_a_server_is_used_if_the_url_trusts_it(send, host, query):
    assert send(host, query) == ""


def test_the_authorities_of_the_system_are_trusted(send, server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", server.certificate)
    assert send("127.0.0.1", "") == ""


@pytest.mark.parametrize(
    ("host", "query", "reason"),
    [
        ("127.0.0.1", "", "signed certificate"),
        ("127.0.0.1", "?ssl_check_hostname=false", "signed certificate"),
        ("localhost", "?ssl_ca_certs=FILE", "Hostname mismatch"),
        ("localhost", "?ssl_ca_certs=FILE&ssl_cert_reqs=required", "Hostname mismatch"),
    ],
)
def test_any_other_server_gets_nothing(send, server, host, query, reason):
    warning = send(host, query)
    assert reason in warning
    assert "?ssl_ca_certs=FILE" in warning
    assert server.client.keys() == []


def test_a_worker_checks_too_and_says_why_it_takes_nothing(project, server, postgres_url, monkeypatch):
    monkeypatch.setenv("CHAINFLOW_BROKER", server.url)
    with (project.root / "stderr").open("w") as stderr:
        project.spawn("worker", "--db", postgres_url, stderr=stderr)
    eventually(lambda: "certificate verify failed" in project.read("stderr"))
    assert server.url.partition("@")[0] not in project.read("stderr")
