"""Write a Parquet file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from chainflow.steps.chunk.items import Items, normalize_name
from chainflow.steps.chunk.writers.files import FileWriter
from chainflow.steps.chunk.writers.parquet.arrays import arrow_type, to_array, widened
from chainflow.steps.chunk.writers.parquet.shapes import Shape, by_field, merged, shape_of_struct

_LENGTH_BYTES = 8
# A row group is built in memory, so it ends at whichever of these comes first.
_GROUP_BYTES, _GROUP_BLOCKS = 32 * 2**20, 1000


class ParquetWriter(FileWriter):
    """Parquet cannot be appended to, so each chunk goes into the draft as a block of Arrow data, in its own types.

    Only at the end is the schema known, and the draft converted.
    """

    def begin(self, position: Any) -> None:
        super().begin(position)
        self._shape = Shape.from_json(position["shape"]) if position else Shape("struct")

    def write(self, items: Items) -> None:
        self._resources.read_ahead.start()
        columns = self._by_column(items)
        shape = shape_of_struct(columns)
        whole = merged(self._shape, shape)
        if items:
            arrays = [to_array(columns[name], field) for name, field in shape.fields.items()]
            rows = pa.StructArray.from_arrays(arrays, list(columns)) if arrays else pa.nulls(len(items))
            self._pending.append(_block(rows))
        self._shape = whole

    @contextmanager
    def atomic(self) -> Iterator[None]:
        shape = self._shape
        try:
            with super().atomic():
                yield
        except Exception:
            self._shape = shape
            raise

    def position(self) -> Any:
        return super().position() | {"shape": self._shape}

    def finish(self, position: Any) -> None:
        shape = self._with_stated_types(Shape.from_json(position["shape"]))
        self._output.publish(position["draft"], position["size"], convert=partial(_convert, shape))

    def _by_column(self, items: Items) -> dict[str, Sequence[Any]]:
        if chosen := self._target.columns:
            rows = list(map(self._selected_values, items.as_mappings()))
            return {name: [row[index] for row in rows] for index, name in enumerate(chosen)}
        if items.columns is None:
            return dict(by_field(items.as_mappings()))
        return dict(zip(items.columns, items.by_column(), strict=True))

    def _with_stated_types(self, shape: Shape) -> Shape:
        """Give each column that had no value the type that the reader's `types` states for it."""
        stated = {normalize_name(name): kind for name, kind in self._target.input_types.items()}
        fields = {
            name: Shape(stated.get(normalize_name(name), "null")) if field.kind == "null" else field
            for name, field in shape.fields.items()
        }
        return shape._replace(fields=fields)


def _block(rows: Any) -> bytes:
    batch, sink = pa.record_batch({"rows": rows}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    content: bytes = sink.getvalue().to_pybytes()
    return len(content).to_bytes(_LENGTH_BYTES) + content


def _convert(shape: Shape, draft: BinaryIO, result: BinaryIO) -> None:
    row_type = arrow_type(shape) if shape.fields else pa.struct([])
    with pq.ParquetWriter(result, pa.schema(list(row_type)), write_page_checksum=True) as writer:
        for blocks in _row_groups(draft) if shape.fields else ():
            # A row that had no column at all is a null of the row's type, which `flatten` turns into null values.
            rows = pa.chunked_array([widened(block, row_type) for block in blocks])
            writer.write_table(pa.table(rows.flatten(), schema=writer.schema))


def _row_groups(draft: BinaryIO) -> Iterator[list[Any]]:
    blocks, size = [], 0
    while length := int.from_bytes(draft.read(_LENGTH_BYTES)):
        blocks.append(pa.ipc.open_stream(draft.read(length)).read_next_batch()[0])
        size += length
        if size >= _GROUP_BYTES or len(blocks) == _GROUP_BLOCKS:
            yield blocks
            blocks, size = [], 0
    if blocks:
        yield blocks
