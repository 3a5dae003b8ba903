"""Parse and write durations, dates and numbers as people type them. Ambiguous text raises ValueError."""

import contextlib
import math
import re
from datetime import date, datetime, time, timedelta

MAX_DURATION = timedelta(days=3660)

_UNITS = {
    word: seconds
    for words, seconds in {
        "ms millisecond milliseconds": 0.001,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86400,
        "w week weeks": 604800,
    }.items()
    for word in words.split()
}
_AMOUNT = re.compile(r"(\d{1,12}(?:\.\d+)?)\s*([a-z]+)\s*")
_UNAMBIGUOUS_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *("%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"),
)
_TRUTH = {"true": True, "yes": True, "on": True, "y": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "n": False, "0": False}


def read_duration(text: str) -> timedelta:
    """Parse a duration like `45`, `1h30m` or `01:30:00`. A bare number is in seconds."""
    normalized = text.strip().lower()
    if re.fullmatch(r"\d{1,12}(\.\d+)?", normalized):
        seconds = float(normalized)
    elif clock := re.fullmatch(r"(\d{1,6}):([0-5]\d):([0-5]\d)", normalized):
        seconds = int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    elif clock := re.fullmatch(r"(\d{1,6}):(\d\d)", normalized):
        first, second = int(clock[1]), int(clock[2])
        raise ValueError(f"'{text}' could be {first}h{second}m or {first}m{second}s. Write the one you mean.")
    else:
        amounts = _AMOUNT.findall(normalized)
        if not amounts or _AMOUNT.sub("", normalized) or any(unit not in _UNITS for _, unit in amounts):
            raise ValueError(f"'{text}' is not a span of time. Write it like 45s, 30m, 1h30m or 2d.")
        seconds = sum(float(number) * _UNITS[unit] for number, unit in amounts)
    if seconds > MAX_DURATION.total_seconds():
        raise ValueError(f"'{text}' is too long. The longest span is {MAX_DURATION.days} days.")
    return timedelta(seconds=seconds)


def write_duration(span: timedelta) -> str:
    """Format a duration in at most two units: `0.4s`, `12s`, `3m05s`, `2h10m`, `4d03h`."""
    seconds = span.total_seconds()
    if 0 < seconds < 0.095:
        return f"{max(1, round(seconds * 1000))}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    if round(seconds) < 3600:
        large, small, (whole, rest) = "m", "s", divmod(round(seconds), 60)
    elif seconds < 86400:
        large, small, (whole, rest) = "h", "m", divmod(round(seconds) // 60, 60)
    else:
        large, small, (whole, rest) = "d", "h", divmod(round(seconds) // 3600, 24)
    return f"{whole}{large}" + (f"{rest:02}{small}" if rest else "")


def write_exact_duration(span: timedelta) -> str:
    """Format a duration to the millisecond, in as many units as that takes: `2h`, `4h0m10s`, `1d2h30m0.5s`."""
    minutes, seconds = divmod(span.seconds, 60)
    amounts = [span.days, *divmod(minutes, 60), seconds + span.microseconds // 1000 / 1000]
    used = [index for index, amount in enumerate(amounts) if amount] or [3]
    return "".join(f"{amounts[index]:.10g}{'dhms'[index]}" for index in range(used[0], used[-1] + 1))


def write_signed_duration(span: timedelta) -> str:
    return ("-" if span < timedelta() else "") + write_duration(abs(span))


def zoned_time(moment: datetime) -> str:
    """Format a moment in its own zone, and name that."""
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}"


def read_date(text: str) -> date:
    normalized = " ".join(text.replace(",", " ").split())
    with contextlib.suppress(ValueError):
        return date.fromisoformat(normalized)
    dates = _matching_dates(normalized, _UNAMBIGUOUS_DATES)
    dates = dates or _matching_dates(normalized.replace("-", "/"), ("%d/%m/%Y", "%m/%d/%Y"))
    if len(dates) > 1:
        raise ValueError(f"'{text}' could be {dates[0]} or {dates[1]}. Write the one you mean.")
    if not dates:
        raise ValueError(f"'{text}' is not a date. Write it like 2026-01-31.")
    return dates[0]


def read_datetime(text: str) -> datetime:
    """Parse a date with an optional time. The result is naive unless the text has an offset."""
    with contextlib.suppress(ValueError):
        # Python takes any character between the date and the time, so it would read an offset as a time.
        if not re.match(r"\s*\d{4}-\d\d-\d\d[+-]", text):
            return datetime.fromisoformat(text.strip())
    day, clock = text, "00:00"
    if parts := re.fullmatch(r"(.+?)[ T,]+(\d\d?)(:\d\d\S*)", text.strip()):
        day, clock = parts[1], parts[2].zfill(2) + parts[3]
    try:
        return datetime.combine(read_date(day), time.fromisoformat(clock))
    except ValueError as error:
        if "could be" in str(error):
            raise
        raise ValueError(f"'{text}' is not a date and time. Write it like 2026-01-31 18:30.") from None


def read_bool(text: str) -> bool:
    if (truth := _TRUTH.get(text.strip().lower())) is None:
        raise ValueError(f"'{text}' is neither true nor false.")
    return truth


def read_int(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"'{text[:60]}' is not a whole number. Write digits only, like 1500.") from None


def read_float(text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise ValueError(f"'{text[:60]}' is not a number. Write it with a point and no grouping, like 1500.25.")


def _matching_dates(text: str, formats: tuple[str, ...]) -> list[date]:
    found: set[date] = set()
    for pattern in formats:
        with contextlib.suppress(ValueError):
            found.add(datetime.strptime(text, pattern).date())  # noqa: DTZ007
    return sorted(found)


def read_exit_status(text: str) -> str:
    if not isinstance(text, str) or not 0 < len(text.strip()) <= 100 or not text.isprintable():
        raise ValueError(
            f"an exit status is one line of 1 to 100 characters, like NO_DATA, not {text!r:.120}."
        )
    return text.strip()
