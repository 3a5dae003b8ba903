"""The first records of a CSV file, from which its delimiter and its header are found."""

import csv
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from chainflow.steps.chunk.items import normalize_name

NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d.,:/ -]*")


class CsvRecord(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def width(self) -> int:
        """The number of cells up to its last value."""
        return max(number for number, cell in enumerate(self.cells, 1) if cell.strip())

    @property
    def could_be_names(self) -> bool:
        return not any(map(NUMBER_OR_DATE.fullmatch, self.filled))

    def value(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""

    def is_apart_from(self, below: "CsvRecord") -> bool:
        """Whether an empty row lies between the two."""
        return below.first_line > self.last_line + 1


@dataclass(frozen=True)
class CsvSample:
    file: str
    lines: Sequence[str]
    # How many lines at the top are known to be neither the header nor data.
    above: int
    has_quotes: bool
    # The column names that the step's options and its target mention.
    expected_names: Collection[str]

    def records(self, delimiter: str) -> list[CsvRecord]:
        """Split the lines at this delimiter, and leave out the empty rows."""
        reader = csv.reader(
            self.lines[self.above :],
            delimiter=delimiter,
            skipinitialspace=True,
            quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
        )
        records, end = [], self.above
        with suppress(csv.Error):
            for cells in reader:
                records.append(CsvRecord(end + 1, end := self.above + reader.line_num, cells))
        return [record for record in records if record.filled]

    def count_expected_names(self, record: CsvRecord) -> int:
        """Count the record's values that are expected column names."""
        return sum(normalize_name(value) in self.expected_names for value in record.filled)
