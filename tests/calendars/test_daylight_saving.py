"""Changes of the clocks lose no firing and double none."""

from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import pytest

from chainflow.calendars.model import ScheduleOrigin
from chainflow.calendars.schedule import CalendarDefinition, Calendars, parse_schedule

# Santiago changes at midnight, and Lord Howe by half an hour.
ZONES = ["Europe/Berlin", "America/New_York", "America/Santiago", "Australia/Lord_Howe"]
QUARTER_HOUR = timedelta(minutes=15)


@cache
def quarter_hours(name):
    """Each quarter of an hour in the zone's 2026, as (instant, what the clock shows)."""
    zone = ZoneInfo(name)
    first = datetime(2026, 1, 1, tzinfo=zone).astimezone(UTC)
    instants = (first + n * QUARTER_HOUR for n in range(365 * 96))
    return [(instant, instant.astimezone(zone).replace(tzinfo=None)) for instant in instants]


def firings_of_the_year(text, name, calendars=None):
    first, last = quarter_hours(name)[0][0], quarter_hours(name)[-1][0]
    schedule, origin = parse_schedule(text, calendars), ScheduleOrigin(ZoneInfo(name), first, is_start=True)
    firings, moment = [], first - QUARTER_HOUR
    while (moment := schedule.next_after(moment, origin)) <= last:
        firings.append(moment.astimezone(UTC))
    return firings


def when_the_clock_first_reaches(times, name):
    """Watch the clock all year, and fire whenever it gets to or past a time that is due."""
    due = [
        datetime(2026, 1, 1) + timedelta(days=day, hours=h, minutes=m) for day in range(366) for h, m in times
    ]
    firings = []
    for instant, local in quarter_hours(name):
        if due[0] <= local:
            firings.append(instant)
            while due[0] <= local:
                due.pop(0)
    return firings


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize(
    ("cron", "expression", "times"),
    [
        ("@daily", "FREQ=DAILY", [(0, 0)]),
        ("30 1,23 * * *", "FREQ=DAILY;BYHOUR=1,23;BYMINUTE=30", [(1, 30), (23, 30)]),
        ("0 15 2 * * *", "FREQ=YEARLY;BYDATE=0101+SPAN:53W;BYTIME=021500", [(2, 15)]),
        ("0,30 2,3 * * *", "FREQ=DAILY;BYHOUR=2,3;BYMINUTE=0,30", [(2, 0), (2, 30), (3, 0), (3, 30)]),
    ],
)
def test_a_time_of_day_fires_once_a_day_all_year(cron, expression, times, zone):
    expected = when_the_clock_first_reaches(times, zone)

    assert firings_of_the_year(cron, zone) == expected
    assert firings_of_the_year(expression, zone) == expected


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize(
    ("text", "quarters"),
    [
        ("FREQ=HOURLY;INTERVAL=5", 20),
        ("FREQ=MINUTELY;INTERVAL=435", 29),
        ("FREQ=SECONDLY;INTERVAL=86400", 96),
    ],
)
def test_a_short_frequency_keeps_elapsed_time_all_year(text, quarters, zone):
    assert firings_of_the_year(text, zone) == [instant for instant, _ in quarter_hours(zone)[::quarters]]


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize(
    "text", ["*/30 1-3,23 * * 6,0", "FREQ=HOURLY;BYMINUTE=0,30;BYHOUR=1,2,3,23;BYDAY=SAT,SUN"]
)
def test_a_filtered_short_frequency_fires_whenever_the_clock_matches(text, zone):
    assert firings_of_the_year(text, zone) == [
        instant
        for instant, local in quarter_hours(zone)
        if local.minute in (0, 30) and local.hour in (1, 2, 3, 23) and local.weekday() >= 5
    ]


@pytest.mark.parametrize(
    ("text", "after", "expected"),
    [
        ("30 2 * * *", "2026-03-29T01:59:59+01:00", "2026-03-29T03:00:00+02:00"),
        ("FREQ=DAILY;BYTIME=023015", "2026-03-29T01:59:59+01:00", "2026-03-29T03:00:00+02:00"),
        ("30 2 * * *", "2026-10-25T02:10:00+01:00", "2026-10-26T02:30:00+01:00"),
        ("FREQ=DAILY;BYTIME=023000", "2026-10-25T02:10:00+01:00", "2026-10-26T02:30:00+01:00"),
        ("@hourly", "2026-10-25T02:00:00+02:00", "2026-10-25T02:00:00+01:00"),
        ("FREQ=SECONDLY", "2026-10-25T02:59:59+02:00", "2026-10-25T02:00:00+01:00"),
        # Two-hour steps from a winter midnight reach odd hours only in summer.
        ("FREQ=HOURLY;INTERVAL=2;BYHOUR=9", "2026-01-01T00:00:00+01:00", "2026-03-29T09:00:00+02:00"),
    ],
)
def test_at_the_edge_of_a_change_in_berlin(text, after, expected):
    zone = ZoneInfo("Europe/Berlin")
    origin = ScheduleOrigin(zone, datetime(2026, 1, 1, tzinfo=zone), is_start=True)

    assert parse_schedule(text).next_after(datetime.fromisoformat(after), origin).isoformat() == expected


def test_a_start_inside_the_gap_fires_that_day_and_keeps_its_time():
    zone = ZoneInfo("Europe/Berlin")
    schedule, origin = (
        parse_schedule("FREQ=DAILY"),
        ScheduleOrigin(zone, datetime(2026, 3, 29, 2, 30, tzinfo=zone), True),
    )

    first = schedule.next_after(datetime(2026, 1, 1, tzinfo=zone), origin)

    assert first.isoformat() == "2026-03-29T03:00:00+02:00"
    assert schedule.next_after(first, origin).isoformat() == "2026-03-30T02:30:00+02:00"


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize(
    "text",
    [
        "wednesdays+4D,others",
        "FREQ=DAILY;BYHOUR=0,2;BYMINUTE=15;INTERSECT=others,wednesdays-3D",
        "FREQ=wednesdays;BYDAY=SUN;BYHOUR=0,2;BYMINUTE=15;INCLUDE=others",
    ],
)
def test_days_pieced_together_from_calendars_fire_once_each_all_year(text, zone):
    texts = {"wednesdays": "15 0,2 * * wed", "others": "15 0,2 * * mon-sat"}
    calendars = Calendars(
        {name: CalendarDefinition(line, datetime(2025, 12, 1)) for name, line in texts.items()}
    )

    assert firings_of_the_year(text, zone, calendars) == when_the_clock_first_reaches(
        [(0, 15), (2, 15)], zone
    )
