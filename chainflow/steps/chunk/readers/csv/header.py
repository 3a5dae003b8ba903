"""Tell a CSV file's header from the titles above it in a sample of its lines, and name its columns."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, pairwise
from typing import NamedTuple

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.items import normalize_name

_MAX_TITLES = 20
_TITLE_WORDS = re.compile(r"^#|:|\b\d")
_REMARK = re.compile(r"^# |: ")
# Numbers, amounts, dates, times and truth values.
_TYPED = re.compile(
    r"[-+\u2212(]?[$€£]? ?[-+.]?\d[\d.,:/'\s+TZe-]*(?:[$€£%)]|[AP]M|UTC)?"
    r"|\d\d?[- ][a-z]{3}[- ]\d\d[\d:. ]*(?:[AP]M)?|[a-z]{3,9} \d\d?, \d{4}|true|false",
    re.IGNORECASE,
)
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d.,:/ -]*")


class CsvRecord(NamedTuple):
    """One row of the sample, which may span several lines."""

    first_line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def width(self) -> int:
        """Count the cells up to the last one that has a value."""
        return max(number for number, cell in enumerate(self.cells, 1) if cell.strip())

    @property
    def could_be_names(self) -> bool:
        return not any(map(_NUMBER_OR_DATE.fullmatch, self.filled))

    def value(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""

    def is_apart_from(self, below: "CsvRecord") -> bool:
        """Tell whether an empty row lies between this record and one below it."""
        return below.first_line > self.last_line + 1


@dataclass(frozen=True)
class CsvSample:
    """The first lines of a file, from which its delimiter and its header are detected."""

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

    def count_known(self, record: CsvRecord) -> int:
        """Count the record's values that are expected column names."""
        return sum(normalize_name(value) in self.expected_names for value in record.filled)


def find_header(records: Sequence[CsvRecord], sample: CsvSample) -> CsvRecord:
    """Return the first record that is not a title. Raises StepFailed if that is in doubt."""
    index = _count_titles(records, sample)
    if index:
        index = _confirm_header(index, records, sample)
    header, rest = records[index], records[index + 1 :]
    is_above_one_column = not sample.count_known(header) and _could_be_a_title_of_one_column(header, rest)
    if is_above_one_column or _could_be_a_title(header, rest):
        raise StepFailed(
            f"{sample.file}:{header.first_line}: this could be the header or a title, for the line below reads like"
            " a header too. Under 'read', set header_line."
        )
    if not header.could_be_names:
        raise StepFailed(
            f"{sample.file}:{header.first_line}: the header should be here, but this looks like data:"
            f" {', '.join(header.filled):.80}. Under 'read', set header_line, or names if the file has no header."
        )
    return header


def has_columns(records: Sequence[CsvRecord]) -> bool:
    """Tell whether a table follows any titles, and not one column in which a value holds the delimiter."""
    table = list(dropwhile(lambda record: record.width == 1, records))
    titles = records[: len(records) - len(table)]
    if len(table) == 1:
        return not titles or titles[-1].is_apart_from(table[0])
    wide = sum(record.width > 1 for record in table)
    return wide * 2 > len(table) and len(titles) <= _MAX_TITLES


def has_typed_column(header: CsvRecord, rows: Sequence[CsvRecord]) -> bool:
    """Tell whether a word of the header stands above numbers or dates, as only a column's name would."""
    for index, name in enumerate(header.cells):
        values = [value for row in rows if (value := row.value(index))]
        is_word = name.strip() and not _TYPED.fullmatch(name.strip())
        if is_word and sum(bool(_TYPED.fullmatch(value)) for value in values) * 2 > len(values):
            return header.could_be_names
    return False


def column_names(header: CsvRecord, rows: Sequence[CsvRecord], sample: CsvSample) -> tuple[str, ...]:
    """Return a name for each cell. A column with neither a name nor values gets an empty one."""
    names = list(map(normalize_name, header.cells))
    if repeated := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise StepFailed(
            f"{sample.file}:{header.first_line}: two columns are called '{repeated[0]}'. Rename one."
        )
    for index in [index for index, name in enumerate(names) if not name]:
        name = f"unnamed_{index}"
        while name in names:
            name += "_"
        values = sum(bool(row.value(index)) for row in rows)
        # A few values beyond the last name are more likely the work of an unquoted delimiter.
        is_column = values and (index < header.width or values * 2 >= len(rows))
        if is_column or name in sample.expected_names:
            names[index] = name
    return tuple(names)


def _count_titles(records: Sequence[CsvRecord], sample: CsvSample) -> int:
    """Count the leading records that are narrower than the table, and read or stand like titles."""
    wide = Counter(record.width for record in records if record.width > 1)
    table_width = wide.most_common(1)[0][0] if has_columns(records) else 1
    named = [at for at, each in enumerate(records[:_MAX_TITLES]) if sample.count_known(each)]
    if table_width == 1 and named:
        # Lower down, a match may be a value. Only lines that read or stand like titles are passed over to reach it.
        above = pairwise(records[: named[0] + 1])
        if all(each.is_apart_from(below) or " " in each.filled[0] for each, below in above):
            return named[0]
    for index, (record, below) in enumerate(pairwise(records)):
        stands_apart = record.is_apart_from(below)
        has_title_words = any(map(_TITLE_WORDS.search, record.filled))
        is_short = record.width < table_width
        if is_short and (stands_apart or has_title_words or len(record.filled) == 1):
            continue
        if stands_apart and has_title_words and below.could_be_names:
            continue
        if stands_apart and sample.count_known(below) and not sample.count_known(record):
            continue
        if stands_apart and table_width == 1 and has_typed_column(below, records[index + 2 :]):
            continue
        is_header = len(record.cells) >= table_width and sample.count_known(record) > sample.count_known(
            below
        )
        if is_short and below.width == table_width and below.could_be_names and not is_header:
            raise StepFailed(
                f"{sample.file}:{record.first_line}: this could be the header or a title, for the rows below have"
                " more values. Under 'read', set header_line."
            )
        return index
    return len(records) - 1


def _confirm_header(index: int, records: Sequence[CsvRecord], sample: CsvSample) -> int:
    """Return the header's index, given that of the record below what look like titles.

    A header of one column looks like a title too, if the values below it hold the delimiter.
    """
    titles, header = records[:index], records[index]
    if sample.count_known(header):
        return index
    is_typed = has_typed_column(header, records[index + 1 :])
    named = [at for at, title in enumerate(titles) if sample.count_known(title) == len(title.filled)]
    if named and not is_typed:
        return named[-1]
    # "" is how a file of one column holds an empty value.
    between = sample.lines[titles[-1].last_line : header.first_line - 1]
    if not named and (is_typed or any(line.strip() != '""' for line in between)):
        return index
    top = index - 1
    while top and not titles[top - 1].is_apart_from(titles[top]):
        top -= 1
    line = titles[named[-1] if named else top].first_line
    if header.could_be_names:
        otherwise = f"header_line: {header.first_line} if line {header.first_line} is"
    else:
        otherwise = "names if the file has none"
    raise StepFailed(
        f"{sample.file}:{line}: this could be a title, or a header whose rows hold the delimiter in their values."
        f" Under 'read', set header_line: {line} if it is the header, or {otherwise}."
    )


def _could_be_a_title(record: CsvRecord, rest: Sequence[CsvRecord]) -> bool:
    """Tell whether the next line has words where the rows have numbers. That may also be one bad row."""
    if len(rest) < 2 or not (below := rest[0]).could_be_names or below.filled == record.filled:
        return False
    numbers = Counter(
        index
        for row in rest[1:]
        for index, cell in enumerate(row.cells[: below.width])
        if _NUMBER_OR_DATE.fullmatch(cell.strip()) and below.cells[index].strip()
    )
    of_numbers = sum(count * 2 >= len(rest) for count in numbers.values())
    is_alone = len(record.filled) == 1
    if is_alone and record.width > 2 and len(below.filled) > 2:
        return True
    is_phrase = is_alone and (" " in record.filled[0] or len(below.filled) > 1)
    reads_like_one = is_phrase or record.is_apart_from(below) or any(map(_TITLE_WORDS.search, record.filled))
    return of_numbers >= (1 if reads_like_one else 2)


def _could_be_a_title_of_one_column(record: CsvRecord, rest: Sequence[CsvRecord]) -> bool:
    """Tell whether the record could be a title above one column of words, where any line fits as the header."""
    if len(record.cells) > 1 or len(rest) < 2 or not rest[0].could_be_names:
        return False
    stands_alone = record.is_apart_from(rest[0]) and not rest[0].is_apart_from(rest[1])
    return stands_alone or bool(_REMARK.search(record.cells[0]))
