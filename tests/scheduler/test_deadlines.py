from contextlib import closing
from datetime import timedelta

import pytest

from chainflow.api.context import Context
from chainflow.api.runs.outlook import Outlooks
from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from chainflow.store.database import Store
from tests.project import GATE, eventually
from tests.scheduler.conftest import FAILS, WAITS

JOB = "jobs: {j: {schedule: '0 2 * * *', timezone: UTC, deadline: {at: '06:00'}}}"


def alerts_by_morning(project):
    """Two schedulers see the job in the evening, then the night's firing, then the morning."""
    midnight = utc_now().replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=2)
    with (
        Store.open(project.folder.store) as store,
        closing(Scheduler(store, project.folder, 2, midnight)) as one,
        closing(Scheduler(store, project.folder, 2, midnight)) as other,
    ):
        for hour in (0, 2, 3, 5, 7, 8):
            for scheduler in (one, other):
                scheduler.tick(midnight + timedelta(hours=hour))
    return [
        row["additional_info"] for row in project.json("view", "job-log") if row["operation"] == "DEADLINE"
    ]


@pytest.mark.parametrize(
    ("head", "state"), [("", "run 1 is still running"), ("enabled: false", "no run has started")]
)
def test_a_firing_misses_its_deadline_once(project, head, state):
    project.one_step({"wait": {"event": "never"}}, f"{head}\n{JOB}")
    assert alerts_by_morning(project) == [f"c has missed its deadline: {state}"]


def test_a_missed_deadline_stays_in_sight_for_a_day(days, project):
    days.job("deadline: {within: 1h}", head="enabled: false")
    for moment in [(0,), (1,), (1, 7200)]:
        days.at(*moment)
    with days.store.read() as tx:
        soon, later = (
            Outlooks(tx, Context(project.folder), days.midnight + timedelta(days=d)).open_deadlines()
            for d in (1.5, 2.5)
        )
    assert ([due.state for due in soon], later) == (["missed"], [])


def test_a_disabled_job_has_no_deadline(project):
    project.one_step({"run": "false"}, JOB.replace("timezone", "enabled: false, timezone"))
    assert alerts_by_morning(project) == []


def test_status_and_show_give_slack_and_the_critical_path(project):
    project.one_step({"shell": GATE, "takes": "1m"}, "deadline: {within: 2h}")
    project.spawn("run", "c")
    (live,) = eventually(lambda: [run for run in project.json("status")["running"] if run["prediction"]])
    assert (live["critical_path"], live["slack"]) == (["s"], pytest.approx(7200, abs=120))
    assert "on time, slack" in project.cli("show", "c").stdout
    assert "CRITICAL PATH" in project.cli("status").stdout


@pytest.mark.parametrize(
    ("keys", "step", "last_day", "operation"),
    [("restarts: 3, restart_delay: 5h", FAILS, 1, "NOT_RESTARTED"), ("", WAITS, 2, "SKIPPED")],
)
def test_no_restart_or_waiting_firing_starts_after_a_fallback_has_taken_over(
    days, project, keys, step, last_day, operation
):
    project.one_step({"run": "x", "skip": True}).rename(project.root / "chains/by_hand.yaml")
    deadline = "deadline: {within: 9h, alerts: [{after: 3h, start: by_hand, stop: true}]}"
    # The first day's run is to hold up the second's firing, and so it has begun to pay.
    days.job(f"{deadline}, {keys}", step.replace("}}", "}, once: true}") if last_day == 2 else step)
    for day in range(last_day + 1):
        for seconds in (1, 4 * 3600, 4 * 3600 + 1):
            days.at(day, seconds)
    project.cli("event", "go")
    days.at(last_day, 10 * 3600)
    days.at(last_day, 11 * 3600)
    assert (days.started(), days.of(operation)) == ([1], [last_day])
    assert "has taken over" in days.log(operation)[0]["additional_info"]
