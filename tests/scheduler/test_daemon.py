from contextlib import closing
from datetime import timedelta

import pytest

from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from chainflow.store.database import Store
from tests.project import GATE, eventually


def test_a_job_fires_and_its_run_shows_in_the_sql_view(project):
    project.one_step({"shell": GATE}, "jobs: {often: {schedule: FREQ=SECONDLY}}")
    scheduler = project.spawn("scheduler")
    project.pid_of("s")
    query = "SELECT job_name, chain_name, step_name, state, completed FROM user_scheduler_running_chains"
    assert project.sql(query) == [("often", "c", "s", "RUNNING", "FALSE")]
    assert project.sql("SELECT state FROM user_scheduler_jobs") == [("RUNNING",)]
    assert [found["pid"] for found in project.json("status")["schedulers"]] == [scheduler.pid]
    project.write("go", "")
    eventually(lambda: project.sql("SELECT run_count FROM user_scheduler_jobs")[0][0] >= 2)
    scheduler.terminate()
    assert scheduler.wait() == 0
    assert project.sql("SELECT DISTINCT status FROM user_scheduler_job_run_details") == [("SUCCEEDED",)]
    assert project.json("status")["schedulers"] == []


def test_three_signals_drain_then_stop_then_kill(project):
    project.one_step(
        {"shell": f"trap '' TERM; {GATE}"}, "jobs: {j: {schedule: FREQ=SECONDLY, overlap: allow}}"
    )
    scheduler = project.spawn("scheduler", "--max-parallel", 1)
    project.pid_of("s")
    eventually(lambda: "for lack of a free worker" in project.cli("status").stdout)
    for answer in ("signal again to stop them", "signal again to kill", "killing the steps"):
        scheduler.terminate()
        assert any(answer in line for line in scheduler.stderr)
    assert scheduler.wait() == 0
    assert project.json("show", 1)["state"] == "STOPPED"
    assert project.json("show", 2)["state"] == "QUEUED"


def test_status_tells_of_a_skipped_firing_until_one_runs(project):
    project.one_step(
        {"run": "true", "skip": True},
        "params: {n: {type: int}}\njobs: {j: {trigger: {event: e}, params: {n: '{{ trigger.key }}'}}}",
    )
    with Store.open(project.folder.store) as store:
        for key, is_told in [("abc", True), ("7", False)]:
            project.cli("event", "e", "--key", key)
            with closing(Scheduler(store, project.folder, 4, utc_now())) as scheduler:
                for _ in range(3):
                    scheduler.tick(utc_now())
            assert ("skipped its last firing: event 1" in project.cli("status").stdout) is is_told


def fired_over_three_days(project):
    """Start a scheduler today and another three days on, and return the jobs that they fired."""
    with Store.open(project.folder.store) as store:
        for now in (utc_now(), utc_now() + timedelta(days=3)):
            with closing(Scheduler(store, project.folder, 4, now)) as scheduler:
                scheduler.tick(now)
    return project.sql("SELECT job_name FROM user_scheduler_job_log WHERE operation = 'CHAIN_START'")


@pytest.mark.parametrize("schedule", ["30 2 * * *", "FREQ=DAILY;BYHOUR=2"])
def test_missed_firings_give_one_run_and_disabled_jobs_none(project, schedule):
    project.one_step(
        {"run": "true"}, f"jobs: {{on: {{schedule: '{schedule}'}}, off: {{schedule: '@daily', enabled: no}}}}"
    )
    assert fired_over_three_days(project) == [("on",)]


@pytest.mark.parametrize(
    ("head", "rule", "reason"),
    [("enabled: false", "a COMPLETED -> END", "disabled"), ("", "a SUCCEEDED -> END", "stall")],
)
def test_a_chain_that_is_disabled_or_stalls_is_not_fired(project, head, rule, reason):
    project.chain(
        f"{head}\nsteps: {{a: {{run: 'true'}}}}\nrules: [TRUE -> START a, {rule}]\njobs: {{j: {{schedule: '@daily'}}}}"
    )
    assert fired_over_three_days(project) == []
    assert reason in project.json("view", "job-log")[-1]["additional_info"]
    assert project.json("view", "jobs")[0]["state"] == "BLOCKED"
