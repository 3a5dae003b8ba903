"""Parse text into numbers, dates and booleans. A value with two readings is refused, with the option to set."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any

from chainflow.protocols.formats import read_bool, read_date
from chainflow.steps.chunk.errors import AmbiguousValue, BadItem
from chainflow.steps.chunk.values.encoding import to_text

_MAX_LENGTH = 1000
_SIGNS = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "'": " ", "\u2019": " "})
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}([ {other}])(?:\d{{2,3}}\1)*\d{{3}})(?:[{mark}]\d*)?"
        r"(?:[eE][-+]?\d{1,3})?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_CLOCK = re.compile(r"(.+?)[ T,]+(\d\d?)(:\d\d[\d:.]*) ?(?:([AP]M)|(Z|UTC|[-+][\d:]+))?", re.IGNORECASE)
# As accounts are printed.
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
_THOUSANDS = re.compile(r"\.\d{3}\n(?<!\d{4}\.\d{3}\n)(?<!\b0\.\d{3}\n)")
# Whole columns, one value a line, as programs write them.
_PLAIN = {
    kind: re.compile(rf"(?:{value}\n|\n)*+", re.ASCII)
    for kind, value in {
        "int": r"-?\d{1,18}+",
        "float": r"-?\d{1,30}+\.?+\d{0,30}+",
        "decimal": r"-?\d{1,30}+\.?+\d{0,30}+",
        "date": r"\d{4}-\d\d-\d\d",
        "datetime": r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d",
    }.items()
}
_FROM_PLAIN: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}


class ValueParser:
    """Parses the values of one input by its decimal mark and its date format."""

    def __init__(self, decimal: str | None = None, date_format: str | None = None) -> None:
        self._mark = decimal
        self._date_format = date_format
        # Where no mark is set, the one that has been assumed so far: 1.234 is taken at face value only as long
        # as nothing speaks for decimal commas. It is saved with the checkpoint, so that a restart is as wary.
        self.assumed_mark: str | None = None

    def is_plain(self, kind: str, values: Sequence[Any]) -> bool:
        """Tell, far quicker than parsing, whether each value is empty or text that any database reads rightly."""
        if kind not in _PLAIN or (self._date_format and kind.startswith("date")):
            return False
        try:
            distinct = set(values) if kind == "date" else values
            text = "\n".join(distinct) + "\n"
            if kind.startswith("date"):
                list(map(_FROM_PLAIN[kind], filter(None, distinct)))
        except (TypeError, ValueError):
            return False
        if kind in ("float", "decimal") and self._has_ambiguous_point(text):
            return False
        return text.count("\n") == len(distinct) and _PLAIN[kind].fullmatch(text) is not None

    def parse_all(self, kind: str, values: Sequence[Any], column: str) -> list[Any]:
        if self.is_plain(kind, values):
            make = _FROM_PLAIN[kind]
            if all(values):
                return list(map(make, values))
            return [make(value) if value else None for value in values]
        return [self.parse(kind, value, column) for value in values]

    def parse(self, kind: str, value: Any, column: str) -> Any:
        """Parse one value as a type. An empty one gives None. Raises BadItem or AmbiguousValue."""
        if value is None:
            return None
        if not (text := (value if type(value) is str else to_text(value)).strip()):
            return None
        if kind == "str":
            return text
        try:
            if len(text) > _MAX_LENGTH:
                raise ValueError(f"'{text[:40]}...' is too long for the type {kind}.")
            if kind == "bool":
                return read_bool({"t": "true", "f": "false"}.get(text.lower(), text))
            if kind.startswith("date"):
                return _parse_temporal(kind, text, self._date_format if isinstance(value, str) else None)
            mark = self._mark if isinstance(value, str) else "."
            return _as_type(kind, text, self._parse_number(text, mark, is_whole=kind == "int"))
        except ValueError as error:
            raise BadItem(f"{column}: {error}") from None
        except AmbiguousValue as error:
            raise AmbiguousValue(f"{column}: {error}") from None

    def _has_ambiguous_point(self, lines: str) -> bool:
        if self._mark:
            return self._mark == "," and "." in lines
        return self.assumed_mark != "." and _THOUSANDS.search(lines) is not None

    def _parse_number(self, text: str, mark: str | None, is_whole: bool) -> Decimal:
        numbers = _interpretations(text, mark)
        if not numbers:
            hint = f" with the decimal mark '{mark}'" if mark else ""
            raise ValueError(f"'{text}' is not a number{hint}.")
        if mark:
            return numbers[mark]
        if "." not in numbers:
            if self.assumed_mark == ".":
                raise AmbiguousValue(
                    f"'{text}' is written for a decimal comma, but above it a number like 1.234 was read with a decimal"
                    " point. Under 'read', set decimal: \".\" if that was right."
                    ' If not, set decimal: "," and start over.'
                )
            self.assumed_mark = ","
            return numbers[","]
        if numbers.get(",", numbers["."]) != numbers["."]:
            if self.assumed_mark == "," or "," in text or is_whole:
                raise AmbiguousValue(
                    f"'{text}' could be {numbers['.']} or {numbers[',']}."
                    ' Under \'read\', set decimal: "." for the first or decimal: "," for the second.'
                )
            self.assumed_mark = "."
        return numbers["."]


def is_number(text: str) -> bool:
    """Tell whether a column of numbers would take this text, with either decimal mark."""
    return len(text) <= _MAX_LENGTH and bool(_interpretations(text.strip(), None))


def _interpretations(text: str, mark: str | None) -> dict[str, Decimal]:
    """Return the number that the text stands for under each decimal mark that fits it."""
    spelled = text.translate(_SIGNS)
    if negative := _NEGATIVE.fullmatch(spelled):
        spelled = f"-{negative[1] or negative[2]}"
    return {
        each: Decimal(spelled.replace(" ", "").replace(other, "").replace(each, "."))
        for each, other in (".,", ",.")
        if mark in (None, each) and _NUMBER[each].fullmatch(spelled)
    }


def _as_type(kind: str, text: str, number: Decimal) -> int | float | Decimal:
    if kind == "decimal":
        return number
    if kind == "float":
        if not math.isfinite(number):
            raise ValueError(f"'{text}' is too large.")
        return float(number)
    if number != number.to_integral_value():
        raise ValueError(f"'{text}' is not a whole number.")
    if "E" in text:
        raise ValueError(f"'{text}' may have lost digits in a spreadsheet. Write the number in full.")
    return int(number)


def _parse_temporal(kind: str, text: str, pattern: str | None) -> date:
    moment = _parse_datetime(text, pattern)
    if kind == "datetime":
        return moment
    if moment.time() != time():
        raise ValueError(f"'{text}' has a time of day, which a date would lose. Use the type datetime.")
    return moment.date()


def _parse_datetime(text: str, pattern: str | None) -> datetime:
    if pattern and "%M" in pattern:
        with suppress(ValueError):
            return datetime.strptime(text, pattern)  # noqa: DTZ007
    if not (parts := _CLOCK.fullmatch(text)):
        return datetime.combine(_parse_date(text, pattern), time())
    day, hour, rest, half, zone = parts.groups("")
    if rest.partition(".")[2][6:].strip("0"):
        raise ValueError(
            f"'{text}' would be cut to 6 digits of a second. Cut it in 'process', or keep it as text."
        )
    if half and int(hour) <= 12:
        hour = str(int(hour) % 12 + (12 if half.upper() == "PM" else 0))
    try:
        clock = time.fromisoformat(hour.zfill(2) + rest + zone.upper().replace("UTC", "Z"))
    except ValueError:
        raise ValueError(f"'{text}' has no valid time of day.") from None
    return datetime.combine(_parse_date(day, pattern), clock)


@lru_cache(maxsize=16384)
def _parse_date(text: str, pattern: str | None) -> date:
    if pattern:
        with suppress(ValueError):
            return datetime.strptime(text, pattern).date()  # noqa: DTZ007
        with suppress(ValueError):
            return date.fromisoformat(text)
        raise ValueError(f"'{text}' is not a date in the date_format {pattern}.")
    try:
        return read_date(text)
    except ValueError as error:
        doubt, _, _ = str(error).rpartition(". Write")
        if "could be" not in doubt:
            raise ValueError(f"{doubt}. Write it like 2026-01-31, or set date_format under 'read'.") from None
    mark = "/" if "/" in text else "-"
    formats = f'"%d{mark}%m{mark}%Y" or "%m{mark}%d{mark}%Y"'
    raise AmbiguousValue(f"{doubt}. Under 'read', set date_format to {formats}.")
