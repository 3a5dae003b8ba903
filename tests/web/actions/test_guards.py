"""An action is refused once what it showed has changed, and only then."""

import pytest

from chainflow.api.runs import start
from tests.project import GATE, eventually, states
from tests.web.actions.open_form import RETRY, OpenForm
from tests.web.site import FAILING

pytestmark = pytest.mark.usefixtures("undriven")
CHANGED = "has changed since you saw it"
TWO_FAIL = """
steps:
  a: {shell: "echo a >> executed; test -e mended"}
  b: {shell: "echo b >> executed; test -e mended", once: true}
  last: {run: "true", skip: true, pause_before: true}
rules: ["TRUE -> START a, b, last", "a SUCCEEDED AND b SUCCEEDED AND last SUCCEEDED -> END"]
"""


@pytest.mark.parametrize("is_mended", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_step_that_another_has_retried_is_not_retried_again(site, project, is_mended):
    project.chain(TWO_FAIL)
    project.cli("run", "c", code=3)
    first, second, other = (OpenForm(site, "/runs/1/alter") for _ in range(3))
    if is_mended:
        project.write("mended", "")
    retry_b = RETRY | {"step": "b", "redo": "on"}
    first.send(retry_b)
    start.adopt_run(*_driving(project))
    assert f"the step b {CHANGED}" in second.send(retry_b, 409)
    assert "Last acted on by web:operator" in second.words
    # Nothing has happened to a, and the pause of another step neither stops it nor is lifted.
    other.send(RETRY | {"step": "a"})
    start.adopt_run(*_driving(project))
    assert sorted(project.read("executed").split()) == ["a", "a", "b", "b"]
    assert states(site.call("/runs/1"))["last"] == "PAUSED"


def _driving(project):
    return start.Context(project.folder), 1, start.ExecutionOptions(warn=print)


def test_the_driver_checks_a_guard_and_a_key_and_lets_other_steps_move(site, project):
    project.chain(f"""
        steps:
          bad: {{shell: "echo bad >> executed; false", once: true}}
          early: {{shell: "until [ -e early ]; do sleep 0.02; done"}}
          s: {{shell: '{GATE}'}}
        rules: ["TRUE -> START bad, early", "early SUCCEEDED -> START s", "s SUCCEEDED -> END"]
    """)
    project.spawn("run", "c")
    eventually(lambda: project.read("executed") and states(site.call("/runs/1"))["bad"] == "FAILED")
    first, second = OpenForm(site, "/runs/1/alter"), OpenForm(site, "/runs/1/alter")
    old_stop, retry = OpenForm(site, "/runs/1/stop"), RETRY | {"step": "bad", "redo": "on"}
    assert "If you mean that, tick “Even if it is marked once”" in first.send(RETRY | {"step": "bad"}, 409)
    first.send(retry)
    eventually(
        lambda: len(project.read("executed").split()) == 2 and states(site.call("/runs/1"))["bad"] == "FAILED"
    )
    assert "nothing was done twice" in first.send(retry)
    assert CHANGED in second.send(retry, 409)
    assert f"run 1 {CHANGED}" in old_stop.send(status=409)

    project.write("early", "")
    project.pid_of("s")
    assert "Told run 1 to stop" in old_stop.send()
    assert project.read("executed").split() == ["bad", "bad"]


def test_stale_forms_neither_close_nor_repeat_a_restart(site, project):
    project.chain(FAILING)
    project.cli("run", "c", code=1)
    abandon, restart = OpenForm(site, "/runs/1/abandon"), OpenForm(site, "/runs/1/restart")
    project.cli("restart", 1, code=1)
    assert CHANGED in restart.send(status=409)
    assert "has been followed by run 2" in abandon.send(status=409)
    assert site.call("/runs/2")["instance_outcome"] is None
    assert "Abandoned" in abandon.send()


def test_a_resumption_lifts_no_pause_that_it_did_not_show(site, project):
    project.chain(TWO_FAIL)
    project.cli("run", "c", code=3)
    guard = site.call("/runs/1/resume", {"plan": True})["guard"]
    project.sql("UPDATE run_steps SET state = 'PAUSED' WHERE name = 'a'")
    assert "what is paused in run 1" in site.call("/runs/1/resume", {"guard": guard}, status=409)["error"]
    site.call("/runs/1/resume", {"guard": site.call("/runs/1/resume", {"plan": True})["guard"]})


@pytest.mark.parametrize("path", ["/jobs/nightly", "/chains/c"])
def test_a_switch_is_refused_even_if_it_was_switched_back(site, project, path):
    project.chain(FAILING)
    site.call(f"{path}/disable", {})
    enable = OpenForm(site, f"{path}/enable")
    guard = site.call(f"{path}/enable", {"plan": True})["guard"]
    site.call(f"{path}/enable", {"guard": guard})
    site.call(f"{path}/disable", {"reason": "for another reason"})
    assert CHANGED in site.call(f"{path}/enable", {"guard": guard}, status=409)["error"]
    assert CHANGED in enable.send(status=409)
    assert "is enabled" in enable.send()


def test_a_start_is_checked_by_the_transaction_that_opens_it(site, project, monkeypatch):
    project.chain(FAILING)
    project.cli("run", "c", code=1)
    guard = site.call("/runs/1/restart", {"plan": True})["guard"]

    def at_the_last_moment(*_):
        monkeypatch.setattr(start, "check_files_unchanged", lambda *_: None)
        project.cli("restart", 1, code=1)

    monkeypatch.setattr(start, "check_files_unchanged", at_the_last_moment)
    assert CHANGED in site.call("/runs/1/restart", {"guard": guard}, status=409)["error"]
    assert len(site.call("/runs")) == 2


def test_a_file_that_comes_after_the_plan_refuses_the_restart(site, project):
    project.one_step({"shell": "false", "partition": {"files": "in/*"}})
    project.write("in/a", "1")
    project.cli("run", "c", code=1)
    form = OpenForm(site, "/runs/1/restart")
    project.write("in/b", "1")
    assert "come or changed since: in/b. To redo every part from today's files, tick “Redo it”" in form.send(
        status=409
    )
    form.send()


def test_a_form_without_its_guard_does_nothing(site, project):
    project.chain(FAILING)
    form = OpenForm(site, "/chains/c/disable")
    del form.hidden["confirm"]
    assert CHANGED in form.send(status=409)


@pytest.mark.slow
def test_a_nested_step_is_guarded_from_either_page(site, project):
    project.chain(TWO_FAIL, "inner")
    project.one_step({"chain": "inner"})
    project.cli("run", "c", code=3)
    outer, inner = OpenForm(site, "/runs/1/alter"), OpenForm(site, "/runs/2/alter")
    assert "Run 1 is resumed" in inner.send(RETRY | {"step": "a"})
    start.adopt_run(*_driving(project))
    assert CHANGED in outer.send(RETRY | {"step": "s.a"}, 409)
    outer.send(RETRY | {"step": "s.a", "lift_pauses": "on"})
    nested = start.adopt_run(*_driving(project)).nested["s"]
    assert project.read("executed").split().count("a") == 3
    assert [step.state for step in nested.steps] == ["FAILED", "FAILED", "SUCCEEDED"]
