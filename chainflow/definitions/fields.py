"""These annotated types read and check the values that many definitions share."""

from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from typing import Annotated, Any, TypeVar
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, PlainValidator, ValidationInfo, WithJsonSchema

from chainflow import templates
from chainflow.definitions.model import KnownNames, Mistake, describe_value
from chainflow.protocols.errors import BadInput, suggest
from chainflow.protocols.file_urls import read_file_url, scheme_of
from chainflow.protocols.formats import read_datetime, read_duration, read_exit_status
from chainflow.protocols.secrets import REFERENCE

MAX_NAME_LENGTH = 128
SETTINGS_FILE = "chainflow.yaml"
# What a step's templates see besides the parameters.
BUILT_IN_NAMES = ("planned", "run", "steps", "partition")

_T = TypeVar("_T")


def from_text(read: Callable[[str], _T], wanted: str) -> PlainValidator:
    """Return a validator that parses text with `read`, and refuses any other value."""

    def validate(value: object) -> _T:
        if not isinstance(value, str):
            raise ValueError(f"this must be {wanted}, but is {describe_value(value)}.")
        return read(value)

    return PlainValidator(validate, json_schema_input_type=str)


def declared_in(section: str, code: str = "invalid") -> AfterValidator:
    """Return a validator that accepts only a name from this section of the workspace's settings."""

    def validate(name: str, info: ValidationInfo) -> str:
        declared = KnownNames.of(info).declared
        if declared is not None and name not in declared[section]:
            known = declared[section]
            advice = suggest(name, known, section) if known else f"Declare it there, under '{section}'."
            raise Mistake(f"{SETTINGS_FILE} has no {section[:-1]} '{name}'. {advice}", code=code)
        return name

    return AfterValidator(validate)


def read_template(text: str, info: ValidationInfo, visible: Collection[str] | None) -> str:
    """Check that a template reads only vars and these names, if they are known, and fill the vars in."""
    if not templates.is_template(text):
        return text
    filler, binder = KnownNames.of(info).vars, KnownNames.of(info).calendars
    if binder and "add_workdays" in text:
        templates.names_used(text)
        text = binder.bind(filler.fill(text) if filler else text)
    if visible is None:
        templates.names_used(text)
    else:
        templates.check(text, [*visible, "vars"] if filler and "vars" in text else visible)
    return filler.fill(text) if filler else text


def check_template(text: str, info: ValidationInfo) -> str:
    params = KnownNames.of(info).params
    return read_template(text, info, None if params is None else [*params, *BUILT_IN_NAMES])


def check_file_name(name: str, info: ValidationInfo) -> str:
    """Refuse a URL that could never be used. A pinned chain is not checked, since it must always open."""
    if KnownNames.of(info).declared is not None:
        check = scheme_of if templates.is_template(name) else read_file_url
        try:
            check(name)
        except BadInput as error:
            raise ValueError(str(error)) from None
    return name


def read_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        zones = {zone.casefold(): zone for zone in sorted(available_timezones())}
    if spelled := zones.get(name.strip().replace(" ", "_").casefold()):
        return ZoneInfo(spelled)
    by_city = [zone for key, zone in zones.items() if key.endswith("/" + name.casefold())]
    advice = suggest(by_city[0] if by_city else name, zones.values(), "zones")
    raise ValueError(
        f"'{name}' is not a time zone. " + (advice if "?" in advice else "Name one like Europe/Berlin.")
    )


def _check_name(name: str) -> str:
    if not 0 < len(name) <= MAX_NAME_LENGTH or '"' in name or name != name.strip() or not name.isprintable():
        raise ValueError(
            f"{describe_value(name)} cannot be a name. Use 1 to {MAX_NAME_LENGTH} characters, with no double quote."
        )
    return name


def _check_function_reference(reference: str) -> str:
    module, _, function = reference.partition(":")
    if module.endswith(".py") or not all(part.isidentifier() for part in f"{module}.{function}".split(".")):
        raise ValueError(
            f"'{reference}' does not name a function. Write module:function, like etl:transform."
        )
    return reference


def _check_above_zero(span: timedelta) -> timedelta:
    if not span:
        raise ValueError("this span must be longer than zero. To have none, remove the key.")
    return span


def _check_tag(tag: str) -> str:
    if "," in tag:
        raise ValueError(f"a tag has no comma. Write a list, like [{tag}].")
    return tag


def _check_reference(text: str) -> str:
    if not REFERENCE.fullmatch(text):
        raise ValueError("a secret is given by reference. Write ${NAME} for a variable, or ${file:PATH}.")
    return text


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


AnyCase = BeforeValidator(_lower_case)
OneOrMany = BeforeValidator(_as_list)
# An editor reads `30` and `true` as YAML's number and boolean, and must not flag them.
AnyScalar = WithJsonSchema({"type": ["string", "number", "boolean"]})

Name = Annotated[str, AfterValidator(_check_name)]
Tags = Annotated[tuple[Annotated[Name, AfterValidator(_check_tag)], ...], OneOrMany]
Text = Annotated[str, AnyScalar]
Function = Annotated[str, AfterValidator(_check_function_reference)]
SecretReference = Annotated[str, AfterValidator(_check_reference)]
Connection = Annotated[str, declared_in("connections")]
ExitStatus = Annotated[str, AfterValidator(read_exit_status)]
Template = Annotated[str, AfterValidator(check_template), AnyScalar]
FileName = Annotated[Template, AfterValidator(check_file_name)]
Delay = Annotated[timedelta, from_text(read_duration, "a span of time, like 30m"), AnyScalar]
Duration = Annotated[Delay, AfterValidator(_check_above_zero)]
Moment = Annotated[datetime, from_text(read_datetime, "a date and time, like 2026-01-31 18:30")]
Zone = Annotated[ZoneInfo, from_text(read_zone, "a time zone, like Europe/Berlin")]
