"""Rules that read parameters and tables."""

import pytest

from tests.project import eventually, states


@pytest.fixture
def chain(project):
    def write(condition, head="", last=""):
        project.write("chainflow.yaml", "connections: {db: 'sqlite:///d.db'}")
        project.chain(f"""
            connection: db
            params: {{least: {{type: int, default: 1}}}}
            {head}
            steps:
              make: {{sql: "CREATE TABLE IF NOT EXISTS t (n int); INSERT INTO t VALUES (1)", connection: db}}
              use: {{run: 'true'}}
            rules: |
              TRUE -> START make
              make SUCCEEDED AND {condition} -> START use
              use COMPLETED -> END use.ERROR_CODE
              {last}
        """)

    return write


def test_a_subquery_sees_what_the_last_step_wrote(project, chain):
    chain("(SELECT count(*) FROM t) >= :least", last="OTHERWISE -> END 9")
    project.cli("run", "c")
    assert project.json("run", "c", "-p", "least=3", code=1)["error_code"] == 9
    assert project.sql("SELECT * FROM log WHERE operation = 'EVALUATION_ERROR'") == []


def test_an_interval_polls_until_the_fact_holds(project, chain):
    chain("EXISTS (SELECT 1 FROM t WHERE n = 2)", "evaluation_interval: 0.05s")
    runner = project.spawn("run", "c")
    eventually(lambda: "make SUCCEEDED" in runner.stderr.readline())
    assert states(project.json("show", 1))["use"] == "NOT_STARTED"
    project.sql("INSERT INTO t VALUES (2)", "d.db")
    assert runner.wait() == 0


def test_an_interval_does_not_hide_a_dead_end(project, chain):
    chain("make FAILED AND EXISTS (SELECT 1 FROM t)", "evaluation_interval: 1h")
    project.cli("run", "c", code=3)


def test_a_query_that_fails_fires_nothing_and_is_named(project, chain):
    chain("EXISTS (SELECT 1 FROM missing)")
    assert "a rule's query failed: no such table: missing" in project.json("run", "c", code=3)["reason"]
