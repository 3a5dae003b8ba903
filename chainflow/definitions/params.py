"""Declare typed parameters, and turn text into their values."""

import keyword
from collections.abc import Callable, Mapping
from datetime import date, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from chainflow import templates
from chainflow.definitions.fields import BUILT_IN_NAMES, AnyCase, Text, read_template
from chainflow.definitions.model import KnownNames, Model, describe_value
from chainflow.protocols import formats
from chainflow.protocols.errors import BadInput, suggest
from chainflow.protocols.masked import Masked
from chainflow.protocols.text import unfit_for_the_system
from chainflow.protocols.wording import (
    by_surface,
)

Value = str | int | float | bool | date | datetime
_Type = Literal["str", "int", "float", "bool", "date", "datetime"]

_READERS: dict[str, Callable[[str], Value]] = {
    "str": str,
    "int": formats.read_int,
    "float": formats.read_float,
    "bool": formats.read_bool,
    "date": formats.read_date,
    "datetime": formats.read_datetime,
}
_TYPE_ALIASES = {
    "string": "str",
    "text": "str",
    "integer": "int",
    "boolean": "bool",
    "timestamp": "datetime",
}
# Jinja reads these as its own, whatever it is given.
_JINJA_RESERVED = ("true", "false", "none", "self")


def _type_name(value: Any) -> Any:
    return _TYPE_ALIASES.get(value, value) if isinstance(value, str) else value


def _check_param_name(name: str) -> str:
    if name in (*BUILT_IN_NAMES, *_JINJA_RESERVED):
        raise ValueError(f"templates already have a '{name}', so a parameter needs another name.")
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(
            f"templates could not refer to '{name}'. Use letters, digits and _, like business_date."
        )
    return name


ParamName = Annotated[str, AfterValidator(_check_param_name)]


class Param(Model):
    type: Annotated[_Type, BeforeValidator(_type_name), AnyCase] = "str"
    default: Text | None = Field(None, description="A value, or a template that sees `planned`.")
    identifying: bool = Field(True, description="Whether the value tells one instance from another.")
    description: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _reject_plain_text(cls, value: Any) -> Any:
        if isinstance(value, str):
            key = "type" if _type_name(value.lower()) in _READERS else "default"
            raise ValueError(f"a parameter has keys. Write it like {{{key}: {describe_value(value)}}}.")
        return {} if value is None else value

    @field_validator("default")
    @classmethod
    def _check_default(cls, default: str, info: ValidationInfo) -> str:
        params = KnownNames.of(info).params
        default = read_template(default, info, None if params is None else ["planned", *params])
        if not templates.is_template(default) and "type" in info.data:
            _READERS[info.data["type"]](default)
        return default

    def read(self, value: object, planned: datetime | None = None) -> Value:
        """Convert a value to the declared type, or raise ValueError. A time with no offset gets `planned`'s zone."""
        if isinstance(value, Masked):
            raise ValueError("it comes from a nested run, where it held a secret. Give it with -p.")
        text = written(value)
        if unfit := unfit_for_the_system(text):
            raise ValueError(f"it has {unfit}, which no command can be given.")
        typed = _READERS[self.type](text)
        if isinstance(typed, datetime) and typed.tzinfo is None and planned:
            return typed.replace(tzinfo=planned.tzinfo)
        return typed


def written(value: Any) -> str:
    """Return the text that reads back as this value."""
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, date) else str(value)


def read_stored(declared: Mapping[str, Param], texts: Mapping[str, str]) -> dict[str, Value]:
    """Give a run's parameters their types. One that holds a secret stays masked text."""
    return {
        name: text if isinstance(text, Masked) else declared[name].read(text) for name, text in texts.items()
    }


def bind(declared: Mapping[str, Param], given: Mapping[str, object], planned: datetime) -> dict[str, Value]:
    """Return the value of each parameter, or raise BadInput. Only defaults are rendered, never what is given."""
    errors = [
        f"there is no parameter '{name}'. {suggest(name, declared, 'parameters')}"
        for name in given
        if name not in declared
    ]
    values: dict[str, Value] = {}
    for name, param in declared.items():
        try:
            if name in given:
                values[name] = param.read(given[name], planned)
            elif param.default is None:
                errors.append(
                    f"parameter '{name}' has no default. "
                    + by_surface(
                        command_line=f"Give it with -p {name}={param.type.upper()}",
                        page="Fill it in.",
                        http_api="Give it under 'params'.",
                    )
                )
            elif not errors:
                default = templates.render(param.default, {**values, "planned": planned})
                values[name] = param.read(default, planned)
        except (ValueError, templates.RenderError) as error:
            errors.append(f"parameter '{name}': {error}")
    if errors:
        raise BadInput("\n".join(errors))
    return values


def derived_from_planned(declared: Mapping[str, Param], overrides: Mapping[str, str]) -> set[str]:
    """Return the parameters whose template, a default or an override, depends on `planned`."""
    derived = {"planned"}
    for name, param in declared.items():
        if templates.names_used(overrides.get(name, param.default or "")) & derived:
            derived.add(name)
    return derived - {"planned"}
