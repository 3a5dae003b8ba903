import shlex
from datetime import date

import pytest

import chainflow
from tests.needs.proof.reports import ALL_START, WORKDAYS, assert_all_start, only_finding
from tests.needs.workspaces import DAILY, write_chain
from tests.test_docs import ROOT, assert_shown, commands, exit_code


@pytest.fixture(autouse=True)
def estate(project):
    write_chain(project, "fx", job=WORKDAYS)
    write_chain(project, "report", "needs: [fx]", DAILY)


def test_an_error_sets_the_exit_code_and_not_the_verdict(project):
    fx, report = project.json("validate", code=1)["chains"]
    assert "needs" not in fx
    assert (report["verdict"], report["needs"]) == ("proved", {"until": "2029-01-04", "proved": False})
    (finding,) = report["findings"]
    assert (finding["date"], finding["more_dates"]) == ("2027-01-06", 226)


def test_one_chain_is_told_of_the_cause_further_up_on_the_dates_that_it_needs(project):
    write_chain(project, "mail", "needs: [report]", "schedule: '0 8 * * MON'")
    write_chain(project, "tuesday", "needs: [report]", "schedule: '0 8 * * TUE'")
    finding = only_finding(project, "chains/mail.yaml")
    assert (finding["file"], finding["date"]) == ("chains/report.yaml", "2027-03-29")
    assert finding["story"][-1] == "Waiting behind it: mail 2027-03-29"
    assert project.cli("validate", "tuesday", "--horizon", "6mo").stdout.splitlines()[-1] == ALL_START.format(
        "2027-07-04"
    )
    assert "Needs" not in project.cli("validate", "fx").stdout


def test_a_draft_stands_in_for_the_chain_of_its_name(project):
    project.write("drafts/fx.yaml", project.read("chains/fx.yaml").replace(WORKDAYS, DAILY))
    project.cli("validate", "drafts/fx.yaml", "report")


def test_the_manuals_example_prints_what_is_shown(project):
    ran = list(commands((ROOT / "docs/proving-needs.md").read_text(encoding="utf-8"), project))
    for line, shown in ran:
        assert_shown(shown, project.cli(*shlex.split(line, comments=True)[1:], code=exit_code(line)).output)
    assert len(ran) == 2


def test_from_python(project):
    result = chainflow.validate("report")
    (finding,) = result.findings
    assert (result.ok, result.verdict, finding.date) == (False, "proved", date(2027, 1, 6))
    assert finding.fix == ("date: latest", "if_unplanned: skip")
    assert chainflow.validate("report", horizon="1d").ok
    assert not chainflow.validate("report", horizon=date(2027, 1, 6)).ok


def test_an_annotation_has_the_story_and_the_fix(project):
    (line,) = [
        each
        for each in project.cli("validate", "--format", "github", code=1).stdout.splitlines()
        if "::" in each
    ]
    assert line.startswith(
        "::error file=chains/report.yaml,line=1,col=9,title=need-unplanned::report for 2027-01-06"
    )
    assert "%0AWhy it waits:%0A" in line
    assert "date: latest" in line


@pytest.mark.parametrize(
    ("text", "until"),
    [("90", "2027-04-04"), ("2 Weeks", "2027-01-18"), ("18mo", "2028-07-04"), ("10y", "2037-01-04"), ("31.12.2027", "2027-12-31"), ("20271231", "2027-12-31")],
)  # fmt: skip
def test_a_horizon_is_a_span_or_a_date(project, text, until):
    assert (
        project.json("validate", "report", "--horizon", text, code=1)["chains"][0]["needs"]["until"] == until
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("11y", "'11y' is too far. The limit is 10y, which is 2037-01-04."),
        ("9" * 25 + "d", "is too far."),
        ("9999-12-31", "is too far."),
        ("2026-12-31", "lies in the past."),
        ("6m", "'6m' is no span or date. Write it like 90d, 6mo, 2y or 2028-12-31."),
        ("-1d", "is no span or date."),
        ("", "is no span or date."),
        ("03/04/2027", "could be 2027-03-04 or 2027-04-03."),
    ],
)
def test_a_wrong_horizon_is_refused_before_any_file_is_read_or_changed(project, text, expected):
    before = project.read("chains/report.yaml")
    result = project.cli("validate", "--fix", f"--horizon={text}", code=2)
    assert expected in result.stderr
    assert (result.stdout, project.read("chains/report.yaml")) == ("", before)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("needs: fx  # rates", "needs: {chain: fx, date: latest}  # rates"),
        ("needs: ['fx', FX]", "needs: [{chain: 'fx', date: latest}, {chain: FX, date: latest}]"),
        ("needs:\n  - fx # é\n  - {chain: fx, timeout: 1d}", "needs:\n  - {chain: fx, date: latest} # é\n  - {chain: fx, date: latest, timeout: 1d}"),
        ("needs:\n- timeout: 1d\n  chain: fx  # rates\n", "needs:\n- timeout: 1d\n  chain: fx  # rates\n  date: latest\n"),
        ("needs:\n  chain: fx\n  date: 'same'", "needs:\n  chain: fx\n  date: latest"),
        ("needs: [{chain: fx, date: '{{ day | add_days(-2) }}'}]", "needs: [{chain: fx, if_unplanned: skip, date: '{{ day | add_days(-2) }}'}]"),
    ],
)  # fmt: skip
def test_fix_changes_the_need_and_nothing_else(project, before, after):
    write_chain(project, "report", before, DAILY)
    file = project.root / "chains/report.yaml"
    file.write_bytes(original := file.read_bytes().replace(b"\n", b"\r\n"))
    assert (
        "chains/report.yaml: the need of fx now has"
        in project.cli("validate", "--fix", "--horizon", "2w").stdout
    )
    assert file.read_bytes() == original.replace(
        *(each.replace("\n", "\r\n").encode() for each in (before, after))
    )
    assert_all_start(project, "2027-01-31")


def test_fix_mends_a_stall_and_a_need_in_one_file(project):
    write_chain(project, "report", "needs: [fx]", DAILY, step="{run: 'true'}")
    project.chain(project.read("chains/report.yaml").replace("s COMPLETED", "s SUCCEEDED"), "report")
    assert project.json("validate", "report", "--fix")["chains"][0]["added"]
    assert_all_start(project)


def test_fix_leaves_alone_a_shared_value_a_file_that_was_not_named_and_a_circle(project):
    write_chain(project, "mail", "needs: [report]", DAILY)
    write_chain(project, "shared", "description: &rates fx\nneeds: [*rates]", DAILY)
    write_chain(project, "a", "needs: [b]", DAILY)
    write_chain(project, "b", "needs: [a]", DAILY)
    before = {file: file.read_bytes() for file in project.folder.chain_files()}
    project.cli("validate", "--fix", "mail", "a", "b", "--horizon", "1w", code=1)
    assert "Make the fix by hand." in project.cli("validate", "--fix", "shared", code=2).stderr
    assert {file: file.read_bytes() for file in before} == before
