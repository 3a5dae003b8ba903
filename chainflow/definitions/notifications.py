"""Who is told of what."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from chainflow import templates
from chainflow.definitions.fields import BUILT_IN_NAMES, AnyCase, ExitStatus, Text, declared_in
from chainflow.definitions.model import KnownNames, Model

Level = Literal["info", "success", "warning", "error", "critical"]
# The events that the scheduler sees, rather than the run itself.
JobEvent = Literal["broken", "overran", "missed", "invalid"]

_SPELLINGS = {
    "to": ("to", "channel", "channels"),
    "title": ("title", "subject"),
    "message": ("message", "body", "text"),
}
_OTHER_LEVELS = {"low": "info", "medium": "warning", "high": "error", "escalation": "critical"}
_EVERY_MESSAGE_SEES = ("event", "chain", "job", "run", "planned", "error")
_A_RUN_ADDS = ("step", "error_code", "exit_status", *BUILT_IN_NAMES)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _level(value: Any) -> Any:
    return _OTHER_LEVELS.get(value, value) if isinstance(value, str) else value


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _addressed(value: Any) -> Any:
    if isinstance(value, dict) and not value.keys() & set(_SPELLINGS["to"]):
        raise ValueError("this message goes nowhere. Name its channel, like {to: ops}.")
    return {"to": value} if isinstance(value, str) else value


def _by_status(value: Any) -> Any:
    if not isinstance(value, dict | None):
        raise ValueError("'exit_status' wants each status with its channels, like {NO_DATA: ops}.")
    return value


def _with_every_spelling(schema: dict[str, Any]) -> None:
    """pydantic shows an editor only the first."""
    keys = schema["properties"]
    keys |= {spelling: keys[key] for key, spellings in _SPELLINGS.items() for spelling in spellings}
    del schema["required"]
    schema["anyOf"] = [{"required": [spelling]} for spelling in _SPELLINGS["to"]]


SpelledLevel = Annotated[Level, BeforeValidator(_level, json_schema_input_type=str), AnyCase]
Channels = Annotated[
    tuple[Annotated[str, declared_in("channels")], ...],
    BeforeValidator(_names, json_schema_input_type=str | list[str]),
]


class Message(Model):
    """What to send, and where. Whatever is left out is worded for the occasion."""

    model_config = ConfigDict(json_schema_extra=_with_every_spelling)

    to: Channels = Field(validation_alias=AliasChoices(*_SPELLINGS["to"]))
    title: Text | None = Field(None, validation_alias=AliasChoices(*_SPELLINGS["title"]))
    message: Text | None = Field(None, validation_alias=AliasChoices(*_SPELLINGS["message"]))
    level: SpelledLevel | None = None

    _is_about_a_run: ClassVar[bool] = True

    def __str__(self) -> str:
        text = self.title or self.message
        return f"to {', '.join(self.to)}" + (f": {text}" if text else "")

    @field_validator("to")
    @classmethod
    def _goes_somewhere(cls, channels: tuple[str, ...]) -> tuple[str, ...]:
        if not channels:
            raise ValueError("this list is empty, so nobody would be told. Name a channel.")
        return tuple(dict.fromkeys(channels))

    @field_validator("title", "message")
    @classmethod
    def _can_be_rendered(cls, text: str, info: ValidationInfo) -> str:
        params = KnownNames.of(info).params
        if params is None:
            templates.names_used(text)
        else:
            templates.check(
                text, [*((*params, *_A_RUN_ADDS) if cls._is_about_a_run else ()), *_EVERY_MESSAGE_SEES]
            )
        return text


class JobMessage(Message):
    """The same, for an event that has no steps and no parameters to tell of."""

    _is_about_a_run: ClassVar[bool] = False


MessageField = Annotated[Message, BeforeValidator(_addressed, json_schema_input_type=str | Message)]
_ForJob = Annotated[JobMessage, BeforeValidator(_addressed, json_schema_input_type=str | JobMessage)]
_OfRun = Annotated[
    tuple[MessageField, ...],
    BeforeValidator(_as_list, json_schema_input_type=MessageField | list[MessageField]),
]
_OfJob = Annotated[
    tuple[_ForJob, ...], BeforeValidator(_as_list, json_schema_input_type=_ForJob | list[_ForJob])
]


class Subscriptions(Model):
    """The `notify` section of a chain or a job."""

    failed: _OfRun = ()
    stalled: _OfRun = ()
    stopped: _OfRun = Field((), description="An operator or a signal stopped the run.")
    succeeded: _OfRun = ()
    exit_status: Annotated[dict[ExitStatus, _OfRun], BeforeValidator(_by_status)] = Field(
        {}, description="The run ended, and it or one of its steps has this exit status."
    )
    broken: _OfJob = Field((), description="The job reached `max_failures`, and fires no more.")
    overran: _OfJob = Field((), description="A run has lasted longer than `max_run_duration`.")
    slow: _OfJob = Field((), description="A step takes much longer than it usually does at its volume.")
    missed: _OfJob = Field((), description="A firing did not run.")
    invalid: _OfJob = Field((), description="An edit has broken the chain's file.")
