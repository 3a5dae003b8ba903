"""A rule that cannot be evaluated must not leave its run RUNNING in silence."""

from contextlib import closing
from datetime import timedelta

import pytest

from chainflow.engine.state.events import RuleKeepsFailing
from chainflow.engine.state.run import RULES
from chainflow.workspace.files import Workspace
from tests.engine.bench import Bench
from tests.notify.receivers import Webhook
from tests.project import eventually
from tests.web.site import Site, bearer, words

POLLS = """
    connection: db
    evaluation_interval: 0.1s
    steps: {use: {run: 'true', skip: true}}
    rules: ['EXISTS (SELECT 1 FROM feeds) -> START use', 'use COMPLETED -> END']
"""


@pytest.fixture
def webhook(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with closing(Webhook().come_up()) as webhook:
        yield webhook


@pytest.fixture
def dead_address():
    with closing(Webhook()) as unanswering:
        yield unanswering.address


def messages(project):
    return project.sql("SELECT title FROM outbox")


def attention(site):
    metrics = site.app.test_client().get("/metrics", headers=bearer("viewer")).text
    return next(line for line in metrics.splitlines() if line.startswith("chainflow_attention"))


@pytest.mark.slow
def test_a_missing_table_in_a_nested_run_is_told_once_through_a_takeover_and_then_clears(project, webhook):
    project.write(
        "chainflow.yaml", f"connections: {{db: 'sqlite:///d.db'}}\nchannels: {{ops: '{webhook.url}'}}"
    )
    project.chain(POLLS, "inner")
    project.one_step({"chain": "inner"}, "notify: {stalled: ops}")
    runner, site = project.spawn("run", "c"), Site(project)
    eventually(lambda: webhook.posts)
    error = "a rule's query failed: no such table: feeds"
    assert webhook.titles == ["inner cannot evaluate a rule (run 2)"]
    assert error in webhook.posts[0]["message"]
    assert f"Run 2 is RUNNING, but needs attention: {error}" in project.cli("status").stdout
    assert error in project.cli("show", 1).stdout
    assert "RULE ERROR Run 2 of inner A rule cannot fire" in words(site.page("/"))
    assert "A rule of run 2 cannot fire" in words(site.page("/runs/1"))
    assert attention(site) == "chainflow_attention 1.0"

    runner.kill()
    project.spawn("scheduler")
    project.sql("CREATE VIEW feeds AS SELECT * FROM gone", "d.db")
    eventually(lambda: "main.gone" in project.cli("status").stdout)
    project.sql("CREATE TABLE gone (n)", "d.db")
    eventually(lambda: not site.health_issues())
    assert project.json("status")["running"][1]["why"] is None
    assert len(messages(project)) == 1
    assert project.sql("SELECT run_id FROM log WHERE operation = 'EVALUATION_ERROR'") == [(2,)]

    project.sql("DROP TABLE gone", "d.db")
    eventually(lambda: len(messages(project)) == 2)


@pytest.mark.parametrize(
    ("url", "cause"),
    [("postgresql://me@DEAD/d", "refused"), ("sqlite:///${UNSET}.db", "UNSET")],
)
@pytest.mark.slow
def test_a_connection_that_cannot_be_made_is_told_too(project, webhook, url, cause, dead_address):
    url = url.replace("DEAD", dead_address)
    project.write("chainflow.yaml", f"connections: {{db: '{url}'}}\nchannels: {{ops: '{webhook.url}'}}")
    project.chain(POLLS + "    notify: {stalled: ops}")
    project.spawn("run", "c")
    assert cause in eventually(lambda: webhook.posts)[0]["message"]
    assert cause in project.json("status")["running"][0]["why"]


class Failing(Bench):
    """A run with a step at work, and a rule whose query fails with another message each time."""

    def __init__(self, project, head=""):
        project.write("chainflow.yaml", "connections: {db: 'sqlite:///d.db'}")
        rules = "rules: [TRUE -> START a, EXISTS (SELECT 1 FROM t) -> END]"
        file = project.chain(f"connection: db\n{head}\nsteps: {{a: {{run: 'true'}}}}\n{rules}")
        super().__init__(Workspace(project.folder).chain(file))
        self.asked_at = []
        self.answer()

    def answer(self):
        if self.run.pending_queries:
            self.asked_at.append(f"{self.now:%H:%M}")
            self.run.receive_query_results({}, [f"refused at {self.now}"], self.now)
            self.begin_ready()

    def pass_minutes(self, minutes):
        """Returns how often the error was reported meanwhile."""
        for _ in range(minutes):
            self.now += timedelta(minutes=1)
            self.run.on_timer(RULES, self.now)
            self.begin_ready()
            self.answer()
        return sum(isinstance(event, RuleKeepsFailing) for event in self.run.take_changes().events)


def test_a_long_interval_is_cut_short_only_until_the_error_is_reported(project):
    bench = Failing(project, "evaluation_interval: 1h")
    assert [bench.pass_minutes(minutes) for minutes in (1, 1, 130)] == [0, 1, 0]
    assert bench.asked_at == ["12:00", "12:01", "12:02", "13:02", "14:02"]


def test_with_no_interval_the_error_is_reported_after_a_minute_and_nothing_is_asked_again(project):
    bench = Failing(project)
    assert [bench.pass_minutes(minutes) for minutes in (0, 1, 10)] == [0, 1, 0]
    assert bench.asked_at == ["12:00"]
    bench.run.stop("enough", bench.now)
    assert bench.run.record.rule_error is None
