"""Export rejects as a file that a person can correct, and that a reader can then load."""

import codecs
import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from chainflow.steps.chunk.checkpoints.repository import Reject
from chainflow.steps.chunk.items import ItemOrigin
from chainflow.steps.chunk.readers.csv.layout import CsvLayout
from chainflow.steps.chunk.readers.lines import MAX_LINE
from chainflow.steps.chunk.values.encoding import describe_item
from chainflow.steps.chunk.values.spreadsheets import NOTE_COLUMNS, escape_reversibly, unescape

_ROWS_AT_ONCE = 500
# It reads the same rejects each time that it is called.
ReadRejects = Callable[[], Iterable[Reject]]


def csv_pieces(read: ReadRejects) -> Iterator[bytes]:
    """Yield the rejects as CSV with the input's delimiter and encoding, so that the same `read` options fit."""
    layout: Mapping[str, Any] = {}
    found: dict[str, None] = {}
    for origin, _, _ in read():
        layout = layout or origin.layout or {}
        if isinstance(item := _item(origin), dict):
            found |= dict.fromkeys(item)
    named = [name for name in layout.get("names", ()) if name and name not in NOTE_COLUMNS]
    columns = list(dict.fromkeys([*named, *found]))

    def row(reject: Reject) -> list[Any]:
        item = _item(reject.origin)
        return [
            str(reject.origin),
            reject.reason,
            *(map(item.get, columns) if isinstance(item, dict) else item),
        ]

    header, delimiter = [*NOTE_COLUMNS, *columns], layout.get("delimiter", ",")
    yield from table_pieces(header, map(row, read()), delimiter, layout.get("encoding", "utf-8"))


def json_lines_pieces(read: ReadRejects) -> Iterator[bytes]:
    for origin, _, _ in read():
        yield f"{describe_item(_item(origin)) if origin.layout else origin.content}\n".encode()


def table_pieces(
    header: Sequence[str], rows: Iterable[Sequence[Any]], delimiter: str = ",", encoding: str = "utf-8"
) -> Iterator[bytes]:
    """Yield a CSV file in which a spreadsheet takes no text for a formula."""
    # Without the mark, Excel takes UTF-8 for something else.
    encoder = codecs.getincrementalencoder("utf-8-sig" if encoding == "utf-8" else encoding)("replace")
    rest = chain([header], rows)
    while some := list(islice(rest, _ROWS_AT_ONCE)):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows(map(escape_reversibly, row) for row in some)
        yield encoder.encode(text.getvalue())


def _item(origin: ItemOrigin) -> dict[str, Any] | list[str]:
    """Return the rejected item by column, or as a list of cells if it does not fit its columns."""
    if not origin.layout:
        with suppress(ValueError, RecursionError):
            if isinstance(item := json.loads(origin.content), dict):
                return item
        return [origin.content]
    if cut := origin.layout.get("cells"):  # A fixed-width record, which its reader has cut already.
        names = origin.layout["names"]
        return dict(zip(names, cut, strict=True)) if len(cut) == len(names) else list(cut)
    layout = CsvLayout(**origin.layout)
    cells, names = _cells(origin.content, layout), layout.names
    if layout.is_export:
        cells, names = list(map(unescape, cells[len(NOTE_COLUMNS) :])), names[len(NOTE_COLUMNS) :]
    item = {name: cell for name, cell in zip(names, cells, strict=False) if name}
    is_whole = len(item) == sum(map(bool, names)) and sum(map(bool, item.values())) == sum(map(bool, cells))
    return item if is_whole else cells


def _cells(content: str, layout: CsvLayout) -> list[str]:
    csv.field_size_limit(MAX_LINE)
    try:
        cells = next(layout.parse([content]))
    except csv.Error:
        cells = content.split(layout.splits_at)
    return [cell.strip() for cell in cells] if layout.is_padded else cells
