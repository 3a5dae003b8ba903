"""Oracle's spellings of moments and spans. Each reader raises ValueError for what it cannot be sure of."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo

from chainflow.definitions.fields import read_zone
from chainflow.rules.sql_functions import date_format

UNITS = {"DAY": 86400, "HOUR": 3600, "MINUTE": 60, "SECOND": 1}

_FRACTION_ELEMENT = re.compile(r"[.,X]?FF\d?")
_ZONE_ELEMENT = re.compile(r"TZR(?: TZD)?|TZH(?::TZM)?")
_FRACTION = re.compile(r"(?<=\d\d[:.]\d\d[:.]\d\d)[.,]\d+(?![:.\d])")
_ZONE = re.compile(r"([-+]\d\d?:\d\d|(?<= )(?![AP]M\b)[A-Z][\w/+-]*)(?: [A-Z]{3,5})?$", re.IGNORECASE)
_REGION = re.compile(r"\b([A-Za-z]+/[A-Za-z_/-]{3,40}|UTC)'")
_PUNCTUATION = re.compile(r"[-/:.,\s]+|(?<=\d)T(?=\d)")


def read_moment(text: str, model: str, _language: str = "") -> datetime:
    """As TO_DATE and TO_TIMESTAMP_TZ do. Months are English, and fractions of a second are dropped."""
    model, zoned = _ZONE_ELEMENT.subn("", _FRACTION_ELEMENT.sub("", model.upper()))
    zone = _ZONE.search(text := text.strip()[:100]) if zoned else None
    text = _FRACTION.sub("", text[: zone.start()] if zone else text)
    pattern = date_format(_PUNCTUATION.sub(" ", model.replace('"T"', " ")).strip())
    if "%y" not in pattern.lower() or len(fields := re.findall("%.", pattern)) != len(set(fields)):
        raise ValueError(model)
    moment = datetime.strptime(_PUNCTUATION.sub(" ", text).strip(), pattern)  # noqa: DTZ007
    return moment.replace(tzinfo=read_time_zone(zone[1])) if zone else moment


def read_timestamp(text: str) -> datetime:
    """The text of a DATE or TIMESTAMP literal."""
    return read_moment(text, "YYYY-MM-DD HH24:MI:SS TZR" if ":" in text else "YYYY-MM-DD")


def read_interval(text: str, leading: str = "DAY") -> timedelta:
    """`1 02:30:00` or `30`, whose first number is in the leading unit."""
    if text.strip().startswith("-"):
        return -read_interval(text.strip().lstrip("- "), leading)
    numbers = re.split("[ :]+", text.strip().removeprefix("+"))
    units = list(UNITS.values())[list(UNITS).index(leading) :]
    if len(numbers) > len(units):
        raise ValueError(text)
    return timedelta(seconds=sum(float(number) * unit for number, unit in zip(numbers, units, strict=False)))


def zone_named_in(expression: str) -> tzinfo | None:
    """That of `SYSTIMESTAMP AT TIME ZONE 'Europe/Vienna'`, whose moment is not known."""
    for region in _REGION.findall(expression)[-1:]:
        with suppress(ValueError):
            return read_zone(region)
    return None


def read_time_zone(name: str) -> tzinfo | None:
    """Read a region, or an offset like `-5:00`."""
    if (name := name.strip()).startswith(("+", "-")):
        return datetime.strptime(name[0] + name[1:].zfill(5), "%z").tzinfo
    return read_zone(name)
