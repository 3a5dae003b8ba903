"""Nothing passes an approval in its people's stead."""

import pytest

import chainflow
from chainflow.definitions.approval_guards import ApprovalGuards
from chainflow.protocols.errors import Forbidden
from tests.engine.bench import chain_of

OUTER = (
    "steps: {inner: {chain: c}}\nrules: ['TRUE -> START inner', 'inner COMPLETED -> END inner.ERROR_CODE']"
)
DATED = "params: {day: {type: date, default: '{{ planned.date() }}'}, "


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ("c --assume check=SUCCEEDED", "check is an approval"),
        ("c --assume CHECK=FAILED:124", "check is an approval"),
        ("c --start-at pay", "must wait for the approval at check"),
        ("c --start-at report", "must wait for the approval at check"),
        ("outer --assume inner=SUCCEEDED", "inner holds an approval"),
        ("outer --assume inner.check=SUCCEEDED", "check is an approval"),
    ],
)
def test_no_start_goes_round_it(office, project, arguments, why):
    project.chain(OUTER, "outer")
    assert why in office.cli("oncall", "run", *arguments.split(), code=4)
    assert project.sql("SELECT count(*) FROM runs") == [(0,)]


def test_nor_does_one_from_python(office):
    office.start()
    office.stop()
    with pytest.raises(chainflow.Refused, match="is an approval"):
        chainflow.restart(1, assume={"check": "SUCCEEDED"})


def test_no_alteration_restart_or_event_goes_round_it(office, project):
    office.edit("OTHERWISE -> END 1", "")
    office.start()
    office.cli("oncall", "event", "check")
    office.cli("oncall", "event", "approved")
    office.pass_time(days=3)
    assert office.ends() == 124
    office.go_home()
    for arguments in ("--assume check=SUCCEEDED", "--again --start-at pay"):
        office.cli("oncall", "run", "c", *arguments.split(), code=4)
    office.cli("oncall", "restart", 1, "--from", "pay", "--assume", "pay=SUCCEEDED", code=2)
    office.cli("oncall", "restart", 1, "--from", "report", "--assume", "pay=SUCCEEDED", "--detach")
    for arguments, why in [
        ("check --state SUCCEEDED", "check is an approval"),
        ("check --skip", "check is an approval"),
        ("pay --state SUCCEEDED", "must wait for the approval"),
    ]:
        assert why in office.cli("oncall", "alter", 2, *arguments.split(), code=4)
    office.cli("oncall", "alter", 2, "pay", "--state", "RUNNING", code=2)
    office.until(lambda: office.step("check", 2).state == "RUNNING")
    assert office.step("pay", 2).state == office.step("report", 2).state == "NOT_STARTED"


def test_start_at_does_not_pass_over_it(office):
    office.edit("total SUCCEEDED -> START check", "TRUE -> START check")
    office.cli("oncall", "run", "c", "--start-at", "total", code=3)
    assert (office.step("check").state, office.step("check").result) == ("PAUSED", None)
    office.cli("oncall", "resume", 1, "--detach")
    office.until(lambda: office.step("check").state == "RUNNING")


def test_a_property_holds_of_real_runs_even_where_the_rules_break_it(office):
    office.edit("steps:", "properties: [{never_start: pay, unless: check SUCCEEDED}]\nsteps:")
    office.edit("TRUE -> START total", "TRUE -> START total, pay")
    office.start()
    assert "the approval at check has not passed" in office.step("pay").error
    assert office.executions("pay") == 0


def test_it_cannot_be_skipped_in_any_file(office, project):
    project.chain(OUTER.replace("chain: c", "chain: c, skip: true"), "outer")
    assert "holds an approval" in office.cli("oncall", "run", "outer", code=2)
    office.edit("timeout: 2d", "skip: true")
    assert "Only people can pass" in office.cli("oncall", "run", "c", code=2)
    office.edit("people:", "programs: {ask: {approve: {by: finance}}}\npeople:", "chainflow.yaml")
    project.chain("steps: {s: {program: ask, skip: true}}\nrules: ['TRUE -> START s']", "shared")
    assert "Only people can pass" in office.cli("oncall", "run", "shared", code=2)
    office.edit(", skip: true", "")
    office.edit("steps:", "defaults: {step: {skip: true}}\nsteps:")
    office.start()
    assert office.step("total").note == "skipped"


def test_a_need_of_it_cannot_be_waived_and_whoever_backfills_cannot_decide(office, project):
    office.edit("params: {", DATED)
    office.edit("steps:", "jobs: {daily: {schedule: '@daily', enabled: false}}\nsteps:")
    after = "needs: [c]\nsteps: {s: {run: 'true'}}\nrules: ['TRUE -> START s', 's COMPLETED -> END']"
    project.chain(f"{DATED}}}\n{after}", "after")
    waiver = ("--waive", "c", "--reason", "in a hurry")
    assert "cannot be waived" in office.cli("oncall", "run", "after", *waiver, code=4)
    assert "--waive" not in office.cli("oncall", "run", "after", code=4)
    office.cli("oncall", "run", "after", "--detach")
    assert "--waive" not in project.cli("show", 1).output
    assert "cannot be waived" in office.cli("oncall", "alter", 1, *waiver, code=4)
    office.cli(
        "first", "backfill", "daily", "--from", "2026-01-05", "--to", "2026-01-05", "--upstream", "--detach"
    )
    office.until(lambda: office.step("check", 2).state == "RUNNING")
    with pytest.raises(Forbidden, match="has started"):
        office.approve("first", run=2)


def test_a_fallback_stops_it_and_does_not_pass_it(office, project):
    project.chain(
        "steps: {s: {wait: {file: total}}}\nrules: ['TRUE -> START s', 's COMPLETED -> END']", "spare"
    )
    office.edit("steps:", "deadline: {within: 1h, alerts: [{start: spare, stop: true}]}\nsteps:")
    office.start()
    office.pass_time(hours=2)
    assert office.ends(2) == 0
    assert (office.step("check").state, office.executions("pay")) == ("STOPPED", 0)


@pytest.mark.parametrize(
    ("condition", "passed", "is_held"),
    [
        ("a SUCCEEDED", "", True),
        ("a SUCCEEDED", "a", False),
        ("a ERROR_CODE = 0", "", True),
        ("a ERROR_CODE < 125", "", False),
        ("a EXIT_STATUS = 'COMPLETED'", "b", True),
        ("a COMPLETED", "", False),
        ("a FAILED", "", False),
        ("a SUCCEEDED OR b SUCCEEDED", "", True),
        ("a SUCCEEDED OR b SUCCEEDED", "b", False),
        ("a SUCCEEDED AND b SUCCEEDED", "b", True),
        ("between FAILED", "b", True),
        (":between.state = 'NOT_STARTED'", "", False),
    ],
)
def test_which_steps_an_approval_guards(condition, passed, is_held):
    rules = f"TRUE -> START a, b\na SUCCEEDED -> START between\n{condition} -> START pay"
    guards = ApprovalGuards(chain_of("a b between pay", rules).rule_set, ["a", "b"], [])
    assert ("pay" in guards.held_back(passed.split())) == is_held


def test_each_part_asks_for_itself(office, project):
    parts = "chain: c, partition: {values: [1, 2]}, params: {amount: '{{ partition }}'}"
    project.chain(OUTER.replace("chain: c", parts), "outer")
    office.cli("oncall", "run", "outer", "--assume", "inner[1].check=SUCCEEDED", code=4)
    office.cli("oncall", "run", "outer", "--detach")
    office.until(lambda: project.sql("SELECT count(*) FROM approval_requests") == [(2,)])
    office.approve("first", "second", step="inner[1].check")
    assert office.ends(2) == 0
    assert (office.view(run=3).missing, office.executions("pay")) == (2, 1)
