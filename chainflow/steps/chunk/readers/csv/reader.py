"""Read the rows of a CSV file."""

import csv
from collections.abc import Iterator, Sequence
from itertools import count, repeat
from typing import Any

from chainflow.protocols.errors import StepFailed, counted, listing
from chainflow.steps.chunk.errors import BadItem, CannotResume
from chainflow.steps.chunk.items import ColumnarRows, InputChunk, ItemOrigin, Items
from chainflow.steps.chunk.readers.csv.layout import SAMPLE_LINES, find_layout
from chainflow.steps.chunk.readers.csv.quotes import QUOTE_ADVICE, ambiguous_quotes_error, looks_like_rows
from chainflow.steps.chunk.readers.lines import MAX_LINE, LineReader
from chainflow.steps.chunk.values.spreadsheets import NOTE_COLUMNS, unescape

# The lines of each record that is no row, with the reason.
_Unreadable = list[tuple[range, Exception]]


class CsvReader(LineReader):
    """Reads rows of text in the layout that it detects from the file's first lines."""

    can_read_ahead = True

    def open(self, position: Any) -> None:
        csv.field_size_limit(MAX_LINE)
        super().open(position)
        lines = self._lines
        lines.fill(SAMPLE_LINES + (self._source.header_line or 0))
        self._layout = layout = find_layout(lines.buffered, self._source, self.target_columns)
        self._kept = [i for i, name in enumerate(layout.names) if name and name not in NOTE_COLUMNS]
        self._columns = tuple(layout.names[index] for index in self._kept)
        head = lines.consume(layout.head)
        # Files that were joined repeat it, each perhaps with its byte order mark.
        self._headers = [head[-1], f"\ufeff{head[-1]}"] if head and len(self._columns) > 1 else []
        if layout.splits_at == ";":  # As is usual where the comma is the decimal mark.
            self._resources.parser.assumed_mark = ","
        columns = listing(self._columns, most=50) or "none, for it is empty"
        print(f"{lines.name}: {self._layout_summary}; columns: {columns}")
        self._check_some_row_fits()
        if position is not None:
            lines.resume(position)
            self._check_read_as_before(position)

    def read(self, size: int) -> InputChunk:
        before = self._lines.consumed
        self._lines.fill(size)
        rows = self._regular_rows()
        unreadable: _Unreadable = []
        spans: list[range] | None = None
        if rows is None:
            rows, spans, unreadable, used = self._irregular_rows(size)
        else:
            used = len(rows)
        lines = self._lines.consume(used)

        def origin(span: range) -> ItemOrigin:
            content = "".join(lines[span.start : span.stop]).rstrip("\r\n")
            return ItemOrigin(self._lines.name, before + span.start + 1, content, vars(self._layout))

        return InputChunk(
            Items(rows, range(len(rows)), self._columns, all_text=True),
            lambda number: origin(spans[number] if spans else range(number, number + 1)),
            self._lines.position() | {"head": self._layout.head, "delimiter": self._layout.delimiter},
            self._lines.bytes_consumed,
            self._lines.size,
            [(origin(span), error) for span, error in unreadable],
        )

    @property
    def _layout_summary(self) -> str:
        layout = self._layout
        split = f"split at {layout.delimiter!r}" if layout.is_delimited else "one value a line"
        return f"data from line {layout.head + 1}, {split}"

    def _check_some_row_fits(self) -> None:
        """Fail if there are rows and none fits the header, for then it is the layout that was misread."""
        if not self._lines.fill(1) or self._regular_rows():
            return
        start, first = self._lines.position(), self.read(1)
        chunk = first
        while chunk.unreadable and not chunk.items:
            chunk = self.read(SAMPLE_LINES)
        if first.unreadable and not chunk.items and not self._layout.is_export:
            origin, error = first.unreadable[0]
            raise StepFailed(
                f"{origin}: {error} No other row fits either ({self._layout_summary}), so none is skipped."
                " Mend the file or, under 'read', set delimiter, header_line, names or quote."
            )
        self._lines.resume(start)

    def _check_read_as_before(self, position: dict[str, Any]) -> None:
        """Refuse a checkpoint that was made with another header or delimiter. An older one does not say."""
        now = self._layout.head, self._layout.delimiter
        head, delimiter = position.get("head", now[0]), position.get("delimiter", now[1])
        if head != now[0] or (delimiter != now[1] and len(self._layout.names) > 1):
            raise CannotResume(
                f"{self._lines.name} was read so far with data from line {head + 1}, split at {delimiter!r}, but now"
                f" with {self._layout_summary}. Under 'read', set header_line and delimiter as they were."
            )

    def _regular_rows(self) -> Sequence[Sequence[str]] | None:
        """Parse the buffer in one call if each line is one full row, as is usual. Otherwise return None."""
        lines, width = self._lines.buffered, len(self._layout.names)
        if self._layout.is_padded or len(self._kept) < width or any(line in lines for line in self._headers):
            return None
        if (columnar := _split_unquoted(lines, self._layout.splits_at, width)) is not None:
            return columnar
        try:
            rows = list(self._layout.parse(lines))
        except csv.Error:
            return None
        if len(rows) < len(lines) or set(map(len, rows)) != {width}:
            return None
        # A row that holds nothing begins with nothing, or with white space, which sorts before all text.
        is_full = min(rows)[0] >= "!" or all("".join(row).strip() for row in rows)
        return rows if is_full else None

    def _irregular_rows(self, size: int) -> tuple[list[list[str]], list[range], _Unreadable, int]:
        """Parse record by record. Return the rows, their lines, the unreadable lines and the count of lines used."""
        rows: list[list[str]] = []
        spans: list[range] = []
        unreadable: _Unreadable = []
        used = 0
        for span, cells in self._records():
            used = span.stop
            try:
                if cells is None:
                    raise BadItem(
                        f'a quote is not closed, or text follows it. Within quotes, write " as "". {QUOTE_ADVICE}'
                    )
                if "".join(cells).strip() and self._lines.buffered[span.start] not in self._headers:
                    rows.append(self._row(cells, self._lines.buffered[span.start]))
                    spans.append(span)
            except BadItem as error:
                unreadable.append((span, error))
            if len(rows) + len(unreadable) == size:
                break
        return rows, spans, unreadable, used

    def _records(self) -> Iterator[tuple[range, list[str] | None]]:
        start = 0
        while self._lines.fill(start + 1):
            base, reader = start, self._layout.parse(self._lines_from(start))
            try:
                for cells in reader:
                    if (stop := base + reader.line_num) > start + 1:
                        self._check_quotes(range(start, stop), cells)
                    yield range(start, start := stop), cells
            except csv.Error:
                # Only its own line is lost to a stray quote, not those that it would swallow.
                yield range(start, start := start + 1), None

    def _check_quotes(self, span: range, cells: list[str]) -> None:
        """Raise csv.Error if a stray quote has joined these lines, and StepFailed if one may have."""
        layout, lines, width = self._layout, self._lines, len(self._layout.names)
        joined = lines.buffered[span.start : span.stop]
        if layout.is_export or not looks_like_rows(joined, cells, layout.splits_at, width):
            return
        if len(cells) != width:
            raise csv.Error
        if not self._source.quote:
            first = lines.consumed + span.start + 1
            raise ambiguous_quotes_error(lines.name, first, lines.consumed + span.stop)

    def _lines_from(self, start: int) -> Iterator[str]:
        for index in count(start):
            if not self._lines.fill(index + 1):
                return
            yield self._lines.buffered[index]

    def _row(self, cells: list[str], line: str) -> list[str]:
        layout, kept = self._layout, self._kept
        if len(cells) <= kept[-1]:
            advice = f" {QUOTE_ADVICE}" if layout.has_quotes and '"' in line else ""
            raise BadItem(self._describe_miscount(len(cells)) + advice)
        row = [cells[index] for index in kept]
        if len(cells) > len(kept):
            for index, cell in enumerate(cells):
                if cell.strip() and index >= len(layout.names):
                    advice = self._advice_on_extra_values(line)
                    raise BadItem(f"{self._describe_miscount(len(cells))} {advice}")
                if cell.strip() and not layout.names[index]:
                    raise BadItem(f"column {index + 1} has a value, but no name in the header.")
        if layout.is_export:
            return [unescape(cell) for cell in row]
        return [cell.strip() for cell in row] if layout.is_padded else row

    def _advice_on_extra_values(self, line: str) -> str:
        layout, source = self._layout, self._source
        if not layout.has_quotes:
            return f"With quote: none, no value can hold {layout.delimiter!r}."
        advice = f"Quote a value that has {layout.delimiter!r}."
        if len(layout.names) > 1:
            return f"{advice} {QUOTE_ADVICE}" if line.count('"') % 2 else advice
        if source.names or source.delimiter or source.header_line:
            return f"{advice} If each line is one value, set a delimiter that none holds."
        return f"{advice} If each line is one value, set header_line: {layout.head} under 'read'."

    def _describe_miscount(self, found: int) -> str:
        wanted = f"the header on line {self._layout.head}" if self._layout.head else "'names'"
        return f"this row has {counted(found, 'value')}, but {wanted} has {len(self._layout.names)}."


def _split_unquoted(lines: list[str], delimiter: str, width: int) -> ColumnarRows | None:
    """Split lines that have no quote and are each a full row, twice as fast as the csv module. Else return None."""
    text = "".join(lines)
    if '"' in text or set(map(str.count, lines, repeat(delimiter))) != {width - 1}:
        return None
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    cells = text.removesuffix("\n").replace("\n", delimiter).split(delimiter)
    columns = [cells[index::width] for index in range(width)]
    is_full = any(all(map(str.strip, column)) for column in columns)
    return ColumnarRows(columns) if is_full else None
