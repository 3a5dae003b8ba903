"""A deadline says when work must be done, and who is alerted if it is late."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from chainflow.calendars.model import Schedule, ScheduleOrigin
from chainflow.calendars.schedule import parse_schedule
from chainflow.definitions.calendars import read_schedule
from chainflow.definitions.fields import Delay, Duration, Text
from chainflow.definitions.model import Mistake, Model
from chainflow.definitions.notifications import Channels, SpelledLevel
from chainflow.protocols.formats import write_duration

_TIME_OF_DAY = re.compile(r"(\d\d?)(?::(\d\d)(?::(\d\d))?)?\s*([ap]m)?")


def _read_time_or_schedule(value: object, info: ValidationInfo) -> Schedule:
    if isinstance(value, str) and re.search(r"(?i) (working|business) day", value):
        raise ValueError(
            f"'{value}' must be a calendar expression. With a calendar 'workdays', the 5th working day at 18:00"
            " is FREQ=MONTHLY;INTERSECT=workdays;BYSETPOS=5;BYHOUR=18."
        )
    if not isinstance(value, str) or not re.fullmatch(r"\d[^\s=]*(\s*[a-zA-Z]+)?", value.strip()):
        return read_schedule(value, info)
    if clock := _TIME_OF_DAY.fullmatch(value.strip().lower()):
        hour, minute, second = (int(part or 0) for part in clock.groups()[:3])
        is_clear = 1 <= hour <= 12 if clock[4] else clock[2] and (hour, minute, second) <= (24, 0, 0)
        if is_clear and minute < 60 and second < 60:
            hour = hour % 12 + 12 * (clock[4] == "pm") if clock[4] else hour % 24
            return parse_schedule(f"FREQ=DAILY;BYHOUR={hour};BYMINUTE={minute};BYSECOND={second}")
    raise ValueError(
        f"'{value}' is not a time of day. Write it like 06:30, or as a calendar expression."
        " For a span after the planned time, use 'within'."
    )


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


class Tier(Model):
    """With neither `after` nor `before`, it comes at the deadline itself."""

    after: Delay | None = Field(None, description="This long after the planned time.")
    before: Delay | None = Field(None, description="This long before the deadline.")
    level: SpelledLevel | None = None
    to: Channels = ()
    start: str | None = Field(None, description="A fallback chain, by its name or its file's path.")
    stop: bool = Field(False, description="Stop the late run first, so that the fallback takes its place.")
    message: Text | None = Field(None, description="Plain text to put first, like what to do.")

    @model_validator(mode="after")
    def _check_consistent(self) -> Self:
        if self.after is not None and self.before is not None:
            raise Mistake("an alert has 'after' or 'before', not both. Make two alerts of it.", "before")
        if self.stop and not self.start:
            raise Mistake("'stop' makes way for a fallback. Name one with 'start', or remove 'stop'.", "stop")
        return self

    def moment(self, planned: datetime, due: datetime) -> datetime:
        """Return when this alert is sent, in UTC."""
        if self.after is not None:
            return planned.astimezone(UTC) + self.after
        return max(planned, due.astimezone(UTC) - (self.before or timedelta())).astimezone(UTC)


class Deadline(Model):
    within: Duration | None = Field(None, description="A span after the planned time.")
    at: Annotated[Schedule, PlainValidator(_read_time_or_schedule, json_schema_input_type=str)] | None = (
        Field(
            None,
            description="A time of day or a calendar expression: its first match after the planned time.",
        )
    )
    to: Channels = Field((), description="Who hears of a predicted miss. Default: those of the first alert.")
    alerts: Annotated[tuple[Tier, ...], BeforeValidator(_as_list)] = Field((), max_length=100)

    @model_validator(mode="before")
    @classmethod
    def _reject_plain_text(cls, value: Any) -> Any:
        if isinstance(value, str):
            key = "at" if re.search(r"[:=*]|[ap]m$", value) else "within"
            raise ValueError(f"a deadline is a mapping. Write it like {{{key}: {value!r}}}.")
        return value

    @model_validator(mode="after")
    def _check_consistent(self) -> Self:
        if self.within and self.at:
            raise Mistake("a deadline has 'within' or 'at', not both. Remove one.", "at")
        if not (self.within or self.at):
            raise Mistake("a deadline needs 'within', like 4d, or 'at', like 06:00.")
        for index, tier in enumerate(self.alerts):
            if not (tier.to or tier.start or self.to):
                raise Mistake("this alert goes nowhere. Name its channel, like {to: ops}.", "alerts", index)
            if self.within and tier.before and tier.before > self.within:
                message = (
                    f"this alert would come before the planned time, since the deadline is only"
                    f" {write_duration(self.within)} after it. Make 'before' shorter."
                )
                raise Mistake(message, "alerts", index, "before")
        return self

    @property
    def prediction_channels(self) -> tuple[str, ...]:
        """Return the channels that are told of a predicted miss."""
        return self.to or next((tier.to for tier in self.alerts if tier.to), ())

    def due(self, planned: datetime) -> datetime | None:
        """Return the deadline in UTC, or None if its calendar has run out. `at` is read in `planned`'s zone."""
        if self.within:
            return planned.astimezone(UTC) + self.within
        assert self.at is not None
        found = self.at.next_after(
            planned, ScheduleOrigin(ZoneInfo(str(planned.tzinfo)), planned, is_start=False)
        )
        return found and found.astimezone(UTC)
