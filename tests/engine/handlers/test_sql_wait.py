import json
import math
import socket
from contextlib import closing
from datetime import timedelta

import psutil
import pytest
from sqlalchemy import NullPool, create_engine

from chainflow.engine.handlers.sql_wait import pause_before_poll
from tests.notify.receivers import Webhook
from tests.project import eventually, step
from tests.web.site import Site, words


@pytest.fixture
def project(project):
    project.write("chainflow.yaml", "connections: {db: 'sqlite:///d.db'}")
    return project


def wait_for(sql, poll="0.05s", connection="db", **keys):
    return {"wait": {"sql": sql, "connection": connection, "poll": poll}, **keys}


def at_once(project, steps, ends="ALL(*) COMPLETED -> END", **head):
    project.chain(json.dumps({"steps": steps, "rules": [f"TRUE -> START {', '.join(steps)}", ends], **head}))


def started(project, *arguments):
    runner = project.spawn(*arguments)
    eventually(lambda: "waits for" in runner.stderr.readline())
    return runner


def test_it_waits_while_the_count_is_zero_without_a_process_and_outlives_a_crash(project):
    project.sql("CREATE TABLE feeds (day)", "d.db")
    query = "SELECT count(*) AS n, max(day) AS day FROM feeds WHERE day = :day;"
    project.one_step(wait_for(query, poll="1h", timeout="2h"), "params: {day: {type: date}}")
    runner = started(project, "run", "c", "-p", "day=2026-03-02")
    eventually(
        lambda: project.sql("SELECT 1 FROM run_steps WHERE note = 'waits for a query on db, which gives 0'")
    )
    eventually(lambda: not psutil.Process(runner.pid).children())
    runner.kill()
    runner.wait()
    project.sql("INSERT INTO feeds VALUES ('2026-03-01'), ('2026-03-02')", "d.db")
    waited = step(project.json("resume", 1), "s")
    assert (waited["state"], waited["attempts"]) == ("SUCCEEDED", 1)
    assert waited["output"] == {"n": 1, "day": "2026-03-02"}


def test_a_restart_after_a_timeout_waits_anew(project):
    project.sql("CREATE TABLE flags AS SELECT 'N' AS ready", "d.db")
    project.one_step(wait_for("SELECT ready FROM flags", timeout="0.2s"))
    assert project.json("run", "c", code=1)["error_code"] == 124
    project.sql("UPDATE flags SET ready = 'Y'", "d.db")
    project.one_step(wait_for("SELECT ready FROM flags", timeout="1h"))
    assert step(project.json("restart", 1), "s")["output"] == {"ready": "Y"}


@pytest.mark.slow
def test_a_failing_query_in_a_nested_run_is_shown_and_told_once_and_hides_its_secret(project, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("STAGE", "hunter2")
    with closing(Webhook().come_up()) as webhook:
        settings = {"connections": {"db": "sqlite:///${STAGE}.db"}, "channels": {"ops": webhook.url}}
        project.write("chainflow.yaml", json.dumps(settings))
        project.chain(project.one_step(wait_for("SELECT v FROM hunter2_feeds")).read_text(), "inner")
        project.one_step({"chain": "inner"}, "notify: {stalled: ops}")
        runner, site = project.spawn("run", "c"), Site(project)
        eventually(lambda: webhook.posts)
        assert webhook.titles == ["inner cannot run the query of s (run 2)"]
        error = "no such table: ***_feeds"
        assert error in webhook.posts[0]["message"]
        assert f"needs attention: the query that s waits for fails: {error}" in project.cli("status").stdout
        assert f"the query that s.s waits for fails\n    {error}" in project.cli("show", 1).stdout
        assert "WAIT ERROR Run 2 of inner The query that s waits for fails" in words(site.page("/"))
        assert error in words(site.page("/runs/1"))

        project.sql("CREATE TABLE hunter2_feeds (v)", "hunter2.db")
        eventually(lambda: not site.health_issues())
        project.sql("INSERT INTO hunter2_feeds VALUES ('is hunter2')", "hunter2.db")
        assert runner.wait() == 0
    assert error in runner.stderr.read()
    assert step(project.json("show", 2), "s")["output"] == {"v": "is ***"}
    assert len(project.sql("SELECT 1 FROM outbox")) == 1
    assert not any(b"is hunter2" in file.read_bytes() for file in project.root.glob(".chainflow/state.db*"))


def test_a_dead_database_and_a_slow_query_hold_up_no_other_step(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        dead = f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/d"
        project.write("chainflow.yaml", json.dumps({"connections": {"db": "sqlite:///d.db", "dead": dead}}))
        endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
        steps = {f"dead{n}": wait_for(f"SELECT {n}", connection="dead") for n in range(9)}
        steps |= {"slow": wait_for(endless), "quick": wait_for("SELECT 1"), "work": {"run": "true"}}
        at_once(project, steps, "quick SUCCEEDED AND work SUCCEEDED -> END", max_parallel=1)
        report = project.json("run", "c")
    assert step(report, "slow")["state"] == step(report, "dead8")["state"] == "STOPPED"


def test_a_stop_cancels_the_query_at_the_server(project, postgres_url):
    project.write("chainflow.yaml", json.dumps({"connections": {"db": postgres_url}}))
    at_once(project, {"s": wait_for("SELECT pg_sleep(600)"), "stay": {"wait": {"event": "never"}}})
    started(project, "run", "c")
    engine = create_engine(postgres_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)

    def is_sleeping():
        with engine.connect() as db:
            return db.exec_driver_sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").all()

    eventually(is_sleeping)
    project.cli("stop", 1, "s")
    eventually(lambda: not is_sleeping())


def test_a_rehearsal_asks_the_clone_and_skips_to_the_timeout(project):
    project.sql("CREATE TABLE feeds (n)", "d.db")
    steps = {
        "fill": {"sql": "INSERT INTO feeds VALUES (1)", "connection": "db"},
        "filled": wait_for("SELECT n FROM feeds", poll="1h", timeout="6h"),
        "never": wait_for("SELECT 1 FROM feeds WHERE n = 2", poll="1h", timeout="6h"),
    }
    at_once(project, steps, "filled SUCCEEDED AND never ERROR_CODE = 124 -> END")
    assert "timed out after 6h; its query last gave no row" in project.cli("rehearse", "c").output
    assert project.sql("SELECT * FROM feeds", "d.db") == []


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"wait": {"sql": "SELECT 1"}}, "the query needs a 'connection'"),
        ({"wait": {"sql": "SELECT 1"}, "connection": "db"}, "Put one inside 'wait'"),
        ({"wait": {"event": "a", "poll": "1s"}}, "'poll' goes with 'file' or 'sql'"),
        (
            {"wait": {"sql": "SELECT 1", "connection": "db", "timeout": "1h"}},
            "'timeout' belongs beside 'wait'",
        ),
        (wait_for("SELECT 1", connection="bd"), "'bd'"),
        (wait_for("SELECT :day"), "there is no parameter 'day'"),
        (wait_for("SELECT :partition"), "there is no parameter 'partition'"),
        (wait_for("SELECT '{{ planned }}'"), "Write :planned"),
        (wait_for("SELECT 1; SELECT 2"), "this is 2 statements"),
        (wait_for("DELETE FROM t"), "This is none"),
        (wait_for(" "), "This is none"),
    ],
)
def test_mistakes_are_found_before_a_run(project, definition, message):
    project.one_step(definition)
    assert message in project.cli("validate", code=2).output


def test_validate_offers_it_for_a_polling_rule_and_knows_that_it_fails_only_by_its_timeout(project):
    rules = "rules: ['EXISTS (SELECT 1 FROM t) -> START s', 's COMPLETED -> END s.ERROR_CODE', 'OTHERWISE -> END 1']"
    for interval in ("", "evaluation_interval: 1m"):
        project.chain(f"connection: db\n{interval}\nsteps: {{s: {{run: 'true'}}}}\n{rules}")
        assert "use a step instead: {wait: {sql: QUERY" in project.cli("validate").output
    at_once(project, {"s": wait_for("SELECT 1")}, "s SUCCEEDED OR s STOPPED -> END")
    assert "'s' waits for a query on db with no time limit" in project.cli("validate").output
    assert "there, a rule polls for a subquery" in project.cli("export", "c", code=2).output


@pytest.mark.parametrize(
    ("poll", "waited", "time_left", "failures", "pause"),
    [
        *[(None, waited, math.inf, 0, pause) for waited, pause in [(0, 1), (200, 20), (9000, 60)]],
        *[(timedelta(hours=1), 0, left, 0, pause) for left, pause in [(9000, 3600), (905, 900), (4, 3600)]],
        *[(timedelta(hours=1), 0, math.inf, failures, pause) for failures, pause in [(2, 60), (3, 3600)]],
    ],
)
def test_the_pause_between_polls(poll, waited, time_left, failures, pause):
    assert pause_before_poll(poll, waited, time_left, failures) == pause
