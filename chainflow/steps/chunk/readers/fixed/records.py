"""Cut fixed-width records into values, and tell one whose blanks were trimmed from one that is cut off or shifted."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

from chainflow.steps.chunk.errors import AmbiguousValue, BadItem
from chainflow.steps.chunk.items import normalize_name
from chainflow.steps.chunk.options import FixedField, ReaderOptions
from chainflow.steps.chunk.readers.lines import without_ending
from chainflow.steps.chunk.values.fixed_numbers import read_number, spell_out

_NUMBER_OR_DATE = re.compile(r"[-+( ]*\d[\d.,:/ -]*[+)]?")
_TRIMMED_ADVICE = "If only blanks are missing, set trimmed: true under 'read'."


class RecordCutter:
    """Applies a layout to lines. What a line of another length means, it judges by a sample of the first ones."""

    def __init__(self, source: ReaderOptions, sample: Sequence[str]) -> None:
        self._source, self._fields, self._length = source, source.fields, source.full_length
        self._encoding = source.encoding.removesuffix("-sig")
        self._in_bytes = source.positions == "bytes"
        self._unit = "bytes" if self._in_bytes else "characters"
        self._sample = records = [self._by_position(without_ending(line)) for line in sample]
        self._usual_length = Counter(map(len, records)).most_common(1)[0][0] if records else self._length
        is_mostly_short = sum(len(record) < self._length for record in records) * 2 > len(records)
        self._looks_trimmed = is_mostly_short and not any(record.endswith(" ") for record in records)
        self._may_be_trimmed = self._looks_trimmed or source.trimmed
        self._numeric = [field for field in self._fields if self._holds_numbers(field)]

    def regular_columns(self, lines: Sequence[str]) -> list[list[Any]] | None:
        """Cut by column if each line is a whole record with good numbers, as is usual. Otherwise return None."""
        records = list(map(without_ending, lines))
        if set(map(len, records)) != {self._length} or not all(map(str.strip, records)):
            return None
        if self._in_bytes and not all(map(str.isascii, records)):
            return None
        columns: list[list[Any]] = []
        for field in self._fields:
            start, stop = field.first - 1, field.last
            cells = [record[start:stop].strip() for record in records]
            try:
                columns.append([read_number(cell, field) for cell in cells] if field.is_number else cells)
            except BadItem:
                return None
        return columns

    def row(self, line: str) -> list[Any]:
        """Return a line's values. Raises BadItem, or AmbiguousValue if its positions may count bytes."""
        pairs = zip(self.cells(line), self._fields, strict=True)
        return [read_number(cell, field) if field.is_number else cell for cell, field in pairs]

    def cells(self, line: str) -> list[str]:
        """Return a line's values as text, if it has the shape of a record."""
        text = without_ending(line)
        if len(text) != self._length and not self._in_bytes:
            text = unicodedata.normalize("NFC", text)  # macOS may store an accent apart from its letter.
        record = self._by_position(text)
        if len(record) != self._length:
            self._check_counts_characters(text)
            if len(record) > self._length:
                self._check_long(record)
            elif len(record) < self._length:
                self._check_short(record, has_ending=line.endswith(("\n", "\r")))
        return [self._cell(record, field, record is not text, "strict") for field in self._fields]

    def cells_to_mend(self, line: str) -> list[str]:
        """Return the cells for an export of rejects. A misshapen line follows whole, so that it cannot load unseen."""
        text = without_ending(line)
        try:
            cells, extra = self.cells(line), []
        except (BadItem, AmbiguousValue):
            record = self._by_position(text)
            cells = [self._cell(record, field, record is not text, "replace") for field in self._fields]
            extra = [text]
        pairs, mark = zip(cells, self._fields, strict=True), self._source.decimal or "."
        return [spell_out(cell, field, mark) if field.is_number else cell for cell, field in pairs] + extra

    def sign_of_a_header(self) -> str | None:
        """Say so if the first line has words, and no number, in the columns where the others have numbers."""
        if len(self._sample) < 2:
            return None
        cells = {field: self._sample[0][field.first - 1 : field.last].strip() for field in self._numeric}
        field = next((field for field, cell in cells.items() if cell), None)
        if field is None or any(map(_NUMBER_OR_DATE.match, cells.values())):
            return None
        return f"{field}: {cells[field]!r} stands where the other records have numbers."

    def _by_position(self, text: str) -> str:
        """Return text that has one character for each position."""
        if self._in_bytes and len(encoded := text.encode(self._encoding)) != len(text):
            return encoded.decode("latin-1")
        return text

    def _cell(self, record: str, field: FixedField, is_encoded: bool, errors: str) -> str:
        cell = record[field.first - 1 : field.last]
        try:
            return (cell.encode("latin-1").decode(self._encoding, errors) if is_encoded else cell).strip()
        except UnicodeDecodeError:
            raise BadItem(
                f"{field}: this begins or ends within a character. Do positions count bytes?"
            ) from None

    def _holds_numbers(self, field: FixedField) -> bool:
        renamed = {normalize_name(old): new for old, new in self._source.rename.items()}
        types = {normalize_name(name): kind for name, kind in self._source.types.items()}
        stated = types.get(normalize_name(renamed.get(normalize_name(field.name), field.name)))
        if field.is_number or stated:
            return field.is_number or stated not in ("str", "bool")
        values = [value for record in self._sample if (value := record[field.first - 1 : field.last].strip())]
        return sum(bool(_NUMBER_OR_DATE.fullmatch(value)) for value in values) * 2 > len(values)

    def _check_counts_characters(self, text: str) -> None:
        """Raise AmbiguousValue if the line may be a record by its bytes, with other values than by its characters."""
        if self._source.positions or self._encoding.startswith(("utf-16", "utf-32")):
            return
        encoded = text.encode(self._encoding).decode("latin-1")
        size = len(encoded)
        is_whole = size == self._length or size == self._usual_length > self._length
        if size == len(text) or not (is_whole or (size < self._length and self._may_be_trimmed)):
            return
        by_bytes = [self._cell(encoded, field, True, "replace") for field in self._fields]
        by_characters = [self._cell(text, field, False, "strict") for field in self._fields]
        if by_bytes != by_characters or not self._may_be_trimmed:
            raise AmbiguousValue(
                f"this record has {len(text):,} characters but {size:,} bytes, and could be cut by either."
                " Under 'read', set positions: bytes or positions: characters."
            )

    def _check_long(self, record: str) -> None:
        length, beyond = self._length, record[self._length :].strip()
        # A value that was too wide pushes the others to the right, and may leave no trace but one more blank.
        if not beyond and (len(record) == self._usual_length or record[length - 1] != " "):
            return
        if "\x85" in record and not self._in_bytes:
            advice = "It holds NEL, the line break of EBCDIC. Under 'read', set line_ending: nel."
        elif len(self._sample) == 1 and len(record) >= 2 * length:
            advice = "If the file has no line breaks, set line_ending: none under 'read'."
        elif len(record) == self._usual_length:
            advice = f"To pass over the rest, set record_length: {len(record)} under 'read'."
        else:
            advice = "Its values may have shifted."
        rest = f": {beyond[:40]!r} is left over" if beyond else ""
        raise BadItem(f"this record has {len(record):,} {self._unit}, not {length:,}{rest}. {advice}")

    def _check_short(self, record: str, has_ending: bool) -> None:
        end = len(record)
        if "\t" in record:
            position = record.index("\t") + 1
            raise BadItem(
                f"this record is short, and has a tab at position {position}. Put blanks in its place."
            )
        if self._source.trimmed:
            return
        lacks_a_number = any(field.last > end for field in self._numeric)
        if self._looks_trimmed and has_ending and not (lacks_a_number or record.endswith(" ")):
            return
        unfinished = min((f for f in self._fields if f.last > end), key=lambda f: f.first, default=None)
        where = f", {'in' if unfinished.first <= end else 'before'} {unfinished}" if unfinished else ""
        cause = "" if has_ending else " The file ends there too, so it may be cut off."
        raise BadItem(
            f"this record ends at position {end:,} of {self._length:,}{where}.{cause} {_TRIMMED_ADVICE}"
        )
