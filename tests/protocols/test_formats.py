import re
from datetime import UTC, date, datetime, timedelta

import pytest

from chainflow.protocols.formats import (
    read_bool,
    read_date,
    read_datetime,
    read_duration,
    read_exit_status,
    read_float,
    read_int,
    write_duration,
    write_exact_duration,
)


@pytest.mark.parametrize(
    "text", ["5400", "90m", "1h30m", "1.5h", " 1 Hour 30 mins ", "01:30:00", "1\xa0h\xa030\xa0m"]
)
def test_a_span_is_read_as_people_type_it(text):
    assert read_duration(text) == timedelta(minutes=90)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0s"), (0.0001, "1ms"), (0.42, "0.4s"), (59.96, "1m"), (185, "3m05s"), (3599.6, "1h"), (7830, "2h10m"), (356_400, "4d03h")],
)  # fmt: skip
def test_a_span_is_written_in_two_units_that_can_be_read_back(seconds, text):
    assert write_duration(timedelta(seconds=seconds)) == text
    assert write_duration(read_duration(text)) == text


@pytest.mark.parametrize(
    "text",
    ["2026-01-31", "20260131", "2026/1/31", "31.1.2026", "31-JAN-2026", "January 31, 2026", "31/01/2026", "1/31/2026", " 2026-01-31\n"],
)  # fmt: skip
def test_a_date_is_read_where_it_can_mean_only_one_day(text):
    assert read_date(text) == date(2026, 1, 31)


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2026-01-31", datetime(2026, 1, 31)),
        ("31.01.2026 6:30", datetime(2026, 1, 31, 6, 30)),
        ("2026-01-31T06:30:15Z", datetime(2026, 1, 31, 6, 30, 15, tzinfo=UTC)),
        ("31 Jan 2026, 07:30+01:00", datetime(2026, 1, 31, 6, 30, tzinfo=UTC)),
    ],
)
def test_a_moment_has_a_zone_only_if_it_names_one(text, moment):
    assert read_datetime(text) == moment


def test_truths_numbers_and_statuses_may_be_padded():
    assert [read_bool(text) for text in (" Yes", "ON", "0", "false ")] == [True, True, False, False]
    assert (read_int(" -007 "), read_float(" 1e3"), read_exit_status("NO_DATA ")) == (-7, 1000, "NO_DATA")


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_duration, "1:30", "'1:30' could be 1h30m or 1m30s. Write the one you mean."),
        (read_duration, "999w", "'999w' is too long. The longest span is 3660 days."),
        *((read_duration, text, f"'{text}' is not a span of time. Write it like 45s, 30m, 1h30m or 2d.") for text in ("", "-5s", "1,5h", "1h30", "2 months")),
        (read_date, "01/02/2026", "'01/02/2026' could be 2026-01-02 or 2026-02-01. Write the one you mean."),
        *((read_date, text, f"'{text}' is not a date. Write it like 2026-01-31.") for text in ("2026-02-30", "31/01/26", "today", "2026-01")),
        (read_datetime, "01/02/2026 10:00", "'01/02/2026' could be 2026-01-02 or 2026-02-01. Write the one you mean."),
        *((read_datetime, text, f"'{text}' is not a date and time. Write it like 2026-01-31 18:30.") for text in ("2026-01-31 25:00", "2026-01-31 6:30 PM", "2026-01-31+02:00")),
        (read_bool, "maybe", "'maybe' is neither true nor false."),
        (read_int, "1.500", "'1.500' is not a whole number. Write digits only, like 1500."),
        *((read_float, text, f"'{text}' is not a number. Write it with a point and no grouping, like 1500.25.") for text in ("1,5", "nan", "1e999")),
        (read_exit_status, "a\nb", "an exit status is one line of 1 to 100 characters, like NO_DATA, not 'a\\nb'."),
    ],
)  # fmt: skip
def test_what_is_wrong_or_ambiguous_is_refused_with_an_example(read, text, message):
    with pytest.raises(ValueError, match=f"^{re.escape(message)}$"):
        read(text)


@pytest.mark.parametrize("text", ["0s", "0.001s", "2h", "4h0m10s", "1d2h30m0.5s", "3650d"])
def test_an_exact_duration_reads_back_as_it_is(text):
    assert write_exact_duration(read_duration(text)) == text
