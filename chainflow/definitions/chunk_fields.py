"""These annotated types read and check the values of a `chunk` step's options."""

import codecs
import re
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    TypeAdapter,
    ValidationInfo,
    WrapValidator,
)

from chainflow import templates
from chainflow.definitions.fields import (
    AnyCase,
    OneOrMany,
    Text,
)
from chainflow.definitions.fixed import FixedColumns
from chainflow.definitions.model import KnownNames
from chainflow.definitions.sql import parser as sql
from chainflow.definitions.sql.checks import refuse_template
from chainflow.definitions.sql.range_checks import range_mistakes
from chainflow.protocols.errors import TextError, suggest

# What a reader's query can bind besides the parameters.
_BOUND = ("planned", "partition", "low", "high")


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"'{name}' is not an encoding. Name one like utf-8, cp1252 or utf-16.") from None
    return codecs.lookup(name).name


def _delimiter(text: str) -> str:
    delimiter = "\t" if text.lower() in ("tab", r"\t") else text
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError(f'{text!r} cannot separate values. Give one character, like ";", or the word tab.')
    return delimiter


def _quote(given: Any) -> str:
    if not isinstance(given, str) or given.lower() not in ("none", '"'):
        raise ValueError(
            """write quote: none if quotes are plain text, or quote: '"' if they enclose values."""
        )
    return given.lower()


def _date_format(pattern: str) -> str:
    if not all(re.search(part, pattern) for part in ("%[Yy]", "%[mbBj]", "%[dj]")):
        raise ValueError(f"'{pattern}' needs a year, a month and a day. Write it like \"%d/%m/%Y\".")
    return pattern


def _error_class(name: str) -> str:
    if not all(part.isidentifier() for part in name.replace(":", ".", 1).split(".")):
        raise ValueError(
            f"'{name}' does not name an error class. Write it like ValueError or sales:BadPrice."
        )
    return name


def _query(script: str, info: ValidationInfo) -> str:
    refuse_template(script)
    if len(sql.statements(script)) != 1:
        raise ValueError("a reader takes exactly one query. Put other statements in a 'sql' step before it.")
    params = KnownNames.of(info).params
    if params is None:
        return script
    known = [*params, *_BOUND]
    mistakes = [
        TextError(f"there is no parameter '{name}'. {suggest(name, known, 'parameters')}", at, len(name) + 1)
        for name, at in sql.placeholders(script)
        if name not in known
    ] or range_mistakes(script, params)
    if mistakes:
        raise templates.TextErrors(mistakes)
    return script


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names:
        raise ValueError("this list is empty. Name a column, or remove the key.")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"'{repeated[0]}' is named twice. Remove one.")
    return names


Encoding = Annotated[str, AfterValidator(_encoding)]
Delimiter = Annotated[str, AfterValidator(_delimiter)]
Quote = Annotated[Literal["none", '"'], BeforeValidator(_quote)]
Columns = Annotated[tuple[Text, ...], OneOrMany, AfterValidator(_distinct)]
ErrorClasses = Annotated[tuple[Annotated[str, AfterValidator(_error_class)], ...], OneOrMany]
ColumnType = Annotated[Literal["str", "int", "float", "decimal", "bool", "date", "datetime"], AnyCase]
Query = Annotated[str, AfterValidator(_query)]
DateFormat = Annotated[str, AfterValidator(_date_format)]


def _names_or_positions(given: Any, _: Any, info: ValidationInfo) -> Any:
    """Choose by the kind of writer, since a union would report the errors of both choices."""
    adapter = _adapter(FixedColumns if info.data.get("fixed") is not None else Columns)
    return adapter.validate_python(given, context=info.context)


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
WrittenColumns = Annotated[FixedColumns | Columns, WrapValidator(_names_or_positions)]
