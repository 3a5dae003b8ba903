"""Schedules that use named calendars. 1 January 2026 is a Thursday."""

import random
import re
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from dateutil.rrule import rrulestr

from chainflow.calendars.dates import DateSet, holidays_of, listed_dates
from chainflow.calendars.description import describe, describe_calendars
from chainflow.calendars.model import ScheduleOrigin
from chainflow.calendars.schedule import CalendarDefinition, Calendars, parse_schedule, parse_unresolved
from chainflow.protocols.errors import TextError

ZONE = ZoneInfo("Europe/Berlin")
WEEKDAYS = "BYDAY=MON,TUE,WED,THU,FRI"
CALENDARS = Calendars(
    {
        "month_end": CalendarDefinition("FREQ=MONTHLY;INTERSECT=workdays;BYSETPOS=-1;BYHOUR=18"),
        "workdays": CalendarDefinition(f"FREQ=DAILY;{WEEKDAYS};EXCLUDE=Bavaria"),
        "bavaria": CalendarDefinition(holidays_of("DE-BY")),
        "stock-take": CalendarDefinition(listed_dates([date(2026, 2, 3), date(2026, 12, 31)])),
        "none": CalendarDefinition(listed_dates([])),
        "firsts": CalendarDefinition("30 6 1 * *"),
        "sundays": CalendarDefinition("FREQ=HOURLY;INTERVAL=12;BYDAY=SUN"),
        "sevenths": CalendarDefinition("FREQ=DAILY;INTERVAL=7"),
        "payday": CalendarDefinition("FREQ=WEEKLY;INTERVAL=2;BYDAY=FRI", datetime(2026, 1, 19)),
        "quarters": CalendarDefinition("FREQ=YEARLY;BYDATE=0101,0401,0701,1001;PERIODS=4"),
        "fiscal": CalendarDefinition("quarters;PERIODS=4", datetime(1990, 10, 1)),
    }
)


def local(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZONE)


def firings(schedule, origin, moment, count):
    return [moment := moment and schedule.next_after(moment, origin) for _ in range(count)]


FIRINGS = {
    f"FREQ=MONTHLY;{WEEKDAYS};EXCLUDE=holidays:DE-BY;BYSETPOS=5;BYHOUR=18": "2026-01-09 18:00, 2026-02-06 18:00",
    f"FREQ=MONTHLY;{WEEKDAYS};EXCLUDE=holidays:de;BYSETPOS=5": "2026-01-08, 2026-02-06",
    "holidays:NYSE": "2026-01-19, 2026-02-16",
    "month_end": "2026-01-30 18:00, 2026-02-27 18:00",
    'HR."MONTH_END"-2D': "2026-01-28 18:00, 2026-02-25 18:00",
    "month_end + OFFSET:1W": "2026-01-07 18:00, 2026-02-06 18:00",
    "stock-take,stock-take+1D,none": "2026-02-03, 2026-02-04, 2026-12-31, 2027-01-01, end",
    "firsts,month_end": "2026-01-30 18:00, 2026-02-01 06:30, 2026-02-27 18:00",
    "firsts;intersect=workdays;": "2026-04-01 06:30, 2026-06-01 06:30",
    "firsts;INCLUDE=stock-take;EXCLUDE=sundays": "2026-02-03, 2026-04-01 06:30",
    "FREQ=MONTHLY;INCLUDE=stock-take;BYHOUR=7": "2026-02-03 07:00, 2026-12-31 07:00, end",
    "FREQ=MONTHLY;BYMONTH=DEC;BYMONTHDAY=1;INCLUDE=stock-take": "2026-12-01, 2026-12-31",
    "FREQ=YEARLY;BYMONTH=DEC;BYMONTHDAY=1;INCLUDE=stock-take": "2026-02-03, 2026-12-01",
    "FREQ=MONTHLY;BYMONTHDAY=1;INCLUDE=stock-take;EXCLUDE=stock-take": "2026-02-01, 2026-03-01",
    "FREQ=DAILY;INTERSECT=firsts,stock-take": "2026-02-01, 2026-02-03",
    "FREQ=DAILY;INTERSECT=firsts;INTERSECT=sundays": "2026-02-01, 2026-03-01, 2026-11-01",
    "FREQ=DAILY;INTERSECT=stock-take+376D": "2027-02-14, 2028-01-11, end",
    "FREQ=HOURLY;INTERVAL=12;INTERSECT=stock-take": "2026-02-03 00:00, 2026-02-03 12:00, 2026-12-31",
    "FREQ=DAILY;BYHOUR=8;INTERSECT=payday": "2026-01-23 08:00, 2026-02-06 08:00",
    "FREQ=quarters": "2026-04-01, 2026-07-01",
    "FREQ=quarters;BYPERIOD=1;BYDAY=10MON,-1FRI": "2026-03-09, 2026-03-27, 2027-03-08",
    "FREQ=fiscal;BYPERIOD=1;INTERSECT=workdays;BYSETPOS=1,-1": "2026-10-01, 2026-12-31, 2027-10-01",
    "FREQ=fiscal;INTERVAL=3;BYMONTHDAY=15;BYSETPOS=2": "2026-02-15, 2026-11-15",
    "FREQ=stock-take;BYDAY=-1SUN": "2026-12-27, end",
}


@pytest.mark.parametrize(("text", "expected"), FIRINGS.items(), ids=list(FIRINGS))
def test_firings(text, expected):
    seen = local("2026-01-02")
    wanted = [None if each == "end" else local(each) for each in expected.split(", ")]

    assert (
        firings(parse_schedule(text, CALENDARS), ScheduleOrigin(ZONE, seen, False), seen, len(wanted))
        == wanted
    )


def test_holidays_before_the_start_still_count_for_a_position():
    schedule, start = (
        parse_schedule("FREQ=MONTHLY;INTERSECT=workdays;BYSETPOS=5", CALENDARS),
        local("2026-01-07 09:00"),
    )

    assert schedule.next_after(start, ScheduleOrigin(ZONE, start, True)) == local("2026-01-09 09:00")


def test_a_calendar_without_a_start_takes_that_of_the_job():
    schedule, start = (
        parse_schedule("FREQ=WEEKLY;BYDAY=TUE;INTERSECT=sevenths", CALENDARS),
        local("2026-01-06 09:00"),
    )

    assert schedule.next_after(start, ScheduleOrigin(ZONE, start, True)) == local("2026-01-13 09:00")


def test_an_old_start_makes_no_calendar_look_at_old_years():
    asked = []
    calendars = Calendars(
        {"spy": CalendarDefinition(DateSet("", lambda year: asked.append(year) or frozenset()))}
    )
    schedule = parse_schedule(f"FREQ=MONTHLY;INTERVAL=5;{WEEKDAYS};EXCLUDE=spy;BYSETPOS=-1", calendars)
    asked.clear()

    assert schedule.next_after(local("2026-01-02"), ScheduleOrigin(ZONE, local("1026-01-01"), True)) == local(
        "2026-01-30"
    )
    assert asked == [2026]


def test_agrees_with_sets_of_days_made_by_dateutil():
    rng = random.Random(5)
    start, end = datetime(2025, 1, 1), datetime(2027, 1, 1)

    def rule():
        days = ",".join(map(str, rng.sample([*range(-9, 0), *range(1, 29)], 12)))
        names = ",".join(rng.sample(["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"], 4))
        text = rng.choice([f"FREQ=MONTHLY;BYMONTHDAY={days}", f"FREQ=MONTHLY;BYDAY={names}"])
        rfc_text = re.sub(r"(?<=[=,])([A-Z]{2})[A-Z]\b", r"\1", text)
        return text, set(
            rrulestr(rfc_text, dtstart=datetime(2024, 1, 1)).between(
                datetime(2024, 1, 1), datetime(2028, 1, 1)
            )
        )

    for _ in range(25):
        (main, days), (a, added), (b, removed), (c, kept) = rule(), rule(), rule(), rule()
        offset, place = rng.choice([-40, -1, 3, 200]), rng.choice([1, 2, -1])
        days = ((days | added) - {day + timedelta(offset) for day in removed}) & kept
        months = [
            sorted(d for d in days if (d.year, d.month) == (y, m)) for y in (2025, 2026) for m in range(1, 13)
        ]
        expected = [
            month[place - (place > 0)].replace(tzinfo=ZONE) for month in months if len(month) >= abs(place)
        ]
        calendars = Calendars(
            {"a": CalendarDefinition(a), "b": CalendarDefinition(b), "c": CalendarDefinition(c)}
        )
        text = f"{main};INTERSECT=c;EXCLUDE=b{offset:+}D;INCLUDE=a;BYSETPOS={place}"
        origin = ScheduleOrigin(ZONE, start.replace(tzinfo=ZONE), True)

        *found, following = firings(
            parse_schedule(text, calendars), origin, local("2024-01-01"), len(expected) + 1
        )

        assert found == expected, text
        assert following >= end.replace(tzinfo=ZONE), text


MISTAKES = {
    "FREQ=DAILY;EXCLUDE=none,«bavria»+1D": "the nearest valid word is 'bavaria'",
    "«payady»": "the nearest valid word is 'payday'",
    "FREQ=«fiscl»": "the nearest valid word is 'fiscal'",
    "bavaria«+SPAN:2D»": "expected an offset",
    "bavaria«+2»": "expected an offset",
    "bavaria;«BYHOUR»=2": "to give their days a time",
    "FREQ=DAILY;EXCLUDE=holidays:«Bavaria»": "Give an ISO code like DE or DE-BY",
    "FREQ=DAILY;EXCLUDE=holidays:«DE-Bayer»": "Did you mean 'Bayern'?",
    "FREQ=payday;«BYPERIOD»=1": "a calendar that has PERIODS",
    "FREQ=fiscal;BYPERIOD=«5»": "expected a period (1 to 4)",
    "«FREQ=MONTHLY;EXCLUDE=bavaria»": "expected a clause that names the days",
    "«FREQ=WEEKLY;BYDAY=SUN;INTERSECT=workdays»": "can never fire",
    "«FREQ=fiscal;BYDAY=20MON»": "can never fire",
    "«firsts;EXCLUDE=firsts»": "can never fire",
    "«none»": "can never fire",
}


@pytest.mark.parametrize(("marked", "message"), MISTAKES.items(), ids=list(MISTAKES))
def test_mistakes(marked, message):
    before, place, after = re.split("[«»]", marked)

    with pytest.raises(TextError, match=re.escape(message)) as caught:
        parse_schedule(before + place + after, CALENDARS)

    assert (caught.value.offset, caught.value.width) == (len(before), len(place))


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize(
    ("link", "levels", "message"), [("c{0}", 500, "12 deep"), ("c{0},c{0}+1D,c{0}+2D", 11, "over 1,000")]
)
def test_a_tower_of_calendars_is_refused(link, levels, message, order):
    tower = [("c0", CalendarDefinition("@daily"))] + [
        (f"c{n + 1}", CalendarDefinition(link.format(n))) for n in range(levels)
    ]

    assert message in str(next(iter(Calendars(dict(order(tower))).mistakes().values())))


def test_without_its_calendars_a_schedule_keeps_its_text_and_never_fires():
    schedule, now = parse_unresolved("FREQ=DAILY;EXCLUDE=bavaria"), local("2026-01-02")

    assert schedule.text == "FREQ=DAILY;EXCLUDE=bavaria"
    assert schedule.next_after(now, ScheduleOrigin(ZONE, now, False)) is None


WORDS = {
    "0 2 * * 1-5": "At 02:00 on Monday through Friday",
    "FREQ=DAILY;BYHOUR=2": "At 02:00 every day",
    "FREQ=DAILY;INTERVAL=3;BYDAY=SAT;BYMONTH=6,7,8": "At 00:00 every 3rd day, if it is Saturday in June to August",
    "FREQ=WEEKLY;INTERVAL=2;BYDAY=FRI;BYTIME=090030": "At 09:00:30 on Friday of every 2nd week",
    "FREQ=YEARLY;BYMONTH=NOV;BYDAY=4THU": "At 00:00 on the 4th Thursday of every November",
    "FREQ=YEARLY;BYDATE=0205-14D": "At 00:00 2 weeks before 5 February of every year",
    "FREQ=MINUTELY;INTERVAL=5;BYHOUR=9,10,11;EXCLUDE=bavaria": "Every 5 minutes, in hours 9 to 11, except on bavaria",
    "FREQ=HOURLY;BYTIME=2000": "Every hour, at 20m00s past the hour",
    f"FREQ=MONTHLY;{WEEKDAYS};EXCLUDE=holidays:DE-BY;BYSETPOS=-1;BYHOUR=18": (
        "At 18:00 on the last weekday of every month, not counting the holidays of DE-BY"
    ),
    "FREQ=MONTHLY;BYDAY=MON;BYHOUR=9,17;BYSETPOS=-2": (
        "At 09:00 and 17:00 on Monday of every month; of each period's firings, only the 2nd-to-last"
    ),
    "FREQ=fiscal;BYPERIOD=2,4": "At 00:00 on the first day of periods 2 and 4 of fiscal",
    "month_end-2D,payday;EXCLUDE=bavaria": "2 days before month_end and payday, except on bavaria",
}


@pytest.mark.parametrize(("text", "words"), WORDS.items(), ids=list(WORDS))
def test_words(text, words):
    assert describe(parse_schedule(text, CALENDARS)) == words


def test_words_say_what_the_start_supplies_and_what_the_names_mean():
    schedule = parse_schedule("FREQ=DAILY;BYHOUR=2;INTERSECT=workdays", CALENDARS)

    assert (
        describe(schedule, ScheduleOrigin(ZONE, local("2026-01-02 14:37:21"), True))
        == "At 02:37:21 every day, only on workdays"
    )
    assert describe_calendars(schedule) == {
        "workdays": "at 00:00 on Monday to Friday, except on bavaria",
        "bavaria": "the holidays of DE-BY",
    }
