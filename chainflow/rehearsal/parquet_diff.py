"""Compare two Parquet files by what they hold, since the same rows can be stored in many ways."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from chainflow.steps.chunk.readers.parquet.values import to_python

_BATCH_ROWS, _BUFFER_BYTES = 2048, 2**18


class ParquetDifference(NamedTuple):
    has_other_columns: bool = False
    first_different_row: int | None = None


def compare_parquet(first: Path, second: Path) -> ParquetDifference | None:
    """Return how the files differ, or None if one of them cannot be read to its end."""
    try:
        with _opened(first) as one, _opened(second) as other:
            if not one.schema_arrow.equals(other.schema_arrow):
                return ParquetDifference(has_other_columns=True)
            pairs = enumerate(zip_longest(_rows(one), _rows(other)), 1)
            return ParquetDifference(
                False, next((row for row, (ours, theirs) in pairs if ours != theirs), None)
            )
    except (pa.ArrowException, OSError, OverflowError, ValueError, KeyError):
        return None


def _opened(path: Path) -> Any:
    return pq.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _rows(file: Any) -> Iterator[str]:
    """Yield each row as text, in which one NaN equals another."""
    for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
        yield from map(repr, zip(*map(to_python, batch.columns), strict=True))
