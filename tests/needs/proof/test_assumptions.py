import pytest

from tests.needs.proof.reports import assert_all_start, findings, only_finding
from tests.needs.workspaces import DAILY, WEEKDAYS, write_chain

UNPROVED = "Needs: no error up to 2029-01-04, but not every run is proved to start."


def test_unknown_dates_get_one_note_however_many_chains_take_them_on(project):
    write_chain(project, "upload", job="trigger: {event: uploaded}")
    write_chain(project, "a", "needs: [upload]", "trigger: needs")
    write_chain(project, "b", "needs: [a]", "trigger: needs")
    write_chain(project, "c", "needs: [b]", DAILY)
    finding = only_finding(project, code=0)
    assert (finding["code"], finding["severity"], finding["file"]) == (
        "need-unproved",
        "note",
        "chains/a.yaml",
    )
    assert finding["message"].endswith("add them to chains/upload.yaml, like dates: FREQ=DAILY")
    assert project.cli("validate", "c").stdout.splitlines()[-1] == UNPROVED
    write_chain(project, "upload", "dates: FREQ=DAILY", "trigger: {event: uploaded}")
    assert_all_start(project)


def test_a_silenced_note_proves_nothing(project):
    write_chain(project, "upload")
    write_chain(project, "c", "needs: [upload]\nsilence: need-unproved", DAILY)
    assert findings(project, code=0) == []
    assert project.cli("validate").stdout.splitlines()[-1] == UNPROVED


def test_a_chain_without_dates_is_proved_for_those_on_which_it_is_needed(project):
    write_chain(project, "fx", job=WEEKDAYS)
    write_chain(project, "by_hand", "needs: [fx]")
    assert "no schedule tells the dates of by_hand" in only_finding(project, code=0)["message"]
    write_chain(project, "c", "needs: [by_hand]", DAILY)
    assert [each["date"] for each in findings(project) if each["severity"] == "error"] == ["2027-01-09"]


@pytest.mark.parametrize(
    ("head", "job", "expected"),
    [
        ("needs: [{chain: fx, date: latest}]", "schedule: 'FREQ=DAILY;INTERVAL=2'", "Give the job a 'start'."),
        ("needs: [{chain: fx, date: latest}]", "schedule: 'FREQ=HOURLY;INTERVAL=6'", None),
        ("needs: [fx, weekend]", "trigger: needs", "c does not fire up to 2027-03-31: fx, weekend have no date in common."),
        ("needs: [{chain: far, date: 2040-01-02}]", DAILY, "it leads to far 2040-01-02, over 10 years past the horizon."),
    ],
)  # fmt: skip
def test_other_things_that_are_not_proved(project, head, job, expected):
    write_chain(project, "fx", job=WEEKDAYS)
    write_chain(project, "weekend", job="schedule: '0 0 * * SAT,SUN'")
    write_chain(project, "far", "needs: [{chain: far, date: previous}]", DAILY)
    write_chain(project, "c", head, job)
    assert [each["message"].endswith(expected) for each in findings(project, code=0)] == [True] * bool(
        expected
    )


def test_an_invalid_chain_is_named_once(project):
    project.chain("steps: [", "broken")
    write_chain(project, "c", "needs: [broken]", DAILY)
    assert (
        "not proved, as broken is invalid: chains/broken.yaml:"
        in only_finding(project, "c", code=0)["message"]
    )
    output = project.cli("validate", code=2).stdout
    assert "need-unproved" not in output
    assert output.splitlines()[-1] == UNPROVED


@pytest.mark.parametrize(
    ("head", "job", "date", "cause"),
    [
        ("enabled: false", DAILY, "2027-01-04", "fx is disabled"),
        ("", f"{DAILY}, enabled: false", "2027-01-04", "the job fx_job of fx is disabled"),
        (f"jobs: {{week: {{{WEEKDAYS}}}, rest: {{{DAILY}, enabled: false}}}}", None, "2027-01-09", "the job rest of fx is disabled"),
    ],
)  # fmt: skip
def test_a_disabled_chain_or_job_is_a_warning_and_unplans_nothing(project, head, job, date, cause):
    write_chain(project, "fx", head, job)
    write_chain(project, "c", "needs: [fx]", DAILY)
    finding = only_finding(project, code=0)
    assert (finding["code"], finding["severity"], finding["date"]) == ("need-disabled", "warning", date)
    assert finding["message"].startswith(f"c for {date} will wait, because {cause} in chains/fx.yaml.")


def test_a_spare_job_may_be_disabled(project):
    write_chain(project, "fx", f"jobs: {{main: {{{DAILY}}}, spare: {{{WEEKDAYS}, enabled: false}}}}")
    write_chain(project, "c", "needs: [fx]", DAILY)
    assert_all_start(project)
