"""Write CSV and JSON Lines."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from chainflow.protocols.errors import StepFailed, suggest
from chainflow.steps.chunk.errors import BadItem
from chainflow.steps.chunk.files.output import StagedOutput
from chainflow.steps.chunk.interfaces import StepResources, Writer
from chainflow.steps.chunk.items import Items
from chainflow.steps.chunk.options import WriterOptions
from chainflow.steps.chunk.values import spreadsheets
from chainflow.steps.chunk.values.encoding import to_json


class FileWriter(Writer):
    """Appends to a hidden draft, which takes the file's name once it is whole."""

    def __init__(self, target: WriterOptions, resources: StepResources) -> None:
        super().__init__(target, resources)
        self._output = StagedOutput(target, resources)
        self._byte_order_mark = "".encode(target.encoding)

    def begin(self, position: Any) -> None:
        self._committed: dict[str, Any] = position or {"draft": self._output.new_draft, "size": 0}
        self._columns: Sequence[str] = self._committed.get("columns") or self._target.columns
        self._pending: list[bytes] = []

    def write(self, items: Items) -> None:
        self._resources.read_ahead.start()
        if not self._columns:
            self._columns = list(items[:1].as_mappings()[0] if items else items.columns or ())
        self._pending.append(self._encoded(self._text(items)))

    @contextmanager
    def atomic(self) -> Iterator[None]:
        columns, count = self._columns, len(self._pending)
        try:
            yield
        except Exception:
            self._columns = columns
            del self._pending[count:]
            raise

    def position(self) -> Any:
        size = self._committed["size"] + len(self._pending_bytes())
        return {"draft": self._committed["draft"], "size": size, "columns": self._columns}

    def flush(self) -> None:
        self._output.append(self._committed["draft"], self._committed["size"], self._pending_bytes())

    def finish(self, position: Any) -> None:
        self.begin(position)
        size = position["size"]
        self._output.publish(position["draft"], size, ending=b"" if size else self._preamble())

    def close(self) -> None:
        self._output.close()

    def _header(self) -> str:
        return ""

    def _text(self, items: Items) -> str:
        return self._lines(items.as_mappings())

    def _lines(self, items: list[Mapping[str, Any]]) -> str:
        raise NotImplementedError

    def _pending_bytes(self) -> bytes:
        """Return what this chunk appends. The header waits for the first item, which may name the columns."""
        body = b"".join(self._pending)
        return self._preamble() + body if body and not self._committed["size"] else body

    def _preamble(self) -> bytes:
        return self._byte_order_mark + self._encoded(self._header())

    def _encoded(self, text: str) -> bytes:
        try:
            return text.encode(self._target.encoding).removeprefix(self._byte_order_mark)
        except UnicodeEncodeError as error:
            raise BadItem(f"{self._target.encoding} cannot hold {text[error.start]!r}.") from None

    def _selected_values(self, item: Mapping[str, Any]) -> list[Any]:
        try:
            return [item[column] for column in self._target.columns]
        except KeyError as error:
            advice = suggest(error.args[0], map(str, item), "columns")
            raise BadItem(f"'columns' names {error}, which this item lacks. {advice}") from None


class CsvWriter(FileWriter):
    """Writes a header, and one row for each item."""

    def _header(self) -> str:
        return self._csv([self._columns])

    def _text(self, items: Items) -> str:
        """Format by column if the items have just the file's columns, or at least those that were chosen."""
        by_name = dict(zip(items.columns or (), items.by_column(), strict=True))
        wanted = set(self._columns)
        if not (
            items
            and by_name
            and (wanted <= by_name.keys() if self._target.columns else wanted == by_name.keys())
        ):
            return super()._text(items)
        formatted = {name for index, name in enumerate(by_name) if index in items.formatted}
        to_cells = partial(spreadsheets.to_cells, escapes_formulas=self._target.escape_formulas)
        try:
            cells = [
                by_name[name] if name in formatted else to_cells(by_name[name]) for name in self._columns
            ]
        except BadItem:
            return super()._text(items)  # It names the first bad value of the first bad row.
        delimiter, count = self._target.delimiter, len(items)
        text = "\r\n".join(map(delimiter.join, zip(*cells, strict=True))) + "\r\n"
        # A cell needs quotes if it holds one of these, or is empty and alone in its row.
        counts = {delimiter: count * (len(cells) - 1), "\r": count, "\n": count, '"': 0}
        if len(cells) > 1 and all(text.count(character) == counts[character] for character in counts):
            return text
        return self._quoted(zip(*cells, strict=True))

    def _lines(self, items: list[Mapping[str, Any]]) -> str:
        if self._target.columns:
            return self._csv(map(self._selected_values, items))
        if late := set().union(*items).difference(self._columns):
            raise StepFailed(
                f"an item has the column '{min(late)}', which the first one lacked, so the header has no place for it."
                " Give every item the same columns, or choose some with 'columns'."
            )
        return self._csv(map(item.get, self._columns) for item in items)

    def _csv(self, rows: Iterable[Iterable[Any]]) -> str:
        cell = spreadsheets.escape_formula if self._target.escape_formulas else spreadsheets.to_cell
        return self._quoted(map(cell, row) for row in rows)

    def _quoted(self, rows: Iterable[Iterable[str]]) -> str:
        text = io.StringIO()
        csv.writer(text, delimiter=self._target.delimiter).writerows(rows)
        return text.getvalue()


class JsonLinesWriter(FileWriter):
    """Writes one JSON object for each item."""

    def _lines(self, items: list[Mapping[str, Any]]) -> str:
        if columns := self._target.columns:
            items = [dict(zip(columns, self._selected_values(item), strict=True)) for item in items]
        return "".join(f"{to_json(dict(item))}\n" for item in items)
