import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chainflow.cli.render.rehearsal import _file_difference
from chainflow.rehearsal.file_diff import _compare

VALUES = [1.0, float("nan"), 3.0]


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        ({"n": VALUES}, "the same content"),
        ({"n": [*VALUES[:2], 4.0]}, "different from row 3 on"),
        ({"n": [*VALUES, 4.0]}, "different from row 4 on"),
        ({"m": VALUES}, "with other columns or types"),
    ],
)
def test_parquet_files_are_compared_by_their_rows(tmp_path, columns, said):
    real, rehearsed = tmp_path / "real", tmp_path / "rehearsed"
    pq.write_table(pa.table({"n": VALUES}), real)
    pq.write_table(pa.table(columns), rehearsed, row_group_size=1)
    assert _file_difference(_compare(real, real, rehearsed)).endswith(said)
