"""Export rejects as a file that a person can correct, and that a reader can then load."""

import csv
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from chainflow.steps.chunk.checkpoints.repository import Reject
from chainflow.steps.chunk.items import ItemOrigin
from chainflow.steps.chunk.readers.csv.layout import CsvLayout
from chainflow.steps.chunk.readers.lines import MAX_LINE
from chainflow.steps.chunk.values.encoding import describe_item
from chainflow.steps.chunk.values.spreadsheets import NOTE_COLUMNS, escape_reversibly, unescape


def as_csv(rejects: Sequence[Reject]) -> bytes:
    """Return the rejects as CSV with the input's delimiter and encoding, so that the same `read` options fit."""
    layout = next((reject.origin.layout for reject in rejects if reject.origin.layout), {})
    items = [_item(reject.origin) for reject in rejects]
    named = [name for name in layout.get("names", ()) if name and name not in NOTE_COLUMNS]
    found = [name for item in items if isinstance(item, dict) for name in item]
    columns = list(dict.fromkeys(named + found))
    text = io.StringIO()
    writer = csv.writer(text, delimiter=layout.get("delimiter", ","))
    writer.writerow(map(escape_reversibly, [*NOTE_COLUMNS, *columns]))
    for reject, item in zip(rejects, items, strict=True):
        cells = map(item.get, columns) if isinstance(item, dict) else item
        writer.writerow(map(escape_reversibly, [str(reject.origin), reject.reason, *cells]))
    encoding = layout.get("encoding", "utf-8")
    # Without the mark, Excel takes UTF-8 for something else.
    return text.getvalue().encode("utf-8-sig" if encoding == "utf-8" else encoding, "replace")


def as_json_lines(rejects: Sequence[Reject]) -> bytes:
    origins = (reject.origin for reject in rejects)
    return "".join(f"{describe_item(_item(o)) if o.layout else o.content}\n" for o in origins).encode()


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
