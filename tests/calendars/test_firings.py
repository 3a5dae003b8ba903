"""What schedules mean, one table row a case. 1 January 2026 is a Thursday."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from chainflow.calendars.model import ScheduleOrigin
from chainflow.calendars.schedule import parse_schedule

ZONE = ZoneInfo("Asia/Kolkata")
WEDNESDAY = "2026-03-18 14:37:21"
WORKDAYS = "BYDAY=MON,TUE,WED,THU,FRI"


def local(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZONE)


def assert_fires(text, expected, *, anchor=WEDNESDAY, after=WEDNESDAY, is_start=False):
    """`expected` lists the firings, with `end` where there are no more."""
    schedule, origin, moment = (
        parse_schedule(text),
        ScheduleOrigin(ZONE, local(anchor), is_start),
        local(after),
    )
    for firing in expected.split(", "):
        moment = schedule.next_after(moment, origin)
        assert moment == (None if firing == "end" else local(firing))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 2 * * *", "2026-03-19 02:00, 2026-03-20 02:00"),
        ("*/20 9-17 * * 1-5", "2026-03-18 14:40, 2026-03-18 15:00"),
        ("0 0 * * 0", "2026-03-22, 2026-03-29"),
        ("0 0 * * 7", "2026-03-22, 2026-03-29"),
        ("0 0 * * sat-sun", "2026-03-21, 2026-03-22, 2026-03-28"),
        ("0 0 * * 6-0", "2026-03-21, 2026-03-22, 2026-03-28"),
        ("0 0 * * 6-7", "2026-03-21, 2026-03-22, 2026-03-28"),
        ("0 0 * * 7-1", "2026-03-22, 2026-03-23, 2026-03-29"),
        ("0 0 * * 7-0", "2026-03-22, 2026-03-29"),
        ("0 0 * * FRI-Mon", "2026-03-20, 2026-03-21, 2026-03-22, 2026-03-23, 2026-03-27"),
        ("0 0 * * fri-tue/2", "2026-03-20, 2026-03-22, 2026-03-24, 2026-03-27"),
        ("0 0 * * mon-sun/3", "2026-03-19, 2026-03-22, 2026-03-23, 2026-03-26"),
        ("0 0 0 * * thu,sat-sun", "2026-03-19, 2026-03-21, 2026-03-22, 2026-03-26"),
        ("0 0 1 * fri", "2026-03-20, 2026-03-27, 2026-04-01"),
        ("0 0 */2 * mon", "2026-03-23, 2026-04-13"),
        ("0 18 LW * *", "2026-03-31 18:00, 2026-04-30 18:00, 2026-05-29 18:00"),
        ("0 0 29 2 *", "2028-02-29, 2032-02-29"),
        ("* * * 2 1#5", "2044-02-29 00:00, 2044-02-29 00:01"),
        ("*/30 * * * * *", "2026-03-18 14:37:30, 2026-03-18 14:38:00"),
        ("@hourly", "2026-03-18 15:00, 2026-03-18 16:00"),
        (" @Daily\n", "2026-03-19, 2026-03-20"),
        ("@midnight", "2026-03-19, 2026-03-20"),
        ("@weekly", "2026-03-22, 2026-03-29"),
        ("@monthly", "2026-04-01, 2026-05-01"),
        ("@yearly", "2027-01-01, 2028-01-01"),
        ("@annually", "2027-01-01, 2028-01-01"),
    ],
)
def test_cron(text, expected):
    assert_fires(text, expected)


@pytest.mark.parametrize(
    ("text", "without_start", "with_start"),
    [
        ("FREQ=YEARLY", "2027-01-01", "2027-03-18 14:37:21"),
        ("FREQ=YEARLY;BYMONTH=JUL", "2026-07-01", "2026-07-18 14:37:21"),
        ("FREQ=MONTHLY", "2026-04-01", "2026-04-18 14:37:21"),
        ("FREQ=MONTHLY;INTERVAL=3", "2026-06-01", "2026-06-18 14:37:21"),
        ("FREQ=WEEKLY", "2026-03-23", "2026-03-25 14:37:21"),
        ("FREQ=WEEKLY;INTERVAL=2;BYDAY=MON", "2026-03-30", "2026-03-30 14:37:21"),
        ("FREQ=DAILY;BYHOUR=2", "2026-03-19 02:00", "2026-03-19 02:37:21"),
        ("FREQ=DAILY;BYTIME=0930", "2026-03-19 00:09:30", "2026-03-19 14:09:30"),
        ("FREQ=HOURLY", "2026-03-18 15:00", "2026-03-18 15:37:21"),
        ("FREQ=HOURLY;INTERVAL=5", "2026-03-18 19:00", "2026-03-18 19:37:21"),
        ("FREQ=MINUTELY;INTERVAL=15", "2026-03-18 14:52", "2026-03-18 14:52:21"),
        ("FREQ=SECONDLY;INTERVAL=20", "2026-03-18 14:37:41", "2026-03-18 14:37:41"),
    ],
)
def test_missing_fields_come_from_the_start_only_if_there_is_one(text, without_start, with_start):
    assert_fires(text, without_start)
    assert_fires(text, with_start, is_start=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FREQ = MINUTELY; INTERVAL = 060; ", "2026-03-18 15:37, 2026-03-18 16:37"),
        ("FREQ=MINUTELY; INTERVAL=300", "2026-03-18 19:37, 2026-03-19 00:37"),
        ("Freq=Daily;Interval=1;\r\n\tByHour=15, 09,15", "2026-03-18 15:00, 2026-03-19 09:00"),
        ("Freq=Monthly;ByMonthDay=-2,-01", "2026-03-30, 2026-03-31, 2026-04-29"),
        ("FREQ=MONTHLY;BYDAY=- 1 FRI, +1mon", "2026-03-27, 2026-04-06"),
        ("FREQ=DAILY;BYMONTHDAY=10", "2026-04-10, 2026-05-10"),
        ("FREQ=HOURLY;BYTIME=2000", "2026-03-18 15:20, 2026-03-18 16:20"),
        ("FREQ=YEARLY;BYDATE=1231;BYTIME=235500", "2026-12-31 23:55, 2027-12-31 23:55"),
        (f"freq=yearly; bydate=1225 + span : 7 d; {WORKDAYS}; bysetpos=2", "2026-12-28, 2027-12-28"),
        (f"FREQ=MONTHLY;{WORKDAYS};BYHOUR=9,17;BYSETPOS=-1", "2026-03-31 17:00, 2026-04-30 17:00"),
        ("FREQ=MONTHLY;BYMONTHDAY=20;BYSETPOS=1,-1", "2026-03-20, 2026-04-20"),
        ("FREQ=YEARLY;BYWEEKNO=-1;BYDAY=SUN", "2027-01-03, 2028-01-02"),
        ("FREQ=YEARLY;BYYEARDAY=366", "2028-12-31, 2032-12-31"),
        ("FREQ=DAILY;BYDATE=20770704", "2077-07-04, end"),
        ("FREQ=YEARLY;BYDATE=20251231+376D", "2027-01-11, end"),
        ("FREQ=SECONDLY;BYDATE=0229;BYDAY=MON", "2044-02-29 00:00:00, 2044-02-29 00:00:01"),
    ],
)
def test_expressions_as_people_type_them(text, expected):
    assert_fires(text, expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FREQ=YEARLY;BYMONTH=NOV;BYDAY=4THU", "2026-11-26, 2027-11-25"),
        ("FREQ=YEARLY;BYMONTHDAY=15", "2026-04-15, 2026-05-15"),
        ("FREQ=YEARLY;INTERVAL=2;BYWEEKNO=1;BYDAY=MON", "2028-01-03, 2029-12-31, 2031-12-29"),
        ("FREQ=YEARLY;BYDATE=1231+SPAN:2D", "2026-12-31, 2027-01-01, 2027-12-31"),
        ("FREQ=YEARLY;INTERVAL=2;BYDATE=1231+SPAN:2D", "2026-12-31, 2028-01-01, 2028-12-31"),
        ("FREQ=YEARLY;BYDATE=0229+1D", "2028-03-01, 2032-03-01"),
        ("FREQ=HOURLY;BYTIME=063000", "2026-03-19 06:30, 2026-03-20 06:30"),
        ("FREQ=DAILY;BYHOUR=8;BYTIME=1500,4500", "2026-03-19 08:15, 2026-03-19 08:45"),
        ("FREQ=DAILY;BYHOUR=8;BYTIME=081500,091500", "2026-03-19 08:15, 2026-03-20 08:15"),
    ],
)
def test_choices_made_where_oracle_is_silent(text, expected):
    assert_fires(text, expected)


@pytest.mark.parametrize("text", ["0 0 * * *", "FREQ=DAILY", "FREQ=HOURLY;INTERVAL=24"])
def test_only_a_start_is_a_lower_bound(text):
    assert_fires(text, "2030-06-01, 2030-06-02", anchor="2030-06-01 00:00:00.4", is_start=True)
    assert_fires(text, "2026-03-19, 2026-03-20", anchor="2030-06-01 00:00:00.4")


def test_the_start_may_lie_billions_of_periods_back():
    start = local("1950-01-01 00:00:03")
    wait = 7 - (local(WEDNESDAY) - start).total_seconds() % 7

    firing = parse_schedule("FREQ=SECONDLY;INTERVAL=7").next_after(
        local(WEDNESDAY), ScheduleOrigin(ZONE, start, True)
    )

    assert firing == local(WEDNESDAY) + timedelta(seconds=wait)


@pytest.mark.parametrize(
    "text",
    [
        "FREQ=SECONDLY;INTERVAL=2;BYSECOND=0",
        "FREQ=DAILY;INTERVAL=7;BYDAY=THU",
        "FREQ=MONTHLY;INTERVAL=12;BYMONTH=APR",
        "FREQ=YEARLY;BYDATE=19991231",
    ],
)
def test_the_search_ends_where_this_origin_gives_no_firing(text):
    assert_fires(text, "end")


@pytest.mark.parametrize("text", ["* * * * *", "0 0 29 2 *", "FREQ=SECONDLY", "FREQ=YEARLY;BYWEEKNO=1"])
def test_the_ends_of_time_do_not_overflow(text):
    schedule, first, last = parse_schedule(text), local("0001-01-01"), local("9999-12-31 23:59:59")

    assert schedule.next_after(first, ScheduleOrigin(ZONE, first, True)) > first
    assert schedule.next_after(last, ScheduleOrigin(ZONE, first, True)) is None
    assert schedule.next_after(first, ScheduleOrigin(ZONE, last, True)) is None


def test_moments_in_any_zone_give_a_firing_in_the_origins_zone():
    start = datetime(2026, 1, 1, 20, tzinfo=UTC)

    firing = parse_schedule("FREQ=MONTHLY").next_after(
        start.replace(microsecond=1), ScheduleOrigin(ZONE, start, True)
    )

    assert firing.tzinfo is ZONE
    assert firing.isoformat() == "2026-02-02T01:30:00+05:30"


@pytest.mark.parametrize("text", [" @daily ", "0  2 * * *", "freq = hourly;\n"])
def test_the_text_is_kept_as_written(text):
    assert parse_schedule(text).text == text
