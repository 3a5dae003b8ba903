"""The real server in a real headless Chromium."""

import json
import re
from itertools import combinations
from pathlib import Path

import pytest

from tests.browser import press, shows
from tests.needs.workspaces import write_chain
from tests.project import GATE
from tests.web.actions.browsing import press_and_lose_the_answer
from tests.web.site import FAILING, MARKUP, STALLING
from tests.web.test_agreement import FAILS
from tests.web.troubled import build_trouble


@pytest.mark.slow
def test_from_a_stalled_run_to_its_repair_and_success(project, visit):
    project.chain(
        STALLING.replace('"echo report >> executed"', json.dumps(f"{GATE}; echo report >> executed"))
    )
    project.cli("run", "c", code=3)
    page = visit("operator")
    shows(page.get_by_label("Needs attention"), "load FAILED")
    press(page, "Run 1 of c")
    shows(page.locator(".trouble"), "the disk is full")
    shows(page.locator(".trouble"), "needs load SUCCEEDED, but load FAILED with code 3")

    project.write("mended", "")
    press(page, "Retry load")
    page.get_by_label("Reason").fill("made room")
    press(page, "Alter the step")
    shows(page.get_by_role("status"), "No scheduler is running, so it got a process of its own")

    # From here on the page is not loaded again: it follows the run by itself.
    shows(page.locator("[data-step=report]"), "RUNNING")
    project.write("go", "")
    shows(page.locator("#state"), "SUCCEEDED")
    shows(page.locator("[data-step=report]"), "SUCCEEDED")
    shows(
        page.locator("#audit"), re.compile(r"web:operator\s*ALTER\s*load\s*FAILED -> NOT_STARTED; made room")
    )
    assert project.read("executed").split() == ["extract", "load", "load", "report"]


@pytest.mark.slow
def test_a_form_lives_after_a_cancelled_load_and_acts_once(project, visit):
    project.one_step({"wait": {"event": "go"}})
    page = visit("operator", "events/send")
    page.get_by_label("Name", exact=True).fill("go")
    press_and_lose_the_answer(page, "Send the event")
    press(page, "Send the event")
    shows(page.locator("main"), "nothing was done twice")
    assert len(project.json("view", "events")) == 1


def test_a_run_is_found_and_repaired_with_no_javascript(project, visit):
    write_chain(project, "c", "owner: finance", step=FAILS)
    project.cli("run", "c", code=1)
    page = visit("operator", "runs", java_script_enabled=False)
    page.get_by_label("Owner").select_option("finance")
    page.get_by_label("State").select_option("FAILED")
    press(page, "Filter")
    page.wait_for_url("**state=FAILED*")
    press(page, "#1 c")
    assert page.locator("[data-step=s]").is_visible()
    press(page, "Restart")
    page.get_by_label("Instead, for s").select_option("assume it succeeded")
    # No script has taken this button away, so it is the server that must not start another plan than it showed.
    press(page, "Restart the run")
    shows(page.locator("main"), "Nothing has started yet")
    press(page, "Restart the run")
    shows(page.locator("h1"), "run 2")


def test_a_viewer_cannot_act(project, visit):
    project.chain(STALLING)
    project.cli("run", "c", code=3)
    page = visit("viewer", "runs/1")
    shows(page.locator(".trouble"), "An operator can")
    assert page.locator("main .button").all_inner_texts() == ["Save report"]
    # The one form that a viewer has is pointed at an action, with its valid secret.
    page.locator("form.who").evaluate("form => form.action = '/runs/1/stop'")
    press(page, "Sign out")
    shows(page.locator("main"), "can look, but not act")
    assert project.json("show", 1)["state"] == "CHAIN_STALLED"


def test_a_log_is_followed_and_its_markup_is_only_text(project, visit):
    project.one_step({"shell": f'echo "$TEXT"; {GATE}; seq 200; echo "later $TEXT"', "env": {"TEXT": MARKUP}})
    project.spawn("run", "c")
    project.pid_of("s")
    page = visit("viewer", "runs/1/steps/s")
    log = page.locator("#log")
    shows(log, MARKUP)
    project.write("go", "")
    shows(log, f"later {MARKUP}")
    assert page.locator("main script, main img").count() == 0
    assert page.title().startswith("s in run 1")
    assert log.evaluate("log => log.scrollTop > 0 && log.scrollHeight - log.scrollTop - log.clientHeight < 2")


@pytest.mark.slow
def test_a_changed_restart_is_planned_again_and_a_lost_server_is_noticed(project, visit):
    project.chain(FAILING)
    project.cli("run", "c", code=1)
    page = visit("operator", "runs/1")
    press(page, "Restart")
    page.wait_for_url("**/restart")
    page.get_by_label("Instead, for load").select_option("assume it succeeded")
    assert page.get_by_role("button", name="Restart the run").count() == 0
    press(page, "Update the plan")
    shows(page.locator("#plan"), "ASSUMED")
    press(page, "Restart the run")
    shows(page.locator("#state"), "SUCCEEDED")
    press(page, "Overview")
    shows(page.locator("h1"), "attention")
    visit.stop_server()
    shows(page.get_by_role("alert"), "out of date")


def test_200_steps_stay_readable(project, visit):
    steps = {f"step_{n}": {"run": "false", "skip": n != 150} for n in range(200)}
    rules = [
        f"step_{n - 20} SUCCEEDED -> START step_{n}" if n >= 20 else f"TRUE -> START step_{n}"
        for n in range(200)
    ]
    jobs = {"nightly": {"schedule": "FREQ=DAILY"}}
    project.chain(
        json.dumps({"steps": steps, "rules": [*rules, "OTHERWISE -> END 1"], "jobs": jobs}, indent=1)
    )
    project.cli("run", "nightly", code=1)
    page = visit("operator", "runs/1")

    def is_in_view(step):
        inner, outer = (
            page.locator(f"[data-step={step}]").bounding_box(),
            page.locator("#graph").bounding_box(),
        )
        return all(
            0 <= inner[at] - outer[at] <= outer[size] - inner[size]
            for at, size in [("x", "width"), ("y", "height")]
        )

    boxes = page.locator("[data-step] rect").evaluate_all(
        "all => all.map(each => each.getBoundingClientRect().toJSON())"
    )
    assert len(boxes) == 200
    assert min(box["height"] for box in boxes) >= 35
    for a, b in combinations(boxes, 2):
        assert (
            a["right"] <= b["left"]
            or b["right"] <= a["left"]
            or a["bottom"] <= b["top"]
            or b["bottom"] <= a["top"]
        )
    assert (is_in_view("step_150"), is_in_view("step_19")) == (True, False)
    page.get_by_label("Find a step").fill("STEP_19")
    assert is_in_view("step_19")


@pytest.mark.parametrize(
    ("pages", "widths"),
    [
        pytest.param(r"chains$|chains/orders|grid$|needs|plan", [390], id="lists and charts on a phone"),
        pytest.param("", [1280, 390], id="every page", marks=pytest.mark.slow),
    ],
)
def test_nothing_overflows_or_overlaps_and_labels_can_be_read(project, visit, pages, widths):
    paths, page = build_trouble(project), visit("operator", "chains")
    home, find_faults = (
        page.url.removesuffix("chains"),
        Path(__file__).with_name("layout_faults.js").read_text(),
    )
    faults = {}
    for path in filter(re.compile(pages).match, paths):
        assert page.goto(home + path).ok, path
        for width in widths:
            page.set_viewport_size({"width": width, "height": 800})
            faults[path, width] = page.evaluate(find_faults)
    assert {where: found for where, found in faults.items() if found} == {}

    # The check can fail: a chart for a wide screen is too small here.
    page.goto(home + "chains/orders")
    page.locator(".growth-chart").first.evaluate("chart => chart.style.display = 'block'")
    assert any("px high" in fault for fault in page.evaluate(find_faults))

    page.goto(home + "grid")
    page.get_by_title(re.compile("^fx_rates .*: failed")).focus()
    for key in ("ArrowDown", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    shows(page.locator("#state"), "STALE")
    press(page, "Redo what is stale")
    shows(page.locator("h1"), "fx_rates")
