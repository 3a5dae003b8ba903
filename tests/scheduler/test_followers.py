"""A job's followers fire once for each piece of its work, whoever has done it."""

from datetime import timedelta

import pytest

from chainflow.protocols.environment import utc_now
from tests.project import GATE, eventually
from tests.scheduler.conftest import FAILS, SUCCEEDS

DATED = "params: {day: {type: date, default: '{{ planned.date() }}'}}"


@pytest.fixture
def line(days):
    """The daily job `j` of the chain `c`, followed by `second`, which is followed by `third`."""
    days.job(head=DATED)
    days.job("schedule_limit: 1h", head=DATED, when="trigger: {job: j}", chain="d", name="second")
    days.job(head=DATED, when="trigger: {job: second}", chain="e", name="third")
    days.tomorrow = f"day={(days.midnight + timedelta(days=1)).date()}"
    return days


def settle(days, day):
    for seconds in range(1, 5):
        days.at(day, seconds)


def test_a_firing_that_is_skipped_as_done_is_followed_and_so_is_its_follower(line, project):
    line.at(0)
    project.cli("run", "c", "-p", line.tomorrow)
    project.cli("run", "d", "-p", line.tomorrow)
    settle(line, 1)
    assert "has already succeeded, as run 1" in line.skipped()[1]
    assert (line.started("second"), line.of("SKIPPED", "second"), line.started("third")) == ([], [1], [1])
    assert line.log("REQUEST", "third")[0]["additional_info"] == "triggered by run 2 of second"
    project.cli("run", "c", "-p", line.tomorrow, "--again")
    settle(line, 2)
    assert (line.of("SKIPPED", "second"), line.started("second"), line.started("third")) == ([1], [2], [1, 2])


@pytest.mark.parametrize("seen_first", [True, False])
def test_a_run_of_the_job_by_hand_is_followed_once_whether_or_not_a_scheduler_knew_the_job(
    days, project, seen_first
):
    days.job(head=DATED)
    days.job(when="trigger: {job: j}", chain="d", name="second")
    if seen_first:
        days.at(0)
    project.cli("run", "j", "-p", f"day={(days.midnight + timedelta(days=1)).date()}")
    days.at(0, 2)
    settle(days, 1)
    assert (len(days.started("second")), days.of("SKIPPED", "second")) == (1, [])


def test_many_firings_for_one_instance_are_followed_once(days, project):
    days.job(head=DATED, when="schedule: '@hourly'")
    days.job(when="trigger: {job: j}", chain="d", name="second")
    project.cli("run", "c", "-p", f"day={(days.midnight + timedelta(days=1)).date()}")
    days.at(1, -10)
    for hour in range(3):
        days.at(1, 3600 * hour + 1)
    assert (len(days.log("SKIPPED")), days.started("second")) == (3, [1])


def test_a_firing_that_restarts_a_failed_run_is_followed_for_its_own_date(line, project):
    line.job(head=DATED, step=FAILS)
    project.cli("run", "c", "-p", line.tomorrow, code=1)
    line.job(head=DATED, step=SUCCEEDS)
    line.at(0)
    settle(line, 1)
    assert (line.started("second"), line.started("third")) == ([1], [1])


def test_a_failed_firing_that_is_redone_by_hand_from_nothing_is_followed(line, project):
    line.job(head=DATED, step=FAILS)
    line.at(0)
    settle(line, 1)
    line.job(head=DATED, step=SUCCEEDS)
    project.cli("run", "c", "-p", line.tomorrow, "--again")
    line.until(1, lambda: line.started("third"))
    assert line.started("second") == [1]


@pytest.mark.slow
def test_with_two_schedulers_a_run_that_is_at_work_then_fails_and_is_restarted_is_followed_once(project):
    same_work = "params: {year: {type: int, default: '{{ planned.year }}'}}"
    job = "jobs: {j: {schedule: FREQ=SECONDLY, timezone: UTC, restarts: 3, restart_delay: 0s}}"
    project.one_step({"shell": f"{GATE}; test -e mended"}, f"{same_work}\n{job}")
    project.chain(
        f"steps: {{s: {SUCCEEDS}}}\nrules: [TRUE -> START s, s COMPLETED -> END]\njobs: {{after: {{trigger: {{job: j}}}}}}",
        "d",
    )

    def count(operation, job):
        query = f"SELECT count(*) FROM log WHERE operation = '{operation}' AND job_name = '{job}'"
        return project.sql(query)[0][0]

    by_hand = project.spawn("run", "c", "-p", f"year={utc_now().year}")
    project.pid_of("s")
    for _ in range(2):
        project.spawn("scheduler")
    eventually(lambda: count("SKIPPED", "j") and len(project.json("status")["schedulers"]) == 2)
    project.cli("disable", "j")
    project.write("go", "")
    assert by_hand.wait() == 1
    assert count("CHAIN_START", "after") == 0
    project.write("mended", "")
    project.cli("restart", 1)
    eventually(lambda: count("CHAIN_RUN", "after"))
    skipped = count("SKIPPED", "j")
    project.cli("enable", "j")
    eventually(lambda: count("SKIPPED", "j") > skipped)
    assert project.sql("SELECT cause FROM firings WHERE job_name = 'after'") == [("run 2 of j",)]
    assert count("CHAIN_START", "j") == 0
