"""Read the rows of a Parquet file."""

import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, repeat
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from chainflow.protocols.errors import StepFailed, counted, listing
from chainflow.steps.chunk.errors import BadItem, CannotResume
from chainflow.steps.chunk.files.input import FileReader
from chainflow.steps.chunk.items import InputChunk, ItemOrigin, Items
from chainflow.steps.chunk.readers.parquet.values import int96_to_python, to_python
from chainflow.steps.chunk.values.encoding import describe_item

_BATCH_ROWS = 2048
# Without a buffer, each column of a row group is loaded whole, and a row group may be the whole file.
_BUFFER_BYTES = 2**18
_UNFIT_FOR_PYTHON = (OverflowError, ValueError, KeyError)


class ParquetReader(FileReader):
    """Reads a few rows at a time. Its position is their number, with a checksum of their values."""

    def open(self, position: Any) -> None:
        self._open_input()
        self._done, self._has_bad_values = 0, False
        with self._explained():
            self._file = self._open_file("us")
            self._names = tuple(self._file.schema_arrow.names)
        name, self._total = self._input.name, self._file.metadata.num_rows
        if repeated := [column for column, count in Counter(self._names).items() if count > 1]:
            raise StepFailed(f"{name}: two columns are called '{repeated[0]}'. Rename one.")
        print(f"{name}: {counted(self._total, 'row')}; columns: {listing(self._names, most=50) or 'none'}")
        self._digest = zlib.crc32(repr(self._names).encode())
        if position and position["stamp"] == self._input.stamp:
            self._done, self._digest = position["rows"], position["digest"]
        self._rows = self._rows_from(self._done)
        if position and position["stamp"] != self._input.stamp:
            self._pass_unchanged_rows(position)

    def read(self, size: int) -> InputChunk:
        before, rows = self._done, self._take(size)
        errors = _first_errors(rows) if self._has_bad_values else {}

        def origin(number: int) -> ItemOrigin:
            values = (None if isinstance(value, BadItem) else value for value in rows[number])
            content = describe_item(dict(zip(self._names, values, strict=True)))
            return ItemOrigin(self._input.name, before + number + 1, content)

        numbers = [number for number in range(len(rows)) if number not in errors]
        items = Items([rows[number] for number in numbers], numbers, self._names)
        position = {"rows": self._done, "digest": self._digest, "stamp": self._input.stamp}
        unreadable = [(origin(number), error) for number, error in errors.items()]
        return InputChunk(items, origin, position, self._done, self._total, unreadable)

    def _open_file(self, int96_unit: str) -> Any:
        return pq.ParquetFile(
            self._input.stream,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
        )

    def _take(self, count: int) -> list[tuple[Any, ...]]:
        with self._explained():
            rows = list(islice(self._rows, count))
        self._input.check_unchanged()
        self._digest = zlib.crc32("".join(map(repr, rows)).encode(), self._digest)
        self._done += len(rows)
        return rows

    def _pass_unchanged_rows(self, position: dict[str, Any]) -> None:
        name, done = self._input.name, position["rows"]
        while self._done < done and self._take(min(done - self._done, _BATCH_ROWS)):
            pass
        if (self._done, self._digest) != (done, position["digest"]):
            raise CannotResume(
                f"{name} has changed within its first {done:,} rows, which are already loaded."
                " Put those back as they were, even any that were skipped, and restart; the rows below may change."
            )
        print(f"{name} was touched, but its first {done:,} rows are as they were")

    def _rows_from(self, skip: int) -> Iterator[tuple[Any, ...]]:
        file = self._file
        int96 = [
            each.path for each in file.schema if each.physical_type == "INT96" and each.path in self._names
        ]
        finer = self._open_file("ns") if int96 else None
        for group in range(file.num_row_groups):
            if skip >= (count := file.metadata.row_group(group).num_rows):
                skip -= count
                continue
            batches = file.iter_batches(_BATCH_ROWS, [group], use_threads=False)
            fine: Iterator[Any] = (
                finer.iter_batches(_BATCH_ROWS, [group], int96, use_threads=False) if finer else repeat(None)
            )
            for batch, fine_batch in zip(batches, fine, strict=False):
                if skip < len(batch):
                    columns = [
                        self._values(name, batch[name], *([fine_batch[name]] if name in int96 else []))
                        for name in self._names
                    ]
                    yield from islice(zip(*columns, strict=True), skip, None)
                skip = max(0, skip - len(batch))

    def _values(self, name: str, *readings: Any) -> list[Any]:
        """Return a column's values, with a BadItem in the place of each that Python cannot hold."""
        try:
            return int96_to_python(*readings) if readings[1:] else to_python(*readings)
        except _UNFIT_FOR_PYTHON as error:
            if (count := len(readings[0])) == 1:
                self._has_bad_values = True
                return [BadItem(f"{name}: this {readings[0].type} cannot be read as it is: {error}.")]
        halves = (slice(count // 2), slice(count // 2, None))
        return [value for half in halves for value in self._values(name, *(each[half] for each in readings))]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, ConnectionError | TimeoutError):
                raise
            self._input.check_unchanged()
            where = f" after row {self._done:,}" if self._done else ""
            raise StepFailed(
                f"{self._input.name} cannot be read as Parquet{where}. If it was cut off or damaged, have it sent"
                f" again and restart. The cause: {' '.join(str(error).split()):.300}"
            ) from None


def _first_errors(rows: list[tuple[Any, ...]]) -> dict[int, BadItem]:
    return {n: value for n, row in enumerate(rows) for value in reversed(row) if isinstance(value, BadItem)}
