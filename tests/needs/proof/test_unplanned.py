import pytest

from tests.needs.proof.reports import WORKDAYS, assert_all_start, days_from, findings, only_finding
from tests.needs.workspaces import DAILY, WEEKDAYS, write_chain

YESTERDAY = "params: {day: '{{ planned.date() | add_days(-1) }}'}"
REGIONS = f"jobs: {{eu: {{{DAILY}, params: {{region: eu}}}}, us: {{{WEEKDAYS}, params: {{region: us}}}}}}"


def test_a_holiday_is_one_finding_with_its_line_story_and_fixes(project):
    write_chain(project, "fx", job=WORKDAYS)
    write_chain(project, "report", "needs: [fx]", DAILY)
    write_chain(project, "close", "needs: [{chain: report, date: month}]", "schedule: '0 20 L * *'")
    assert project.cli("validate", code=1).stdout == (
        """\
close: proved: every run ends (1 step, 2 rules)
fx: proved: every run ends (1 step, 2 rules)
chains/report.yaml:1:9: error: report for 2027-01-06 will wait for ever, because fx does not run on Epiphany (calendar bavaria). 226 more dates are affected, up to 2029-01-01. [need-unplanned]
    1 | needs: [fx]
      |         ^^
  Why it waits:
    1. report 2027-01-06 needs fx 2027-01-06, a Wednesday
    2. the job fx_job fires at 18:00 on Monday to Friday, except on bavaria (chains/fx.yaml:5)
  The dates:
    19 from 2027-01-06: fx does not run on the days in bavaria
    104 from 2027-01-09: fx does not run on Saturdays
    104 from 2027-01-10: fx does not run on Sundays
  Waiting behind it: close 2027-01-31
  Each of these cures every date, and leads to no other error. That is proved.
    date: latest         # 2027-01-06 then needs fx 2027-01-05
    if_unplanned: skip   # it then starts without fx on 227 dates
  To set the first: chainflow validate --fix chains/report.yaml

report: proved: every run ends, but its needs have 1 error (1 step, 2 rules)

3 files: 3 proved
Needs: 1 error in the planned runs up to 2029-01-04.
"""
    )


@pytest.mark.parametrize(
    ("head", "job", "date", "cause"),
    [
        ("", WEEKDAYS, "2027-01-09", "fx does not run on Saturdays."),
        ("", f"{DAILY}, end: 2027-02-10", "2027-02-11", "fx does not run after its end, 2027-02-10."),
        ("", f"{DAILY}, end: 2027-02-10 01:00", "2027-02-10", "fx does not run after its end, 2027-02-10 01:00:00."),
        ("", f"{DAILY}, start: 2027-02-10", "2027-01-04", "fx does not run before its start, 2027-02-10."),
        ("", "schedule: '0 2 1-20 * *'", "2027-01-21", "fx does not run on that day, but only at 02:00 on every day of month from 1 through 20."),
        ("", "schedule: 'FREQ=DAILY;INTERSECT=open'", "2027-01-06", "fx does not run on Epiphany (calendar closed)."),
        ("", "schedule: 'FREQ=DAILY;EXCLUDE=freeze'", "2027-02-02", "fx does not run on that day, which is in freeze."),
        ("", "schedule: freeze", "2027-01-04", "fx does not run on that day, which is not in freeze (2027-02-02)."),
        ("", "schedule: 'FREQ=MONTHLY;BYMONTHDAY=4,5,7;EXCLUDE=bavaria'", "2027-01-06", "fx does not run on that day, but only at"),
        ("", "schedule: 'FREQ=HOURLY;BYHOUR=2'", "2027-03-28", "fx does not run on that day, when the clocks change."),
        ("", f"{WEEKDAYS}, {YESTERDAY}", "2027-01-08", "fx would get that date from a firing on 2027-01-09, and does not run on Saturdays."),
        ("", f"{DAILY}, params: {{day: '{{{{ planned.date() | previous_workday }}}}'}}", "2027-01-09", "fx takes its date from {{ planned.date() | previous_workday }}, which does not give 2027-01-09."),
        ("dates: '0 0 * * 1-6'", None, "2027-01-10", "fx does not run on Sundays."),
        ("needs: [rates]", "trigger: needs", "2027-01-06", "fx takes its dates from rates, and rates does not run on Epiphany"),
        (f"jobs: {{old: {{{DAILY}, end: 2027-01-31}}, new: {{{DAILY}, start: 2027-02-02}}}}", None, "2027-02-01", "the job old does not run after its end, 2027-01-31, and the job new does not run before its start, 2027-02-02. No other date"),
    ],
    ids=lambda text: str(text)[:40],
)  # fmt: skip
def test_it_says_why_the_date_is_unplanned(project, head, job, date, cause):
    calendars = "bavaria: {holidays: DE-BY}, freeze: [2027-02-02], closed: 'bavaria,freeze', open: 'FREQ=DAILY;EXCLUDE=closed'"
    project.write("chainflow.yaml", f"timezone: Europe/Berlin\ncalendars: {{{calendars}}}")
    write_chain(project, "rates", job=WORKDAYS)
    write_chain(project, "fx", head, job)
    write_chain(project, "c", "needs: [fx]", DAILY)
    finding = only_finding(project, "c")
    assert (finding["code"], finding["date"]) == ("need-unplanned", date)
    assert finding["message"].startswith(f"c for {date} will wait for ever, because {cause}")


def test_what_is_not_yet_planned_at_the_horizon_is_no_error(project):
    write_chain(project, "fx", job=DAILY)
    write_chain(
        project, "c", f"needs: [{{chain: fx, date: year}}, {{chain: fx, date: {days_from(900)}}}]", DAILY
    )
    write_chain(project, "later", "needs: [ends]", f"{DAILY}, start: 2027-04-01")
    write_chain(project, "ends", job=f"{DAILY}, end: 2027-03-31")
    assert_all_start(project)
    assert only_finding(project, horizon="2027-04-01")["date"] == "2027-04-01"


def test_a_run_past_the_horizon_is_proved_if_one_within_it_waits_for_that(project):
    write_chain(project, "fx", job=f"{DAILY}, end: 2027-01-30")
    write_chain(project, "transform", "needs: [fx]", DAILY)
    assert_all_start(project, "2027-01-15")
    write_chain(project, "budget", "needs: [{chain: transform, date: month}]", "schedule: '0 0 10 * *'")
    finding = only_finding(project, horizon="2027-01-15")
    assert (finding["date"], finding["story"][-1]) == ("2027-01-31", "Waiting behind it: budget 2027-01-10")


def test_an_earlier_date_counts_until_its_run_has_fired(project, clock):
    write_chain(project, "transform", job=f"{DAILY}, start: 2027-01-01")
    last_month = "params: {day: '{{ planned.date() | add_months(-1) | month_end }}'}"
    write_chain(
        project, "close", "needs: [{chain: transform, date: month}]", f"schedule: '0 9 5 * *', {last_month}"
    )
    finding = only_finding(project)
    assert (finding["date"], finding["fix"]) == ("2026-12-31", ["if_unplanned: skip"])
    clock(2027, 1, 5, 8, 1)
    assert_all_start(project)


def test_today_is_that_of_the_workspaces_zone(project, clock):
    write_chain(project, "fx", job=f"{DAILY}, start: 2027-01-05")
    write_chain(project, "c", "needs: [fx]", DAILY)
    clock(2027, 1, 4, 22, 59)
    assert only_finding(project)["date"] == "2027-01-04"
    clock(2027, 1, 4, 23)
    assert_all_start(project)


def test_a_period_has_the_other_chains_own_days_and_hours(project):
    write_chain(project, "fx", job=WORKDAYS)
    write_chain(
        project, "hourly", job="schedule: '@hourly'", params="at: {type: datetime, default: '{{ planned }}'}"
    )
    write_chain(project, "c", "needs: [hourly, {chain: fx, date: month}, {chain: fx, date: latest}]", DAILY)
    assert findings(project, code=0, horizon="1d") == []
    write_chain(
        project,
        "by_hour",
        "needs: [c, hourly]",
        "schedule: '0 2,3 28 3 *'",
        "at: {type: datetime, default: '{{ planned }}'}",
    )
    assert findings(project, "by_hour", code=0) == []


def test_only_the_first_date_of_a_chain_that_needs_itself_lacks_a_previous_one(project):
    write_chain(project, "c", "needs: [{chain: c, date: previous}]", f"{WEEKDAYS}, start: 2027-02-01")
    assert_all_start(project)
    write_chain(
        project, "d", "needs: [{chain: c, date: previous}]\nserial: true", f"{DAILY}, start: 2027-02-01"
    )
    finding = only_finding(project)
    assert "it needs c for 2027-01-31, and c does not run before its start" in finding["message"]
    assert "As d is serial, d 2027-02-02 and all that follow from it wait too." in finding["story"]


def test_each_value_of_a_further_parameter_has_its_own_dates(project):
    write_chain(project, "sales", REGIONS, params="region: {}")
    write_chain(project, "total", "needs: [sales]", DAILY)
    assert_all_start(project)
    write_chain(project, "c", "needs: [sales]", f"{DAILY}, params: {{region: us}}", "region: {}")
    assert only_finding(project)["message"].startswith(
        "c for 2027-01-09 (region=us) will wait for ever, because sales with region=us does not run on Saturdays."
    )
    write_chain(project, "c", "needs: [sales]", f"{DAILY}, params: {{region: asia}}", "region: {}")
    finding = only_finding(project)
    assert "because no job of sales has region=asia." in finding["message"]
    assert finding["fix"] == ["if_unplanned: skip"]


def test_a_need_for_yesterday_is_offered_the_previous_date(project):
    write_chain(project, "fx", job=WEEKDAYS)
    write_chain(project, "c", f"needs: [{{chain: fx, date: {days_from(-1)}}}]", WEEKDAYS)
    assert only_finding(project)["fix"] == ["date: previous", "if_unplanned: skip"]


def test_a_fix_that_would_make_a_run_late_is_not_offered(project):
    write_chain(
        project, "fx", job="schedule: '0 0 * * FRI', params: {day: '{{ planned.date() | add_days(-4) }}'}"
    )
    write_chain(project, "c", "needs: [fx]\ndeadline: {within: 1h}", "schedule: '0 0 * * TUE'")
    assert only_finding(project)["fix"] == ["if_unplanned: skip"]


def test_a_triggered_chain_with_dates_is_offered_fixes(project):
    write_chain(project, "fx", job=WEEKDAYS)
    write_chain(project, "c", "needs: [fx]\ndates: FREQ=DAILY", "trigger: needs")
    assert only_finding(project)["fix"] == ["date: latest", "if_unplanned: skip"]


def test_a_template_that_fails_on_some_dates(project):
    write_chain(project, "fx", job=DAILY)
    write_chain(project, "c", "needs: [{chain: fx, date: '{{ day.replace(day=30) }}'}]", DAILY)
    finding = only_finding(project)
    assert (finding["code"], finding["date"], finding["more_dates"]) == ("bad-need", "2027-02-01", 27)
