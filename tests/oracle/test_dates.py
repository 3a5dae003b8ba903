import pytest

from tests.oracle.scripts import CHAIN, imported_chain

AT_SEVEN = "FREQ=DAILY;BYHOUR=7;BYMINUTE=0;BYSECOND=0"
TOKYO = "ALTER SESSION SET TIME_ZONE = 'Asia/Tokyo';\n"
DEFAULT = "ds.set_scheduler_attribute('default_timezone', 'europe/oslo');\n"


def imported(start="NULL", calendar=AT_SEVEN, before="", more=""):
    """The job's dates and zone, and the to-dos about them."""
    job = f"ds.create_job('j', 'CHAIN', 'c', start_date => {start}, repeat_interval => '{calendar}'{more});"
    found = imported_chain(f"{CHAIN}\n{before}\n{job}")
    keys = {k: v for k, v in found.draft.file["jobs"]["j"].items() if k not in ("schedule", "enabled")}
    return keys, " ".join(each.message for each in found.remarks if each.code in ("schedule", "attribute"))


@pytest.mark.parametrize(
    ("before", "start", "zone"),
    [
        (TOKYO, "CURRENT_TIMESTAMP", "Asia/Tokyo"),
        (TOKYO, "NULL", "Asia/Tokyo"),
        (TOKYO + DEFAULT, "SYSDATE", "Asia/Tokyo"),
        (TOKYO, "DATE '2026-01-01'", "Asia/Tokyo"),
        (TOKYO, "TIMESTAMP '2026-01-01 00:00:00 US/Eastern'", "US/Eastern"),
        (TOKYO, "SYSTIMESTAMP AT TIME ZONE 'US/Eastern'", "US/Eastern"),
        (TOKYO, "TRUNC(SYSTIMESTAMP AT TIME ZONE 'US/Eastern')", "Asia/Tokyo"),
        (TOKYO, "FROM_TZ(CAST(TRUNC(SYSDATE) AS TIMESTAMP), 'US/Eastern')", "US/Eastern"),
        (DEFAULT, "NULL", "Europe/Oslo"),
        (DEFAULT + "alter session set time_zone='+09:00';", "NULL", "Europe/Oslo"),
        ("BEGIN EXECUTE IMMEDIATE 'alter session set time_zone = ''UTC'''; END;", "NULL", "UTC"),
        ("DEFINE z = Asia/Seoul\nALTER SESSION SET nls_language=x /* y */ TIME_ZONE='&z'\n/", "NULL", "Asia/Seoul"),
        (TOKYO + "CONNECT etl@prod", "NULL", None),
        (TOKYO + "ALTER SESSION SET TIME_ZONE = LOCAL;", "NULL", None),
    ],
)  # fmt: skip
def test_the_zone_is_the_starts_else_the_sessions_else_the_default(before, start, zone):
    keys, todo = imported(start, before=before)
    assert (keys.get("timezone"), todo) == (zone, "")


@pytest.mark.parametrize(
    ("before", "start"),
    [
        (TOKYO, "SYSTIMESTAMP"),
        ("ALTER SESSION SET TIME_ZONE = DBTIMEZONE;", "NULL"),
        ("ALTER SESSION SET TIME_ZONE = '&zone';", "NULL"),
        ("IF x THEN EXECUTE IMMEDIATE q'[ALTER SESSION SET TIME_ZONE = 'UTC']'; END IF;", "NULL"),
    ],
)
def test_a_zone_that_cannot_be_known_is_a_todo(before, start):
    keys, todo = imported(start, before=before)
    assert "timezone" not in keys
    assert "'timezone'" in todo


@pytest.mark.parametrize(
    ("start", "calendar", "expected"),
    [
        ("TRUNC(NEXT_DAY(SYSDATE, 'SATURDAY')) + 3/24", "WEEKLY", "2001-01-06 03:00:00"),
        ("NEXT_DAY(TRUNC(SYSDATE), 'sun') + INTERVAL '4:30' HOUR TO MINUTE", "WEEKLY", "2001-01-07 04:30:00"),
        ("TRUNC(SYSDATE, 'IW') + 4 + NUMTODSINTERVAL(90, 'MINUTE')", "WEEKLY", "2001-01-05 01:30:00"),
        ("22/24 + TRUNC(SYSDATE)", "DAILY", "2001-01-01 22:00:00"),
        ("TRUNC(SYSDATE) + 2 * INTERVAL '1' HOUR", "DAILY", "2001-01-01 02:00:00"),
        ("ADD_MONTHS(TRUNC(SYSDATE, 'MM'), 1) + 6/24", "MONTHLY", "2001-02-01 06:00:00"),
        ("TRUNC(LAST_DAY(SYSDATE)) + 1 + 1/24", "MONTHLY", "2001-02-01 01:00:00"),
        ("TRUNC(SYSDATE, 'YYYY') + INTERVAL '3' MONTH + 14", "YEARLY", "2001-04-15 00:00:00"),
        ("TO_DATE(TO_CHAR(SYSDATE + 1, 'YYYY-MM-DD') || ' 05:15', 'YYYY-MM-DD HH24:MI')", "DAILY", "2001-01-01 05:15:00"),
        ("TRUNC(SYSDATE, 'HH24') + 10/1440", "HOURLY", "2001-01-01 00:10:00"),
        ("TRUNC(SYSDATE)", "HOURLY;INTERVAL=6", "2001-01-01 00:00:00"),
        ("ADD_MONTHS(DATE '2026-02-28', 1)", "MONTHLY", "2026-03-31 00:00:00"),
    ],
)  # fmt: skip
def test_a_computed_start_keeps_what_the_schedule_takes_from_it(start, calendar, expected):
    assert imported(start, f"FREQ={calendar}") == ({"start": expected}, "")


@pytest.mark.parametrize(
    ("start", "calendar", "todo"),
    [
        ("TRUNC(SYSDATE) + 3/24", "WEEKLY", "takes its weekday from"),
        ("NEXT_DAY(SYSDATE, 'FRI')", "WEEKLY", "takes its hour, minute, second from"),
        ("TRUNC(LAST_DAY(SYSDATE))", "MONTHLY", "BYMONTHDAY=-1"),
        ("TRUNC(SYSDATE, 'MM')", "YEARLY", "takes its month from"),
        ("TRUNC(SYSDATE)", "DAILY;INTERVAL=2", "first period of INTERVAL"),
        ("TRUNC(SYSDATE) + 30", "DAILY", "at least 29 day"),
        ("TRUNC(NEXT_DAY(SYSDATE, 7))", "WEEKLY", "this start is left out"),
        ("TRUNC(SYSDATE, 'DAY')", "WEEKLY", "this start is left out"),
        ("TRUNC(SYSDATE) + pkg.hours / 24", "DAILY", "this start is left out"),
    ],
)
def test_what_depends_on_the_day_of_installation_is_a_todo(start, calendar, todo):
    assert todo in imported(start, f"FREQ={calendar}")[1]


def test_a_start_may_be_computed_in_variables():
    found = imported_chain(f"""{CHAIN} DECLARE day DATE := TRUNC(SYSDATE); BEGIN day := NEXT_DAY(day, 'TUE');
        ds.create_job('j', 'CHAIN', 'c', 0, day + 1/24, 'FREQ=WEEKLY'); END;""")
    assert found.draft.file["jobs"]["j"]["start"] == "2001-01-02 01:00:00"


@pytest.mark.parametrize(
    "null",
    [
        *("''", "TO_DATE(NULL)", "TO_DATE('', 'DD.MM.YYYY')", "TO_TIMESTAMP_TZ(NULL, 'YYYY TZR')", "TO_CHAR(NULL)"),
        *("CAST(NULL AS TIMESTAMP(6) WITH TIME ZONE)", "SYSDATE + NULL", "TRUNC(TO_DATE(NULL))", "TO_NUMBER('')"),
    ],
)  # fmt: skip
def test_null_is_null_however_it_is_spelled(null):
    assert imported(null, more=f", end_date => {null}, credential_name => {null}") == ({}, "")


def test_midnight_keeps_an_offset_that_no_zone_has():
    keys, todo = imported("FROM_TZ(CAST(TRUNC(SYSDATE) AS TIMESTAMP), '+05:30')", "FREQ=DAILY")
    assert keys == {"start": "2001-01-01 00:00:00+05:30"}
    assert "Name its 'timezone'" in todo
