"""What the pages say of the things that only a scheduler brings about."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.deadlines.histories import record
from tests.project import GATE
from tests.scheduler.conftest import FAILS, Days
from tests.web.site import STALLING, words


@pytest.fixture
def days(project):
    """Its channel `ops` names a variable that is not set, so no message leaves."""
    days = Days(project)
    yield days
    days.stop()
    days.store.close()


def test_a_broken_job_and_the_message_that_nobody_got(site, project, days):
    project.chain(STALLING, "shaky")
    days.job("max_failures: 1", FAILS)
    days.at(0)
    days.until(1, days.queued_events)
    days.stop()
    # It is dated tomorrow, so it has not been tried yet.
    project.cli("notify", "retry", code=1)
    assert [state for state, _ in site.health_issues()][-4:] == ["FAILED", "BROKEN", "UNDELIVERED", "STALLS"]
    text = words(site.page("/"))
    assert "BROKEN The job j It will not fire until it is enabled. 1 firing failed in a row" in text
    assert re.search("UNDELIVERED 1 message to ops .*NO_SUCH_VARIABLE.* chainflow notify list", text)
    assert "until it is enabled" in site.page("/jobs/j")
    site.submit("/jobs/j/enable")
    assert ("BROKEN", "The job j") not in site.health_issues()


def test_a_missed_firing_needs_attention_and_is_on_its_jobs_page(site, days):
    days.job("schedule_limit: 1m")
    days.at(0)
    days.at(1, seconds=3600)
    why = days.skipped()[1]
    assert f"SKIPPED The job j Its last firing did not run: {why}" in words(site.page("/"))
    planned = days.midnight + timedelta(days=1)
    assert f"Missed firings {planned:%Y-%m-%d} 00:00:00 UTC {why}" in words(site.page("/jobs/j"))
    assert site.call("/jobs")[0]["missed"] == [{"planned": planned.isoformat(), "reason": why}]


@pytest.mark.parametrize(
    ("within", "standing", "slack"),
    [("65m", "AT RISK", r"[45]m\w* to spare"), ("30m", "LIKELY LATE", r"30m\w* late")],
)
def test_a_deadline_in_danger_and_the_predicted_finish(site, project, within, standing, slack):
    project.one_step({"shell": GATE}, f"deadline: {{within: {within}}}")
    record(project, *({"s": 60 * minutes} for minutes in (50, 70, 55, 65, 60)), until=datetime.now(UTC))
    project.spawn("run", "c")
    project.pid_of("s")
    overview, run = words(site.page("/")), words(site.page("/runs/6"))
    assert re.search(
        f"{standing} The deadline of run 6 of c .*{slack}.* Running 1 #6 c at s ! {standing} {slack}",
        overview,
    )
    finish = re.search(r"Predicted finish (\S+ \S+) between \d+m\w* and 1h\w* from now", run)[1]
    assert (
        timedelta(minutes=58)
        < datetime.fromisoformat(finish).astimezone() - datetime.now(UTC)
        < timedelta(hours=1)
    )
    assert re.search(rf"Deadline \S+ \S+ ! {standing} {slack}", run)
