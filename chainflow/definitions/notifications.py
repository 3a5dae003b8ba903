"""A `notify` section says which channels get which message on each event."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from chainflow.definitions.fields import BUILT_IN_NAMES, AnyCase, ExitStatus, Text, declared_in, read_template
from chainflow.definitions.model import KnownNames, Model

Level = Literal["info", "success", "warning", "error", "critical"]
# The events that the scheduler sees, rather than the run itself.
JobEvent = Literal["broken", "overran", "missed", "invalid"]

_ALIASES = {
    "to": ("to", "channel", "channels"),
    "title": ("title", "subject"),
    "message": ("message", "body", "text"),
}
_LEVEL_ALIASES = {"low": "info", "medium": "warning", "high": "error", "escalation": "critical"}
_MESSAGE_VARIABLES = ("event", "chain", "job", "run", "planned", "error", "owner", "tags", "profile")
_RUN_VARIABLES = ("step", "error_code", "exit_status", *BUILT_IN_NAMES)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _normalize_level(value: Any) -> Any:
    return _LEVEL_ALIASES.get(value, value) if isinstance(value, str) else value


def _split_names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _expand_short_form(value: Any) -> Any:
    if isinstance(value, dict) and not value.keys() & set(_ALIASES["to"]):
        raise ValueError("this message goes nowhere. Name its channel, like {to: ops}.")
    return {"to": value} if isinstance(value, str) else value


def _check_is_mapping(value: Any) -> Any:
    if not isinstance(value, dict | None):
        raise ValueError("'exit_status' wants each status with its channels, like {NO_DATA: ops}.")
    return value


def _add_aliases_to_schema(schema: dict[str, Any]) -> None:
    """Add each key's other names to the JSON Schema, since pydantic lists only the first."""
    keys = schema["properties"]
    keys |= {alias: keys[key] for key, aliases in _ALIASES.items() for alias in aliases}
    del schema["required"]
    schema["anyOf"] = [{"required": [alias]} for alias in _ALIASES["to"]]


SpelledLevel = Annotated[Level, BeforeValidator(_normalize_level, json_schema_input_type=str), AnyCase]
Channels = Annotated[
    tuple[Annotated[str, declared_in("channels")], ...],
    BeforeValidator(_split_names, json_schema_input_type=str | list[str]),
]


class Message(Model):
    """What to send, and where. Whatever is left out is worded for the occasion."""

    model_config = ConfigDict(json_schema_extra=_add_aliases_to_schema)

    to: Channels = Field(validation_alias=AliasChoices(*_ALIASES["to"]))
    title: Text | None = Field(None, validation_alias=AliasChoices(*_ALIASES["title"]))
    message: Text | None = Field(None, validation_alias=AliasChoices(*_ALIASES["message"]))
    level: SpelledLevel | None = None

    _is_about_a_run: ClassVar[bool] = True
    _own_variables: ClassVar[tuple[str, ...]] = ()

    def __str__(self) -> str:
        text = self.title or self.message
        return f"to {', '.join(self.to)}" + (f": {text}" if text else "")

    @field_validator("to")
    @classmethod
    def _check_has_channel(cls, channels: tuple[str, ...]) -> tuple[str, ...]:
        if not channels:
            raise ValueError("this list is empty, so nobody would be told. Name a channel.")
        return tuple(dict.fromkeys(channels))

    @field_validator("title", "message")
    @classmethod
    def _check_template(cls, text: str, info: ValidationInfo) -> str:
        params = KnownNames.of(info).params
        of_a_run = (*(params or ()), *_RUN_VARIABLES, *cls._own_variables) if cls._is_about_a_run else ()
        return read_template(text, info, None if params is None else [*of_a_run, *_MESSAGE_VARIABLES])


class JobMessage(Message):
    """The same, for an event that has no steps and no parameters to tell of."""

    _is_about_a_run: ClassVar[bool] = False


class ApprovalMessage(Message):
    """The same, for a request for approval, which has a text and the link to its page."""

    _own_variables: ClassVar[tuple[str, ...]] = ("text", "link")


MessageField = Annotated[Message, BeforeValidator(_expand_short_form, json_schema_input_type=str | Message)]
_JobMessageField = Annotated[
    JobMessage, BeforeValidator(_expand_short_form, json_schema_input_type=str | JobMessage)
]
_RunMessages = Annotated[
    tuple[MessageField, ...],
    BeforeValidator(_as_list, json_schema_input_type=MessageField | list[MessageField]),
]
_JobMessages = Annotated[
    tuple[_JobMessageField, ...],
    BeforeValidator(_as_list, json_schema_input_type=_JobMessageField | list[_JobMessageField]),
]
_ApprovalMessageField = Annotated[
    ApprovalMessage, BeforeValidator(_expand_short_form, json_schema_input_type=str | ApprovalMessage)
]
_ApprovalMessages = Annotated[
    tuple[_ApprovalMessageField, ...],
    BeforeValidator(_as_list, json_schema_input_type=_ApprovalMessageField | list[_ApprovalMessageField]),
]


class Subscriptions(Model):
    """The `notify` section of a chain or a job."""

    failed: _RunMessages = ()
    stalled: _RunMessages = ()
    stopped: _RunMessages = Field((), description="An operator or a signal stopped the run.")
    succeeded: _RunMessages = ()
    approval: _ApprovalMessages = Field((), description="A step waits for people to approve.")
    exit_status: Annotated[dict[ExitStatus, _RunMessages], BeforeValidator(_check_is_mapping)] = Field(
        {}, description="The run ended, and it or one of its steps has this exit status."
    )
    broken: _JobMessages = Field((), description="The job reached `max_failures`, and fires no more.")
    overran: _JobMessages = Field((), description="A run has lasted longer than `max_run_duration`.")
    slow: _JobMessages = Field((), description="A step takes much longer than it usually does at its volume.")
    missed: _JobMessages = Field((), description="A firing did not run.")
    invalid: _JobMessages = Field((), description="An edit has broken the chain's file.")
    stale: _JobMessages = Field((), description="Something that an instance needed has since been redone.")
