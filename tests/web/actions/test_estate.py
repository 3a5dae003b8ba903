"""Corrections, backfills, waivers and events."""

import pytest

from tests.needs.workspaces import DAILY, write_chain
from tests.project import eventually, step
from tests.web.actions.open_form import OpenForm
from tests.web.site import words

CHANGED = "has changed since you saw it"
SPAN = {"from": "2020-03-01", "to": "2020-03-03"}


@pytest.fixture
def estate(project):
    write_chain(project, "ingest", job=DAILY)
    write_chain(project, "report", "needs: [ingest]")


def test_a_correction_is_refused_once_more_has_used_its_instance(site, project, estate, undriven):
    project.cli("run", "ingest", "-p", "day=2020-03-01")
    asked = {"p.day": "2020-03-01", "again": "on", "downstream": "on"}
    form = OpenForm(site, "/chains/ingest/run?p.day=2020-03-01&again=on&downstream=on")
    project.cli("run", "report", "-p", "day=2020-03-01")
    assert CHANGED in form.send(asked, 409)
    assert "report 2020-03-01 ↻ REDO" in form.words
    assert "Queued 2 runs" in form.send(asked)
    assert "Queued 2 runs" in form.send(asked)
    assert len(site.call("/runs")) == 4


@pytest.mark.parametrize(
    "day", [{}, pytest.param({"day": ""}, marks=pytest.mark.slow)], ids=["dated", "undated"]
)
def test_a_backfill_is_planned_guarded_and_driven_without_a_scheduler(site, project, day):
    write_chain(project, "ingest", job=DAILY, **day)
    form = OpenForm(site, "/chains/ingest/backfill?from=2020-03-01&to=2020-03-03")
    assert "This would queue 3 runs" in form.words
    guard = site.call("/jobs/ingest_job/backfill", SPAN | {"plan": True})["guard"]
    project.cli("backfill", "ingest_job", "--from", "2020-03-02", "--to", "2020-03-02")
    assert CHANGED in site.call("/chains/ingest/backfill", SPAN | {"guard": guard}, status=409)["error"]
    assert "This would queue 2 runs" in form.send(SPAN, 409)
    assert "Queued 2 runs. No scheduler is running" in form.send(SPAN)
    assert "nothing was done twice" in form.send(SPAN)
    second, third = site.reaches(2, "SUCCEEDED"), site.reaches(3, "SUCCEEDED")
    assert second["ended"] <= third["started"]
    assert "queue no run" in OpenForm(site, "/chains/ingest/backfill?from=2020-03-01").words


def test_a_backfill_names_what_is_wrong_with_it(site, estate):
    assert (
        "“To” is before “From”"
        in OpenForm(site, "/chains/ingest/backfill?from=2020-03-02&to=2020-03-01").words
    )
    assert "report has no job" in OpenForm(site, "/chains/report/backfill").words
    for body, message in [
        (SPAN | {"stale": True, "again": True}, "'stale' redoes the stale instances only, and 'again'"),
        (SPAN | {"to": "soon"}, "'to': "),
        ({}, "from: Field required"),
    ]:
        assert message in site.call("/jobs/ingest_job/backfill", body, status=400)["error"]


def test_a_need_is_waived_only_while_it_is_missing(site, project, estate, undriven):
    write_chain(project, "rates")
    write_chain(project, "report", "needs: [ingest, rates]")
    site.call("/chains/report/run", {"params": {"day": "2020-03-01"}}, status=201)
    assert 'href="/runs/1/waive"' in site.page("/runs/1")
    assert "POST /runs/1/waive" in site.call("/runs/1/resume", {}, status=409)["error"]
    late, other = OpenForm(site, "/runs/1/waive"), OpenForm(site, "/runs/1/waive")
    project.cli("run", "ingest", "-p", "day=2020-03-01")
    assert CHANGED in late.send({"waive": "ingest:2020-03-01", "reason": "late"}, 409)
    assert "say why: fill in “Reason”" in late.send({"waive": "rates:2020-03-01", "reason": " "}, 400)
    assert "Waived rates:2020-03-01." in other.send({"waive": "rates:2020-03-01", "reason": "holiday"})
    assert project.json("resume", 1)["state"] == "SUCCEEDED"


def test_an_event_is_sent_once_to_the_run_that_waits(site, project):
    project.chain("""
        steps: {s: {wait: {event: approved, key: "a b"}}, t: {wait: {event: closed}}}
        rules: ['TRUE -> START s, t', 's SUCCEEDED AND t SUCCEEDED -> END']
    """)
    site.call("/chains/c/run", {}, status=201)
    address = "/events/send?name=approved&amp;key=a+b&amp;run=1"
    eventually(lambda: address in site.page("/runs/1"))
    assert "Send the event" not in words(site.page("/runs/1", "viewer"))
    first, second = (OpenForm(site, address.replace("amp;", "")) for _ in range(2))
    closing = OpenForm(site, "/events/send?name=closed")
    assert "s in run 1 of c" in first.words
    event = {"name": "approved", "key": "a b", "data": " by = me\r\n\r\n", "run": "1"}
    assert "one NAME=VALUE on each line" in first.send(event | {"data": "me"}, 400)
    assert "Sent approved with key a b" in first.send(event)
    assert "web:operator has sent this event since" in second.send(event, 409)
    assert eventually(lambda: step(site.call("/runs/1"), "s")["output"])["payload"] == {"by": "me"}

    site.call("/runs/1/stop", {})
    site.reaches(1, "STOPPED")
    assert f"what waits for closed {CHANGED}" in closing.send({"name": "closed"}, 409)
    assert "no step waits for it now" in closing.send({"name": "closed"})
    assert "Did you mean 'closed'" in site.call("/events", {"name": "closd"}, status=201)["warnings"][0]


@pytest.mark.slow
def test_a_scheduler_takes_an_undated_backfill_in_turn(site, project):
    write_chain(project, "ingest", job=DAILY, day="")
    project.spawn("scheduler")
    eventually(lambda: site.call("/status")["schedulers"])
    assert "handed to the scheduler" in site.call("/jobs/ingest_job/backfill", SPAN, status=201)["message"]
    first, second, third = (site.reaches(run, "SUCCEEDED") for run in (1, 2, 3))
    assert first["ended"] <= second["started"] <= second["ended"] <= third["started"]
