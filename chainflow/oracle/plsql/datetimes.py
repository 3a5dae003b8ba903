"""Implement Oracle's date formats and functions. They raise ValueError, TypeError or LookupError when unsure."""

import re
from calendar import monthrange
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from fractions import Fraction

from chainflow.definitions.fields import read_zone
from chainflow.rules.sql_functions import date_format

UNITS = {"DAY": 86400, "HOUR": 3600, "MINUTE": 60, "SECOND": 1}

_FRACTION_ELEMENT = re.compile(r"[.,X]?FF\d?")
_ZONE_ELEMENT = re.compile(r"TZR(?: TZD)?|TZH(?::TZM)?")
_FRACTION = re.compile(r"(?<=\d\d[:.]\d\d[:.]\d\d)[.,]\d+(?![:.\d])")
_ZONE = re.compile(r"([-+]\d\d?:\d\d|(?<= )(?![AP]M\b)[A-Z][\w/+-]*)(?: [A-Z]{3,5})?$", re.IGNORECASE)
_REGION = re.compile(r"\b([A-Za-z]+/[A-Za-z_/-]{3,40}|UTC)'")
_PUNCTUATION = re.compile(r"[-/:.,\s]+|(?<=\d)T(?=\d)")
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")


def read_moment(text: str, model: str, _language: str = "") -> datetime:
    """Parse as TO_DATE and TO_TIMESTAMP_TZ do. Months are English, and fractions of a second are dropped."""
    model, zoned = _ZONE_ELEMENT.subn("", _FRACTION_ELEMENT.sub("", model.upper()))
    zone = _ZONE.search(text := text.strip()[:100]) if zoned else None
    text = _FRACTION.sub("", text[: zone.start()] if zone else text)
    pattern = date_format(_PUNCTUATION.sub(" ", model.replace('"T"', " ")).strip())
    if "%y" not in pattern.lower() or len(fields := re.findall("%.", pattern)) != len(set(fields)):
        raise ValueError(model)
    moment = datetime.strptime(_PUNCTUATION.sub(" ", text).strip(), pattern)  # noqa: DTZ007
    return moment.replace(tzinfo=read_time_zone(zone[1])) if zone else moment


def read_timestamp(text: str) -> datetime:
    """Parse the text of a DATE or TIMESTAMP literal."""
    return read_moment(text, "YYYY-MM-DD HH24:MI:SS TZR" if ":" in text else "YYYY-MM-DD")


def read_interval(text: str, leading: str = "DAY") -> timedelta:
    """Parse `1 02:30:00` or `30`, whose first number is in the leading unit."""
    if text.strip().startswith("-"):
        return -read_interval(text.strip().lstrip("- "), leading)
    numbers = re.split("[ :]+", text.strip().removeprefix("+"))
    units = list(UNITS.values())[list(UNITS).index(leading) :]
    if len(numbers) > len(units):
        raise ValueError(text)
    return timedelta(seconds=sum(float(number) * unit for number, unit in zip(numbers, units, strict=False)))


def zone_named_in(expression: str) -> tzinfo | None:
    """Return the zone that an expression like `SYSTIMESTAMP AT TIME ZONE 'Europe/Vienna'` names."""
    for region in _REGION.findall(expression)[-1:]:
        with suppress(ValueError):
            return read_zone(region)
    return None


def read_time_zone(name: str) -> tzinfo | None:
    """Read a region, or an offset like `-5:00`."""
    if (name := name.strip()).startswith(("+", "-")):
        return datetime.strptime(name[0] + name[1:].zfill(5), "%z").tzinfo
    return read_zone(name)


@dataclass(frozen=True)
class MonthInterval:
    """A value of the type INTERVAL YEAR TO MONTH."""

    count: int


def months_of(amount: Fraction, unit: str) -> MonthInterval:
    return MonthInterval(round(amount * {"YEAR": 12, "MONTH": 1}[unit.strip().upper()]))


def read_months(text: str, leading: str = "YEAR") -> MonthInterval:
    """Read `1-6` or `3`, whose first number is in the leading unit."""
    first, _, months = text.strip().removeprefix("-").partition("-")
    count = months_of(Fraction(int(first)), leading).count + int(months or 0)
    return MonthInterval(-count if text.strip().startswith("-") else count)


def as_date(moment: datetime) -> datetime:
    """Drop the zone, as Oracle does wherever the result is a DATE."""
    return moment.replace(tzinfo=None)


def truncated(moment: datetime, unit: str = "DD") -> datetime:
    """Work as TRUNC does. The unit DAY is left out, since the session's territory says when a week begins."""
    minute = as_date(moment).replace(second=0)
    day = minute.replace(hour=0, minute=0)
    match unit.strip().upper():
        case "MI":
            return minute
        case "HH" | "HH12" | "HH24":
            return minute.replace(minute=0)
        case "DD" | "DDD" | "J":
            return day
        case "IW":
            return day - timedelta(days=day.weekday())
        case "MM" | "MON" | "MONTH" | "RM":
            return day.replace(day=1)
        case "Q":
            return day.replace(day=1, month=day.month - (day.month - 1) % 3)
        case "Y" | "YY" | "YYY" | "YYYY" | "SYYYY" | "YEAR" | "SYEAR":
            return day.replace(day=1, month=1)
    raise ValueError(unit)


def next_day(moment: datetime, weekday: str) -> datetime:
    """Work as NEXT_DAY does with an English name. What a number means depends on the session's territory."""
    ahead = (_WEEKDAYS.index(weekday.strip()[:3].upper()) - moment.weekday() - 1) % 7 + 1
    return as_date(moment) + timedelta(days=ahead)


def last_day(moment: datetime) -> datetime:
    return as_date(moment).replace(day=monthrange(moment.year, moment.month)[1])


def add_months(moment: datetime, count: Fraction) -> datetime:
    """Work as ADD_MONTHS does: the last day of a month leads to a last day."""
    last = last_day(plus_months(moment.replace(day=1), int(count)))
    return last if moment.day == last_day(moment).day else last.replace(day=min(moment.day, last.day))


def plus_months(moment: datetime, count: int) -> datetime:
    """Add an INTERVAL of months, which fails, as in Oracle, if that month has no such day."""
    year, month = divmod(moment.year * 12 + moment.month - 1 + count, 12)
    return moment.replace(year=year, month=month + 1)


def from_tz(moment: datetime, zone: str) -> datetime:
    return moment.replace(tzinfo=read_time_zone(zone))


def at_time_zone(moment: datetime, zone: str) -> datetime:
    if moment.tzinfo is None:
        raise ValueError("the result depends on the session's zone")
    return moment.astimezone(read_time_zone(zone))


def formatted(moment: datetime, model: str) -> str:
    """Work as TO_CHAR does, for formats that are all in upper case or have no names in them."""
    pattern = date_format(model)
    if "FM" in model.upper() or (not model.isupper() and any(f"%{name}" in pattern for name in "aAbBp")):
        raise ValueError(model)
    return moment.strftime(pattern).upper()
