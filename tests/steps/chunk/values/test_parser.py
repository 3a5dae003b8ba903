import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from chainflow.steps.chunk.errors import AmbiguousValue, BadItem
from chainflow.steps.chunk.values.parser import ValueParser


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("int", " +007 ", 7),
        ("int", "1,234,567", 1234567),
        ("int", "12.0", 12),
        ("int", "", None),
        ("decimal", "−1\u00a0234,5", Decimal("-1234.5")),
        ("decimal", "1'234.50", Decimal("1234.50")),
        ("decimal", "12,34,567.8", Decimal("1234567.8")),
        ("decimal", "0,125", Decimal("0.125")),
        ("decimal", "(99.90)", Decimal("-99.90")),
        ("decimal", "99,90-", Decimal("-99.90")),
        ("float", "1.234", 1.234),
        ("float", "1,5E-3", 0.0015),
        ("bool", "T", True),
        ("bool", "no", False),
        ("str", " 007 ", "007"),
        ("date", "Jan 31, 2026", date(2026, 1, 31)),
        ("date", "1/31/2026", date(2026, 1, 31)),
        ("datetime", "31.01.2026 6:05", datetime(2026, 1, 31, 6, 5)),
        ("datetime", "1/31/2026 12:05:01 AM", datetime(2026, 1, 31, 0, 5, 1)),
        ("datetime", "2026-01-31T18:30:00Z", datetime(2026, 1, 31, 18, 30, tzinfo=UTC)),
    ],
)
def test_spellings(kind, text, value):
    assert ValueParser().parse_all(kind, [text], "c") == [value]


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("int", ["1.5", "1_000", "1\n2", "1.23457E+15", "١٢"]),
        ("decimal", ["NaN", "1,2,3", "12 34", "$5", "5%", "-", ".", "9" * 2000]),
        ("float", ["inf", "1e999"]),
        ("date", ["2026-02-30", "46053", "31/01/26", "2026-01-31 10:00"]),
        ("datetime", ["2026-01-31 25:00:00"]),
    ],
)
def test_refusals(kind, texts):
    for text in texts:
        with pytest.raises(BadItem, match=r"^c: '"):
            ValueParser().parse_all(kind, [text], "c")


@pytest.mark.parametrize("mark", [None, ".", ","])
def test_the_quick_check_of_a_column_agrees_with_reading_each_value(mark):
    chance, agreed = random.Random(1), 0
    for _ in range(3000):
        kind = chance.choice(["int", "float", "decimal"])
        text = "".join(chance.choices("0123456789.,-\n", k=chance.randrange(6)))
        parser = ValueParser(mark)
        parser.assumed_mark = chance.choice([None, ".", ","])
        if parser.is_plain(kind, [text]):
            assert parser.parse_all(kind, [text], "c") == [parser.parse(kind, text, "c")]
            agreed += 1
    assert agreed > 1000


def test_a_date_format_is_kept_to():
    parser = ValueParser(date_format="%d/%m/%y")
    assert parser.parse("datetime", "01/02/26 10:00", "c") == datetime(2026, 2, 1, 10)
    with pytest.raises(BadItem, match="not a date in the date_format"):
        parser.parse("date", "01/13/26", "c")
    with pytest.raises(AmbiguousValue):
        ValueParser().parse("datetime", "01/02/2026 10:00", "c")
