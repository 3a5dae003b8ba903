"""Write fixed-width records."""

import re
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.errors import BadItem
from chainflow.steps.chunk.interfaces import StepResources
from chainflow.steps.chunk.options import FixedField, WriterOptions
from chainflow.steps.chunk.values.fixed_numbers import write_number
from chainflow.steps.chunk.values.spreadsheets import to_cell
from chainflow.steps.chunk.writers.files import FileWriter

_ENDINGS = {"lf": "\n", "crlf": "\r\n", "nel": "\x85", "none": ""}
# To some reader, each of these ends a line or the file.
_BREAK = re.compile("[\r\n\x85\x1a]")
_ISO_DATE_WIDTH = 10
_NUMBERS = (int, float, Decimal)


class FixedWidthWriter(FileWriter):
    """Writes one record for each item. A value that does not fit makes its item bad, and is never cut."""

    def __init__(self, target: WriterOptions, resources: StepResources) -> None:
        super().__init__(target, resources)
        self._ending = _ENDINGS[target.line_ending or "lf"]
        self._in_bytes = target.positions == "bytes"
        # A format that sets each value at its position, and blanks between.
        self._record, end = "", 0
        for index, field in sorted(enumerate(target.fields), key=lambda pair: pair[1].first):
            self._record += " " * (field.first - 1 - end) + f"{{{index}}}"
            end = field.last
        self._record += " " * (target.full_length - end) + self._ending
        try:
            self._encoded(self._header() + self._ending)
        except BadItem as error:
            raise StepFailed(f"cannot write {target.subject}: {error}") from None

    def _header(self) -> str:
        length = self._target.full_length
        lines = (self._target.header or "").splitlines()
        return "".join(self._padded(line, length, "the header", False) + self._ending for line in lines)

    def _lines(self, items: list[Mapping[str, Any]]) -> str:
        fields, record = self._target.fields, self._record.format
        return "".join(record(*map(self._cell, self._selected_values(item), fields)) for item in items)

    def _cell(self, value: Any, field: FixedField) -> str:
        if field.is_number:
            is_exact = type(value) is Decimal and value.is_finite()
            number = value if is_exact else self._resources.parser.parse("decimal", value, field.name)
            text = "" if number is None else write_number(number, field)
        elif type(value) is date and field.width < _ISO_DATE_WIDTH:
            text = value.isoformat().replace("-", "")
        else:
            text = to_cell(value).rstrip(" ")
        is_number = isinstance(value, _NUMBERS) and type(value) is not bool
        return self._padded(text, field.width, field, is_number)

    def _padded(self, text: str, width: int, subject: object, is_right_aligned: bool) -> str:
        if _BREAK.search(text):
            raise BadItem(f"{subject}: {text[:60]!r} has a line break, which would split its record.")
        size = len(self._encoded(text)) if self._in_bytes and not text.isascii() else len(text)
        if size > width:
            unit = "bytes" if self._in_bytes else "characters"
            raise BadItem(f"{subject}: {text[:60]!r} has {size:,} {unit}, but there is room for {width:,}.")
        return " " * (width - size) + text if is_right_aligned else text + " " * (width - size)
