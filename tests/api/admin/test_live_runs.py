"""The status of a workspace with more live runs than it lists."""

import re
import threading
from contextlib import closing

import pytest
from sqlalchemy import Engine, event

from chainflow.api.admin.health import get_health
from chainflow.api.context import Context
from chainflow.api.runs import predictions
from chainflow.engine.launch.open import RunRequest, open_run, prepare
from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from chainflow.store.database import Store
from chainflow.workspace.folder import Folder
from tests.project import GATE, eventually

WAITING = 33
ORDER = """
    params: {n: {type: int}}
    deadline: {within: 1h}
    steps:
      first: {run: 'true', skip: true}
      paid: {wait: {event: paid, key: '{{ n }}'}}
      last: {run: 'true', skip: true}
    rules: [TRUE -> START first, first COMPLETED -> START paid, paid SUCCEEDED -> START last,
            last COMPLETED -> END, OTHERWISE -> END 1]
"""


def queue_orders(project, numbers):
    context, now = Context(project.folder), utc_now()
    chain = context.workspace.chain(project.root / "chains/order.yaml")
    with context.write() as tx:
        for n in numbers:
            request = RunRequest(chain=chain, given={"n": n}, planned=now, user="oncall")
            open_run(tx, prepare(tx, request, now), now)


def states_of_live_runs(project):
    return [run["state"] for run in project.json("status")["running"]]


@pytest.mark.slow
def test_runs_in_trouble_and_at_work_are_listed_and_the_rest_are_counted(
    project, postgres_store, monkeypatch
):
    monkeypatch.setenv("CHAINFLOW_DB", postgres_store)
    project.folder = Folder(project.root, postgres_store)
    project.chain(ORDER, "order")
    queue_orders(project, range(1, WAITING + 1))
    project.one_step({"shell": GATE})
    project.chain(
        "steps: {s: {run: 'true', pause_before: true}}\nrules: [TRUE -> START s, s COMPLETED -> END]", "held"
    )
    project.cli("run", "held", code=3)
    project.cli("run", "c", "--detach")
    scheduler = project.spawn("scheduler")
    project.pid_of("s")
    eventually(lambda: "QUEUED" not in states_of_live_runs(project))

    text = project.cli("status").stdout
    assert re.search(r"34 +held +CHAIN_STALLED.*\n +35 +c +RUNNING .* 0/1 +s\n", text)
    assert "  and 5 more: chainflow status --all\n    RUNNING: 5 of order\n" in text
    assert "Run 34 is CHAIN_STALLED: paused at s. Next: chainflow resume 34" in text
    assert "and 3 more (3 open): chainflow status --all" in text
    assert project.cli("status", "--all").stdout.count(" 1/3 ") == WAITING
    running = project.json("status")["running"]
    assert [run["run"] for run in running] == list(range(1, 36))
    assert {(r["steps_done"], r["steps_total"], *r["active_steps"]) for r in running[:WAITING]} == {
        (1, 3, "paid")
    }

    scheduler.kill()
    scheduler.wait()
    eventually(lambda: "RUNNING" not in states_of_live_runs(project))
    assert "    DEAD: 5 of order\n" in project.cli("status").stdout
    health = get_health(Context(project.folder))
    assert [(issue.state, issue.subject) for issue in health.issues[-3:]] == [
        ("CHAIN_STALLED", "Run 34 of held"),
        ("DEAD", "Run 35 of c"),
        ("DEAD", "5 more runs"),
    ]
    assert health.issue_count == 35


@pytest.fixture
def scheduler(project):
    project.chain(ORDER, "order")
    with (
        Store.open(project.folder.store) as store,
        closing(Scheduler(store, project.folder, 4, utc_now())) as made,
    ):
        yield made


def take_up(project, scheduler, numbers):
    queue_orders(project, numbers)
    eventually(
        lambda: scheduler.tick(utc_now()) or not project.sql("SELECT 1 FROM runs WHERE state = 'QUEUED'")
    )


def test_more_waiting_runs_take_no_more_queries_and_hide_no_trouble(project, scheduler, monkeypatch):
    monkeypatch.setattr(predictions, "_MOST_WAITING", 2)
    statements = []

    def count_queries():
        before = len(statements)
        project.json("status")
        return len(statements) - before

    def note(connection, *_):
        if threading.current_thread() is threading.main_thread():
            statements.append(None)

    take_up(project, scheduler, range(1, 5))
    event.listen(Engine, "before_cursor_execute", note)
    try:
        few = count_queries()
        take_up(project, scheduler, range(5, WAITING + 1))
        assert count_queries() == few
    finally:
        event.remove(Engine, "before_cursor_execute", note)

    project.sql(f"UPDATE watches SET warned_at = planned_at WHERE run_id = {WAITING}")
    assert re.search(rf"PATH\n +{WAITING} +order .* likely late", project.cli("status").stdout)
    assert [issue.state for issue in get_health(Context(project.folder)).issues] == ["LIKELY_LATE"]


def test_a_failed_run_needs_attention_however_many_later_ones_wait(project, scheduler):
    take_up(project, scheduler, range(1, 6))
    stop = project.spawn("stop", 1)
    eventually(lambda: scheduler.tick(utc_now()) or stop.poll() is not None)
    assert [(issue.state, issue.run) for issue in get_health(Context(project.folder)).issues] == [
        ("STOPPED", 1)
    ]
