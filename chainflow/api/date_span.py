"""Read the two ends of a span of dates, as a person types them."""

import re
from datetime import date, datetime
from typing import NamedTuple

from chainflow.protocols.errors import BadInput
from chainflow.protocols.formats import read_date
from chainflow.templates import month_end

Day = str | date
_MONTH = re.compile(r"\d{4}-\d\d?")
_YEARS = range(1900, 3000)


class DateFilter(NamedTuple):
    """A span includes both its ends. Either may be open."""

    first: date | None = None
    last: date | None = None


def read_span(first: Day | None, last: Day | None) -> DateFilter:
    """Read the ends, each a date or a month like 2026-03, which counts in full. Raises BadInput."""
    span = DateFilter(_read_end("from", first, is_last=False), _read_end("to", last, is_last=True))
    if span.first and span.last and span.last < span.first:
        raise BadInput(f"the span from {span.first} to {span.last} ends before it begins. Swap the two.")
    return span


def read_day(given: Day) -> date:
    """Read one date. A month stands for its first day. Raises BadInput."""
    day = _read_end("date", given, is_last=False)
    assert day is not None
    return day


def _read_end(name: str, given: Day | None, *, is_last: bool) -> date | None:
    if given is None:
        return None
    text = str(given.date() if isinstance(given, datetime) else given).strip()[:60]
    is_month = _MONTH.fullmatch(text)
    try:
        day = read_date(f"{text}-01" if is_month else text)
    except ValueError as error:
        advice = f"'{text}' is no date or month. Write it like 2026-01-31 or 2026-01."
        raise BadInput(f"{name}: {error if 'could be' in str(error) else advice}") from None
    if day.year not in _YEARS:
        raise BadInput(f"{name}: '{text}' is not in the years {_YEARS[0]} to {_YEARS[-1]}.")
    return month_end(day) if is_month and is_last else day
