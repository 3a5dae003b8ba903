import json
import sys
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

READ, OUT = {"parquet": "in.parquet"}, {"jsonl": "out.jsonl"}
NOON = 1_769_860_800 * 10**9


def store(bench, columns, **options):
    pq.write_table(pa.table(columns), bench.root / "in.parquet", **options)


def loaded(bench):
    return [json.loads(line) for line in bench.read("out.jsonl").splitlines()]


def test_values_arrive_unaltered(bench):
    nanos = pa.timestamp("ns", "Europe/Berlin")
    columns = {
        "price": pa.array([Decimal("12345678901234567890.10"), None]),
        "day": [date(1, 1, 1), None],
        "ratio": pa.array([0.1, None], pa.float32()),
        "at": pa.array([NOON + 1, NOON], nanos),
        "clock": pa.array([1, 1000], pa.time64("ns")),
        "kind": pa.array(["a", None]).dictionary_encode(),
        "events": pa.array([[{"at": NOON - 1}, None], None], pa.list_(pa.struct({"at": nanos}))),
        "tags": pa.array([{"a": 0.1}, {}], pa.map_(pa.string(), pa.float32())),
    }
    store(bench, columns)
    bench.run(READ, OUT)
    assert loaded(bench) == [
        {"price": "12345678901234567890.10", "day": "0001-01-01", "ratio": 0.1}
        | {"at": "2026-01-31 13:00:00.000000001+01:00", "clock": "00:00:00.000000001", "kind": "a"}
        | {"events": [{"at": "2026-01-31 12:59:59.999999999+01:00"}, None], "tags": {"a": 0.1}},
        dict.fromkeys(columns) | {"at": "2026-01-31T13:00:00+01:00", "clock": "00:00:00.000001", "tags": {}},
    ]


def test_the_old_timestamps_of_spark_keep_far_years_and_nanoseconds(bench):
    columns = {"far": [datetime(9999, 12, 31), None], "fine": pa.array([NOON + 5, -1], pa.timestamp("ns"))}
    store(bench, columns, use_deprecated_int96_timestamps=True, store_schema=False)
    bench.run(READ, OUT)
    assert loaded(bench) == [
        {"far": "9999-12-31T00:00:00", "fine": "2026-01-31 12:00:00.000000005"},
        {"far": None, "fine": "1969-12-31 23:59:59.999999999"},
    ]


def test_a_value_that_python_or_the_table_cannot_hold_makes_its_row_bad(db):
    db.sql("CREATE TABLE times (day DATE, at TIMESTAMP)")
    store(
        db,
        {
            "day": pa.array([0, 2**30, 0], pa.date32()),
            "at": pa.array([NOON, NOON, NOON + 1], pa.timestamp("ns")),
        },
    )
    assert db.run(READ, {"table": "times", "connection": "dwh"}, skip_limit=2) == (3, 1, 0, 2)
    assert "day: this date32[day] cannot be read" in db.reasons()[2]
    assert "would be cut to 6 digits" in db.reasons()[3]


@pytest.mark.parametrize("change", [None, "below", "above"])
def test_a_load_resumes_unless_its_loaded_rows_have_changed(bench, change):
    ids = list(range(7000))
    store(bench, {"id": ids}, row_group_size=3000)
    bench.should_stop = lambda: bench.context.counters["read"] >= 5400
    assert bench.run(READ, OUT, size=2700)[0] == 5400
    bench.should_stop = lambda: False
    if change:
        ids[5400 if change == "below" else 5399] = -1
        store(bench, {"id": ids})
    if change == "above":
        assert "has changed within its first 5,400 rows" in bench.failure(READ, OUT)
    else:
        bench.run(READ, OUT)
        assert [item["id"] for item in loaded(bench)] == ids


def test_a_cut_off_or_damaged_file_is_named(bench):
    store(bench, {"id": range(1000)}, write_page_checksum=True, compression="none")
    whole = (bench.root / "in.parquet").read_bytes()
    for content in (b"", whole[:-20], whole[:500] + b"\xff" + whole[501:]):
        bench.write("in.parquet", content)
        assert "in.parquet cannot be read as Parquet" in bench.failure(READ, OUT, skip_limit=10)


def test_a_missing_extra_is_named_with_the_way_to_install_it(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "chainflow.steps.chunk.readers.parquet.reader", raising=False)
    assert "pyarrow is not installed. In chainflow's folder, run: pip install '.[parquet]'" in bench.failure(
        READ, OUT
    )
