from datetime import UTC, date, datetime
from itertools import islice

import pytest

from chainflow.needs.instances import InstanceRef
from chainflow.protocols.errors import BadInput
from tests.needs.workspaces import DAILY, WEEKDAYS, resolved, resolver_of, write_chain

FRIDAY, SUNDAY, MONDAY = "2026-12-04", "2026-12-06", "2026-12-07"
LAST_THREE = "{from: '{{ day | add_days(-2) }}', to: '{{ day }}'}"
REGIONS = f"jobs: {{eu: {{{DAILY}, params: {{region: eu}}}}, us: {{{WEEKDAYS}, params: {{region: us}}}}}}"


@pytest.mark.parametrize(
    ("keys", "day", "expected", "is_planned"),
    [
        ("", FRIDAY, [FRIDAY], True),
        ("", SUNDAY, [SUNDAY], False),
        ("if_unplanned: skip", SUNDAY, [], True),
        ("date: latest", SUNDAY, [FRIDAY], True),
        ("date: Latest", MONDAY, [MONDAY], True),
        ("date: previous", MONDAY, [FRIDAY], True),
        ("date: previous", "2026-11-02", ["2026-10-30"], True),
        ("date: '{{ day | add_days(-3) }}'", MONDAY, [FRIDAY], True),
        ("date: '{{ day.replace(day=4) }}'", MONDAY, [FRIDAY], True),
        ("date: 2026-12-04", MONDAY, [FRIDAY], True),
        (f"date: {LAST_THREE}", SUNDAY, [FRIDAY], True),
        (
            "date: week",
            "2027-01-03",
            ["2026-12-28", "2026-12-29", "2026-12-30", "2026-12-31", "2027-01-01"],
            True,
        ),
    ],
)
def test_each_kind_of_date(project, keys, day, expected, is_planned):
    write_chain(project, "fx", job=WEEKDAYS)
    write_chain(project, "c", f"needs: [{{chain: FX, {keys}}}]", DAILY)
    assert resolved(project, "c", day) == ([f"fx {each}" for each in expected], is_planned)


@pytest.mark.parametrize(("period", "count"), [("month", 20), ("quarter", 62), ("year", 252)])
def test_a_period_has_the_dates_of_the_other_chains_calendar(project, period, count):
    write_chain(project, "fx", job="schedule: 'FREQ=DAILY;BYDAY=MON,TUE,WED,THU,FRI;EXCLUDE=bavaria'")
    write_chain(project, "c", f"needs: {{chain: fx, date: {period}}}")
    found, _ = resolved(project, "c", "2026-01-15")
    assert (len(found), found[0]) == (count, "fx 2026-01-02")


@pytest.mark.parametrize(("day", "hours"), [("2026-03-28", 24), ("2026-03-29", 23), ("2026-10-25", 25)])
def test_a_day_has_as_many_hours_as_the_other_chain_fires(project, day, hours):
    write_chain(
        project, "hourly", job="schedule: '@hourly'", params="at: {type: datetime, default: '{{ planned }}'}"
    )
    write_chain(project, "c", "needs: hourly")
    assert len(resolved(project, "c", day)[0]) == hours


def test_nothing_is_planned_outside_the_other_jobs_lifetime(project):
    write_chain(project, "fx", job=f"{DAILY}, start: 2026-06-01, end: 2026-06-30")
    write_chain(project, "same", "needs: [fx]")
    write_chain(project, "latest", "needs: [{chain: fx, date: latest}]")
    write_chain(project, "month", "needs: [{chain: fx, date: month}]")
    assert resolved(project, "same", "2026-07-01") == (["fx 2026-07-01"], False)
    assert resolved(project, "latest", "2028-07-01") == (["fx 2026-06-30"], True)
    assert resolved(project, "latest", "2026-05-01") == (["fx 2026-05-01"], False)
    assert resolved(project, "month", "2026-07-01") == (["fx 2026-07-31"], False)


def test_a_chains_first_planned_date_has_no_previous(project):
    write_chain(project, "c", "needs: [{chain: c, date: previous}]", f"{DAILY}, start: 2026-06-01")
    assert resolved(project, "c", "2026-06-01") == ([], True)
    assert resolved(project, "c", "2026-06-02") == (["c 2026-06-01"], True)


@pytest.mark.parametrize(
    ("keys", "ours", "day", "expected"),
    [
        ("", {}, FRIDAY, [f"{FRIDAY} (region=eu)", f"{FRIDAY} (region=us)"]),
        ("", {}, SUNDAY, [f"{SUNDAY} (region=eu)"]),
        ("", {"region": "us"}, FRIDAY, [f"{FRIDAY} (region=us)"]),
        ("params: {region: eu}", {"region": "us"}, FRIDAY, [f"{FRIDAY} (region=eu)"]),
        ("params: {region: '{{ region | lower }}'}", {"region": "US"}, FRIDAY, [f"{FRIDAY} (region=us)"]),
        ("params: {region: us}, date: latest", {}, SUNDAY, [f"{FRIDAY} (region=us)"]),
    ],
)
def test_further_parameters_are_given_or_ours_or_all_that_are_planned(project, keys, ours, day, expected):
    write_chain(project, "sales", REGIONS, params="region: {}")
    write_chain(project, "c", f"needs: [{{chain: sales, {keys}}}]", params="region: {}" if ours else "")
    assert resolved(project, "c", day, **ours) == ([f"sales {each}" for each in expected], True)


def test_a_value_that_no_job_gives_is_unplanned(project):
    write_chain(project, "sales", REGIONS, params="region: {}")
    write_chain(project, "c", "needs: [{chain: sales, date: latest}]", params="region: {}")
    assert resolved(project, "c", FRIDAY, region="asia") == ([f"sales {FRIDAY} (region=asia)"], False)


def test_a_chain_with_unknown_dates_is_needed_with_its_defaults(project):
    write_chain(project, "by_hand", params="region: {default: eu}")
    write_chain(project, "c", "needs: [by_hand]")
    assert resolved(project, "c", SUNDAY) == ([f"by_hand {SUNDAY} (region=eu)"], None)


def test_one_need_has_a_limit(project):
    write_chain(project, "fx", job=DAILY)
    write_chain(project, "c", "needs: [{chain: fx, date: {from: 2020-01-01, to: '{{ day }}'}}]")
    with pytest.raises(BadInput, match="over 10,000 days, the limit of one need"):
        resolved(project, "c", "2099-01-01")


@pytest.mark.parametrize("day", ["0001-01-01", "9999-12-31"])
@pytest.mark.parametrize("word", ["same", "latest", "previous", "week", "year"])
def test_the_ends_of_the_calendar_are_merely_unplanned(project, word, day):
    write_chain(project, "fx", job=DAILY)
    write_chain(project, "c", f"needs: [{{chain: fx, date: {word}}}]")
    assert resolved(project, "c", day)[1] is False


def test_a_trigger_is_planned_for_the_latest_time_among_its_needs(project):
    write_chain(project, "ingest", job=DAILY + ", params: {day: '{{ planned.date() | add_days(-1) }}'}")
    write_chain(project, "fx", job=WEEKDAYS)
    write_chain(project, "mix", "needs: [ingest, fx, {chain: report, date: previous}]", "trigger: needs")
    write_chain(project, "report", "needs: [mix, {chain: report, date: previous}]", "trigger: needs")
    resolver = resolver_of(project)
    assert str(resolver.planned_time(InstanceRef("report", date(2026, 12, 4)))) == "2026-12-05 02:00:00+01:00"
    firings = resolver.expected_firings(
        resolver.planner.find_chain("report"), "report_job", datetime(2026, 12, 4, 23, tzinfo=UTC)
    )
    assert [(time.day, str(day)) for time, day in islice(firings, 2)] == [(5, FRIDAY), (8, MONDAY)]


@pytest.mark.parametrize(
    "wanted", ["same", "latest", "previous", "week", "month", LAST_THREE, "'{{ day | previous_workday }}'"]
)
def test_the_dates_that_need_an_instance_are_the_inverse_of_resolving(project, wanted):
    write_chain(project, "fx", job=WEEKDAYS)
    write_chain(project, "c", f"needs: [{{chain: fx, date: {wanted}}}]\ndates: FREQ=DAILY", "trigger: needs")
    resolver, friday = resolver_of(project), InstanceRef("fx", date(2026, 12, 4))
    chain = resolver.planner.find_chain("c")
    ours = resolver.planner.planned_dates(chain).between(date(2026, 11, 1), date(2027, 2, 1))
    expected = [day for day in ours if friday in resolver.needed_instances(chain, InstanceRef("c", day))]
    assert resolver.dates_that_need(chain, "c_job", "fx", friday.date) == expected != []
