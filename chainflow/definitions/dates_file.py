"""Read a file of dates, typed by hand or saved from a spreadsheet: one date to a line, and anything beside it."""

import re
from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

from chainflow.protocols.errors import InvalidDefinition, Position, Problem
from chainflow.protocols.formats import read_date

MAX_LINES = 50_000
MAX_LINE_LENGTH = 2000
_MAX_PROBLEMS = 20

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Wider than what `read_date` takes, so that a mistyped date is refused and not passed over.
_DATE = re.compile(
    rf"""(?<!\w)
    (?P<date> \d{{1,5}}[-/.]\d{{1,3}}[-/.]\d{{1,5}} | (?:19|20)\d{{6}}
            | \d\d?[ -]{_MONTH}[ ,-]+\d{{2,4}} | {_MONTH}\ +\d\d?,?\ +\d{{4}} )
    (?: [T\ ](?P<time>\d\d?:\d\d[\d:.]*(?:\ ?[AP]M\b)?)Z? )? (?!\w)""",
    re.IGNORECASE | re.VERBOSE,
)
_SLASHED = re.compile(r"(\d\d?)[/-](\d\d?)[/-](\d{4})")
_DAY_NUMBER = re.compile(r"\b[3-7]\d{4}\b")
_MIDNIGHT = re.compile(r"[0:.]+|12[0:.]+ ?AM", re.IGNORECASE)
_LEAD_IN = r"""[\s"'=*-]*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]?\s+)?$"""
_OPENS_A_LINE = re.compile(_LEAD_IN, re.IGNORECASE)
_OPENS_A_CELL = re.compile(rf"(?:^|[,;\t|]){_LEAD_IN}", re.IGNORECASE)
_END_OF_A_RANGE = re.compile(r" *(?:\.\.+|[-/\u2013]|to) *\d+\b")
_SEPARATORS = " \t,;|\"'-"
# A heading may begin with a year, but not with anything more like a date than that.
_NO_HEADING = re.compile(r"(?!\d{4}(?:\s+[^\W\d]|$))\d")


class _Entry(NamedTuple):
    """An entry is a line that ought to hold one date, with whatever looks like a date in it."""

    number: int
    line: str
    found: list[re.Match[str]]

    @property
    def opens_with_date(self) -> bool:
        return bool(_OPENS_A_LINE.match(self.line, 0, self.found[0].start()))


def read_dates(text: str, file: str) -> list[date]:
    """Return the dates in a file's text. Raises InvalidDefinition."""
    lines = text.splitlines()
    if refusal := _why_unreadable(lines):
        raise InvalidDefinition([Problem(Position(file), refusal)])
    entries = list(_entries(lines))
    if not entries:
        # A file that is caught half written must not pass for a year without holidays.
        raise InvalidDefinition(
            [Problem(Position(file), "this file has no dates. Write one to a line, like 2026-01-31.")]
        )
    dated = [entry for entry in entries if entry.found]
    order = _day_month_order([entry.found[0]["date"] for entry in dated])
    dates: list[date] = []
    problems: list[Problem] = []
    for entry in entries:
        try:
            dates.append(_date_in(entry, order))
            if entry.opens_with_date != dated[len(dated) // 2].opens_with_date:
                raise ValueError(
                    "this date is not in the column of the others. Move it, or begin the line with #."
                )
        except ValueError as error:
            start, end = entry.found[-1].span() if entry.found else (0, len(entry.line))
            problems.append(
                Problem(Position(file, entry.number, start + 1, entry.line, end - start), str(error))
            )
            if len(problems) == _MAX_PROBLEMS:
                break
    if problems:
        raise InvalidDefinition(problems)
    return dates


def _entries(lines: list[str]) -> Iterator[_Entry]:
    """Yield each line but comments, empty rows, headings, and the rest of a cell with line breaks."""
    headings: set[str] = set()
    begun = within_quotes = False
    for number, line in enumerate(lines, start=1):
        row = re.sub(r"(?:^|\s)#.*", "", re.sub("[\xa0\ufeff]", " ", line))
        content, found = row.strip(_SEPARATORS), list(_DATE.finditer(row))
        has_date = any(_OPENS_A_CELL.search(row, 0, each.start()) for each in found)
        continues_a_cell = within_quotes and '"' in row
        within_quotes = not continues_a_cell and line.count('"') % 2 == 1
        if not content or content in headings or (continues_a_cell and not has_date):
            continue
        if begun or has_date or _NO_HEADING.match(content):
            begun = True
            yield _Entry(number, line, found if has_date else [])
        else:
            headings.add(content)


def _why_unreadable(lines: list[str]) -> str | None:
    if len(lines) > MAX_LINES or any(len(line) > MAX_LINE_LENGTH for line in lines):
        return (
            f"a file of dates has at most {MAX_LINES:,} lines of {MAX_LINE_LENGTH:,} characters. Shorten it."
        )
    if lines and lines[0].upper().startswith("BEGIN:VCALENDAR"):
        return "this is an iCalendar file. Export its dates as CSV, one to a line."
    if any("\0" in line for line in lines):
        return "this file is not UTF-8 text. Save it as CSV in UTF-8."
    return None


def _day_month_order(written: list[str]) -> str | None:
    """Return the pattern that puts the day first, if a date like 24/12/2026 settles what 01/05/2026 means."""
    slashed = [found for text in written if (found := _SLASHED.fullmatch(text))]
    day_first, month_first = (any(int(found[part]) > 12 for found in slashed) for part in (1, 2))
    return None if day_first == month_first else r"\1.\2.\3" if day_first else r"\2.\1.\3"


def _date_in(entry: _Entry, order: str | None) -> date:
    if not entry.found and (serial := _DAY_NUMBER.search(entry.line)):
        raise ValueError(
            f"{serial[0]} looks like a spreadsheet's number for a day. Format the column as dates."
        )
    if not entry.found:
        raise ValueError(
            "there is no date on this line. Write one like 2026-01-31, or begin the line with #."
        )
    found, *others = entry.found
    if others or _END_OF_A_RANGE.match(entry.line, found.end()):
        raise ValueError("this line has a second date. Give each day a line of its own.")
    if found["time"] and not _MIDNIGHT.fullmatch(found["time"]):
        raise ValueError(f"a calendar holds whole days, but this has the time {found['time']}. Remove it.")
    slashed = _SLASHED.fullmatch(found["date"])
    return read_date(slashed.expand(order) if slashed and order else found["date"])
