"""Work out a schedule's time zone, start and end, and say what of them the script leaves open."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from chainflow.calendars.expression import NEUTRAL_START
from chainflow.oracle.catalog.entries import Entry
from chainflow.oracle.plsql.clock import SERVER_ZONE, SESSION_ZONE, value_at
from chainflow.oracle.plsql.datetimes import as_date, last_day, read_time_zone, zone_named_in
from chainflow.oracle.plsql.source import Text
from chainflow.oracle.plsql.syntax import Value
from chainflow.oracle.translation.draft import ChainDraft, Keys

# Times at which a script might be run: every weekday, the edges of months and days, and a leap year.
# What a computed start has in common for all of them is taken to be fixed.
_RUN_TIMES = [
    NEUTRAL_START,
    *(
        moment
        for month in range(1, 13)
        for moment in (
            datetime(2003, month, 1, month, 4 * month, 59 - month),  # noqa: DTZ001
            datetime(2004, month, 2 * month + 3, 11 + month, 5 * month - 1, month),  # noqa: DTZ001
            last_day(datetime(2004, month, 1, 23, 59, 59)),  # noqa: DTZ001
        )
    ),
]
_SECONDS = {"SECONDLY": 1, "MINUTELY": 60, "HOURLY": 3600, "DAILY": 86400, "WEEKLY": 7 * 86400}
_MONTHS = {"MONTHLY": 1, "YEARLY": 12}
_NAME_DAYS = {"BYDAY", "BYMONTHDAY", "BYYEARDAY", "BYDATE", "BYWEEKNO", "INCLUDE", "EXCLUDE", "INTERSECT"}
_PHASE = "first period of INTERVAL"

_Field = Callable[[datetime], int]


def dates_of(schedule: Entry, calendar: str, draft: ChainDraft) -> Keys:
    """Return the keys `timezone`, `start` and `end` of the job that follows this schedule."""
    start = start_of(schedule, calendar, draft)
    zone = _zone_of(schedule, draft)
    keys = _zone_key(zone, schedule, draft)
    if zone and not keys:
        start = start or NEUTRAL_START  # Only the start can carry an offset like +05:30.
    if start:
        keys["start"] = start.replace(tzinfo=None if keys else zone).isoformat(" ")
    end = schedule.attributes.get("end_date")
    if isinstance(end, datetime):
        end = end if end.tzinfo else end.replace(tzinfo=_read_zone(schedule.session_zone))
        keys["end"] = (as_date(end) if end.tzinfo == zone and "timezone" in keys else end).isoformat(" ")
    elif end is not None:
        message = "this end is left out, since it names no date that can be read here."
        draft.remark(schedule.span_of("end_date"), "schedule", message)
    return keys


def start_of(schedule: Entry, calendar: str, draft: ChainDraft) -> datetime | None:
    """Return the start as a local time. One that is computed from the clock is replaced by a representative."""
    given = schedule.attributes.get("start_date")
    if given is None or isinstance(given, datetime):
        is_needed = given and (as_date(given) != NEUTRAL_START or _PHASE in _fields_from_start(calendar))
        return as_date(given) if given and is_needed else None
    span, name = schedule.span_of("start_date"), schedule.name.written
    starts = {now: as_date(start) for now, start in _possible_starts(given).items()}
    if not starts:
        message = (
            "this start is left out, since it names no date that can be read here. Set 'start': without it, a"
            " time that the schedule does not name is 0, and a day is Monday or the 1st."
        )
        draft.remark(span, "schedule", message)
        return None
    possible, fields = list(starts.values()), _fields_from_start(calendar)
    representative = _representative_start(possible)
    moments = [representative, *possible]
    if varying := [word for word, field in fields.items() if not _is_fixed(field, moments)]:
        message = (
            f"{name} takes its {', '.join(varying)} from this start, and so from when the script was run."
            " Set 'start' to the START_DATE that Oracle shows."
        )
        if "day of the month" in varying and all(start == last_day(start) for start in possible):
            message += " For the last day of every month, add BYMONTHDAY=-1."
        draft.remark(span, "schedule", message)
    elif (wait := min(start - now for now, start in starts.items())) >= timedelta(days=1):
        message = f"{name} began at least {wait.days} day(s) after the script was run. Here it does not wait."
        draft.remark(span, "schedule", message)
    is_needed = representative != NEUTRAL_START or (_PHASE in fields and _PHASE not in varying)
    return representative if is_needed else None


def _possible_starts(given: Value) -> dict[datetime, datetime]:
    """Return the start for each time of the script's run, or nothing if more than the clock is unknown."""
    starts = {now: start for now in _RUN_TIMES if isinstance(start := value_at(given, now), datetime)}
    return starts if NEUTRAL_START in starts else {}


def _representative_start(possible: list[datetime]) -> datetime:
    """Return an early moment that has the fields which all possible starts share."""
    first = possible[0]
    has_fixed_day = _is_fixed(datetime.weekday, possible) or _is_fixed(lambda start: start.day, possible)
    day = first if has_fixed_day else NEUTRAL_START
    return day.replace(
        hour=first.hour if _is_fixed(lambda start: start.hour, possible) else 0,
        minute=first.minute if _is_fixed(lambda start: start.minute, possible) else 0,
        second=first.second if _is_fixed(lambda start: start.second, possible) else 0,
    )


def _is_fixed(field: _Field, moments: list[datetime]) -> bool:
    return len(set(map(field, moments))) == 1


def _fields_from_start(calendar: str) -> dict[str, _Field]:
    """Return the fields that this calendar expression takes from its start, by their names in messages."""
    clauses = dict(re.findall(r"(\w+)\s*=\s*([^;\s]*)", calendar.upper()))
    frequency = clauses.get("FREQ", "")
    seconds = _SECONDS.get(frequency, _SECONDS["WEEKLY"])
    fields: dict[str, _Field] = {}
    if not clauses.keys() & _NAME_DAYS:
        if frequency == "YEARLY" and "BYMONTH" not in clauses:
            fields["month"] = lambda start: start.month
        if frequency in _MONTHS:
            fields["day of the month"] = lambda start: start.day
        if frequency == "WEEKLY":
            fields["weekday"] = datetime.weekday
    if "BYTIME" not in clauses:
        if seconds > 3600 and "BYHOUR" not in clauses:
            fields["hour"] = lambda start: start.hour
        if seconds > 60 and "BYMINUTE" not in clauses:
            fields["minute"] = lambda start: start.minute
        if seconds > 1 and "BYSECOND" not in clauses:
            fields["second"] = lambda start: start.second
    if re.fullmatch("[0-9]{1,9}", interval := clauses.get("INTERVAL", "")) and int(interval) > 1:
        fields[_PHASE] = lambda start: _period_number(start, frequency) % int(interval)
    return fields


def _period_number(moment: datetime, frequency: str) -> int:
    if frequency in _MONTHS:
        return (moment.year * 12 + moment.month - 1) // _MONTHS[frequency]
    return (moment - NEUTRAL_START) // timedelta(seconds=_SECONDS.get(frequency, 1))


def _zone_of(schedule: Entry, draft: ChainDraft) -> tzinfo | None:
    """Return the start's zone, else the session's, else the Scheduler's default_timezone."""
    name, given = schedule.name.written, schedule.attributes.get("start_date")
    start = value_at(given, NEUTRAL_START)
    own = start.tzinfo if isinstance(start, datetime) else None
    if isinstance(start, Text):
        own = zone_named_in(start.unknown.span.text if start.unknown else f"{start.value}'")
    if own is SERVER_ZONE:
        message = f"{name} keeps the offset that the server's clock had, whatever the session's zone."
        draft.remark(schedule.span_of("start_date"), "schedule", f"{message} Check its 'timezone'.")
        return _read_zone(draft.catalog.default_zone)
    if own and own is not SESSION_ZONE:
        return own
    session, default = schedule.session_zone, draft.catalog.default_zone
    # A start without a zone is given the session's, even an offset. With no start, only a region counts.
    is_offset = _read_zone(session) and not isinstance(_read_zone(session), ZoneInfo)
    setting = default if session is None or (given is None and is_offset) else session
    zone = _read_zone(setting)
    if setting and not zone:
        unknown = setting.unknown
        reason = unknown.reason if unknown else f"'{setting.value}' is no zone that is known here"
        draft.remark(setting.span, "schedule", f"name the 'timezone' of {name}, since {reason}.")
    elif setting and given is not None and session is None:
        message = f"{name} got the default_timezone, but Oracle gives its start the zone of the session."
        draft.remark(schedule.span_of("start_date"), "schedule", f"{message} Check that the two agree.")
    return zone


def _read_zone(setting: Text | None) -> tzinfo | None:
    try:
        return read_time_zone(setting.value) if setting and not setting.unknown else None
    except ValueError:
        return None


def _zone_key(zone: tzinfo | None, schedule: Entry, draft: ChainDraft) -> Keys:
    if isinstance(zone, ZoneInfo):
        return {"timezone": zone.key}
    if zone is None or (offset := zone.utcoffset(None)) is None:
        return {}
    message = f"the start of {schedule.name.written} has an offset but no region. Name its 'timezone'"
    draft.remark(schedule.name.span, "schedule", f"{message} if it is to follow daylight saving.")
    hours, odd = divmod(offset, timedelta(hours=1))
    return {} if odd or not -12 <= hours <= 14 else {"timezone": f"Etc/GMT{-hours:+}" if hours else "UTC"}
