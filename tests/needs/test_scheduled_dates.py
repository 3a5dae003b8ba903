"""The quick ways to a job's dates and times give what searching its schedule and rendering its template give."""

from datetime import UTC, date, datetime
from itertools import takewhile

import pytest

from tests.needs.workspaces import resolver_of, write_chain


@pytest.mark.parametrize(
    ("job", "template"),
    [
        ("schedule: '30 2 * * *'", "planned.date()"),
        ("schedule: '30 */2 * * 0', timezone: America/Santiago", "planned.strftime('%Y-%m-%d')"),
        ("schedule: '30 23 * * *', timezone: America/Nuuk", "planned.date().isoformat()"),
        ("schedule: '0 9,15 * * 1-5', start: 2027-03-10 12:00, end: 2027-04-02 08:00", "(planned | add_days(-1)).date()"),
        ("schedule: 'FREQ=DAILY;INTERVAL=3', start: 2027-03-01 02:15", "( planned|add_months(-1)|month_end ).strftime('%Y-%m-%d')"),
        ("schedule: 'FREQ=MONTHLY;BYDAY=MON,FRI;BYHOUR=6,18;BYSETPOS=2,3'", "planned.date()"),
        ("schedule: 'FREQ=HOURLY;INTERVAL=7', start: 2027-03-01", "planned.date()"),
        ("schedule: 'FREQ=HOURLY;BYHOUR=2,5'", "planned.date()"),
    ],
    ids=lambda text: text[:40],
)  # fmt: skip
def test_each_date_has_the_time_of_its_first_firing(project, job, template):
    write_chain(project, "c", job=f'{job}, params: {{day: "{{{{ {template} }}}}"}}')
    planner = resolver_of(project).planner
    (plan,) = planner.job_plans(planner.find_chain("c"))
    assert plan.params.date_shift
    timetable, expected = plan.dates.timetable, {}
    for firing in takewhile(lambda each: each.month < 6, timetable.after(datetime(2027, 1, 1, tzinfo=UTC))):
        day, _ = plan.params.at_time(firing.astimezone(timetable.origin.zone))
        expected.setdefault(day, firing)
    first, last = date(2027, 2, 1), date(2027, 4, 15)
    found = {day: plan.dates.time_of(day, ()).astimezone(UTC) for day in plan.dates.between(first, last)}
    assert found == {day: time for day, time in expected.items() if first <= day <= last} != {}
