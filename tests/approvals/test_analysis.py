"""What validate, the simulator, a rehearsal and an export make of an approval."""

import pytest


def findings(project, code=0):
    return [
        (each["code"], each["message"])
        for each in project.json("validate", "c", code=code)["chains"][0]["findings"]
    ]


def test_the_proof_knows_its_codes(office, project):
    project.chain("""
        steps:
          check: {approve: {by: finance, count: 2}, timeout: 2d}
          pay: {run: 'true'}
        properties:
          - {never_start: pay, unless: check SUCCEEDED}
          - {if: check FAILED, then: 'check ERROR_CODE IN (124, 125)'}
        rules: ['TRUE -> START check', 'check SUCCEEDED -> START pay', 'pay SUCCEEDED -> END', 'OTHERWISE -> END 1']
    """)
    assert findings(project) == []
    office.edit("(124, 125)", "(124)")
    assert "check=125" in project.cli("validate", "c", code=1).output


def test_validate_warns_of_an_endless_wait_and_of_too_few_people(office, project):
    office.edit(", timeout: 2d", "")
    office.edit("count: 2", "count: 5")
    found = dict(findings(project))
    assert "waits for approval by 5 people of finance with no time limit" in found["endless-wait"]
    assert "needs 5 people of finance, and 'people' has 4" in found["too-few-approvers"]
    provider = "issuer: 'https://login.example.com', client_id: c, client_secret: '${SECRET}'"
    claims = "claims: {groups: {payroll: {role: viewer, groups: finance}}}"
    office.edit("people:", f"sign_in: {{{provider}, {claims}}}\npeople:", "chainflow.yaml")
    assert "too-few-approvers" not in dict(findings(project))


@pytest.mark.parametrize(("name", "why"), [("'out/*.xml'", "Name each file"), ("'s3://b/x'", "on a server")])
def test_only_plain_files_can_be_approved(office, project, name, why):
    office.edit("[sepa.xml]", f"[{name}]")
    assert why in project.cli("run", "c", code=2).output


def test_the_simulator_takes_a_failure_for_a_rejection(office, project):
    assert project.json("simulate", "c", "--fail", "check", code=1)["error_code"] == 125
    assert "only with: 124, 125, 126" in project.cli("simulate", "c", "--fail", "check=7", code=2).output


def test_a_rehearsal_passes_it_and_says_so(office, project):
    assert "passed without approval" in project.cli("rehearse", "c").output


def test_oracle_cannot_have_it(office, project):
    assert "Oracle cannot express 'approve'" in project.cli("export", "c", code=2).output


def test_a_deadline_knows_that_it_has_no_predictable_end(office, project):
    office.edit("steps:", "deadline: {within: 3h}\nsteps:")
    office.start()
    assert "waits for approval by 2 people of finance at check" in project.cli("show", 1).output
