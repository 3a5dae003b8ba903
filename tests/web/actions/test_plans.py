"""A plan says all that the start will, in the words of whoever asks."""

import pytest

from tests.web.actions.open_form import OpenForm
from tests.web.site import FAILING, STALLING

pytestmark = pytest.mark.usefixtures("undriven")
ROWS = """
steps:
  load:
    chunk: {read: {csv: in.csv}, write: {table: t, connection: db}}
rules: ['TRUE -> START load', 'load COMPLETED -> END load.ERROR_CODE']
"""


def test_rows_that_would_be_doubled_are_in_every_plan(site, project):
    project.write("chainflow.yaml", "connections: {db: 'sqlite:///db.sqlite'}")
    project.sql("CREATE TABLE t (n)", "db.sqlite")
    project.write("in.csv", "n\n1\n2\n3\n")
    project.chain(ROWS)
    project.cli("run", "c")
    (warning,) = site.call("/runs/1/restart", {"again": True, "plan": True})["warnings"]
    assert "3 rows from before will be in t twice" in warning
    assert warning in OpenForm(site, "/runs/1/restart?again=on").words
    assert project.json("restart", 1, "--again", "--plan")["warnings"] == [warning]
    assert site.call("/runs/1/restart", {"again": True}, status=201)["warnings"] == [warning]


@pytest.mark.parametrize(
    ("chain", "code", "expected"),
    [(STALLING, 3, ["may stall", "is unfinished"]), (FAILING + "serial: true", 1, ["would wait"])],
)
def test_a_plan_has_the_warnings_of_its_start(site, project, chain, code, expected):
    project.chain(chain)
    project.cli("run", "c", code=code)
    asked = {"params": {"day": "2026-02-01"}}
    planned = site.call("/chains/c/run", asked | {"plan": True})["warnings"]
    printed = project.cli("run", "c", "-p", "day=2026-02-01", "--plan").stderr
    page = OpenForm(site, "/chains/c/run?p.day=2026-02-01").words
    for text, warning in zip(expected, planned, strict=True):
        assert all(text in each for each in (warning, printed, page))
    assert "chainflow restart 1" in printed
    assert "POST /runs/1/restart" in planned[-1]
    assert "press “Restart” on the page of run 1" in page
    started = site.call("/chains/c/run", asked, status=201)["warnings"]
    assert started == [each.replace("the run would wait", "run 2 waits") for each in planned]


def test_a_nested_once_step_behind_a_redone_step_can_be_decided_on(site, project):
    project.chain(
        """
        steps: {pay: {shell: "echo paid >> paid", once: true}}
        rules: ['TRUE -> START pay', 'pay COMPLETED -> END pay.ERROR_CODE']
        """,
        "inner",
    )
    project.chain("""
        steps: {first: {run: "true", skip: true}, inner: {chain: inner}}
        rules: ['TRUE -> START first', 'first SUCCEEDED -> START inner', 'inner SUCCEEDED -> END', 'OTHERWISE -> END 1']
    """)
    project.cli("run", "c")
    asked = {"again": "on", "step.first": "from"}
    form = OpenForm(site, "/runs/1/restart?again=on&step.first=from")
    assert 'name="step.inner.pay"' in form.html
    assert "to execute it, choose “redo, though marked once” for inner.pay" in form.words
    (refusal,) = site.call("/runs/1/restart", {"again": True, "from_steps": ["first"], "plan": True})[
        "refusals"
    ]
    assert (
        'add "assume": {"inner.pay": "SUCCEEDED"} (or "FAILED"); to execute it, add "redo": ["inner.pay"]'
        in refusal
    )

    asked["step.inner.pay"] = "redo"
    form.send(asked, 200)
    assert '<option value="redo" selected>' in form.html
    assert "--" not in form.words
    form.send(asked)
    project.cli("resume", "c")
    assert project.read("paid").split() == ["paid", "paid"]
