"""Who may decide, when, and on what."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil
import pytest

from chainflow.api.approvals import decide as deciding
from chainflow.api.context import Context
from chainflow.api.text import step_note
from chainflow.engine.handlers import approval
from chainflow.protocols.approvals import DecisionKind
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import Forbidden, Refused
from chainflow.protocols.people import Person, Role
from chainflow.store.database import Store
from chainflow.store.queries import approvals, audit_log
from chainflow.workspace.folder import Folder
from tests.approvals.office import PEOPLE
from tests.project import eventually, step


def approve_as(office, person):
    return deciding.decide(
        Context(office.project.folder, person), 1, "check", DecisionKind.APPROVED, "", None
    )


def test_two_people_pass_it_and_every_record_keeps_that_through_a_purge(office, project):
    children = psutil.Process().children()
    office.start()
    assert psutil.Process().children() == children
    assert "Pay 100 EUR" in office.cli("first", "approve")
    assert "Nothing waits" in office.cli("oncall", "approve")
    assert "Pay 100 EUR  0 of 2    finance" in office.cli("outsider", "status")
    printed = office.cli("first", "approve", 1, "CHECK", "--reason", "matches the ledger")
    assert hashlib.sha256(b"sepa.xml").hexdigest() in printed
    assert "approved by first; waits for 1 more of finance" in office.cli("oncall", "show", 1)
    assert "Nothing waits" in office.cli("first", "approve")
    office.cli("second", "approve", 1, "check")
    assert office.ends() == 0
    output = step(project.json("show", 1), "check")["output"]
    assert (output["approved_by"], output["decisions"][0]["reason"]) == (
        ["first", "second"],
        "matches the ledger",
    )

    office.go_home()
    project.sql("UPDATE runs SET ended_at = '2020-01-01 00:00:00.000000'")
    project.sql("UPDATE log SET at = '2020-01-01 00:00:00.000000'")
    office.cli("oncall", "db", "purge", "--older-than", "1d")
    assert project.sql("SELECT count(*) FROM runs") == [(0,)]
    assert project.sql("SELECT operation, user_name FROM log WHERE run_id = 1") == [
        ("APPROVE", "first"),
        ("APPROVE", "second"),
    ]
    kept = project.json("view", "approvals")[0]
    assert (kept["chain_name"], kept["shown_text"], kept["files"][0]["path"]) == (
        "c",
        "Pay 100 EUR",
        "sepa.xml",
    )


def test_it_takes_different_people_of_the_group_who_have_not_started_it(office):
    office.start()
    for asker, why in [
        ("web:operator", "only a named person"),
        (office.context("outsider").person, "not in the group"),
        (Person("MAKER", Role.OPERATOR, ("finance",)), "has started or restarted"),
    ]:
        with pytest.raises(Forbidden, match=why):
            approve_as(office, asker)
    assert "gives the account stranger no role" in office.cli("stranger", "approve", 1, "check", code=4)
    office.approve("first")
    with pytest.raises(Refused, match="counts once"):
        approve_as(office, Person("First", Role.OPERATOR, ("finance",)))
    approve_as(office, Person("vouched for by the provider", Role.VIEWER, ("finance",)))
    with pytest.raises(Refused, match="is enough"):
        office.approve("third")
    assert office.ends() == 0


def test_someone_who_has_left_the_group_no_longer_counts(office):
    office.start()
    office.approve("first", "second")
    office.edit("  first: {role: operator, groups: [finance]}\n", "", "chainflow.yaml")
    office.until(lambda: office.step("check").note == "approved by second; waits for 1 more of finance")
    assert office.decisions()[0] == ("first", "APPROVED", "first is no longer in the group finance")


def test_it_does_not_pass_while_nobody_can_tell_who_is_in_the_group(office, project, monkeypatch):
    monkeypatch.setattr("chainflow.engine.handlers.approval._SETTINGS_RETRY_SECONDS", 0.01)
    office.start()
    office.approve("first", "second")
    project.write("chainflow.yaml", "people: [")
    office.until(lambda: "once chainflow.yaml is valid" in office.step("check").note)
    project.write("chainflow.yaml", PEOPLE)
    assert office.ends() == 0


def test_a_decision_counts_only_while_the_step_waits(office, project, monkeypatch):
    (project.root / "total").unlink()
    office.start(step="total")
    with pytest.raises(Refused, match="has not asked"):
        office.approve("first")
    project.write("total", "")
    office.until(lambda: office.step("check").state == "RUNNING")
    with monkeypatch.context() as later:
        later.setattr(deciding, "utc_now", lambda: utc_now() + timedelta(days=3))
        with pytest.raises(Refused, match="check has timed out"):
            office.approve("first")
    office.stop()
    with pytest.raises(Refused, match="check is STOPPED"):
        office.approve("first")
    assert office.decisions() == []


@pytest.mark.parametrize(("approvers", "code"), [(["first", "second"], 0), (["first"], 124)])
def test_decisions_taken_in_time_count_although_no_driver_ran_until_after_the_timeout(
    office, approvers, code
):
    office.start()
    office.go_home()
    warnings = office.approve(*approvers).warnings
    assert bool(warnings) == (code == 0)
    office.pass_time(days=3)
    assert office.ends() == code


def test_a_rejection_fails_it_for_good_whatever_the_retries(office):
    office.edit("timeout: 2d", "retries: 3, retry_delay: 0s")
    office.start()
    office.approve("first")
    assert "say why" in office.cli("second", "approve", 1, "check", "--reject", code=2)
    office.reject("second")
    with pytest.raises(Refused, match="rejected by second"):
        office.approve("third")
    assert (office.ends(), office.executions("check"), office.executions("pay")) == (125, 1, 0)
    assert office.step("check").error == "rejected by second: too much"
    office.restart()
    assert office.view(run=2).approved_by == []


def test_a_changed_file_voids_the_approvals_and_asks_anew(office, project):
    office.start()
    shown = office.approve("first").approval.fingerprint
    project.write("sepa.xml", "more")
    for fingerprint in (shown, None):
        with pytest.raises(Refused, match=r"sepa\.xml has changed"):
            office.approve("second", fingerprint=fingerprint)
    project.write("sepa.xml", "sepa.xml")
    assert (office.view().fingerprint, office.view().approved_by) == (shown, [])

    office.approve("first", "second", fingerprint=shown)
    project.write("sepa.xml", "changed after the last decision")
    office.until(lambda: all(void for _, _, void in office.decisions()))
    assert office.step("check").state == "RUNNING"
    office.approve("first", "second", fingerprint=office.view().fingerprint)
    assert office.ends() == 0
    assert [each["void"] for each in office.step("check").output["decisions"]] == [
        *["sepa.xml has changed"] * 3,
        *[None] * 2,
    ]


def test_with_no_files_it_asks_at_once_and_while_it_hashes_some_it_says_so(office, monkeypatch):
    may_hash, hash_files = threading.Event(), approval.hash_files
    monkeypatch.setattr(approval, "hash_files", lambda *given: may_hash.wait(20) and hash_files(*given))
    office.edit("TRUE -> START total", "TRUE -> START total, plain")
    office.edit("steps:", "steps:\n  plain: {approve: {by: finance}}")
    office.start(step="plain")
    office.until(lambda: office.step("check").state == "SCHEDULED")
    assert step_note(office.step("check"), utc_now()) == "hashing its files"
    may_hash.set()
    office.approve("first", step="plain")
    office.until(lambda: (office.step("plain").state, office.step("check").state) == ("SUCCEEDED", "RUNNING"))


def test_a_missing_file_fails_the_step_and_cannot_be_approved(office, project):
    office.start()
    (project.root / "sepa.xml").unlink()
    with pytest.raises(Refused, match="cannot be read: No such file"):
        office.approve("first")
    office.stop()
    office.cli("oncall", "restart", 1, "--detach")
    assert office.ends(2) == 126
    assert "'sepa.xml' is to be approved, but cannot be read" in office.step("check", 2).error


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
@pytest.mark.parametrize(
    ("names", "counted"),
    [(["first", "second"], 2), pytest.param(["first", "first"], 1, marks=pytest.mark.slow)],
)
def test_two_approvals_at_the_same_instant(office, project, request, monkeypatch, database, names, counted):
    if database == "postgres":
        monkeypatch.setenv("CHAINFLOW_DB", url := request.getfixturevalue("postgres_store"))
        project.folder = Folder(project.root, url)
    office.start()
    both, hash_files = threading.Barrier(2, timeout=20), deciding.hash_files

    def hash_together(*arguments):
        both.wait()
        return hash_files(*arguments)

    monkeypatch.setattr(deciding, "hash_files", hash_together)
    with ThreadPoolExecutor(2) as pool:
        errors = [each.exception() for each in [pool.submit(office.approve, name) for name in names]]
    assert [type(error) for error in errors if error] == [Refused] * (2 - counted)
    with Store.open(project.folder.store) as store, store.read() as tx:
        (asked,) = approvals.requests_of(tx, 1)
        assert len(approvals.decisions_on(tx, asked.step_key)) == counted
        assert [each.operation for each in audit_log.operator_actions(tx, 1)].count("APPROVE") == counted
    if counted == 2:
        office.until(lambda: office.step("report").state == "SUCCEEDED")
        assert office.step("pay").attempts == 1


@pytest.mark.parametrize(
    ("section", "body"),
    [
        pytest.param(
            "{approval: {to: desk, message: '{{ text }} at {{ link }}'}, stalled: ops}",
            "Pay 100 EUR at ",
            marks=pytest.mark.slow,
        ),
        ("{stalled: {to: desk, message: it has stalled}}", "Pay 100 EUR\n\nTo approve or reject: "),
    ],
)
def test_it_notifies_once_for_each_request_with_a_link(office, project, webhook, section, body):
    channels = f"channels: {{desk: '{webhook.url}', ops: '{webhook.url}/ops'}}"
    project.write("chainflow.yaml", f"{PEOPLE}{channels}\nweb_url: https://ops.example.com/cf/")
    office.edit("steps:", f"notify: {section}\nsteps:")
    office.start()
    office.go_home()
    office.approve("first")
    office.until(lambda: "approved by first" in office.step("check").note)
    assert project.sql("SELECT channel FROM outbox") == [("desk",)]
    assert office.until(lambda: webhook.posts)[0]["message"].startswith(
        f"{body}https://ops.example.com/cf/runs/1/steps/check/approval"
    )
    project.write("sepa.xml", "more")
    office.view()
    office.until(lambda: project.sql("SELECT count(*) FROM outbox") == [(2,)])


@pytest.mark.slow
def test_it_outlives_a_kill_and_one_of_two_schedulers_takes_it_over(office, project):
    runner = project.spawn("run", "c")
    eventually(lambda: "waits for approval" in runner.stderr.readline())
    office.approve("first")
    runner.kill()
    runner.wait()
    assert "has no process" in office.approve("second").warnings[0]
    for _ in range(2):
        project.spawn("scheduler")
    eventually(lambda: project.sql("SELECT state FROM runs") == [("SUCCEEDED",)], seconds=60)
    assert (office.executions("check"), office.executions("pay")) == (1, 1)
