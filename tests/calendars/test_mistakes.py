"""A wrong schedule gets a message that helps, and a caret under the right place."""

import random
import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from chainflow.calendars.model import ScheduleOrigin
from chainflow.calendars.schedule import parse_schedule
from chainflow.protocols.errors import TextError

# The place that the error must point at is «marked».
MISTAKES = {
    "«»": "expected a schedule such as 'FREQ=DAILY;BYHOUR=2' or '0 2 * * *', but found nothing.",
    "«daily»": "expected a schedule such as 'FREQ=DAILY;BYHOUR=2' or '0 2 * * *', but found 'daily'; the nearest valid word is 'FREQ=DAILY'.",
    "«SYSDATE+1»": "found the PL/SQL interval 'SYSDATE+1', which drifts with every late run; write a calendar expression such as 'FREQ=DAILY;BYHOUR=4' or 'FREQ=MINUTELY;INTERVAL=30'.",
    "«BYHOUR=2»;FREQ=DAILY": "expected FREQ as the first clause, but found 'BYHOUR=2'.",
    "FREQ=«DAYLY»;INTERVAL=1": "expected a frequency (YEARLY, MONTHLY, WEEKLY, DAILY, HOURLY, MINUTELY or SECONDLY), but found 'DAYLY'; the nearest valid word is 'DAILY'.",
    "FREQ=DAILY; «byhours»=2": "expected a clause (INTERVAL, BYMONTH, BYWEEKNO, BYYEARDAY, BYDATE, BYMONTHDAY, BYDAY, BYHOUR, BYMINUTE, BYSECOND, BYTIME, BYSETPOS, BYPERIOD, INCLUDE, EXCLUDE, INTERSECT or PERIODS), but found 'byhours'; the nearest valid word is 'BYHOUR'.",
    "freq = daily; byhour«23 byminute=58»;": "expected '=' after BYHOUR, but found '23 byminute=58'.",
    "FREQ=DAILY,«BYHOUR=»2": "expected ';' before the next clause, but found 'BYHOUR='.",
    "FREQ=DAILY;BYHOUR=2;«byhour»=3": "expected BYHOUR once, but found it a second time.",
    "FREQ=DAILY;EXCLUDE=«holidays»": "expected a calendar from 'calendars' in chainflow.yaml, or holidays such as 'holidays:DE-BY', but found 'holidays'.",
    "FREQ=DAILY;INTERVAL=«0»": "expected an interval (1 to 99999), but found '0'.",
    "FREQ=DAILY;BYHOUR=9, «24»": "expected an hour (0 to 23), but found '24'.",
    "FREQ=DAILY;BYMINUTE=5,«»": "expected a minute (0 to 59), but found nothing.",
    "FREQ=DAILY;BYHOUR=«9-17»": "expected values separated by commas, but found '9-17'; only cron has ranges, steps and wildcards.",
    "FREQ=DAILY;BYDAY=«MON-FRI»": "expected values separated by commas, but found 'MON-FRI'; only cron has ranges, steps and wildcards.",
    "FREQ=WEEKLY;BYDAY=«MO»,FR": "expected a weekday (MON to SUN), but found 'MO'; the nearest valid word is 'MON'.",
    "FREQ=WEEKLY;BYDAY=«1»": "expected a weekday (MON to SUN), but found '1'.",
    "FREQ=WEEKLY;BYDAY=«2WED»": "expected FREQ=MONTHLY or FREQ=YEARLY with a numbered weekday such as '2WED', but found FREQ=WEEKLY.",
    "FREQ=MONTHLY;BYDAY=«6»MON": "expected the weekday's number (1 to 5, or -1 to -5 from the end), but found '6'.",
    "FREQ=YEARLY;BYMONTH=«March»": "expected a month (1 to 12 or JAN to DEC), but found 'March'; the nearest valid word is 'MAR'.",
    "FREQ=MONTHLY;BYMONTHDAY=«0»": "expected a day of the month (1 to 31, or -1 to -31 from the end), but found '0'.",
    "FREQ=MONTHLY;«BYWEEKNO»=2": "expected FREQ=YEARLY with BYWEEKNO, but found FREQ=MONTHLY.",
    "FREQ=DAILY;«BYSETPOS»=1": "expected FREQ=MONTHLY or FREQ=YEARLY with BYSETPOS, but found FREQ=DAILY.",
    "FREQ=YEARLY;BYDATE=«310»": "expected a date (MMDD or YYYYMMDD), but found '310'.",
    "FREQ=YEARLY;BYDATE=«0230»+1D": "expected a date that exists (MMDD or YYYYMMDD), but found '0230'.",
    "FREQ=YEARLY;BYDATE=0110«^5D»": "expected an offset such as '-14D' or '+OFFSET:2W', or a span such as '+SPAN:5D', but found '^5D'.",
    "FREQ=YEARLY;BYDATE=0110«+54W»": "expected 1 to 376 days or 1 to 53 weeks, but found '+54W'.",
    "FREQ=DAILY;BYTIME=«09:30»": "expected a time (hhmmss, or mmss within the hour), but found '09:30'.",
    "FREQ=DAILY;BYTIME=«090000,1230»": "expected every time as hhmmss or every time as mmss, but found '090000,1230'.",
    " «FREQ=SECONDLY;BYMONTH=FEB;BYMONTHDAY=30»": "this schedule can never fire: no date matches all of its clauses.",
    "«FREQ=MONTHLY;BYDAY=1MON;BYMONTHDAY=8»": "this schedule can never fire: no date matches all of its clauses.",
    "«FREQ=DAILY;BYDATE=20500101;BYDAY=MON»": "this schedule can never fire: no date matches all of its clauses.",
    "«FREQ=DAILY;BYHOUR=8;BYTIME=090000»": "this schedule can never fire: no time of day matches all of its clauses.",
    "«FREQ=MONTHLY;BYDAY=MON;BYSETPOS=6»": "this schedule can never fire: no period has as many firings as BYSETPOS counts.",
    "«0 2 * *»": "expected 5 cron fields (minute, hour, day, month, weekday), or 6 with seconds first, but found 4.",
    "«@dayly»": "expected @hourly, @daily, @midnight, @weekly, @monthly, @yearly or @annually, but found '@dayly'; the nearest valid word is '@daily'.",
    "0,«60» 2 * * *": "expected a minute (0 to 59), a rising range, '*' or a step such as '*/2', but found '60'.",
    "0 «22-2» * * *": "expected an hour (0 to 23), a rising range, '*' or a step such as '*/2', but found '22-2'.",
    "0 0 12 «?» * *": "expected a day of the month (1 to 31, L or LW), a rising range, '*' or a step such as '*/2', but found '?'.",
    "0 2 * * «sat-sun/0»": "expected a weekday (0 to 7 or SUN to SAT), a range, '*' or a step such as '*/2', but found 'sat-sun/0'.",
    "0 2 * * mon-«friday»": "expected a weekday (0 to 7 or SUN to SAT), but found 'friday'; the nearest valid word is 'FRI'.",
    "«0 0 30 2 *»": "this schedule can never fire: no date matches its day, month and weekday.",
    "«0 0 */31 2 1#3»": "this schedule can never fire: no date matches its day, month and weekday.",
}


@pytest.mark.parametrize(("marked", "message"), MISTAKES.items(), ids=list(MISTAKES))
def test_message_and_place(marked, message):
    before, place, after = re.split("[«»]", marked)

    with pytest.raises(TextError) as caught:
        parse_schedule(before + place + after)

    assert str(caught.value) == message
    assert (caught.value.offset, caught.value.width) == (len(before), max(1, len(place)))


def test_an_overlong_text_is_refused():
    with pytest.raises(TextError, match=r"^expected at most 4,000 characters, but found 5,020\.$"):
        parse_schedule("FREQ=DAILY;INTERVAL=" + "9" * 5000)


SOUND = [
    "FREQ=YEARLY;INTERVAL=2;BYWEEKNO=1,-1;BYDAY=MON;BYSETPOS=-1",
    "FREQ=YEARLY;BYDATE=0229^SPAN:1W,20300101-OFFSET:3D;BYYEARDAY=60",
    "FREQ=MONTHLY;BYMONTH=JAN,6;BYDAY=-1FRI;BYHOUR=2;BYMINUTE=30",
    "FREQ=HOURLY;INTERVAL=5;BYMONTHDAY=1,-1;BYTIME=2000",
    "*/15 1-3 L jan-jun mon#2",
    "0 30 2 1,15 * 5L",
    "@daily",
]
SCRAPS = ["", *";=,-+^:*/#@ \n\x00", *"019LWD²٣ßſ\ud800", "0000", "9999", "FREQ", "9" * 400]


def test_damaged_text_gives_a_schedule_or_a_text_error():
    rng = random.Random(1)
    now = datetime(2026, 3, 29, tzinfo=UTC)
    origin = ScheduleOrigin(ZoneInfo("Europe/Berlin"), now, is_start=True)
    for _ in range(4000):
        text = rng.choice(SOUND)
        for _ in range(rng.randint(1, 3)):
            at = rng.randint(0, len(text))
            text = text[:at] + rng.choice(SCRAPS) + text[at + rng.randint(0, 3) :]

        outcome = schedule_or_error(text)

        if isinstance(outcome, TextError):
            assert re.fullmatch(r"[a-z].{,300}\.", str(outcome)), text
            assert 0 <= outcome.offset < outcome.offset + outcome.width <= len(text) + 1, text
        else:
            firing = outcome.next_after(now, origin)
            assert firing is None or firing > now, text


def schedule_or_error(text):
    try:
        return parse_schedule(text)
    except TextError as error:
        return error
