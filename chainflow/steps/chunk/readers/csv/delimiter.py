"""Find which character separates a CSV file's values."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.options import ReaderOptions
from chainflow.steps.chunk.readers.csv.header import find_header, has_columns
from chainflow.steps.chunk.readers.csv.sample import CsvRecord, CsvSample

_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class _Candidate:
    """What one delimiter makes of the sample."""

    delimiter: str
    records: list[CsvRecord]
    # The records that have the commonest number of cells.
    table: list[CsvRecord]
    header: CsvRecord | None

    @property
    def fit(self) -> tuple[bool, int, bool]:
        """Whether all records are alike, how many are, and whether no other record lies among or below those."""
        count = len(self.table)
        return count == len(self.records), count, self.records[-count:] == self.table

    @property
    def quotes_left(self) -> int:
        """The number of cells that still hold a quote, as they do when a quoted value is cut in two."""
        return sum('"' in cell for record in self.records for cell in record.cells)


def find_delimiter(sample: CsvSample, source: ReaderOptions) -> str:
    """Return the one that splits the most lines alike. Raises StepFailed if nothing decides between two."""
    candidates = [
        candidate for delimiter in _DELIMITERS if (candidate := _try_delimiter(delimiter, sample, source))
    ]
    if not candidates:
        return ","
    if source.header_line:
        candidates = [
            candidate for candidate in candidates if len(candidate.records[0].cells) > 1
        ] or candidates
    best = max(candidates, key=lambda candidate: candidate.fit)
    tied = [candidate for candidate in candidates if _is_rival(candidate, best)]
    tie_breakers: list[Callable[[_Candidate], int]] = [
        lambda candidate: len(candidate.table[0].cells) == len(source.names),
        lambda candidate: sample.count_expected_names(candidate.header or candidate.table[0]),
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
    """Return None if this delimiter makes no table of the sample."""
    records = sample.records(delimiter)
    widths = Counter(len(record.cells) for record in records if len(record.cells) > 1)
    if not widths or not (len(records[0].cells) > 1 or has_columns(records)):
        return None
    width = max(widths, key=lambda each: (widths[each], each))
    header = None
    if source.header_line:
        header = records[0]
    elif not source.names:
        with suppress(StepFailed):
            header = find_header(records, sample)
    return _Candidate(
        delimiter, records, [record for record in records if len(record.cells) == width], header
    )


def _is_rival(candidate: _Candidate, best: _Candidate) -> bool:
    if candidate.fit == best.fit:
        return True
    # Commas are common within values, so a title or a bad row that favours them is not enough to choose them.
    if best.delimiter != "," or not candidate.header or candidate.header not in candidate.table:
        return False
    has_same_header = best.header is not None and best.header.first_line == candidate.header.first_line
    return has_same_header and len(candidate.table) * 2 > len(best.table)
