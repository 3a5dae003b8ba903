"""Export a chain's jobs, with their schedules, limits and mail."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import parse_qs
from zoneinfo import ZoneInfo

from cronsim import CronSim

from chainflow import templates
from chainflow.calendars.cron import Cron
from chainflow.calendars.dates import DateSet
from chainflow.calendars.expression import NEUTRAL_START, WEEKDAYS
from chainflow.calendars.model import Schedule, all_calendars_used
from chainflow.definitions.chain import Chain
from chainflow.definitions.jobs import Job
from chainflow.definitions.notifications import Message, Subscriptions
from chainflow.definitions.settings import Settings
from chainflow.oracle.export.rules import Inexpressible
from chainflow.oracle.plsql.names import identifier
from chainflow.oracle.translation.jobs import ORACLE_RETRIES
from chainflow.oracle.translation.mail import EVENTS, PLACEHOLDERS

_LIMITS = ("max_runs", "max_failures", "schedule_limit", "max_run_duration")
JOB_KEYS = ("schedule", "timezone", "start", "end", "enabled", "description", "notify", "restarts", *_LIMITS)
_ORACLE_WORDS = {ours: theirs for theirs, ours in (*EVENTS.items(), *PLACEHOLDERS.items())}
_PLAIN_NAME = re.compile(r"\{\{\s*(\w+)\s*\}\}")

Parameters = dict[str, Any]


@dataclass
class _Job:
    name: str
    creation: Parameters
    attributes: Parameters
    enabled: bool
    mails: list[Parameters] = field(default_factory=list)


class JobExporter:
    """Collects the parameters of the calls that create a chain's jobs and their schedules."""

    def __init__(self, settings: Settings, zone: ZoneInfo) -> None:
        self.all: list[_Job] = []
        # A schedule comes before those that use it.
        self.schedules: dict[str, Parameters] = {}
        self._channels = settings.spec.channels
        self._zone = zone

    def add(self, name: str, job: Job, chain: Chain) -> Iterator[tuple[str, str]]:
        """Add a job, and yield each of its keys that Oracle cannot express, with a description."""
        zone = job.timezone or self._zone
        creation = {"job_name": name, "job_type": "CHAIN", "job_action": identifier(chain.name)}
        attributes = {key: value for key in _LIMITS if (value := getattr(job, key))}
        if restarts := job.restarts:
            attributes["restartable"] = True
            if restarts != ORACLE_RETRIES:
                yield "restarts", f"'restarts: {restarts}' (a restartable job has {ORACLE_RETRIES})"
        self.all.append(exported := _Job(name, creation, attributes, job.enabled))
        try:
            if job.schedule:
                creation |= self._timing(job.schedule, _in_zone(job.start or NEUTRAL_START, zone), zone)
        except Inexpressible as what:
            yield "schedule", str(what)
        exported.creation |= {"end_date": job.end and _in_zone(job.end, zone), "auto_drop": False}
        exported.creation["comments"] = job.description
        try:
            exported.mails += self._mails(name, chain.spec.notify, job.notify)
        except Inexpressible as what:
            yield "notify", str(what)

    def _timing(self, schedule: Schedule, start: datetime, zone: ZoneInfo) -> Parameters:
        for calendar in sorted(all_calendars_used(schedule), key=lambda each: each.depth):
            if isinstance(calendar.schedule, DateSet):
                raise Inexpressible(f"the calendar {calendar.name}, which is a list of dates or holidays")
            name = identifier(calendar.name)
            self.schedules[name] = {
                "schedule_name": name,
                "start_date": _in_zone(calendar.start or NEUTRAL_START, zone),
                "repeat_interval": _interval(calendar.schedule),
            }
        return {"start_date": start, "repeat_interval": _interval(schedule)}

    def _mails(self, job: str, *sections: Subscriptions | None) -> list[Parameters]:
        chosen: dict[tuple[str, str], Message] = {}
        for section in filter(None, sections):
            for event in Subscriptions.model_fields:
                if (messages := getattr(section, event)) and event not in EVENTS.values():
                    raise Inexpressible(f"a notification on '{event}'")
                chosen |= {(event, channel): message for message in messages for channel in message.to}
        events: dict[tuple[str, str | None, str | None], list[str]] = {}
        for (event, channel), message in chosen.items():
            events.setdefault((channel, message.title, message.message), []).append(_ORACLE_WORDS[event])
        return [
            {"job_name": job, **self._addresses(channel)}
            | {"subject": _mail_text(title), "body": _mail_text(body), "events": ", ".join(names)}
            for (channel, title, body), names in events.items()
        ]

    def _addresses(self, channel: str) -> Parameters:
        url = self._channels[channel]
        query = {key: ",".join(values) for key, values in parse_qs(url.partition("?")[2]).items()}
        if not url.startswith("mailto") or "$" in query.get("to", "$"):
            raise Inexpressible(f"the channel {channel}, which is not a mailto:// URL with a plain 'to='")
        return {"recipients": query["to"], "sender": None if "$" in query.get("from", "$") else query["from"]}


def _interval(schedule: Schedule) -> str:
    if not isinstance(schedule, Cron):
        return schedule.text
    if (calendar := cron_as_calendar(schedule)) is None:
        raise Inexpressible(f"the cron line '{schedule.text}'. Write it as a FREQ= expression")
    return calendar


def _in_zone(moment: datetime, zone: ZoneInfo) -> datetime:
    return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)


def _mail_text(template: str | None) -> str | None:
    def placeholder(tag: re.Match[str]) -> str:
        return f"%{_ORACLE_WORDS[tag[1]]}%" if tag[1] in PLACEHOLDERS.values() else tag[0]

    text = _PLAIN_NAME.sub(placeholder, template or "")
    if names := templates.names_used(text):
        raise Inexpressible(f"'{min(names)}' in a message")
    return templates.render(text, {}) or None


def cron_as_calendar(cron: Cron) -> str | None:
    """Return the equivalent calendar expression, or None for L, LW, # and "this day or that weekday"."""
    minute, hour, day, month, weekday = cron.fields[-5:]
    read = CronSim(" ".join(cron.fields), NEUTRAL_START)
    is_plain = all(isinstance(each, int) and each >= 0 for each in (*read.days, *read.weekdays))
    if not is_plain or not (day.startswith("*") or weekday.startswith("*")):
        return None
    # Vixie keeps elapsed time for these, as HOURLY does.
    is_hourly = minute.startswith("*") or hour.startswith("*")
    weekdays = dict.fromkeys(WEEKDAYS[number - 1] for number in _numbers(read.weekdays))
    clauses = {
        "FREQ": "HOURLY" if is_hourly else "DAILY",
        "BYMONTH": _listed(read.months) if month != "*" else "",
        "BYMONTHDAY": _listed(read.days) if day != "*" else "",
        "BYDAY": ",".join(weekdays) if weekday != "*" else "",
        "BYHOUR": _listed(read.hours) if hour != "*" else "",
        "BYMINUTE": _listed(read.minutes),
        "BYSECOND": _listed(read.seconds),
    }
    return ";".join(f"{name}={values}" for name, values in clauses.items() if values)


def _numbers(values: Iterable[object]) -> list[int]:
    return sorted(value for value in values if isinstance(value, int))


def _listed(values: Iterable[object]) -> str:
    return ",".join(map(str, _numbers(values)))
