import pytest

from tests.needs.proof.reports import assert_all_start, findings, only_finding
from tests.needs.workspaces import DAILY, write_chain

EVENING = "schedule: '0 18 * * *'"


@pytest.mark.parametrize(
    ("head", "job", "step", "expected"),
    [
        ("deadline: {at: '06:00'}", "", "", "its deadline, 2027-01-04 06:00 CET"),
        ("deadline: {within: 1d}", ", deadline: {within: 15h}", "", "its deadline, 2027-01-04 17:00 CET"),
        ("deadline: {within: 1d}", "", ", deadline: {at: '0 1,5 * * *'}", "the deadline of its step 's', 2027-01-04 05:00 CET"),
    ],
)  # fmt: skip
def test_the_deadline_of_a_chain_a_job_or_a_step(project, head, job, step, expected):
    write_chain(project, "fx", job=EVENING)
    write_chain(project, "c", f"needs: [fx]\n{head}", DAILY + job, step=f"{{run: 'true'{step}}}")
    finding = only_finding(project)
    assert finding["message"].startswith(
        f"c for 2027-01-04 cannot meet {expected}, because it waits for fx 2027-01-04, which is not planned to start"
        " until 2027-01-04 18:00 CET."
    )
    assert (finding["code"], finding["fix"]) == ("need-too-late", ["date: previous"])


def test_a_jobs_deadline_replaces_its_chains_and_may_fall_on_the_start(project):
    write_chain(project, "fx", job=EVENING)
    write_chain(project, "c", "needs: [fx]\ndeadline: {within: 1h}", DAILY + ", deadline: {within: 16h}")
    assert_all_start(project)


def test_only_the_first_deadline_on_the_way_is_reported(project):
    write_chain(project, "fx", job=EVENING)
    write_chain(project, "mix", "needs: [fx]", DAILY)
    write_chain(project, "report", "needs: [mix]\ndeadline: {at: '06:00'}", DAILY)
    write_chain(project, "mail", "needs: [report]\ndeadline: {at: '07:00'}", DAILY)
    finding = only_finding(project)
    assert "report for 2027-01-04 cannot meet its deadline" in finding["message"]
    assert "waits, through mix, for fx 2027-01-04" in finding["message"]
    assert "Late because of it: mail 2027-01-04" in finding["story"]
    assert "waits, through report, mix, for fx" in only_finding(project, "mail")["message"]


def test_a_trigger_counts_from_the_latest_planned_time_among_its_needs(project):
    write_chain(project, "fx", job=EVENING)
    write_chain(project, "direct", "needs: [fx]\ndeadline: {within: 1m}", "trigger: needs")
    assert_all_start(project)
    write_chain(project, "mix", "needs: [fx]", DAILY)
    write_chain(project, "report", "needs: [mix]\ndeadline: {at: '06:00'}", "trigger: needs")
    assert only_finding(project)["story"][0].startswith("It is planned for 2027-01-04 02:00 CET")


def test_the_weeks_in_which_only_one_zone_has_changed_its_clocks(project):
    write_chain(project, "berlin", job="schedule: '0 12 * * *'")
    in_new_york = "schedule: '0 5 * * *', timezone: America/New_York, deadline: {at: '06:30'}"
    write_chain(project, "c", "needs: [berlin]", in_new_york)
    finding = only_finding(project)
    assert (finding["date"], finding["more_dates"]) == ("2027-03-14", 13)
    assert (
        "06:30 EDT, because it waits for berlin 2027-03-14, which is not planned to start until 2027-03-14 07:00 EDT"
        in finding["message"]
    )


def test_a_serial_chain_is_held_up_by_its_earlier_date(project):
    write_chain(
        project, "weekly", job="schedule: '0 9 * * WED', params: {day: '{{ planned.date() | add_days(-2) }}'}"
    )
    jobs = "jobs: {mon: {schedule: '0 2 * * MON'}, tue: {schedule: '0 2 * * TUE', deadline: {within: 4h}}}"
    write_chain(project, "c", f"needs: [{{chain: weekly, if_unplanned: skip}}]\nserial: true\n{jobs}")
    finding = only_finding(project)
    assert (finding["date"], finding["line"]) == ("2027-01-05", 2)


def test_a_timeout_that_must_run_out_is_a_warning(project):
    write_chain(project, "daily", job=DAILY)
    write_chain(
        project, "close", "needs: [{chain: daily, date: month, timeout: 2d}]", "schedule: '0 2 28 * *'"
    )
    (finding,) = findings(project, code=0)
    assert (finding["code"], finding["severity"], finding["more_dates"]) == ("need-timeout", "warning", 1)
    assert (
        "close for 2027-01-28 will fail with 124 after waiting 2d, because it waits for daily 2027-01-31"
        in finding["message"]
    )
