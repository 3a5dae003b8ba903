"""Every definition extends `Model`, whose validation errors are translated here into problems with a position."""

import difflib
import typing
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from chainflow.definitions.document import Document, Path
from chainflow.definitions.sql_files import SqlFileError, SqlFiles
from chainflow.definitions.variables import VarFiller
from chainflow.definitions.workdays import CalendarBinder
from chainflow.protocols.errors import Problem, TextError, suggest
from chainflow.templates import TextErrors

_M = TypeVar("_M", bound="Model")
_EXPECTED = {
    "string_type": "text",
    "int_parsing": "a whole number",
    "int_parsing_size": "a smaller number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
    "list_type": "a list",
    "tuple_type": "a list",
    "frozen_set_type": "a list",
    "greater_than": "a number above {gt}",
    "greater_than_equal": "a number of at least {ge}",
    "less_than_equal": "a number of at most {le}",
    "too_short": "at least one entry",
    "literal_error": "{expected}",
}


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _require_value(cls, value: Any, info: ValidationInfo) -> Any:
        """Read an empty section as empty. Any other key without a value is an error, and does not get the default."""
        if value is not None:
            return value
        if cls.model_fields[str(info.field_name)].default == {}:
            return {}
        raise ValueError(f"'{info.field_name}' has no value. Give it one, or remove the key.")

    @classmethod
    def takes_beside(cls, key: str, sibling: str) -> bool:
        """Tell whether one of the model's keys may stand beside another."""
        return True


@dataclass(frozen=True)
class KnownNames:
    """These are the names that a definition may refer to. None means that they are unknown, and go unchecked."""

    params: Collection[str] | None = None
    # By section of the workspace's settings: "connections", "programs" and so on.
    declared: Mapping[str, Collection[str]] | None = None
    # None if a parameter has taken the name `vars`, or if there are no settings to take them from.
    vars: VarFiller | None = None
    calendars: CalendarBinder | None = None
    # None in the settings: a program's file is read with each chain that uses it.
    sql_files: SqlFiles | None = None

    @staticmethod
    def of(info: ValidationInfo) -> "KnownNames":
        return info.context if isinstance(info.context, KnownNames) else KnownNames()


class Mistake(ValueError):
    """A check of a whole mapping raises this to point at one of its keys."""

    def __init__(self, message: str, *path: str | int, code: str = "invalid") -> None:
        super().__init__(message)
        self.path = path
        self.code = code


def optional_keys(name: str, model: type[Model], without: Collection[str]) -> Any:
    """Make a model with some of another's keys, each checked by itself, as defaults are."""
    keys: dict[str, Any] = {
        key: (spec.annotation, spec) for key, spec in model.model_fields.items() if key not in without
    }

    def refuse_own_keys(value: Any) -> Any:
        for key in value if isinstance(value, dict) else ():
            if key in without:
                raise Mistake(f"'{key}' cannot have a default. Write it wherever it is wanted.", key)
        return value

    check: Any = model_validator(mode="before")(refuse_own_keys)
    return create_model(
        name, __base__=Model, __module__=model.__module__, __validators__={"_refuse_own_keys": check}, **keys
    )


def section(data: Any, key: str) -> dict[str, Any]:
    """Return a section of a file that has not been validated, or an empty one if it has the wrong shape."""
    found = data.get(key) if isinstance(data, dict) else None
    return found if isinstance(found, dict) else {}


def texts_in(data: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Yield each scalar in a file's data, with its path."""
    if isinstance(data, str):
        yield path, data
    elif isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from texts_in(value, (*path, key))


def validate_document(
    model: type[_M], document: Document, scope: KnownNames
) -> tuple[_M | None, list[Problem]]:
    """Return the validated model, or None and the problems with their positions."""
    try:
        return model.model_validate({} if document.data is None else document.data, context=scope), []
    except ValidationError as error:
        return None, list(_problems(model, error.errors(include_url=False), document))


def _problems(model: type[Model], errors: list[ErrorDetails], document: Document) -> Iterator[Problem]:
    unknown: dict[Path, list[str]] = {}
    for error in errors:
        if error["type"] == "extra_forbidden":
            unknown.setdefault(error["loc"][:-1], []).append(str(error["loc"][-1]).lower())
    for error in errors:
        path, cause = error["loc"], error.get("ctx", {}).get("error")
        node = document.node((*path, *cause.path) if isinstance(cause, Mistake) else path)
        if node is not None and node.data is None and not hasattr(node.event, "value"):
            continue  # The document has already said why it could not read this value.
        if error["type"] == "missing" and difflib.get_close_matches(
            str(path[-1]), unknown.get(path[:-1], [])
        ):
            continue  # The key is there but misspelled, and one message is enough.
        if isinstance(cause, SqlFileError):
            yield from cause.problems
        elif isinstance(cause, TextError):
            for each in cause.errors if isinstance(cause, TextErrors) else [cause]:
                position = document.value_position(path, each.offset, each.width)
                yield Problem(position, str(each), getattr(each, "code", "invalid"))
        else:
            yield _problem(model, error, document)


def _problem(model: type[Model], error: ErrorDetails, document: Document) -> Problem:
    path, cause = error["loc"], error.get("ctx", {}).get("error")
    if path[-1:] == ("[key]",):
        message = (
            f"a key of '{path[-3]}' must be {_expected(error)}, but this is {describe_value(error['input'])}."
        )
        return Problem(document.key_position(path[:-1]), str(cause or message))
    if isinstance(cause, Mistake):
        return Problem(document.key_position((*path, *cause.path)), str(cause), cause.code)
    if cause is not None:
        return Problem(document.value_position(path), str(cause))
    if error["type"] == "extra_forbidden":
        return Problem(document.key_position(path), _unknown_key_message(model, path, document))
    if error["type"] == "missing":
        owner = f"'{path[-2]}'" if len(path) > 1 else "this file"
        return Problem(document.key_position(path), f"{owner} needs the key '{path[-1]}'.")
    subject = next((f"'{part}'" for part in reversed(path) if isinstance(part, str)), "this file")
    advice = ""
    if error["type"] == "string_type" and error["input"] is not None:
        advice = " If it is meant as text, put it in quotes."
    elif error["type"] == "model_type" and path and isinstance(error["input"], str):
        first_key = next(iter(_model_at(model, path).model_fields))
        advice = f" Write it like {{{first_key}: {describe_value(error['input'])}}}."
    actual = describe_value(error["input"])
    return Problem(
        document.value_position(path), f"{subject} wants {_expected(error)}, but got {actual}.{advice}"
    )


def _expected(error: ErrorDetails) -> str:
    wanted = _EXPECTED.get(error["type"], "").format(**error.get("ctx", {}))
    return wanted or f"another value ({error['msg'].lower()})"


def describe_value(value: object) -> str:
    """Return a short description of a value, for an error message."""
    match value:
        case None:
            return "nothing"
        case dict():
            return "a mapping" if value else "an empty mapping"
        case list():
            return "a list" if value else "an empty list"
        case _:
            return repr(value) if len(str(value)) <= 60 else repr(str(value)[:57] + "...")


def _unknown_key_message(model: type[Model], path: Path, document: Document) -> str:
    parent, node = document.node(path[:-1]), document.node(path)
    if parent and node and parent.event.flow_style and node.data is None:
        if ":" in str(path[-1]):
            return f"YAML reads '{path[-1]}' as one key. Put a space after the colon."
        return f"YAML ends a value at a comma inside {{...}}, so '{path[-1]}' became a key. Put the value in quotes."
    key, owner = str(path[-1]), _model_at(model, path[:-1])
    outer = _model_at(model, path[:-2]) if len(path) > 1 else None
    if outer and key in _fields(outer) and outer.takes_beside(key, str(path[-2])):
        return f"'{key}' belongs beside '{path[-2]}', not inside it. Move it out one level."
    for sibling, spec in _fields(owner).items():
        if parent and sibling in parent.keys and key in _fields(_model_at(spec.annotation, ())):
            return (
                f"'{key}' belongs inside '{sibling}', not beside it. Write it like {sibling}: {{{key}: ...}}."
            )
    siblings = [str(sibling) for sibling in parent.keys] if parent else []
    is_model = isinstance(owner, type) and issubclass(owner, Model)
    fitting = [
        name for name in _fields(owner) if not is_model or all(owner.takes_beside(name, s) for s in siblings)
    ]
    return f"unknown key '{key}'. {suggest(key, fitting, 'keys')}"


def _fields(annotation: Any) -> dict[str, FieldInfo]:
    """Return a model's fields by the keys that a file gives them. Any other type has none."""
    return {spec.alias or name: spec for name, spec in getattr(annotation, "model_fields", {}).items()}


def _model_at(annotation: Any, path: Path) -> Any:
    """Follow a path down through models, mappings, lists and optional values."""
    arguments = [argument for argument in typing.get_args(annotation) if argument not in (type(None), ...)]
    if typing.get_origin(annotation) in (dict, list, tuple):
        return _model_at(arguments[-1], path[1:]) if path else annotation
    if arguments:
        # A value may be one model, or a list of them.
        is_index = bool(path) and isinstance(path[0], int)
        lists = [each for each in arguments if is_index and typing.get_origin(each) is tuple]
        return _model_at((lists or arguments)[0], path)
    if not path:
        return annotation
    return _model_at(_fields(annotation)[str(path[0])].annotation, path[1:])
