"""Encode values as text and JSON, and parse JSON, without rounding a number or losing a bare string's quotes."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from functools import lru_cache
from typing import Any

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.errors import BadItem

DIGITS_OF_A_FLOAT = 15


class Verbatim:
    """A value that goes into JSON as the text that it was read from."""

    # Until the first is made, nothing needs searching for one, and the library's quick encoder will do.
    exists = False

    def __init__(self, text: str) -> None:
        self.text, Verbatim.exists = text, True


class JsonText(Verbatim):
    """The unparsed value of a JSON column. A JSON null is thereby not an SQL NULL."""

    def __str__(self) -> str:
        return self.text


class LongFloat(Verbatim, float):
    """A number with more digits than a float holds. It calculates as a float, and is written with all of them."""

    def __repr__(self) -> str:
        return self.text


class JsonString(str):
    """The content of a JSON column that held a bare string. In a JSON column it gets its quotes again."""


def parse_float(text: str) -> float:
    number = float(text)
    if len(text) <= DIGITS_OF_A_FLOAT and "e" not in text and "E" not in text:
        return number
    return number if repr(number) == text or Decimal(repr(number)) == Decimal(text) else LongFloat(text)


def parse_json_text(value: Any) -> Any:
    """Turn the value of a JSON column, or an array of them, into Python's values. Others stay as they are."""
    if type(value) is list:
        return list(map(parse_json_text, value))
    if type(value) is not JsonText:
        return value
    content = json.loads(value.text, parse_float=parse_float)
    return JsonString(content) if isinstance(content, str) else content


def as_mapping(item: Any) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return item
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return dataclasses.asdict(item)
    if hasattr(item, "_asdict"):
        return dict(item._asdict())
    raise StepFailed(f"an item must be a dict of columns here, but this is {item!r:.80}.")


@lru_cache
def is_range_type(given: type) -> bool:
    """Tell whether a type is one of psycopg's ranges or multiranges, without importing psycopg."""
    return given.__module__ in ("psycopg.types.range", "psycopg.types.multirange")


def to_text(value: Any) -> str:
    """Write a value as a database would, where `str` gives `1E-8` or `[1, None)`."""
    given: type = type(value)
    if given is Decimal:
        return f"{value:f}"
    if given is bytes:
        return str(value.hex())
    if given is str or not is_range_type(given):
        return str(value)
    if isinstance(value, Sequence):
        return f"{{{','.join(map(to_text, value))}}}"
    ends = ",".join("" if end is None else to_text(end) for end in (value.lower, value.upper))
    return "empty" if value.isempty else f"{value.bounds[0]}{ends}{value.bounds[1]}"


def _jsonable(value: Any) -> Any:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | memoryview):
        return value.hex()
    return as_mapping(value) if dataclasses.is_dataclass(value) else to_text(value)


# A decimal becomes a string, which keeps every digit.
_encode = json.JSONEncoder(default=_jsonable, ensure_ascii=False, allow_nan=False).encode
_encode_with_nan = json.JSONEncoder(default=_jsonable, ensure_ascii=False).encode


def to_json(value: Any) -> str:
    try:
        return _encode_verbatim(value, _encode)
    except ValueError as error:
        if "Out of range float" not in str(error):
            raise
    for name, each in value.items() if isinstance(value, dict) else ():
        try:
            to_json(each)
        except BadItem as error:
            raise BadItem(f"{name}: {error}") from None
    raise BadItem("JSON has no NaN or infinity. Replace it, or make it text, in the query or in 'process'.")


def describe_item(item: Any) -> str:
    """Return an item as the content of a reject: JSON if possible, and otherwise its repr."""
    try:
        return _encode_verbatim(item, _encode_with_nan)
    except (TypeError, ValueError):
        return repr(item)


def _encode_verbatim(value: Any, encode: Callable[[Any], str]) -> str:
    """Return the JSON of a value on one line, using an encoder that knows nothing of Verbatim."""
    if not (Verbatim.exists and _holds_verbatim(value)):
        return encode(value)
    if isinstance(value, Verbatim):
        return value.text.replace("\r", " ").replace("\n", " ")
    if isinstance(value, dict):
        names = (encode(name if isinstance(name, str) else encode(name)) for name in value)
        texts = (_encode_verbatim(each, encode) for each in value.values())
        pairs = (f"{name}: {text}" for name, text in zip(names, texts, strict=True))
        return f"{{{', '.join(pairs)}}}"
    return f"[{', '.join(_encode_verbatim(each, encode) for each in value)}]"


def _holds_verbatim(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_verbatim, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Verbatim)
