"""Find how a CSV file is laid out from its first lines."""

import codecs
import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.items import normalize_name
from chainflow.steps.chunk.options import ReaderOptions
from chainflow.steps.chunk.readers.csv.delimiter import find_delimiter
from chainflow.steps.chunk.readers.csv.header import column_names, find_header, has_typed_column
from chainflow.steps.chunk.readers.csv.quotes import ambiguous_quotes_error, looks_like_rows
from chainflow.steps.chunk.readers.csv.sample import CsvRecord, CsvSample
from chainflow.steps.chunk.values.spreadsheets import NOTE_COLUMNS, unescape

if TYPE_CHECKING:
    from _csv import Reader

SAMPLE_LINES = 100
_MISREAD_BOM = codecs.BOM_UTF8.decode("cp1252")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\1*\s*', re.IGNORECASE)
_EXPORT = re.compile(rf'"?{NOTE_COLUMNS[0]}"?(.)')
# The csv module needs a delimiter even to split nothing. No decoded text holds a lone surrogate.
_NO_DELIMITER = "\ud800"


@dataclass(frozen=True)
class CsvLayout:
    """How to read a file's rows. It is stored with each reject, so a new field needs a default."""

    encoding: str
    delimiter: str
    # One for each cell of a row; empty where the column is passed over.
    names: tuple[str, ...]
    # How many lines come before the data.
    head: int = 0
    # Whether the header has spaces around its names, in which case the values have them too.
    is_padded: bool = False
    is_export: bool = False
    # False if a quote is a character like any other.
    has_quotes: bool = True
    # False if there is one column, whose values may hold the delimiter.
    is_delimited: bool = True

    @property
    def splits_at(self) -> str:
        return self.delimiter if self.is_delimited else _NO_DELIMITER

    def parse(self, lines: Iterable[str], strict: bool = True) -> "Reader":
        if self.is_padded and self.has_quotes:
            lines = map(partial(re.compile(rf'" +(?={re.escape(self.delimiter)}|\s*$)').sub, '"'), lines)
        return csv.reader(
            lines,
            delimiter=self.splits_at,
            skipinitialspace=self.is_padded,
            quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
            strict=strict,
        )


def find_layout(lines: Sequence[str], source: ReaderOptions, target_columns: Iterable[str] = ()) -> CsvLayout:
    """Raises StepFailed, naming the option to set, if the lines can be read in two ways."""
    if lines and "\0" in lines[0]:
        raise StepFailed(
            f"{source.subject}:1: this is not {source.encoding} text. Is its encoding utf-16-le?"
        )
    if lines and lines[0].startswith(_MISREAD_BOM):
        raise StepFailed(
            f"{source.subject}:1: this begins with the mark of utf-8, so it is not {source.encoding} text."
            " Under 'read', set encoding: utf-8."
        )
    if export := _EXPORT.match(lines[0] if lines else ""):
        names = map(unescape, next(csv.reader(lines, delimiter=export[1])))
        return CsvLayout(source.encoding, export[1], tuple(map(normalize_name, names)), 1, is_export=True)
    hint = _EXCEL_HINT.fullmatch(lines[0] if lines else "")
    above = source.header_line - 1 if source.header_line else int(bool(hint))
    expected = set(map(normalize_name, [*source.types, *source.rename, *target_columns]))
    sample = CsvSample(source.subject, lines, above, source.quote != "none", expected)
    stated = source.delimiter or (hint[1] if hint else None)
    delimiter = stated or find_delimiter(sample, source)
    layout = CsvLayout(source.encoding, delimiter, source.names, above, has_quotes=sample.has_quotes)
    if source.names:
        return layout
    if not lines:
        raise StepFailed(f"{source.subject} is empty: it has not even a header. Was it delivered whole?")
    if not (records := sample.records(delimiter)):
        if len(lines) >= SAMPLE_LINES or any(line.strip(f"{delimiter} \t\r\n") for line in lines):
            raise StepFailed(f"{source.subject}: no header can be read from line {above + 1} on.")
        return replace(layout, head=len(lines))
    header = records[0] if source.header_line else find_header(records, sample)
    rows = records[records.index(header) + 1 :]
    written = lines[header.first_line - 1 : header.last_line]
    if (
        not source.quote
        and len(written) > 1
        and looks_like_rows(written, header.cells, delimiter, len(header.cells))
    ):
        raise ambiguous_quotes_error(source.subject, header.first_line, header.last_line)
    is_certain = bool(source.header_line or sample.count_expected_names(header))
    return replace(
        layout,
        names=column_names(header, rows, sample),
        head=header.last_line,
        is_padded=_is_padded(next(layout.parse(written, strict=False))),
        is_delimited=bool(stated) or not (is_certain and _is_one_column(header, rows)),
    )


def _is_padded(names: Sequence[str]) -> bool:
    return len(names) > 1 and (
        all(name.startswith(" ") for name in names[1:]) or all(name.endswith(" ") for name in names[:-1])
    )


def _is_one_column(header: CsvRecord, rows: Sequence[CsvRecord]) -> bool:
    """Whether the header has one name, and is not rather a title with a table of its own below."""
    if len(header.cells) > 1:
        return False
    is_title = len(rows) > 1 and rows[0].width > 1 and has_typed_column(rows[0], rows[1:])
    # A delimiter that ends every line is no part of the values.
    has_empty_columns = bool(rows) and all(len(row.cells) > 1 and row.width == 1 for row in rows)
    return not (is_title or has_empty_columns)
