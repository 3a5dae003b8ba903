"""Find which character separates a CSV file's values."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.csv_header import find_header, has_columns
from chainflow.steps.chunk.csv_sample import Record, Sample
from chainflow.steps.chunk.options import Source

_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class _Split:
    """What one delimiter makes of the sample."""

    delimiter: str
    records: list[Record]
    # The records that have the commonest number of cells.
    table: list[Record]
    header: Record | None

    @property
    def fit(self) -> tuple[bool, int, bool]:
        """Whether all records are alike, how many are, and whether no other record lies among or below those."""
        count = len(self.table)
        return count == len(self.records), count, self.records[-count:] == self.table

    @property
    def quotes_left(self) -> int:
        """The number of cells that still hold a quote, as they do when a quoted value is cut in two."""
        return sum('"' in cell for record in self.records for cell in record.cells)


def find_delimiter(sample: Sample, source: Source) -> str:
    """Return the one that splits the most lines alike. Raises StepFailed if nothing decides between two."""
    splits = [split for delimiter in _DELIMITERS if (split := _split(delimiter, sample, source))]
    if not splits:
        return ","
    if source.header_line:
        splits = [split for split in splits if len(split.records[0].cells) > 1] or splits
    best = max(splits, key=lambda split: split.fit)
    rivals = [split for split in splits if _is_rival(split, best)]
    tie_breakers: list[Callable[[_Split], int]] = [
        lambda split: len(split.table[0].cells) == len(source.names),
        lambda split: sample.matches(split.header or split.table[0]),
        lambda split: -split.quotes_left if sample.has_quotes else 0,
    ]
    for score in tie_breakers:
        highest = max(map(score, rivals))
        rivals = [split for split in rivals if score(split) == highest]
    if len(rivals) > 1:
        choices = " or ".join(repr(split.delimiter) for split in rivals)
        raise StepFailed(
            f"{sample.file}: the values could be separated by {choices}. Under 'read', set delimiter."
        )
    return rivals[0].delimiter


def _split(delimiter: str, sample: Sample, source: Source) -> _Split | None:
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
    return _Split(delimiter, records, [record for record in records if len(record.cells) == width], header)


def _is_rival(split: _Split, best: _Split) -> bool:
    if split.fit == best.fit:
        return True
    # Commas are common within values, so a title or a bad row that favours them is not enough to choose them.
    if best.delimiter != "," or not split.header or split.header not in split.table:
        return False
    has_same_header = best.header is not None and best.header.first_line == split.header.first_line
    return has_same_header and len(split.table) * 2 > len(best.table)
