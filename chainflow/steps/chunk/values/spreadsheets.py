"""Write CSV cells so that a spreadsheet does not take text for a formula."""

import re
from typing import Any

from chainflow.steps.chunk.values.encoding import to_json, to_text
from chainflow.steps.chunk.values.parser import is_number

# An export of rejects begins with these columns. A reader passes over them, and undoes the escapes of such a file.
NOTE_COLUMNS = ("chainflow_origin", "chainflow_reason")
_FORMULA = re.compile(r"'*(?![-+][\d.,]+\Z)(?:\s*[-+=@]|[\t\r])")


def to_cell(value: Any) -> str:
    if type(value) is str:
        return value
    if isinstance(value, dict | list | bool):
        return to_json(value)
    return "" if value is None else to_text(value)


def escape_formula(value: Any) -> str:
    """Put ' before a formula. Text that has one already stays as it is, so a copy of a copy is the same."""
    return value if isinstance(value, str) and value.startswith("'") else escape_reversibly(value)


def escape_reversibly(value: Any) -> str:
    """Put ' before a formula, even one that has it already, so that `unescaped` gives the value back."""
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not is_number(value)
    return f"'{value}" if is_formula else to_cell(value)


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
