"""A list of writers: each item is written by all of them exactly once, or by none."""

import json

import pytest
from pydantic import ValidationError

from chainflow.definitions.chunk import Chunk
from tests.steps.chunk.bench import TABLE, numbered
from tests.steps.chunk.checkpoints.test_resume import IDS, ids, stop_after

SECOND = {"table": "u", "connection": "dwh", "columns": ["id"]}
CSV, JSONL = {"csv": "out.csv"}, {"jsonl": "out.jsonl"}


def csv_ids(bench):
    return [(int(line.split(",")[0]),) for line in bench.read("out.csv").split()[1:]]


def test_an_item_that_one_table_refuses_is_in_no_table_and_no_file(db):
    db.sql("CREATE TABLE u (id INTEGER CHECK (id <> 7))")
    db.write("in.csv", numbered(30, bad={3, 22}))
    keys = {"write": [CSV, TABLE, SECOND], "size": 10, "skip_limit": 3}
    stop_after(db, 10, **keys)
    assert db.run(**keys) == (30, 27, 0, 3)
    good = [(n,) for n in range(1, 31) if n not in (3, 7, 22)]
    assert db.sql(IDS) == db.sql("SELECT id FROM u ORDER BY id") == csv_ids(db) == good


def test_an_item_that_the_last_writer_refuses_is_taken_back_from_the_others(db):
    own = db.module("""
        seen = []
        def write(items):
            if any(item["id"] == "5" for item in items):
                raise ValueError("not five")
            seen.extend(int(item["id"]) for item in items)
    """)
    db.write("in.csv", numbered(9, bad={2}))
    assert db.run(write=[TABLE, CSV, {"python": "own:write"}], size=4, skip_limit=2) == (9, 7, 0, 2)
    assert own.seen == [1, 3, 4, 6, 7, 8, 9]
    assert db.sql(IDS) == csv_ids(db) == [(n,) for n in own.seen]


def test_an_item_that_one_file_cannot_hold_is_in_neither(bench):
    bench.write("in.csv", "id,name\n1,ő\n2,b\n")
    assert bench.run(write=[JSONL, CSV | {"encoding": "ascii"}], skip_limit=1) == (2, 1, 0, 1)
    assert json.loads(bench.read("out.jsonl")) == {"id": "2", "name": "b"}
    assert bench.read("out.csv").split() == ["id,name", "2,b"]


@pytest.mark.parametrize("kind", ["parquet", "fixed"])
def test_a_file_of_any_format_takes_back_what_a_later_one_refuses(bench, kind):
    if kind == "parquet":
        pytest.importorskip("pyarrow")
    file = {kind: "first"} | ({"columns": {"id": "1-2", "name": "3-4"}} if kind == "fixed" else {})
    bench.write("in.csv", "id,name\n1,ő\n2,b\n3,c\n4,ő\n5,e\n")
    assert bench.run(write=[file, CSV | {"encoding": "ascii"}], size=2, skip_limit=2) == (5, 3, 0, 2)
    bench.start_over()
    bench.run(file, CSV)
    assert csv_ids(bench) == [(2,), (3,), (5,)]


def test_a_list_of_one_resumes_a_single_writer_and_a_longer_one_does_not(db):
    db.write("in.csv", numbered(30))
    stop_after(db, 10, size=10)
    assert "the writer was table t and is now table t + csv" in db.failure(write=[TABLE, CSV])
    assert db.run(write=[TABLE]) == (30, 30, 0, 0)
    assert db.sql(IDS) == ids(30)


def test_one_file_under_two_names_is_refused(bench):
    assert "two writers write ./out.csv" in bench.failure(write=[CSV, {"jsonl": "./out.csv"}])


@pytest.mark.parametrize(
    ("writers", "told"),
    [
        ([], "this list is empty"),
        ([TABLE, SECOND | {"connection": "other"}], "cannot use both 'dwh' and 'other'"),
        ([{"python": "own:write"}, TABLE], "Have only one, at the end"),
        ([TABLE, CSV, TABLE], "in the list twice"),
    ],
)
def test_a_list_that_could_not_be_exactly_once_is_refused(writers, told):
    with pytest.raises(ValidationError, match=told):
        Chunk.model_validate({"read": {"csv": "in.csv"}, "write": writers})


def test_a_mistake_in_a_list_is_shown_with_advice(project):
    project.one_step({"chunk": {"read": {"csv": "in.csv"}, "write": [CSV, JSONL | {"colums": ["id"]}]}})
    assert "unknown key 'colums'. Did you mean 'columns'?" in project.cli("validate", code=2).output


def test_starting_over_warns_of_each_table_that_is_inserted_into(project):
    project.write("chainflow.yaml", "connections: {dwh: 'sqlite:///dwh.db'}")
    project.sql("CREATE TABLE t (id INTEGER, amount INTEGER)", "dwh.db")
    project.sql("CREATE TABLE u (id INTEGER PRIMARY KEY)", "dwh.db")
    project.write("in.csv", numbered(3))
    writers = [SECOND | {"upsert_on": "id"}, CSV, TABLE]
    project.one_step({"chunk": {"read": {"csv": "in.csv"}, "write": writers}})
    project.cli("run", "c")
    told = " ".join(project.cli("restart", 1, "--again", "--plan").output.split())
    assert "its 3 rows from before will be in t twice" in told


def test_an_item_that_is_taken_back_does_not_decide_the_type_of_a_column(bench):
    bench.write("in.jsonl", '{"n": "none"}\n{"n": 1}\n{"n": 3}\n')
    strict = {"fixed": "out.txt", "columns": {"n": {"at": "1-3", "decimals": 0}}}
    assert bench.run({"jsonl": "in.jsonl"}, [{"parquet": "out.parquet"}, strict], skip_limit=3) == (
        3,
        2,
        0,
        1,
    )
    assert bench.read("out.txt").split() == ["001", "003"]
