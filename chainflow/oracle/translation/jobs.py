"""Translate Oracle's chain jobs and their schedules."""

import re
from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from pydantic import ValidationError

from chainflow.analysis.findings import Severity
from chainflow.calendars.schedule import CalendarDefinition, Calendars, fires_between
from chainflow.calendars.values import check_name
from chainflow.definitions.jobs import Job
from chainflow.definitions.model import KnownNames
from chainflow.oracle.catalog.entries import Entry
from chainflow.oracle.plsql.datetimes import as_date
from chainflow.oracle.plsql.evaluation import unknown_in
from chainflow.oracle.plsql.names import read_name
from chainflow.oracle.plsql.source import Text
from chainflow.oracle.translation.dates import dates_of, start_of
from chainflow.oracle.translation.draft import ChainDraft, Keys, first_reason
from chainflow.oracle.translation.events import wait_keys
from chainflow.oracle.translation.intervals import as_calendar, uses_clock
from chainflow.oracle.translation.mail import subscriptions

ORACLE_RETRIES = 6

_HANDLED = (
    *("job_name", "job_type", "job_action", "job_style", "job_class", "number_of_arguments", "comments"),
    *("schedule_name", "repeat_interval", "start_date", "end_date", "queue_spec", "event_condition"),
    *("enabled", "auto_drop", "max_runs", "max_failures", "schedule_limit", "max_run_duration"),
    *("restartable", "raise_events", "logging_level", "store_output", "nls_env"),
)


class _LeftOut(Exception):
    """Raised for a job that cannot be imported. Its text finishes 'the job X is left out, since ...'."""

    def __init__(self, reason: str, severity: Severity | None = None) -> None:
        super().__init__(reason)
        self.severity = severity


def add_job(entry: Entry, draft: ChainDraft) -> None:
    """Add the job to the draft, disabled, or add a remark that says why it is left out."""
    name, notify = entry.name.written, subscriptions(entry, draft)
    try:
        keys = _validated(_timing(entry, draft) | _limits(entry, draft), draft)
    except _LeftOut as reason:
        message = f"the job {name} is left out, since {str(reason).rstrip('.')}."
        draft.remark(entry.span_of("repeat_interval"), "job", message, reason.severity)
        if notify:
            draft.file.setdefault("notify", {}).update(notify)
        return
    keys |= {"enabled": False, **({"notify": notify} if notify else {}), **draft.description(entry)}
    draft.file.setdefault("jobs", {})[name] = keys
    draft.spans["jobs", name] = entry.name.span
    message = f"the job {name} is disabled. Once Oracle no longer fires it, remove 'enabled: false'."
    if "schedule" in keys and "timezone" not in keys:
        message += " It follows the workspace's clock unless you give it a 'timezone'."
    draft.remark(entry.name.span, "job", message)
    draft.remark_on_unhandled(entry, _HANDLED)
    if (job_class := entry.text("job_class")) and "DEFAULT_JOB_CLASS" not in job_class.upper():
        message = f"the job class {job_class} has no counterpart."
        draft.remark(entry.span_of("job_class"), "attribute", message)


def _timing(job: Entry, draft: ChainDraft) -> Keys:
    named = name if isinstance(name := job.attributes.get("schedule_name"), Text) else None
    schedule = draft.catalog.find("schedule", read_name(named)) if named else job
    if schedule is None:
        raise _LeftOut(f"its schedule {job.text('schedule_name')} is not defined here")
    if unknown := job.unknown or schedule.unknown or unknown_in(schedule.attributes.get("repeat_interval")):
        raise _LeftOut(unknown.reason)
    if schedule.attributes.get("queue_spec"):
        if schedule.attributes.get("end_date"):
            draft.remark(schedule.span_of("end_date"), "schedule", "a job with a trigger has no end.")
        return {"trigger": wait_keys(job, named, draft)}
    if not (interval := " ".join(schedule.text("repeat_interval").split())):
        raise _LeftOut("it does not repeat. To run the chain once, use 'chainflow run'")
    if uses_clock(interval):
        if (calendar := as_calendar(interval)) is None:
            raise _LeftOut(f"no calendar is known to match '{interval}'. Write a job for it")
        message = f"'{interval}' became '{calendar}', which does not drift when a run starts late."
        draft.remark(schedule.span_of("repeat_interval"), "interval", message, Severity.NOTE)
        interval = calendar
    return {"schedule": interval, **dates_of(schedule, interval, draft)}


def _limits(job: Entry, draft: ChainDraft) -> Keys:
    return {
        **draft.count(job, "max_runs", "max_runs"),
        **draft.count(job, "max_failures", "max_failures"),
        **draft.duration(job, "schedule_limit", "schedule_limit"),
        **draft.duration(job, "max_run_duration", "max_run_duration"),
        **({"restarts": ORACLE_RETRIES} if job.attributes.get("restartable") is True else {}),
    }


def _validated(keys: Keys, draft: ChainDraft) -> Keys:
    """Return the keys and declare their calendars, or raise _LeftOut so that the job cannot invalidate the chain."""
    schedules = _schedules_used(keys.get("schedule", ""), draft)
    definitions = {entry.name.written: _definition(entry, draft) for entry in schedules}
    calendars = Calendars(definitions)
    for name, mistake in calendars.mistakes().items():
        raise _LeftOut(f"the schedule {name} cannot be read: {mistake}", Severity.WARNING)
    try:
        job = Job.model_validate(keys, context=KnownNames(declared={"calendars": calendars}))
    except ValidationError as error:
        key = next(iter(error.errors()[0]["loc"]), "schedule")
        raise _LeftOut(f"its {key} cannot be used: {first_reason(error)}", Severity.WARNING) from None
    zone = job.timezone or ZoneInfo("UTC")
    if job.schedule and job.start and not fires_between(job.schedule, job.start, job.end, zone):
        raise _LeftOut("its schedule matches no time from its start on", Severity.WARNING)
    for name, (body, start) in definitions.items():
        setting = {"schedule": body, "start": start.isoformat(" ")} if start else body
        draft.settings["calendars"][name] = setting
    return keys


def _schedules_used(expression: str, draft: ChainDraft) -> Iterator[Entry]:
    waiting, seen = [expression], set()
    while waiting:
        for word in re.findall(r"[\w$#]+", waiting.pop().upper()):
            if word not in seen and (entry := draft.catalog.others.get(("schedule", word))):
                seen.add(word)
                try:
                    check_name(entry.name.written)
                except ValueError:
                    continue  # A schedule called DAILY is not what FREQ=DAILY means.
                waiting.append(entry.text("repeat_interval"))
                yield entry


def _definition(schedule: Entry, draft: ChainDraft) -> CalendarDefinition:
    calendar = " ".join(schedule.text("repeat_interval").split())
    start = schedule.attributes.get("start_date")
    return CalendarDefinition(
        calendar, as_date(start) if isinstance(start, datetime) else start_of(schedule, calendar, draft)
    )
