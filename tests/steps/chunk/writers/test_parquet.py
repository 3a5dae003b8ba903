from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS, OUT = {"python": "own:rows"}, {"parquet": "out.parquet"}
NOON = datetime(2026, 1, 31, 12)


def give(bench, items):
    bench.module("def rows(): yield from ITEMS").ITEMS = items


def written(bench):
    return pq.ParquetFile(bench.root / "out.parquet").read()


@pytest.mark.parametrize("size", [1, 100])
def test_the_schema_fits_the_last_item_as_well_as_the_first(bench, size):
    columns = {
        "id": ([None, 1, 2**62], pa.int64()),
        "price": ([1, Decimal("1.5"), Decimal("1E-20")], pa.decimal128(38, 20)),
        "huge": ([1, 2**64, Decimal("1E+40")], pa.decimal256(76, 0)),
        "ratio": ([1, None, 0.5], pa.float64()),
        "day": ([None, None, date(9999, 12, 31)], pa.date32()),
        "at": ([None, NOON.replace(tzinfo=UTC), NOON.replace(tzinfo=timezone(timedelta(hours=2)))], pa.timestamp("us", "UTC")),
        "clock": ([time(1), None, None], pa.time64("us")),
        "span": ([timedelta(1), None, None], pa.duration("us")),
        "raw": ([b"\0", None, b""], pa.binary()),
        "list": ([[], None, [1, None, 2.5]], pa.list_(pa.float64())),
        "empty": ([{}, None, {}], pa.map_(pa.string(), pa.string())),
    }  # fmt: skip
    give(bench, [{name: values[row] for name, (values, _) in columns.items()} for row in range(3)])
    bench.run(ROWS, OUT, size=size)
    table = written(bench)
    found = {name: table[name].to_pylist(maps_as_pydicts="strict") for name in table.schema.names}
    assert {name: (values, table[name].type) for name, values in found.items()} == columns
    assert [file.name for file in bench.root.glob("*out*")] == ["out.parquet"]


def test_columns_and_fields_may_come_late(bench):
    give(
        bench,
        [{}, {"a": {}}, {"a": {"x": [{"n": 1}]}}, {"a": None}, {"a": {"x": [{"m": ""}]}, "b": UUID(int=0)}],
    )
    bench.run(ROWS, OUT, size=1)
    assert written(bench).to_pydict() == {
        "a": [None, {"x": None}, {"x": [{"n": 1, "m": None}]}, None, {"x": [{"n": None, "m": ""}]}],
        "b": [None, None, None, None, str(UUID(int=0))],
    }


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (1, "1"),
        (1, True),
        (0.5, 2**53 + 1),
        (0.5, Decimal(1)),
        (NOON.date(), NOON),
        (NOON, NOON.replace(tzinfo=UTC)),
        (time(1), time(1, tzinfo=UTC)),
        (Decimal(1), Decimal("NaN")),
        (Decimal("1E+40"), Decimal("1E-40")),
        ({"a": [1]}, {"a": ["x"]}),
        ({"a": 1}, {1: 1}),
    ],
)
def test_a_value_that_would_be_altered_makes_its_item_bad(bench, first, second):
    give(bench, [{"v": first}, {"v": second}, {"v": first}])
    assert bench.run(ROWS, OUT, skip_limit=1) == (3, 2, 0, 1)
    assert bench.reasons()[2].startswith("v")
    assert written(bench)["v"].to_pylist() == [first, first]


def test_nanoseconds_survive_a_copy(bench):
    times = pa.array([1000, None, 1_769_860_800 * 10**9 + 1, -1], pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"at": times}), bench.root / "in.parquet")
    bench.run({"parquet": "in.parquet"}, OUT, size=2)
    assert written(bench) == pa.table({"at": times})


def test_zero_rows_give_a_valid_file_with_the_stated_types(bench):
    bench.write("in.csv", "No,day,note\n")
    bench.run({"csv": "in.csv", "rename": {"no": "id"}, "types": {"id": "int", "day": "date"}}, OUT)
    assert (
        written(bench) == pa.schema({"id": pa.int64(), "day": pa.date32(), "note": pa.null()}).empty_table()
    )
    bench.start_over()
    give(bench, [])
    bench.run(ROWS, OUT)
    assert written(bench).shape == (0, 0)


def test_the_file_appears_only_when_it_is_whole(bench, monkeypatch):
    give(bench, [{"n": Decimal(n) / 4} for n in range(10)])
    bench.should_stop = lambda: bench.context.counters["read"] >= 4
    bench.run(ROWS, OUT, size=2)
    [draft] = bench.root.glob("*out*")
    draft.write_bytes(draft.read_bytes() + b"half of a chunk")
    bench.should_stop = lambda: False
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(pq.ParquetWriter, "write_table", lambda *_: 1 / 0)
        bench.run(ROWS, OUT, size=2)
    assert not (bench.root / "out.parquet").exists()
    bench.run(ROWS, OUT, size=2)
    assert written(bench)["n"].to_pylist() == [Decimal(n) / 4 for n in range(10)]


def test_validate_finds_that_the_extra_is_missing(project, monkeypatch):
    project.one_step({"chunk": {"read": {"csv": "in.csv"}, "write": {"parquet": "out.parquet"}}})
    project.cli("validate")
    monkeypatch.setattr("chainflow.api.chains.missing_extras.find_spec", lambda name: None)
    assert "pip install '.[parquet]'" in " ".join(project.cli("validate", code=1).output.split())
