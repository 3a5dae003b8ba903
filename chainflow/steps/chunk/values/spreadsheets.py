"""Write CSV cells so that a spreadsheet does not take text for a formula."""

import re
from typing import Any

from chainflow.steps.chunk.values.by_column import convert_by_type, texts_of
from chainflow.steps.chunk.values.encoding import to_json, to_text
from chainflow.steps.chunk.values.parser import is_number

# An export of rejects begins with these columns. A reader passes over them, and undoes the escapes of such a file.
NOTE_COLUMNS = ("chainflow_origin", "chainflow_reason")
_FORMULA = re.compile(r"'*(?![-+][\d.,]+\Z)(?:\s*[-+=@]|[\t\r])")
_MAY_BEGIN_A_FORMULA = re.compile(r"\0[-+=@\s]")


def to_cell(value: Any) -> str:
    if type(value) is str:
        return value
    if isinstance(value, dict | list | bool):
        return to_json(value)
    return "" if value is None else to_text(value)


def escape_formula(value: Any) -> str:
    """Put ' before a formula. Text that has one already stays as it is, so a copy of a copy is the same."""
    return value if isinstance(value, str) and value.startswith("'") else escape_reversibly(value)


def to_cells(values: list[Any], escapes_formulas: bool) -> list[str]:
    """Return `escape_formula` or `to_cell` of each value in a column."""

    def convert(given: type, some: list[Any]) -> list[str]:
        if given is str and not (escapes_formulas and _MAY_BEGIN_A_FORMULA.search("\0".join(["", *some]))):
            return some
        if issubclass(given, str | dict | list | bool | None):
            return list(map(escape_formula if escapes_formulas else to_cell, some))
        return texts_of(given, some)

    return convert_by_type(values, convert)


def escape_reversibly(value: Any) -> str:
    """Put ' before a formula, even one that has it already, so that `unescaped` gives the value back."""
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not is_number(value)
    return f"'{value}" if is_formula else to_cell(value)


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
