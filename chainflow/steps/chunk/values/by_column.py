"""Convert a whole column in a few calls, which is several times as fast as asking about each value."""

from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any

from chainflow.steps.chunk.values.encoding import to_text


def convert_by_type(values: list[Any], convert: Callable[[type, list[Any]], list[str]]) -> list[str]:
    """Call `convert` once with the values of each type, and return the results in the values' order."""
    types = set(map(type, values))
    if len(types) == 1:
        return convert(types.pop(), values)
    results = {
        each: iter(convert(each, [value for value in values if type(value) is each])) for each in types
    }
    return list(map(next, map(results.__getitem__, map(type, values))))


def texts_of(given: type, values: list[Any]) -> list[str]:
    """Return `to_text` of each value, all of which have the given type."""
    if given is date:
        texts = {day: day.isoformat() for day in set(values)}
        return list(map(texts.__getitem__, values))
    if given in (int, float):
        return list(map(repr, values))
    if given is Decimal and "e" not in "".join(plain := list(map(str, values))).lower():
        return plain
    return list(map(to_text, values))
