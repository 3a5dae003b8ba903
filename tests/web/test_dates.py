"""The grid, a cell, the graph of needs and the plan."""

import html
import re
from datetime import UTC, datetime, timedelta

import pytest

from chainflow.api.admin import plan_page
from chainflow.api.grid import live_graph, page
from chainflow.drawing.gantt_strips import row_strip, scale_for
from chainflow.drawing.time_scale import GanttRow
from tests.needs.workspaces import DAILY, write_chain
from tests.web.site import MARKUP, Site, buttons, words

WEEK = "from=2020-03-02&to=2020-03-08"


def cells(text):
    return {(c, d): s for c, d, s in re.findall(r'title="(\w+) ([\d-]{10}): (\w+)', text)}


def nodes(text):
    return {name: state for state, name in re.findall(r'state-(\w+)[^>]*data-chain="(\w+)"', text)}


def link(text, label):
    return html.unescape(re.search(rf'href="([^"]*)"[^>]*>{label}<', text)[1])


@pytest.fixture
def trouble(estate):
    """On the 2nd all is done, the 3rd is stale, fx has failed on the 4th, and the 5th is missing."""
    estate.chain("fx", "owner: treasury", job=f"{DAILY}, enabled: false")
    estate.chain("convert", "needs: [fx]")
    estate.chain("report", "needs: [convert]")
    for day in (2, 3):
        for name in ("fx", "convert", "report"):
            estate.run(name, day)
    estate.run("fx", 3, "--again")
    estate.chain("fx", "owner: treasury", job=f"{DAILY}, enabled: false", step="fails")
    assert estate.run("fx", 4, code=1)["run"] == 8
    assert [estate.queue(name, 4) for name in ("convert", "report")] == [9, 10]
    return estate


def test_the_grid_and_the_graph_say_what_the_command_line_says(trouble, site):
    grid = trouble.project.json("grid", "--from", "2020-03-02", "--to", "2020-03-08")
    states = {(row["chain"], cell["date"]): cell["state"] for row in grid["chains"] for cell in row["dates"]}
    assert set(states.values()) == {"done", "stale", "failed", "waiting", "missing"}
    text = site.page(f"/grid?{WEEK}")
    assert cells(text) == states
    assert all(issue["why"] in words(text) for issue in grid["attention"])
    assert link(text, "Later") == "/grid?from=2020-03-09&to=2020-03-15&page=1"
    assert {name for name, _ in cells(site.page(f"/grid?{WEEK}&owner=+Treasury"))} == {"fx"}
    for day in ("2020-03-03", "2020-03-04"):
        text = site.page(f"/needs?date={day}")
        assert nodes(text) == {name: states[name, day] for name in ("fx", "convert", "report")}
        assert f'<a href="/grid/report/{day}"><g' in text


def test_a_cell_leads_to_the_root_cause_and_its_remedy(trouble, site):
    waiting = site.page("/grid/report/2020-03-04")
    assert "report 2020-03-04 is waiting, run 10, because fx 2020-03-04 FAILED at s, run 8" in waiting
    assert "The root cause is at fx 2020-03-04" in words(waiting)
    stale, done = site.page("/grid/report/2020-03-03"), site.page("/grid/fx/2020-03-02")
    assert "which is stale since fx 2020-03-03 was redone as run 7" in stale
    assert "Needed by 1 convert 2020-03-02 ✓ DONE for run 2 , met by run 1" in words(done)
    offered = buttons(waiting) | buttons(stale) | buttons(done) | buttons(site.page("/grid/fx/2020-03-05"))
    assert offered == {
        "Restart run 8": "/runs/8/restart",
        "Redo what is stale": "/runs/7/restart?downstream=on",
        "Correct it": "/chains/fx/run?p.day=2020-03-02&again=on&downstream=on",
        "Waive a need": "/runs/10/waive",
        "Backfill": "/chains/fx/backfill?job=fx_job&from=2020-03-05&to=2020-03-05",
        "Run fx": "/chains/fx/run?p.day=2020-03-05",
    }
    for url in offered.values():
        site.page(url)
    for path in ("/grid/report/2020-03-04", f"/grid?{WEEK}", "/needs?date=2020-03-04", "/plan"):
        assert buttons(site.page(path, "viewer")) == {}
    assert "chainflow restart 8" in site.page("/grid/report/2020-03-04", "viewer")
    assert "Needs 1 fx 2020-03-02 met by run 1 Needed by 1 report 2020-03-02" in words(site.page("/runs/2"))
    assert "Needs fx Needed by report" in words(site.page("/chains/convert"))


@pytest.mark.parametrize("estate", ["sqlite", "postgres"], indirect=True)
def test_a_late_cell_names_what_it_waited_for(estate):
    estate.chain("feed", step="held")
    estate.chain("close", "needs: [feed]\ndeadline: {within: 1h}")
    estate.queue("feed", 2), estate.queue("close", 2)
    estate.tick(), estate.tick(timedelta(hours=2))
    site = Site(estate.project)
    waiting = site.page("/grid/close/2020-03-02")
    assert "The step s of run 1 waits for the event go with key 2020-03-02" in words(waiting)
    assert 'value="2020-03-02"' in site.page(buttons(waiting)["Send the event go"])
    estate.finish(2)
    late = words(site.page("/grid/close/2020-03-02"))
    assert re.search(r"but late It missed its deadline of .* started 2h\w* later", late)
    assert re.search(r"It waited for feed 2020-03-02 , which .* Run 1 succeeded 2h\w* after that", late)


def test_a_cell_has_each_of_its_instances_and_the_worst_first(estate, site):
    estate.chain("sales", params="region: {}")
    estate.run("sales", 2, "-p", "region=eu")
    estate.chain("sales", params="region: {}", step="fails")
    estate.run("sales", 2, "-p", f"region=us{MARKUP}", code=1)
    assert "sales 2020-03-02: failed, the worst of 2 instances" in site.page(f"/grid?{WEEK}")
    text = site.page("/grid/sales/2020-03-02")
    assert re.findall(r"<h2>(It has \w+)", text) == ["It has failed", "It has succeeded"]
    assert buttons(text)["Correct it"].startswith("/chains/sales/run?p.day=2020-03-02&p.region=eu&")
    assert "<img src=x" not in text


def test_many_chains_are_paged_and_the_pages_say_what_is_left_out(estate, site, monkeypatch):
    monkeypatch.setattr(page, "CHAINS_PER_PAGE", 3)
    monkeypatch.setattr(live_graph, "CHAINS_PER_PAGE", 3)
    for n, name in enumerate("abcde"):
        estate.chain(name, f"needs: [{'abcde'[n - 1]}]" if n else "")
    estate.run("a", 2)
    first = site.page("/grid?from=2020-03-02&to=2020-03-02")
    assert "Chains 1 to 3 of 5" in first
    assert [name for name, _ in cells(site.page(link(first, "Next")))] == ["d", "e"]
    amiss = site.page(link(first, "Show the chains with something amiss"))
    assert [name for name, _ in cells(amiss)] == ["b", "c", "d"]
    assert "Left out, with nothing amiss: 1 chain" in amiss
    around = site.page("/needs?chain=C&date=2020-03-02")
    assert (list(nodes(around)), "Left out: 2 needs" in around) == (["b", "c", "d"], True)
    assert list(nodes(site.page("/needs?date=2020-03-02&page=99"))) == ["d", "e"]


def test_the_plan_has_the_figures_of_the_command_line(site, project, monkeypatch):
    write_chain(project, "ingest", job=DAILY, step="{run: 'true', takes: 3h}")
    write_chain(project, "aside", job=DAILY, step="{run: 'true', takes: 1h}")
    head = "needs: [ingest]\ndeadline: {at: '06:00'}"
    write_chain(project, "report", head, "trigger: needs", step="{run: 'true', takes: 30m}")
    text = site.page("/plan?date=2100-01-04")
    assert "1 deadline: 1 on time. Critical path: ingest 2100-01-04 → report 2100-01-04" in words(text)
    assert "takes 05:00 05:30 05:30 06:00 30m" in words(text)
    assert text.count('<a href="/grid/report/2100-01-04"') == 2
    monkeypatch.setattr(plan_page, "RUNS_PER_PAGE", 1)
    late = site.page("/plan?date=2100-01-04&delay=ingest%3D1h&only=late")
    assert all(part in words(late) for part in ("1 late.", "-30m", "Left out: 1 run", "Runs 1 to 1 of 2"))
    assert link(late, "Next") == "/plan?date=2100-01-04&delay=ingest%3D1h&only=late&page=2"


def test_a_run_that_is_weeks_away_does_not_squeeze_the_night():
    now = datetime(2026, 3, 1, tzinfo=UTC)
    starts = now + timedelta(hours=1), now + timedelta(days=30)
    tonight, close = (GanttRow("c", at, at + timedelta(hours=1), None, None, None, "") for at in starts)
    scale = scale_for([tonight, close], now)
    assert float(re.search(r'<rect [^>]*width="([\d.]+)%', row_strip(scale, tonight))[1]) > 90
    assert "later →" in row_strip(scale, close)


def test_a_large_plan_is_shown_again_only_for_a_short_time(site, project, monkeypatch):
    monkeypatch.setattr(plan_page, "LARGE_PLAN", 0)
    write_chain(project, "ingest", job=DAILY)
    project.cli("status")
    assert "PLANNED" in site.page("/plan?date=2100-01-04")
    project.cli("run", "ingest", "-p", "day=2100-01-04")
    assert "SUCCEEDED" not in site.page("/plan?date=2100-01-04")
    monkeypatch.setattr(plan_page, "utc_now", lambda: datetime.now(UTC) + plan_page.KEPT_FOR)
    assert "SUCCEEDED" in site.page("/plan?date=2100-01-04")


def test_a_wrong_choice_keeps_the_form_and_says_why(site, project):
    project.one_step({"run": "true"})
    assert "nothing to draw" in site.page("/needs")
    assert "None of these chains has a business date" in site.page("/grid")
    assert "Nothing is planned within 24 hours" in site.page("/plan")
    for path, why in {
        "/grid?from=soon": "is no date or month",
        "/grid?tag=nobody": "no chain has the tag",
        "/needs?chain=c": "c has no business date",
        "/plan?delay=c": "is like ingest=2h",
        "/plan?only=lat": "late",
        "/runs?state=fialed": "is no state of a run",
    }.items():
        text = site.page(path, status=400)
        assert why in text
        assert 'class="filters"' in text
        # Its refreshes would fail, and it would say that the server is gone.
        assert 'data-refresh=""' in text
    for path in ("/grid/c/2020-03-02", "/grid/nothing/2020-03-02", "/grid/c/soon"):
        site.page(path, status=404)
