"""A reader's progress counts what it has handed on, not what it has read ahead."""

import pytest

from chainflow import StepContext

OUT = {"jsonl": "out.jsonl"}


@pytest.fixture
def reports(monkeypatch):
    found = []
    monkeypatch.setattr(StepContext, "progress", lambda _, done, total: found.append((done, total)))
    return found


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("kind", "head", "line"),
    [("csv", "id,name", "{},café"), ("csv", "id,name", '{},"ca\nfé"'), ("jsonl", "", '{{"é": {}}}')],
)
def test_a_small_file_is_done_chunk_by_chunk_also_after_resuming(
    bench, reports, kind, head, line, ending, encoding
):
    lines = [head, *(line.format(number) for number in range(1000, 1400)), ""]
    bench.write("in", ending.join(lines).encode(encoding))
    for chunks in (2, 9):
        bench.should_stop = lambda chunks=chunks: len(reports) == chunks
        bench.run({kind: "in", "encoding": encoding}, OUT, size=100)
    assert [done / total for done, total in reports] == pytest.approx([0.25, 0.5, 0.75, 1, 1], abs=0.01)


def test_a_table_that_outgrows_its_count_is_not_done_before_its_end(bench, reports):
    def grow():
        if len(reports) == 1:
            bench.sql("INSERT INTO t VALUES (4), (5)")

    bench.sql("CREATE TABLE t (id INTEGER PRIMARY KEY)", "INSERT INTO t VALUES (1), (2), (3)")
    bench.should_stop = grow
    bench.run({"table": "t", "connection": "dwh", "key": "id"}, OUT, size=2)
    assert reports == [(2, 3), (4, None), (5, 5)]
