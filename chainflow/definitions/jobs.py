"""A job says when the scheduler starts a chain, with which parameters, and within which limits."""

import re
from collections.abc import Mapping
from datetime import datetime, time, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from chainflow import templates
from chainflow.definitions.calendars import ScheduleField
from chainflow.definitions.deadlines import Deadline
from chainflow.definitions.fields import (
    AnyCase,
    Delay,
    Duration,
    Moment,
    Name,
    Text,
    Zone,
    check_file_name,
    from_text,
    read_template,
)
from chainflow.definitions.model import KnownNames, Mistake, Model, optional_keys
from chainflow.definitions.notifications import Subscriptions
from chainflow.protocols.errors import suggest
from chainflow.protocols.formats import read_date, read_datetime

MAX_RESTART_DELAY = timedelta(hours=1)
_MAX_COUNT = 1_000_000  # Oracle's limit on max_runs and max_failures

CatchUp = Literal["latest", "all", "none"]
Overlap = Literal["wait", "skip", "allow"]

# What other schedulers call things. The key that is nearest in spelling often means something else.
_OTHER_SCHEDULERS_KEYS = {
    **dict.fromkeys(["cron", "repeat_interval", "schedule_interval"], "Write it as 'schedule'."),
    **dict.fromkeys(["retries", "restart_on_failure"], "To restart a failed run, write it like restarts: 2."),
    **dict.fromkeys(["after", "depends_on"], "To follow another job, write trigger: {job: NAME}."),
    "needs": "It belongs to the chain: move it out, beside 'jobs'.",
    "start_date": "Write it as 'start'.",
    "end_date": "Write it as 'end'.",
    "max_active_runs": "Runs of a job go one at a time, unless you write overlap: allow.",
}
# What templates see of each kind of trigger.
_DETAILS = {
    "file": ("path", "name", "stem", "size", "sha256"),
    "event": ("event", "key", "payload"),
    "job": ("job", "run", "params", "exit_status"),
    "needs": ("date",),
}
# Not a method's call, like trigger.get(...), nor a part of a longer name or of a quoted path.
_DETAIL = re.compile(r"""(?<![\w./'"-])trigger\.(\w++)(?!\()(?=[^{]*[}%]\})""")


def _check_declared_param(name: str, info: ValidationInfo) -> str:
    params = KnownNames.of(info).params
    if params is not None and name not in params:
        raise ValueError(f"this chain has no parameter '{name}'. {suggest(name, params, 'parameters')}")
    return name


def _check_param_template(text: str, info: ValidationInfo) -> str:
    return read_template(text, info, ["planned", "trigger"])


def _check_not_template(text: str, info: ValidationInfo) -> str:
    if templates.is_template(text) and "vars" in text:
        text = read_template(text, info, None)
        if templates.is_template(text) and not templates.names_used(text):
            return templates.render(text, {})
    if templates.is_template(text):
        raise ValueError("a trigger comes before any run, so it cannot be a template. For files, use * or ?.")
    if not text or "\0" in text:
        raise ValueError(f"{text!r} can match nothing. Correct it, or remove the key.")
    return text


_Plain = Annotated[Text, AfterValidator(_check_not_template)]


def _read_end(text: str) -> datetime:
    try:
        return datetime.combine(read_date(text), time(23, 59, 59))
    except ValueError:
        return read_datetime(text)


_End = Annotated[datetime, from_text(_read_end, "a date, or a date and time like 2026-01-31 18:30")]


class Trigger(Model):
    file: Annotated[_Plain, AfterValidator(check_file_name)] | None = Field(
        None, description="A path or a pattern. Each new or changed file fires once."
    )
    min_size: int = Field(0, ge=0, description="In bytes. A smaller file has not arrived yet.")
    steady: Delay = Field(timedelta(seconds=5), description="How long a file must have stayed the same.")
    poll: Duration = Field(
        timedelta(seconds=1), description="How often to look. On a server, the default is 5s."
    )
    event: Name | None = Field(None, description="Sent by `chainflow event NAME`.")
    key: _Plain | None = Field(None, description="Only an event with this key will do.")
    job: Name | None = Field(None, description="Each success of that job fires this one.")

    def __str__(self) -> str:
        if self.event:
            return f"event {self.event}" + (f" with key {self.key}" if self.key else "")
        return f"file {self.file}" if self.file else f"success of {self.job}"

    @property
    def kind(self) -> str:
        return "file" if self.file else "event" if self.event else "job"

    @model_validator(mode="before")
    @classmethod
    def _reject_plain_text(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise ValueError(
                f"say what {value!r} is: write {{file: {value!r}}}, {{event: {value!r}}} or {{job: {value!r}}}."
            )
        return value

    @field_validator("file")
    @classmethod
    def _reject_folder(cls, pattern: str) -> str:
        if pattern.endswith("/"):
            raise ValueError(f"only files fire a job. For those in this folder, write '{pattern}*'.")
        return pattern

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        if self.kind != "needs" and len(self.model_fields_set & {"file", "event", "job"}) != 1:
            raise Mistake("a trigger is a 'file', an 'event' or another 'job'. Give it one of the three.")
        for key, owner in {"min_size": "file", "steady": "file", "poll": "file", "key": "event"}.items():
            if key in self.model_fields_set and getattr(self, owner) is None:
                raise Mistake(f"'{key}' goes with '{owner}'. Remove it.", key)
        return self


class _NeedsTrigger(Trigger):
    """This is `trigger: needs`, which has no keys."""

    def __str__(self) -> str:
        return "date whose needs are met"

    @property
    def kind(self) -> str:
        return "needs"


def _read_needs_trigger(value: Any) -> Any:
    return _NeedsTrigger() if isinstance(value, str) and value.strip().lower() == "needs" else value


class Job(Model):
    schedule: ScheduleField | None = None
    trigger: (
        Annotated[
            Trigger, BeforeValidator(_read_needs_trigger, json_schema_input_type=Trigger | Literal["needs"])
        ]
        | None
    ) = Field(None, description="What fires a job that has no schedule.")
    timezone: Zone | None = None
    start: Moment | None = Field(None, description="No firing comes before this local time.")
    end: _End | None = Field(None, description="No firing comes after this local time, or this whole day.")
    params: dict[
        Annotated[str, AfterValidator(_check_declared_param)],
        Annotated[Text, AfterValidator(_check_param_template)],
    ] = {}
    enabled: bool = True
    catch_up: Annotated[CatchUp, AnyCase] | None = Field(
        None, description="Which overdue firings run. Default: latest; all for a serial chain or a trigger."
    )
    overlap: Annotated[Overlap, AnyCase] = Field(
        "wait", description="What a firing does while a run of the job is live."
    )
    max_runs: int | None = Field(
        None, ge=1, le=_MAX_COUNT, description="COMPLETED after this many firings ran."
    )
    max_failures: int | None = Field(
        None, ge=1, le=_MAX_COUNT, description="BROKEN after this many in a row."
    )
    schedule_limit: Duration | None = Field(None, description="A firing that is later than this is skipped.")
    max_run_duration: Duration | None = Field(None, description="A longer run is reported, and goes on.")
    restarts: int = Field(0, ge=0, le=1000, description="How often a firing's failed run is restarted.")
    restart_delay: Delay = Field(
        timedelta(seconds=10), description="Before the first restart. It doubles, up to an hour."
    )
    notify: Subscriptions | None = None
    deadline: Deadline | None = None
    description: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _reject_other_schedulers_keys(cls, value: Any) -> Any:
        for key in value if isinstance(value, dict) else ():
            if key in _OTHER_SCHEDULERS_KEYS:
                raise Mistake(f"a job has no key '{key}'. {_OTHER_SCHEDULERS_KEYS[key]}", key)
        return value

    @field_validator("end")
    @classmethod
    def _check_after_start(cls, end: datetime, info: ValidationInfo) -> datetime:
        start = info.data.get("start")
        if start and (start.tzinfo is None) == (end.tzinfo is None) and end < start:
            raise ValueError("'end' is before 'start', so this job would never fire. Change one of them.")
        return end

    @model_validator(mode="after")
    def _check_consistent(self) -> Self:
        given = self.model_fields_set
        if not given & {"schedule", "trigger"}:
            raise Mistake("a job needs a 'schedule', or a 'trigger' like {file: in/*.csv}.")
        if given >= {"schedule", "trigger"}:
            raise Mistake("a job has a 'schedule' or a 'trigger', not both. Make two jobs.", "trigger")
        for key, owner in {"start": "schedule", "end": "schedule", "restart_delay": "restarts"}.items():
            if key in given and owner not in given:
                raise Mistake(f"'{key}' goes with '{owner}'. Add that, or remove this.", key)
        if self.trigger and self.catch_up == "none":
            raise Mistake("a trigger is never missed. To drop stale ones, set 'schedule_limit'.", "catch_up")
        if not self.trigger and (names := self.params_from_trigger):
            raise Mistake("this job has a schedule, so its templates see no 'trigger'.", "params", names[0])
        return self

    @model_validator(mode="after")
    def _check_trigger_details(self) -> Self:
        """Refuse a detail that the trigger lacks. At the firing, the error would use up the file or the event."""
        if self.trigger is None:
            return self
        kind = self.trigger.kind
        for name in self.params_from_trigger:
            for detail in _DETAIL.findall(self.params[name]):
                if detail not in _DETAILS[kind]:
                    known = ", ".join(f"trigger.{each}" for each in _DETAILS[kind])
                    raise Mistake(f"this trigger has no '{detail}'. It has: {known}.", "params", name)
        return self

    @property
    def fires_on_needs(self) -> bool:
        return isinstance(self.trigger, _NeedsTrigger)

    @property
    def params_from_trigger(self) -> list[str]:
        return [name for name, text in self.params.items() if "trigger" in templates.names_used(text)]

    def params_for(self, planned: datetime, trigger: Mapping[str, object] | None = None) -> dict[str, str]:
        """Render the job's parameters for a firing. A manual start leaves out those that need a trigger."""
        left_out = self.params_from_trigger if self.trigger and trigger is None else ()
        values = {"planned": planned, "trigger": trigger}
        return {n: templates.render(text, values) for n, text in self.params.items() if n not in left_out}

    def delay_before_restart(self, number: int) -> timedelta:
        if self.restart_delay >= MAX_RESTART_DELAY:
            return self.restart_delay
        doubled: timedelta = self.restart_delay * 2 ** min(number - 1, 30)
        return min(doubled, MAX_RESTART_DELAY)


JobDefaults: Any = optional_keys("JobDefaults", Job, without=("schedule", "trigger"))
