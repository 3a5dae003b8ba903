"""What was approved is what the guarded step gets, however long it has been held up."""

import pytest

from tests.approvals.test_restart import asks_anew


def paused_at_pay(office, **where):
    office.edit("pay: {", "pay: {pause_before: true, ")
    office.start(**where)
    office.approve("first", "second", **where)
    office.until(lambda: office.step("pay").state == "PAUSED")


def test_a_file_that_changes_while_the_payment_is_paused_is_not_paid(office, project):
    paused_at_pay(office)
    project.write("sepa.xml", "what another run has written")
    office.cli("oncall", "resume", 1, "--detach")
    assert (office.ends(), office.executions("pay")) == (1, 0)
    assert "sepa.xml has changed since the approval at check" in office.step("pay").error
    assert asks_anew(office).missing == 2


@pytest.mark.slow
def test_nor_is_one_that_a_nested_chain_has_asked_about(office, project):
    ask = "steps: {check: {approve: {by: finance, count: 2, files: sepa.xml}}}"
    project.chain(f"{ask}\nrules: ['TRUE -> START check', 'check COMPLETED -> END check.ERROR_CODE']", "ask")
    office.edit(
        next(s for s in project.read("chains/c.yaml").splitlines() if "approve" in s), "  check: {chain: ask}"
    )
    paused_at_pay(office, run=2)
    project.write("sepa.xml", "other")
    office.cli("oncall", "resume", 1, "--detach")
    assert (office.ends(), office.executions("pay")) == (1, 0)


@pytest.mark.slow
def test_nor_by_a_step_that_is_nested_in_the_payment(office, project):
    send = "steps: {s: {wait: {file: pay}, pause_before: true}}"
    project.chain(f"{send}\nrules: ['TRUE -> START s', 's COMPLETED -> END s.ERROR_CODE']", "send")
    office.edit("{wait: {file: pay, poll: 0.01s}, timeout: 1h}", "{chain: send}")
    office.start()
    office.approve("first", "second")
    office.until(lambda: office.step("pay").state == "STALLED")
    project.write("sepa.xml", "other")
    office.cli("oncall", "resume", 1, "--detach")
    assert (office.ends(2), office.executions("s")) == (126, 0)


def test_nor_is_another_text(office):
    office.edit("{{ amount }}", "{{ steps.total.state }}")
    paused_at_pay(office)
    office.cli("oncall", "alter", 1, "total", "--state", "FAILED")
    office.cli("oncall", "resume", 1, "--detach")
    assert (office.ends(), office.executions("pay")) == (1, 0)
    assert "the text has changed" in office.step("pay").error


def test_an_earlier_step_runs_again_only_together_with_the_approval(office, project):
    paused_at_pay(office)
    assert "set both" in office.cli("third", "alter", 1, "total", "--state", "NOT_STARTED", code=4)
    office.cli("third", "alter", 1, "total", "check", "--state", "NOT_STARTED")
    project.write("sepa.xml", "other")
    office.cli("oncall", "resume", 1, "--detach")
    office.until(lambda: office.step("check").state == "RUNNING")
    assert (office.view().missing, office.executions("pay")) == (2, 0)
    assert "has started or restarted" in office.view("third").tally.bar_to(office.context("third").person, {})


def test_and_not_while_the_approval_waits(office, project):
    office.start()
    office.go_home()
    project.sql("UPDATE runs SET driver_id = NULL")
    assert "while check is RUNNING" in office.cli(
        "third", "alter", 1, "total", "--state", "NOT_STARTED", code=4
    )
