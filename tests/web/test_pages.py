import html
import json
import re
from datetime import UTC, datetime

import pytest

from chainflow.protocols.records import LogEntry
from chainflow.store.database import Store
from chainflow.store.queries import audit_log
from tests.deadlines.histories import record
from tests.needs.workspaces import DAILY, WEEKDAYS, write_chain
from tests.web.site import FAILING, MARKUP, STALLING, words


def test_the_overview_puts_what_needs_attention_first(site, project):
    project.chain(STALLING + "deadline: {within: 1ms}\n", "stuck")
    project.chain(FAILING)
    project.chain("steps: {a: {rnu: x}}", "typo")
    project.cli("run", "c", code=1)
    project.cli("run", "stuck", code=3)
    assert site.health_issues() == [
        ("NO_SCHEDULER", "No scheduler is running"),
        ("CHAIN_STALLED", "Run 2 of stuck"),
        ("MISSED", "The deadline of run 2 of stuck"),
        ("FAILED", "Run 1 of c for day=2026-01-31"),
        ("STALLS", "The chain stuck"),
        ("INVALID", "The chain typo"),
    ]
    text = words(site.page("/"))
    assert (
        text.index("6 things need attention")
        < text.index("load FAILED: exited with code 3")
        < text.index("nightly")
    )
    assert "Did you mean 'run'?" in html.unescape(site.page("/chains/typo"))


def test_a_failure_needs_attention_until_its_own_work_is_done_or_given_up(site, project):
    project.one_step({"shell": "test -e mended"}, "params: {day: {type: int}}")
    project.cli("run", "c", "-p", "day=1", code=1)
    project.cli("run", "c", "-p", "day=2", code=1)
    project.write("mended", "")
    project.cli("run", "c", "-p", "day=3")
    assert [subject for _, subject in site.health_issues()] == [
        "Run 2 of c for day=2",
        "Run 1 of c for day=1",
    ]
    project.cli("restart", 1)
    site.submit("/runs/2/abandon")
    assert "Nothing needs attention" in site.page("/")


def test_a_stall_shows_the_log_the_nearest_rule_first_and_the_ways_out(site, project):
    project.chain(STALLING.replace("  TRUE", "  report SUCCEEDED -> END 7\n  TRUE"))
    project.cli("run", "c", code=3)
    text = words(site.page("/runs/c"))
    assert "load failed with code 3 the disk is full" in text
    assert text.index("but load FAILED with code 3") < text.index("but report is NOT_STARTED")
    assert "Retry load" in text
    for_a_viewer = site.page("/runs/1", "viewer")
    assert "chainflow resume 1" in for_a_viewer
    assert "/runs/1/alter" not in for_a_viewer


def test_a_chain_draws_its_counterexample_and_a_grid_of_its_runs(site, project):
    project.chain(STALLING)
    project.cli("run", "c", code=3)
    project.write("mended", "")
    project.cli("restart", 1)
    page = site.page("/chains/c")
    assert "a run can get stuck" in page
    assert "state-failed on-path" in page
    assert "on-path" not in site.page("/chains/c?finding=0")
    assert re.findall(r'aria-label="load in (run \d: \w+)', page) == ["run 1: FAILED", "run 2: SUCCEEDED"]
    assert "cannot be forecast" in page
    project.chain(FAILING)
    assert "every run ends" in site.page("/chains/c")
    assert "PROVED" in site.page("/chains")


def test_a_chain_tells_why_a_date_would_wait_for_ever(site, project):
    write_chain(project, "fx", job=WEEKDAYS)
    write_chain(project, "report", "needs: [fx]", DAILY)
    page = site.page("/chains/report")
    assert "will wait for ever, because fx does not run on" in page
    assert "2. the job fx_job fires at 18:00" in page
    assert "<code>date: latest</code> or <code>if_unplanned: skip</code>" in page
    assert "With these rules added" not in page


def test_a_chain_with_a_history_has_a_forecast(site, project):
    project.one_step({"run": "true"}, "deadline: {within: 1m}")
    record(project, *({"s": (5 * n, 1000 * n)} for n in range(1, 6)), until=datetime.now(UTC))
    page = site.page("/chains/c")
    assert "c: duration by volume" in page
    assert "The deadline, 1m after the planned time" in page


def test_partitions_counters_and_rejects_are_shown_as_text(site, project):
    for part in "ab":
        project.write(f"{part}.csv", f"n\n1\n{part}{MARKUP},extra\n")
    chunk = {
        "read": {"csv": "{{ partition }}.csv"},
        "write": {"jsonl": "{{ partition }}.jsonl"},
        "skip_limit": 5,
    }
    project.one_step({"partition": {"values": ["a", "b"]}, "chunk": chunk})
    project.cli("run", "c")
    run, whole, part = (site.page(f"/runs/1{path}") for path in ("", "/steps/s", "/steps/s[b]"))
    assert "Rejects 2" in words(run)
    assert "Partitions 2" in words(whole)
    assert re.search("skip 1 .* Rejects 1", words(part))
    assert "b&lt;script&gt;" in part
    assert "<script>doc" not in run + whole + part


@pytest.mark.parametrize("name", ["<img src=x> a/b %2F?#é", pytest.param("..", marks=pytest.mark.slow)])
def test_any_name_stays_text_and_every_link_leads_somewhere(site, project, name):
    chain = {
        "chain": name,
        "description": MARKUP,
        "params": {"p": {"default": MARKUP}},
        "steps": {name: {"run": ["sh", "-c", 'echo "$0"; exit 1', MARKUP]}},
        "rules": [f'TRUE -> START "{name}"', f'"{name}" SUCCEEDED -> END'],
        "jobs": {name: {"schedule": "FREQ=DAILY"}},
    }
    project.cli("run", project.chain(json.dumps(chain)), "--reason", MARKUP, code=3)
    client, waiting, seen = site.signed_in(), ["/"], {"/"}
    while waiting:
        response = client.get(path := waiting.pop())
        assert response.status_code == 200, path
        if response.mimetype == "text/html":
            assert not re.search("<script>doc|<img src=x", response.text), path
            assert "chainflow forecast &lt;" not in response.text, "a command to paste must quote the name"
            links = {html.unescape(link) for link in re.findall(r'href="(/[^"#]*)', response.text)}
            # There is always a day before and a day after.
            links = {link for link in links if not re.search(r"\d{4}-\d\d-\d\d", link)}
            waiting += links - seen
            seen |= links
    assert len(seen) > 20


def test_a_nested_failure_is_found_from_the_outer_run(site, project):
    project.chain(FAILING, "inner")
    project.one_step({"chain": "inner"})
    project.cli("run", "c", code=1)
    assert '<a href="/runs/2/steps/load">s.load</a> failed with code 3' in site.page("/runs/1")
    assert "Part of run 1" in words(site.page("/runs/2"))
    assert "Ways out" not in site.page("/runs/2")
    assert "a part of run 1 , which is where to restart" in words(site.page("/runs/2"))
    outer_step = site.page("/runs/1/steps/s")
    assert 'What failed in it: <a href="/runs/2/steps/load">s.load</a>' in outer_step
    assert 'id="output" data-live hidden' in outer_step
    assert re.search("is the step s of run 1 .*It has ended, so", words(site.page("/runs/2/stop")))


def test_a_job_lists_its_own_runs_and_not_those_inside_them(site, project):
    write_chain(project, "inner")
    write_chain(project, "c", job=DAILY, step="{chain: inner}")
    project.cli("run", "c_job")
    assert re.findall(r'class="id">#(\d+)', site.page("/jobs/c_job")) == ["1"]


def test_a_step_shows_the_end_of_each_attempts_log_and_offers_the_whole(site, project):
    script = "seq 2000; test -e tried || { touch tried; echo first try; exit 1; }"
    project.one_step({"shell": script, "retries": 1, "retry_delay": "0s"})
    project.cli("run", "c")
    latest = site.page("/runs/1/steps/s")
    assert "\n2000</pre>" in latest
    assert "\n1000\n" not in latest
    assert "2000\nfirst try" in site.page("/runs/1/steps/s?attempt=1")
    assert site.page("/runs/1/steps/s/log").count("\n1000\n") == 2


def test_a_job_has_its_schedule_in_words_and_its_coming_and_missed_firings(site, project):
    project.chain(FAILING + "  on_arrival: {trigger: {event: arrived}}\n")
    site.page("/jobs")
    planned = datetime(2026, 1, 31, 1, tzinfo=UTC)
    with Store.open(project.folder.store) as store, store.write() as tx:
        missed = LogEntry(
            at=planned, operation="SKIPPED", job_name="nightly", planned_at=planned, info="it overlapped"
        )
        audit_log.write(tx, [missed])
    text = words(site.page("/jobs/nightly"))
    assert "Fires At 02:00 every day" in text
    assert "2026-01-31 02:00:00 CET it overlapped" in text
    assert len(re.findall(r"\w{3} \d{4}-\d\d-\d\d 0[23]:00:00 CES?T in ", text)) == 8
    assert "on each event arrived" in site.page("/jobs")
    assert "Its trigger decides" in site.page("/jobs/on_arrival")


def test_a_mistaken_address_is_explained(site, project):
    project.chain(FAILING)
    project.cli("run", "c", code=1)
    for path, status, message in [
        ("/runs/9", 404, "there is no run 9"),
        (f"/runs/{10**30}/stop", 404, "there is no run"),
        ("/runs/1/steps/laod", 404, "Did you mean 'load'?"),
        ("/runs/1/steps/load?attempt=2", 404, "load has no attempt 2"),
        ("/jobs/nigthly", 404, "Did you mean 'nightly'?"),
        ("/runs?before=soon", 400, "'before' is a whole number"),
    ]:
        assert message in html.unescape(site.page(path, status=status))


def test_every_page_survives_broken_settings(site, project):
    project.chain(FAILING)
    project.cli("run", "c", code=1)
    project.write("chainflow.yaml", "timezone: Mars/Olympus")
    for path in ("/runs/1", "/runs/1/steps/load", "/chains", "/jobs", "/jobs/nightly"):
        site.page(path)
    for path, status in (("/", 200), ("/chains/c", 200), ("/runs/1/restart", 409), ("/plan", 409)):
        assert "Mars/Olympus" in site.page(path, status=status)
