"""A clock that was ahead for a moment must not silence a job, nor have a firing made twice."""

import re
import shlex
from datetime import timedelta

import pytest

from chainflow.protocols.environment import utc_now
from tests.project import eventually
from tests.scheduler.conftest import FAILS, SUCCEEDS, WAITS
from tests.web.site import Site, words

YEAR = timedelta(days=365)


@pytest.mark.slow
def test_a_real_scheduler_whose_clock_was_a_year_ahead_fires_again_after_the_command(project, fake_clock):
    project.one_step({"run": "true", "skip": True}, "jobs: {j: {schedule: FREQ=SECONDLY}}")

    def planned(condition):
        return project.sql(f"SELECT planned_at FROM runs WHERE planned_at {condition}")

    project.spawn("scheduler", env=fake_clock.environment())
    eventually(lambda: project.json("status")["recent"])
    fake_clock.set(YEAR)
    eventually(lambda: planned("> datetime('now', '+1 day')"))
    fake_clock.set(timedelta())

    hint = re.search(r"ahead, so 1 job \(j\) may not fire .*: chainflow (.*)", project.cli("status").stdout)[
        1
    ]
    assert project.json("status")["clock_jump"]["jobs"] == ["j"]
    assert "CLOCK JUMP The clock has been ahead 1 job (j)" in words(Site(project).page("/"))
    revived_at = utc_now()
    assert "early, which will be skipped and not repeated" in project.cli(*hint.split()).stdout
    eventually(lambda: planned(f"BETWEEN '{revived_at:%F %T}' AND datetime('now', '+1 minute')")[1:])
    assert project.json("status")["clock_jump"] is None
    assert project.sql("SELECT planned_at FROM runs GROUP BY 1 HAVING count(*) > 1") == []


def jump(days, to):
    days.at(0)
    days.at(to)
    days.at(0, 2)


def revive(project):
    return project.cli("enable", "--after-clock-jump").stdout


def test_an_early_firing_is_skipped_when_its_time_comes_and_the_hint_makes_it_again(
    days, project, monkeypatch
):
    days.job()
    days.job(when="trigger: {job: j}", chain="d", name="after")
    jump(days, 3)
    assert "enable the job" in Site(project).page("/jobs/j")
    told = project.cli("enable", "j").stdout
    assert f"It fires next at {days.midnight + timedelta(days=1):%F} 00:00:00 UTC" in told
    assert "skipped its last" not in project.cli("status").stdout
    before = days.queued_events()
    for day in range(1, 5):
        days.at(day)
    assert days.started() == days.started("after") == [3, 1, 2, 4]
    assert days.queued_events() == [*before, "missed"]
    hint = re.fullmatch(r"it was made early, as run 1, .*: chainflow (.*)", days.skipped()[3])[1]
    for module in ("backfill", "past_firings"):
        monkeypatch.setattr(f"chainflow.api.jobs.{module}.utc_now", lambda: days.midnight + timedelta(days=4))
    project.cli(*shlex.split(hint))
    assert days.started()[-1] == 3


@pytest.mark.parametrize(
    ("keys", "step", "started"),
    [
        ("max_runs: 1", SUCCEEDS, [9, 1]),
        ("max_failures: 1", FAILS, [9, 1]),
        ("restarts: 1, restart_delay: 30d, overlap: allow", FAILS, [9, 1, 2]),
        ("catch_up: none, end: IN_TWO_DAYS", SUCCEEDS, [1, 2]),
        ("catch_up: all, max_runs: 2", SUCCEEDS, [1, 2]),
    ],
)
def test_the_limits_that_the_jump_has_reached_count_from_the_present(days, project, keys, step, started):
    days.job(keys.replace("IN_TWO_DAYS", f"{days.midnight + timedelta(days=2):%F}"), step)
    jump(days, 9)
    assert project.json("status")["clock_jump"]["jobs"] == ["j"]
    revive(project)
    assert revive(project) == "Nothing is ahead of this machine's clock.\n"
    for day in (1, 2, 3):
        days.at(day)
    assert days.started()[: len(started) + ("restarts" not in keys)] == started


def test_firings_that_were_queued_early_wait_for_their_times(days, project):
    days.job("catch_up: all", WAITS)
    jump(days, 5)
    project.cli("event", "go")
    days.until(0, lambda: days.log("CHAIN_RUN"))
    days.at(0, 60)
    assert days.started() == [1]
    assert "a clock that was ahead has queued" in days.row()["problem"]
    days.at(2)
    assert days.started() == [1, 2]
    assert f"It fires next at {days.midnight + timedelta(days=3):%F}" in revive(project)


def test_the_times_that_passed_before_anybody_noticed_are_caught_up_once(days, project, monkeypatch):
    days.job()
    for noticed, started in [(2, [9, 2]), (4, [9, 2, 10, 4])]:
        days.at(noticed - 2, 5)
        days.at(8 + noticed // 2)
        now = days.midnight + timedelta(days=noticed, hours=9)
        monkeypatch.setattr("chainflow.api.jobs.clock_jump.utc_now", lambda now=now: now)
        missed_from = days.midnight + timedelta(days=noticed - 1)
        assert f"missed its times from {missed_from:%F}" in revive(project)
        days.at(noticed, 10 * 3600)
        assert days.started() == started


def test_a_restart_that_was_timed_by_the_wrong_clock_is_made_at_once(days, project):
    days.job("restarts: 1, restart_delay: 1h", FAILS, when="trigger: {event: e}")
    days.at(0)
    project.cli("event", "e")
    days.at(9)
    days.at(1)
    assert len(days.started()) == 1
    revive(project)
    days.at(1, 2)
    assert len(days.started()) == 2


def test_deadlines_raise_their_alerts_again_at_their_true_times(days, project):
    days.job(step=WAITS, head="deadline: {within: 12h, to: ops}")
    project.chain(
        f"deadline: {{within: 2d, to: ops}}\nsteps: {{s: {WAITS}}}\nrules: [TRUE -> START s, s COMPLETED -> END]",
        "d",
    )
    project.cli("run", "d", "--detach")
    jump(days, 3)
    assert project.json("status")["clock_jump"]["deadlines"] == 1
    told = revive(project)
    assert "To stop it: chainflow stop 2" in told
    assert "alerts of 1 deadline" in told
    assert project.json("status")["clock_jump"] is None
    false_alerts = days.queued_events().count("deadline")
    days.at(1)
    days.at(1, 13 * 3600)
    assert days.queued_events().count("deadline") == false_alerts + 1
    days.at(3, -1)
    assert project.sql("SELECT count(*) FROM outbox WHERE run_id = 1") == [(2,)]


def test_a_disabled_job_stays_so_and_is_planned_from_the_present_once_enabled(days, project):
    days.job()
    jump(days, 9)
    project.cli("disable", "j")
    assert revive(project).startswith("Nothing")
    project.cli("enable", "j")
    days.at(1)
    assert days.started() == [9, 1]


def test_a_scheduler_that_started_under_the_wrong_clock_drops_no_firing_afterwards(days, project):
    days.job("catch_up: none")
    days.at(9, 600)
    revive(project)
    days.at(1)
    assert days.started() == [1]
