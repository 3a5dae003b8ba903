"""Detect a CSV file's delimiter, header and padding from its first lines."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.items import normalize_name
from chainflow.steps.chunk.options import ReaderOptions
from chainflow.steps.chunk.readers.csv import header as headers
from chainflow.steps.chunk.readers.csv.header import CsvRecord, CsvSample
from chainflow.steps.chunk.readers.csv.quotes import ambiguous_quotes_error, looks_like_rows
from chainflow.steps.chunk.values.spreadsheets import NOTE_COLUMNS, unescape

if TYPE_CHECKING:
    from _csv import Reader

SAMPLE_LINES = 100
_MISREAD_BOM = codecs.BOM_UTF8.decode("cp1252")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\1*\s*', re.IGNORECASE)
_EXPORT = re.compile(rf'"?{NOTE_COLUMNS[0]}"?(.)')
# The csv module needs a delimiter even to split nothing. No decoded text holds a lone surrogate.
_NO_DELIMITER = "\ud800"
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class CsvLayout:
    """Describes how to read a file's rows. It is stored with each reject, so a new field needs a default."""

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
    """Detect the layout. Raises StepFailed, naming the option to set, if the lines can be read in two ways."""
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
    delimiter = stated or _find_delimiter(sample, source)
    layout = CsvLayout(source.encoding, delimiter, source.names, above, has_quotes=sample.has_quotes)
    if source.names:
        return layout
    if not lines:
        raise StepFailed(f"{source.subject} is empty: it has not even a header. Was it delivered whole?")
    if not (records := sample.records(delimiter)):
        if len(lines) >= SAMPLE_LINES or any(line.strip(f"{delimiter} \t\r\n") for line in lines):
            raise StepFailed(f"{source.subject}: no header can be read from line {above + 1} on.")
        return replace(layout, head=len(lines))
    header = records[0] if source.header_line else headers.find_header(records, sample)
    rows = records[records.index(header) + 1 :]
    written = lines[header.first_line - 1 : header.last_line]
    may_be_rows = not source.quote and len(written) > 1
    if may_be_rows and looks_like_rows(written, header.cells, delimiter, len(header.cells)):
        raise ambiguous_quotes_error(source.subject, header.first_line, header.last_line)
    is_certain = bool(source.header_line or sample.count_known(header))
    return replace(
        layout,
        names=headers.column_names(header, rows, sample),
        head=header.last_line,
        is_padded=_is_padded(next(layout.parse(written, strict=False))),
        is_delimited=bool(stated) or not (is_certain and _is_one_column(header, rows)),
    )


def _is_padded(names: Sequence[str]) -> bool:
    return len(names) > 1 and (
        all(name.startswith(" ") for name in names[1:]) or all(name.endswith(" ") for name in names[:-1])
    )


def _is_one_column(header: CsvRecord, rows: Sequence[CsvRecord]) -> bool:
    """Tell whether the header has one name, and is not a title with a table of its own below."""
    if len(header.cells) > 1:
        return False
    is_title = len(rows) > 1 and rows[0].width > 1 and headers.has_typed_column(rows[0], rows[1:])
    # A delimiter that ends every line is no part of the values.
    has_empty_columns = bool(rows) and all(len(row.cells) > 1 and row.width == 1 for row in rows)
    return not (is_title or has_empty_columns)


@dataclass(frozen=True)
class _Candidate:
    """The sample as one possible delimiter splits it."""

    delimiter: str
    records: list[CsvRecord]
    # The records that have the commonest number of cells.
    table: list[CsvRecord]
    header: CsvRecord | None

    @property
    def fit(self) -> tuple[bool, int, bool]:
        """Rank by whether all records are alike, how many are, and whether no other lies among or below them."""
        count = len(self.table)
        return count == len(self.records), count, self.records[-count:] == self.table

    @property
    def quotes_left(self) -> int:
        """Count the cells that still hold a quote, as they do when a quoted value is cut in two."""
        return sum('"' in cell for record in self.records for cell in record.cells)


def _find_delimiter(sample: CsvSample, source: ReaderOptions) -> str:
    """Return the delimiter that splits the most lines alike. Raises StepFailed on a tie."""
    candidates = [found for each in _DELIMITERS if (found := _try_delimiter(each, sample, source))]
    if not candidates:
        return ","
    if source.header_line:
        candidates = [each for each in candidates if len(each.records[0].cells) > 1] or candidates
    best = max(candidates, key=lambda candidate: candidate.fit)
    tied = [candidate for candidate in candidates if _is_rival(candidate, best)]
    tie_breakers: list[Callable[[_Candidate], int]] = [
        lambda candidate: len(candidate.table[0].cells) == len(source.names),
        lambda candidate: sample.count_known(candidate.header or candidate.table[0]),
        lambda candidate: -candidate.quotes_left if sample.has_quotes else 0,
    ]
    for score in tie_breakers:
        highest = max(map(score, tied))
        tied = [candidate for candidate in tied if score(candidate) == highest]
    if len(tied) > 1:
        choices = " or ".join(repr(candidate.delimiter) for candidate in tied)
        raise StepFailed(
            f"{sample.file}: the values could be separated by {choices}. Under 'read', set delimiter."
        )
    return tied[0].delimiter


def _try_delimiter(delimiter: str, sample: CsvSample, source: ReaderOptions) -> _Candidate | None:
    """Split the sample at a delimiter. Return None if that makes no table."""
    records = sample.records(delimiter)
    widths = Counter(len(record.cells) for record in records if len(record.cells) > 1)
    if not widths or not (len(records[0].cells) > 1 or headers.has_columns(records)):
        return None
    width = max(widths, key=lambda each: (widths[each], each))
    header = None
    if source.header_line:
        header = records[0]
    elif not source.names:
        with suppress(StepFailed):
            header = headers.find_header(records, sample)
    table = [record for record in records if len(record.cells) == width]
    return _Candidate(delimiter, records, table, header)


def _is_rival(candidate: _Candidate, best: _Candidate) -> bool:
    if candidate.fit == best.fit:
        return True
    # Commas are common within values, so a title or a bad row that favours them is not enough to choose them.
    if best.delimiter != "," or not candidate.header or candidate.header not in candidate.table:
        return False
    has_same_header = best.header is not None and best.header.first_line == candidate.header.first_line
    return has_same_header and len(candidate.table) * 2 > len(best.table)
