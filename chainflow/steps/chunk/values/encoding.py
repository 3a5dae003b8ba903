"""Read and write JSON without rounding its numbers or losing the quotes of a bare string."""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any

_DIGITS_OF_A_FLOAT = 15


class Verbatim:
    """A value that goes into JSON as the text that it was read from."""

    # Until the first is made, nothing needs searching for one, and the library's quick encoder will do.
    exists = False
    text: str


class JsonText(Verbatim):
    """The unparsed value of a JSON column. A JSON null is thereby not an SQL NULL."""

    def __init__(self, text: str) -> None:
        self.text, Verbatim.exists = text, True

    def __str__(self) -> str:
        return self.text


class LongFloat(Verbatim, float):
    """A number with more digits than a float holds. It calculates as a float, and is written with all of them."""

    def __init__(self, text: str) -> None:
        self.text, Verbatim.exists = text, True

    def __repr__(self) -> str:
        return self.text


class JsonString(str):
    """The content of a JSON column that held a bare string. In a JSON column it gets its quotes again."""


def parse_float(text: str) -> float:
    number = float(text)
    if len(text) <= _DIGITS_OF_A_FLOAT and "e" not in text and "E" not in text:
        return number
    return number if repr(number) == text or Decimal(repr(number)) == Decimal(text) else LongFloat(text)


def parse_json_text(value: Any) -> Any:
    """Turns the value of a JSON column, or an array of them, into Python's values. Others stay as they are."""
    if type(value) is list:
        return list(map(parse_json_text, value))
    if type(value) is not JsonText:
        return value
    content = json.loads(value.text, parse_float=parse_float)
    return JsonString(content) if isinstance(content, str) else content


def _encode_verbatim(value: Any, encode: Callable[[Any], str]) -> str:
    """Gives the JSON of a value on one line, with the help of an encoder that knows nothing of Verbatim."""
    if not (Verbatim.exists and _holds_verbatim(value)):
        return encode(value)
    if isinstance(value, Verbatim):
        return value.text.replace("\r", " ").replace("\n", " ")
    if isinstance(value, dict):
        names = (encode(name if isinstance(name, str) else encode(name)) for name in value)
        pairs = (
            f"{name}: {_encode_verbatim(each, encode)}"
            for name, each in zip(names, value.values(), strict=True)
        )
        return f"{{{', '.join(pairs)}}}"
    return f"[{', '.join(_encode_verbatim(each, encode) for each in value)}]"


def _holds_verbatim(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_verbatim, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Verbatim)
