"""No trouble is hidden behind a list that is cut, a nested run, or a store that is gone."""

import html
import json
import re
import shutil
from datetime import timedelta

from chainflow.protocols.environment import utc_now
from tests.needs.workspaces import on_both_stores, write_chain
from tests.web.site import Site, buttons, words
from tests.web.test_agreement import FAILS, SUCCEEDS, schedule_at


def run_days(project, chain, days, *options, code=0):
    for day in days:
        project.cli("run", chain, "-p", f"day=2020-03-{day:02}", *options, code=code)


def test_failures_past_the_third_are_counted_and_a_link_leads_to_them(site, project):
    write_chain(project, "c", step=FAILS)
    run_days(project, "c", range(1, 6), code=1)
    page = site.page("/")
    assert re.search("5 things need attention .* Run 3 of c .* FAILED 2 more runs Of c.", words(page))
    assert "Run 2 of c" not in page
    assert "Run 1 of c" in site.page(re.search(r'href="([^"]*)">2 more runs', page)[1])
    assert re.search(
        r"2 more runs +Of c.\n +To list them all: chainflow status --all", project.cli("status").stdout
    )
    assert len(site.health_issues()) == project.cli("status", "--all").stdout.count("Run ") == 5


def test_an_old_failure_needs_attention_while_no_later_run_has_ended_or_one_waits_for_it(site, project):
    write_chain(project, "c", "dates: FREQ=DAILY", step=FAILS)
    write_chain(project, "after", "needs: [c]")
    run_days(project, "c", [1], code=1)
    project.sql("UPDATE runs SET ended_at = '2020-03-01 12:00:00.000000'")
    run_days(project, "c", [2, 3, 4], "--detach")
    run_days(project, "after", [1], "--detach")
    assert site.health_issues()[3:] == [("FAILED", "Run 1 of c for day=2020-03-01")]
    project.cli("stop", 2)
    assert site.health_issues()[3:] == [("UNMET_NEED", "Run 5 of after")]
    assert "Next: chainflow restart 1" in site.page("/", "viewer")
    for path in ("/", "/runs/5"):
        assert buttons(site.page(path))["Restart run 1"] == "/runs/1/restart"


def test_a_run_that_no_rule_led_on_names_the_rules_however_deep(site, project):
    rules = ["TRUE -> START a", "a FAILED -> START b", "b COMPLETED -> END", "OTHERWISE -> END 9"]
    project.chain(f"steps: {{a: {SUCCEEDS}, b: {SUCCEEDS}}}\nrules: {rules}", "inner")
    write_chain(project, "middle", step="{chain: inner}")
    write_chain(project, "outer", step="{chain: middle}")
    project.cli("run", "outer", code=1)
    for run in (1, 3):
        assert "needs a FAILED , but a SUCCEEDED" in words(site.page(f"/runs/{run}"))
    assert 'data-focus="a"' in site.page("/runs/3")
    assert "Rules of inner , in the step s, that have not fired" in words(site.page("/runs/1"))
    assert site.call("/status")["attention"][0]["detail"].startswith("s.s FAILED")


def test_a_nested_stall_names_the_inner_step(site, project):
    write_chain(project, "inner", step="{run: 'true', pause_before: true}")
    write_chain(project, "outer", step="{chain: inner}")
    project.cli("run", "outer", code=3)
    assert "Run 1 of outer s.s PAUSED" in words(site.page("/"))
    assert "It is paused at s.s" in site.page("/runs/1")


def test_failed_steps_past_the_third_are_counted_and_named(site, project):
    steps = {name: {"run": "echo {{ 1 // 0 }}"} for name in "abcde"}
    project.chain(
        json.dumps({"steps": steps, "rules": ["TRUE -> START a, b, c, d, e", "OTHERWISE -> END 1"]})
    )
    assert "2 more steps failed" in project.cli("run", "c", code=1).stderr
    assert "2 more steps failed d , e" in words(site.page("/runs/1"))


def test_a_job_shows_planned_times_and_sums_up_the_firings_of_a_long_outage(site, project):
    write_chain(project, "c", job="schedule: '* * * * *', catch_up: none")
    schedule_at(project, utc_now() - timedelta(days=3))
    project.cli("run", "c_job")
    (job,) = site.call("/jobs")
    assert len(job["missed"]) == 31
    assert re.fullmatch("no scheduler is running; all from .* on were missed", job["missed"][0]["reason"])
    assert "1 has missed firings" in site.page("/")
    planned = site.call("/runs/1")["planned"][:16].replace("T", " ")
    assert re.search(f"Planned .* SUCCEEDED for {planned} CES?T", words(site.page("/jobs/c_job")))


def test_a_deleted_store_is_an_error_and_no_empty_one_is_made(site, project):
    write_chain(project, "c")
    client = site.signed_in()
    assert client.get("/").status_code == client.get("/healthz").status_code == 200
    shutil.move(project.root / ".chainflow", project.root / "moved")
    assert client.get("/healthz").status_code == 503
    assert "state.db is gone" in html.unescape(client.get("/").text)
    site.call("/chains/c/run", {}, status=503)
    assert not (project.root / ".chainflow").exists()
    shutil.move(project.root / "moved", project.root / ".chainflow")
    assert client.get("/healthz").status_code == 200

    for file in project.root.glob(".chainflow/state.db*"):
        file.write_bytes(b"")
    assert client.get("/").status_code == 503
    assert "has lost its tables" in site.call("/status", status=503)["error"]
    site.call("/chains/c/run", {}, status=503)
    assert client.get("/healthz").status_code == 503


def test_needs_plans_and_corrections_blame_the_inner_step(site, project):
    write_chain(project, "inner")
    write_chain(project, "outer", "dates: FREQ=DAILY", step="{chain: inner}")
    write_chain(project, "after", "needs: [outer]")
    run_days(project, "outer", [1])
    run_days(project, "after", [1])
    write_chain(project, "inner", step=FAILS)
    corrected = project.cli("run", "outer", "-p", "day=2020-03-01", "--again", "--downstream", code=1)
    assert "s.s failed: " in corrected.output
    for path in ("/runs/after", "/grid/after/2020-03-01", "/plan"):
        assert "FAILED at s.s" in site.page(path), path


@on_both_stores
def test_a_hopeless_wait_is_found_behind_any_number_of_others(estate, monkeypatch):
    monkeypatch.setattr("chainflow.web.pages.overview.MOST_LIVE_RUNS", 2)
    monkeypatch.setattr("chainflow.api.admin.run_issues._MOST_WAITS_EXPLAINED", 2)
    estate.chain("feed"), estate.chain("patient", "needs: [feed]")
    estate.chain("off", "enabled: false"), estate.chain("stuck", "needs: [off]")
    for day in (1, 2, 3):
        estate.queue("patient", day)
    estate.queue("stuck", 1), estate.queue("stuck", 2)
    site = Site(estate.project)
    assert site.health_issues() == [("UNMET_NEED", "Run 4 of stuck")]
    assert re.search("1 thing needs attention .* UNMET NEED Run 4 of stuck", words(site.page("/")))


def test_a_run_that_is_not_there_is_explained_in_the_askers_terms(site, project):
    write_chain(project, "c", job="trigger: {event: never}")
    site.page("/")
    assert "c_job has not run yet. Start it from the list of jobs" in site.page("/runs/c_job", status=404)
    assert "chainflow run" not in site.page("/runs/1", status=404)
    assert site.call("/runs/c", status=404)["error"].endswith("with: POST /chains/c/run")
    assert "Start it with: chainflow run c_job" in project.cli("show", "c_job", code=2).stderr


def test_advice_to_start_over_has_its_control(site, project):
    project.write("in.csv", "n\n1\n2\n3,too many\n")
    project.one_step({"chunk": {"read": {"csv": "in.csv"}, "write": {"jsonl": "out.jsonl"}, "size": 1}})
    project.cli("run", "c", code=1)
    assert "Start over" not in buttons(site.page("/runs/1"))
    project.write("in.csv", "n\n7\n2\n3\n")
    project.cli("restart", 1, code=1)
    assert "Start the run" in site.page(buttons(site.page("/runs/2"))["Start over"])
