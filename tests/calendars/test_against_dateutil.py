"""Random expressions fire as dateutil's rules do, wherever the two syntaxes mean the same."""

import random
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from dateutil.rrule import rrulestr

from chainflow.calendars.model import ScheduleOrigin
from chainflow.calendars.schedule import parse_schedule

ZONE = ZoneInfo("UTC")
WEEKDAYS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]
# dateutil walks from the start, so the moment that we ask about must stay near it.
REACH = {
    "YEARLY": timedelta(days=4000),
    "MONTHLY": timedelta(days=1000),
    "WEEKLY": timedelta(days=400),
    "DAILY": timedelta(days=200),
    "HOURLY": timedelta(days=20),
    "MINUTELY": timedelta(days=1),
    "SECONDLY": timedelta(minutes=20),
}


def day_choices(frequency):
    choices = [{}, {"BYDAY": WEEKDAYS}]
    if frequency not in ("MINUTELY", "SECONDLY"):
        month_days = [*range(-28, 0), *range(1, 29)]
        choices += [
            {"BYMONTH": range(1, 13), "BYDAY": WEEKDAYS},
            {"BYMONTHDAY": month_days},
            {"BYMONTHDAY": month_days, "BYDAY": WEEKDAYS},
        ]
    if frequency in ("MONTHLY", "YEARLY"):
        numbered = [f"{n}{day}" for n in (-5, -2, -1, 1, 3, 5) for day in WEEKDAYS]
        choices += [
            {"BYMONTH": range(1, 13)},
            {"BYDAY": numbered},
            {"BYDAY": numbered, "BYMONTH": range(1, 13)},
            {"BYDAY": WEEKDAYS, "BYSETPOS": [-4, -2, -1, 1, 2, 3]},
            {"BYYEARDAY": [-366, -200, -1, 1, 59, 60, 69, 366]},
        ]
    if frequency == "YEARLY":
        # The two disagree on which year owns a week that spans New Year.
        choices += [{"BYWEEKNO": [*range(-50, -2), *range(2, 51)], "BYDAY": WEEKDAYS}]
    return choices


def random_rule(rng, frequency):
    clauses = dict(rng.choice(day_choices(frequency)))
    for name, values in [("BYHOUR", range(24)), ("BYMINUTE", range(60)), ("BYSECOND", range(60))]:
        if rng.random() < 0.35:
            clauses[name] = values
    # An interval that shares no factor with 7, 12, 24 or 60 cannot miss the other clauses for ever.
    head = f"FREQ={frequency};INTERVAL={rng.choice([1, 1, 11, 13] if clauses else [1, 2, 3, 7, 90])}"
    lists = (
        f"{name}={','.join(map(str, rng.sample(values, rng.randint(1, 4))))}"
        for name, values in clauses.items()
    )
    return ";".join([head, *lists])


@pytest.mark.parametrize("frequency", REACH)
def test_agrees_with_dateutil(frequency):
    rng = random.Random(frequency)
    for _ in range(60):
        text = random_rule(rng, frequency)
        rfc_text = re.sub(rf"({'|'.join(WEEKDAYS)})\b", lambda day: day[0][:2], text)
        start = datetime(2020, 1, 1, tzinfo=ZONE) + timedelta(seconds=rng.randrange(300_000_000))
        moment = start + REACH[frequency] * rng.uniform(-0.1, 1)
        schedule, origin = parse_schedule(text), ScheduleOrigin(ZONE, start, is_start=True)

        for expected in rrulestr(rfc_text, dtstart=start).xafter(moment, count=6):
            if expected.year - moment.year >= 100:
                break
            moment = schedule.next_after(moment, origin)
            assert moment == expected, f"{text} from {start}"
