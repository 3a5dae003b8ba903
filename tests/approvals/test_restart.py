"""What a restart keeps of an approval."""

import pytest

from chainflow.protocols.errors import Forbidden

NAMED = "properties: [{never_start: pay, unless: check SUCCEEDED}]\nsteps:"


def stopped_at(office, step):
    (office.project.root / step).unlink()
    office.start()
    office.approve("first", "second")
    office.until(lambda: office.step(step).state == "RUNNING")
    office.stop()
    office.project.write(step, "")


def asks_anew(office, *arguments, **options):
    office.restart(*arguments, **options)
    office.until(lambda: "waits for" in office.step("check", 2).note)
    return office.view(run=2)


def test_the_same_text_and_files_pass_again_without_asking(office):
    stopped_at(office, "pay")
    assert "its approvals stand if" in office.cli("oncall", "restart", 1, "--plan")
    office.cli("oncall", "restart", 1, "--detach")
    assert office.ends(2) == 0
    assert office.step("check", 2).output["approved_by"] == ["first", "second"]


@pytest.mark.parametrize(
    ("arguments", "edit", "why"),
    [
        ([], ("sepa.xml", "other", "sepa.xml"), "sepa.xml has changed"),
        pytest.param(["-p", "amount=999"], None, "the text has changed", marks=pytest.mark.slow),
        ([], ("count: 2", "count: 1"), "the step's 'by', 'count' or 'files' has changed"),
        pytest.param(["--again"], None, None, marks=pytest.mark.slow),
    ],
)
def test_anything_else_asks_anew(office, arguments, edit, why):
    stopped_at(office, "pay")
    if edit:
        office.edit(*edit)
    assert asks_anew(office, *arguments).approved_by == []
    assert [void for _, _, void in office.decisions()] == [why, why]
    assert office.executions("pay") == 1


def test_whoever_restarts_loses_their_approval_and_their_say(office):
    stopped_at(office, "pay")
    assert asks_anew(office, account="first").approved_by == ["second"]
    for name in ("first", "maker"):
        with pytest.raises(Forbidden, match="has started or restarted"):
            office.approve(name, run=2)
    office.approve("third", run=2)
    assert office.ends(2) == 0


def test_nothing_overtakes_an_approval_that_asks_anew_and_nothing_is_done_twice(office, project):
    stopped_at(office, "report")
    project.write("sepa.xml", "other")
    asks_anew(office)
    office.reject("first", run=2)
    assert (office.ends(2), office.executions("report")) == (125, 1)
    office.restart(run=3)
    office.approve("first", "second", run=3)
    assert (office.ends(3), office.executions("pay"), office.executions("report")) == (0, 1, 2)


def test_once_the_step_that_it_is_for_is_done_its_files_may_go(office, project):
    office.edit("steps:", NAMED)
    stopped_at(office, "report")
    (project.root / "sepa.xml").unlink()
    office.cli("oncall", "restart", 1, "--detach")
    assert (office.ends(2), office.executions("check")) == (0, 1)


def test_a_finished_step_that_an_edit_makes_an_approval_has_not_passed(office, project):
    approval = project.read("chains/c.yaml").replace("steps:", NAMED)
    office.edit("{approve: {by: finance, count: 2, show:", "{skip: true, shell: x, env: {a:")
    office.edit(", files: [sepa.xml]", "")
    (project.root / "report").unlink()
    office.start(step="report")
    office.stop()
    project.chain(approval)
    assert asks_anew(office).missing == 2
    assert office.step("report", 2).state == "NOT_STARTED"


def test_a_nested_approval_is_checked_again_for_what_follows_in_its_parent(office, project):
    ask = "steps: {check: {approve: {by: finance, count: 2, files: sepa.xml}}}"
    project.chain(f"{ask}\nrules: ['TRUE -> START check', 'check COMPLETED -> END check.ERROR_CODE']", "ask")
    line = next(line for line in project.read("chains/c.yaml").splitlines() if "approve" in line)
    office.edit(line, "  check: {chain: ask, retries: 2, retry_delay: 0s}")
    (project.root / "pay").unlink()
    office.start(run=2)
    with pytest.raises(Forbidden, match="has started"):
        office.approve("maker", run=2)
    office.approve("first", "second", step="check.check")
    office.until(lambda: office.step("pay").state == "RUNNING")
    office.stop()
    project.write("sepa.xml", "other")
    office.restart(run=4, account="third")
    with pytest.raises(Forbidden, match="has started"):
        office.approve("third", run=4)
    office.reject("first", run=4)
    assert (office.ends(3), office.executions("pay")) == (125, 1)
    assert project.sql("SELECT count(*) FROM runs") == [(4,)]
