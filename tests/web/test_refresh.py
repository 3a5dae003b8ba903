"""Pages keep themselves current in a real browser, and say when they do not."""

import json

import pytest

from tests.browser import shows
from tests.needs.workspaces import write_chain
from tests.project import eventually
from tests.web.live_log import CHATTY, read_while_it_grows
from tests.web.test_agreement import FAILS


@pytest.mark.slow
def test_a_live_log_stands_still_while_it_is_read(project, visit, monkeypatch):
    monkeypatch.setenv("GATES", str(project.root))
    project.chain(CHATTY)
    project.spawn("run", "c")
    page = visit("viewer")
    eventually(lambda: page.goto(page.url.split("runs/")[0] + "runs/1/steps/s").ok)
    read_while_it_grows(page, lambda: project.write("go", ""))


def test_a_page_learns_of_a_restart_and_says_when_a_selection_holds_it(project, visit):
    write_chain(project, "c", job="trigger: {event: never}", step=FAILS)
    project.cli("run", "c_job", code=1)
    page = visit("viewer", "runs/1")
    home, held = page.url.removesuffix("runs/1"), page.locator("#held")
    page.clock.install()
    of_job = page.context.new_page()
    of_job.goto(home + "runs/c_job")
    page.reload()
    write_chain(project, "c", job="trigger: {event: never}")
    project.cli("restart", 1)
    page.clock.fast_forward(5000)
    shows(page.locator("#followed"), "Followed by run 2 ✓SUCCEEDED")
    shows(of_job.locator("h1"), "run 2")

    page.goto(home)
    page.locator("h1").select_text()
    project.chain("steps: {a: {rnu: x}}", "typo")
    eventually(lambda: page.clock.fast_forward(1500) or held.is_visible())
    shows(held, "while text is selected")
    assert "typo" not in page.locator("#overview").inner_text()
    page.clock.fast_forward(61_000)
    shows(page.locator("#overview"), "The chain typo")
    assert held.is_hidden()


def test_the_grid_the_needs_and_the_plan_follow_a_run(estate, visit):
    estate.chain("feed"), estate.chain("report", "needs: [feed]")
    estate.queue("report", 2)
    page = visit("viewer")
    page.clock.install()
    grid, needs, plan = page, page.context.new_page(), page.context.new_page()
    grid.goto(f"{visit.home}grid?from=2020-03-02&to=2020-03-02")
    needs.goto(f"{visit.home}needs?date=2020-03-02")
    plan.goto(f"{visit.home}plan?date=2020-03-02")
    assert grid.get_by_title("feed 2020-03-02: missing").is_visible()
    assert needs.locator(".state-missing[data-chain=feed]").is_visible()
    assert "SUCCEEDED" not in plan.locator("#plan").inner_text()
    plan.get_by_label("Suppose a delay").fill("half typed")

    estate.run("feed", 2)
    page.clock.fast_forward(16_000)
    grid.get_by_title("feed 2020-03-02: done").wait_for()
    needs.locator(".state-done[data-chain=feed]").wait_for()
    shows(plan.locator("#plan"), "SUCCEEDED")
    assert plan.get_by_label("Suppose a delay").input_value() == "half typed"


@pytest.mark.slow
def test_a_large_graph_opens_where_no_rule_led_on(project, visit):
    rules = [f"s{n} {'FAILED' if n == 40 else 'SUCCEEDED'} -> START s{n + 1}" for n in range(59)]
    steps = {f"s{n}": {"run": "true", "skip": True} for n in range(60)}
    project.chain(
        json.dumps({"steps": steps, "rules": ["TRUE -> START s0", *rules, "OTHERWISE -> END 1"]}, indent=1)
    )
    project.cli("run", "c", code=1)
    page = visit("viewer", "runs/1")
    shows(page.locator(".trouble"), "needs s40 FAILED, but s40 SUCCEEDED")
    step, frame = page.locator("[data-step=s40]").bounding_box(), page.locator("#graph").bounding_box()
    assert 0 <= step["x"] - frame["x"] <= frame["width"]
    assert 0 <= step["y"] - frame["y"] <= frame["height"]
