import sys
from datetime import date, datetime, timedelta
from itertools import takewhile

import pytest

from chainflow import templates
from chainflow.definitions.params import bind
from chainflow.definitions.timetable import Timetable
from chainflow.protocols.errors import BadInput
from chainflow.workspace.files import Workspace
from tests.needs.workspaces import DAILY, FIRST_SEEN, WEEKDAYS, planned, resolver_of, write_chain


@pytest.mark.parametrize(
    ("job", "template"),
    [
        (DAILY, "planned.date()"),
        (WEEKDAYS, "planned.date() | previous_workday"),
        ("schedule: 'FREQ=DAILY;BYHOUR=6;EXCLUDE=bavaria'", "planned.date() | add_days(-1)"),
        ("schedule: 'FREQ=DAILY;INTERVAL=3'", "planned.date()"),
        ("schedule: 'FREQ=HOURLY;INTERVAL=31'", "planned.date()"),
        ("schedule: 'FREQ=MONTHLY;BYMONTHDAY=3'", "planned.date() | add_months(-1) | month_end"),
        ("schedule: '0 0 5 1 *'", "planned.date() | add_months(-12)"),
        ("schedule: '*/20 2 * * *'", "planned.date()"),
        ("schedule: 'bavaria+1D', timezone: Asia/Tokyo", "planned.date() | add_days(40)"),
        (f"{DAILY}, start: '2026-02-10 03:00', end: '2026-04-02 01:00'", "planned.date()"),
        (f"{WEEKDAYS}, end: 2026-03-02", "planned.strftime('%Y-%m-%d')"),
        (DAILY, "planned.date() | add_days(-planned.date().weekday())"),
    ],
)
def test_planned_dates_are_those_of_the_firings_played_one_by_one(project, job, template):
    write_chain(project, "c", job=f'{job}, params: {{day: "{{{{ {template} }}}}"}}')
    workspace = Workspace(project.folder)
    chain = workspace.chain_named("c")
    spec = chain.spec.jobs["c_job"]
    zone = workspace.zone(spec)
    firings = Timetable.of(spec.schedule, spec, zone, FIRST_SEEN).after(FIRST_SEEN - timedelta(days=60))
    first_times = {}
    for time in takewhile(lambda time: time < FIRST_SEEN + timedelta(days=400), firings):
        local = time.astimezone(zone)
        first_times.setdefault(bind(chain.spec.params, spec.params_for(local), local)["day"], local)
    expected = {
        day: time for day, time in first_times.items() if date(2026, 1, 1) <= day <= date(2026, 11, 1)
    }

    planner = resolver_of(project).planner
    dates = planner.planned_dates(planner.find_chain("c"))
    found = {day: dates.time_of(day, ()) for day in dates.between(date(2026, 1, 1), date(2026, 11, 1))}
    assert found == expected != {}


def test_disabling_a_job_does_not_unplan_its_dates(project):
    write_chain(project, "c", job=f"{WEEKDAYS}, enabled: false")
    assert planned(project, "c", "2026-12-04", "2026-12-07") == ["2026-12-04", "2026-12-07"]


def test_the_dates_of_several_jobs_add_up(project):
    write_chain(project, "c", "jobs: {a: {schedule: '0 1 * * MON'}, b: {schedule: '0 1 * * SAT'}}")
    assert planned(project, "c", "2026-12-01", "2026-12-08") == ["2026-12-05", "2026-12-07"]


def test_the_key_dates_overrides_the_jobs(project):
    write_chain(project, "c", "dates: FREQ=MONTHLY;BYMONTHDAY=-1", DAILY)
    assert planned(project, "c", "2026-01-01", "2026-03-01") == ["2026-01-31", "2026-02-28"]


@pytest.mark.parametrize("job", [None, "trigger: {file: in/*}", "trigger: {event: go}"])
def test_without_a_schedule_the_dates_are_unknown(project, job):
    write_chain(project, "c", job=job)
    assert planned(project, "c", "2026-01-01", "2026-03-01") is None


@pytest.mark.parametrize(
    ("needs", "expected"),
    [
        ("[ingest, fx]", ["2026-12-04", "2026-12-07"]),
        ("[ingest, {chain: fx, date: latest}]", ["2026-12-04", "2026-12-05", "2026-12-06", "2026-12-07"]),
        (
            "[ingest, {chain: fx, if_unplanned: skip}]",
            ["2026-12-04", "2026-12-05", "2026-12-06", "2026-12-07"],
        ),
        ("[ingest, by_hand]", None),
        ("[ingest, circle]", None),
    ],
)
def test_a_trigger_takes_the_dates_of_its_needs(project, needs, expected):
    write_chain(project, "ingest", job=DAILY)
    write_chain(project, "fx", job=WEEKDAYS)
    write_chain(project, "by_hand")
    write_chain(project, "circle", "needs: [c]", "trigger: needs")
    write_chain(project, "c", f"needs: {needs}", "trigger: needs")
    assert planned(project, "c", "2026-12-04", "2026-12-07") == expected


def test_chains_that_are_planned_alike_share_their_dates_and_render_nothing(project, monkeypatch):
    for name in "ab":
        write_chain(project, name, job=DAILY + ", params: {day: '{{ planned.date() | add_days(-1) }}'}")
    write_chain(project, "c", "needs: [a, b]", "trigger: needs")
    planner = resolver_of(project).planner
    chains = list(map(planner.find_chain, "abc"))
    monkeypatch.delattr(templates, "render")
    (dates,) = set(map(planner.planned_dates, chains))
    assert len(dates.between(date(2026, 1, 1), date(2027, 12, 31))) == 730


def test_a_job_that_fires_every_second_is_planned_by_the_day_or_refused(project, monkeypatch):
    monkeypatch.setattr("chainflow.needs.scheduled_dates.MAX_FIRINGS_A_MONTH", 100)
    write_chain(
        project, "c", job="schedule: FREQ=SECONDLY, params: {day: '{{ planned.date().isoformat() }}'}"
    )
    assert planned(project, "c", "2026-01-01", "2026-01-02") == ["2026-01-01", "2026-01-02"]
    write_chain(project, "c", job="schedule: FREQ=SECONDLY", params="at: {default: '{{ planned }}'}")
    with pytest.raises(BadInput, match="fires over 100 times a month"):
        planned(project, "c", "2026-01-01", "2026-01-02")


def test_a_long_line_of_triggers_needs_no_recursion(project):
    write_chain(project, "c0", job=DAILY)
    for n in range(1, 120):
        write_chain(project, f"c{n}", f"needs: [c{n - 1}]", "trigger: needs")
    resolver, limit = resolver_of(project), sys.getrecursionlimit()
    chain = [resolver.planner.find_chain(f"c{n}") for n in range(120)][-1]
    sys.setrecursionlimit(150)
    try:
        time, day = next(resolver.expected_firings(chain, "c119_job", FIRST_SEEN))
    finally:
        sys.setrecursionlimit(limit)
    assert (time.replace(tzinfo=None), day) == (datetime(2026, 1, 1, 2), date(2026, 1, 1))
