"""Each role of `db grants` is tried by a user who has only that role."""

import secrets
from types import SimpleNamespace

import pytest
from sqlalchemy import make_url

from chainflow.protocols.errors import Refused
from chainflow.store import schema, views
from tests.cluster.deployment import query
from tests.project import eventually

CHAIN = """
    steps:
      s: {shell: 'echo WORD >> "$GATES/said"'}
    rules: ['TRUE -> START s', 's COMPLETED -> END s.ERROR_CODE']
    jobs: {often: {schedule: FREQ=SECONDLY}}
"""


@pytest.fixture(scope="module")
def users(deployment):
    """Return the store's URL for each role."""
    client, prefix, password, urls = deployment.client, f"t{secrets.token_hex(4)}", secrets.token_hex(8), {}
    client.cli("db", "upgrade", "--db", deployment.store)
    for _ in range(2):
        deployment.sql(client.cli("db", "grants", "--prefix", prefix).stdout)
    for role in ("author", "runner", "viewer"):
        deployment.sql(f"CREATE USER {prefix}{role} PASSWORD '{password}' IN ROLE {prefix}_{role}")
        url = make_url(deployment.store).set(username=prefix + role, password=password)
        urls[role] = url.render_as_string(hide_password=False)
    return SimpleNamespace(**urls)


def publish(cluster, users, word):
    cluster.client.chain(CHAIN.replace("WORD", word))
    return cluster.client.json("db", "publish", "--db", users.author)


def test_an_author_defines_and_runs_nothing(cluster, users):
    publish(cluster, users, "one")
    assert publish(cluster, users, "two")["changed"] == ["c"]
    assert "two" in cluster.client.json("view", "chain-steps", "--db", users.author)[0]["action"]
    assert (
        "does not let this user do that"
        in cluster.client.cli("run", "c", "--db", users.author, code=4).stderr
    )
    cluster.client.chain("steps: {}")
    assert "nothing was published" in cluster.client.cli("db", "publish", "--db", users.author, code=2).stderr


def test_a_runner_runs_what_was_published_and_changes_nothing_of_it(cluster, users):
    publish(cluster, users, "published")
    cluster.ensure_running(schedulers=0, workers=1, CHAINFLOW_DB=users.runner)
    as_runner = ("--db", users.runner)
    assert cluster.client.json("run", "c", *as_runner)["state"] == "SUCCEEDED"
    for command in (["status"], ["show", "c"], ["logs", "c"], ["disable", "often"], ["enable", "often"]):
        cluster.client.cli(*command, *as_runner)

    cluster.client.chain(CHAIN.replace("WORD", "edited"))
    assert "differs from what was published" in cluster.client.cli("run", "c", *as_runner, code=4).stderr
    assert "only an author" in cluster.client.cli("db", "publish", *as_runner, code=4).stderr
    assert cluster.gates.read("said") == "published\n"
    for statement in ("UPDATE definitions SET text = ''", "DELETE FROM published", "DELETE FROM chain_rules"):
        with pytest.raises(Refused):
            query(users.runner, statement)


def test_a_runners_scheduler_fires_what_is_published_whatever_its_files_say(cluster, users):
    publish(cluster, users, "first")
    cluster.client.chain(CHAIN.replace("WORD", "edited"))
    scheduler = cluster.start("scheduler", CHAINFLOW_DB=users.runner, CHAINFLOW_EXECUTOR="local")
    eventually(lambda: cluster.gates.read("said"))
    publish(cluster, users, "second")
    eventually(lambda: "second" in cluster.gates.read("said"))
    scheduler.process.terminate()
    assert scheduler.process.wait() == 0
    assert set(cluster.gates.read("said").split()) == {"first", "second"}
    assert " ERROR " not in scheduler.log


def test_a_viewer_reads_the_views_and_nothing_else(cluster, users):
    publish(cluster, users, "seen")
    for name in views.QUERIES:
        wanted = cluster.client.json("view", name, "--db", users.author)
        assert cluster.client.json("view", name, "--db", users.viewer) == wanted
    assert query(users.viewer, "SELECT chain_name FROM user_scheduler_chains") == [("c",)]
    for statement in (
        *(f"SELECT 1 FROM {table}" for table in schema.metadata.tables),
        "DELETE FROM user_scheduler_programs",
    ):
        with pytest.raises(Refused):
            query(users.viewer, statement)
    cluster.client.cli("run", "c", "--db", users.viewer, code=4)
