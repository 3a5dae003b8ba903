import json

import pytest

from tests.project import step
from tests.steps.chunk.bench import TABLE, as_csv, numbered

OUT = {"csv": "out.csv"}
TRAILED = {"csv": "in.csv", "trailer": r"TOTAL,(?P<rows>\d+),(?P<amount>.+)"}
FROM_TRAILER = {"rows": "{{ trailer.rows }}", "sum": {"amount": "{{ trailer.amount }}"}}


def test_a_total_that_is_off_fails_until_it_is_mended_and_doubles_nothing(db):
    db.write("in.csv", numbered(25))
    for _ in range(2):
        message = db.failure(size=10, expect={"rows": "26", "sum": {"amount": "324.50"}})
        assert "the number of rows is 25 but should be 26 (a difference of -1)" in message
        assert "the sum of amount is 325 but should be 324.50 (a difference of +0.50)" in message
        assert "committed 20 rows to the table t" in message
        assert db.sql("SELECT count(*) FROM t") == [(20,)]
    assert db.run(size=10, expect={"rows": "25", "sum": {"amount": "325"}}) == (25, 25, 0, 0)
    assert db.sql("SELECT count(*), sum(amount) FROM t") == [(25, 325)]


@pytest.mark.parametrize("delivered", [20, 23])
def test_a_short_file_publishes_nothing_and_goes_on_once_it_is_whole(bench, delivered):
    bench.write("in.csv", numbered(delivered))
    assert "out.csv was not written" in bench.failure(write=OUT, size=10, expect={"rows": "25"})
    assert not (bench.root / "out.csv").exists()
    bench.write("in.csv", numbered(25))
    bench.run(write=OUT, size=10, expect={"rows": "25"})
    assert bench.read("out.csv").replace("\r", "") == numbered(25)


def test_a_sum_keeps_every_digit_over_a_stop(bench):
    bench.write(
        "in.jsonl", '{"Net Amount": 1234567890123456789012345678901234.01}\n{"Net Amount": 0.1}\n{}\n' * 3
    )
    read = {"jsonl": "in.jsonl", "rename": {"net amount": "net"}}
    expect = {"sum": {"net": "3703703670370370367037037036703702.33"}}
    bench.should_stop = lambda: bench.context.counters["read"] >= 4
    assert bench.run(read, OUT, size=2, expect=expect)[0] == 4
    bench.should_stop = lambda: False
    wrong = {"sum": {"net": expect["sum"]["net"] + "01"}}
    assert "a difference of -0.0001" in bench.failure(read, OUT, size=2, expect=wrong)
    assert bench.run(read, OUT, size=2, expect=expect)[0] == 9


def test_filtered_and_skipped_items_count_as_far_as_they_can_be_read(bench):
    bench.module("def keep(row): return None if row['id'] == 2 else row")
    bench.write("in.csv", "id;amount\n1;1,5\n2;2\nx;4\n4;ten\n5\n6;\n")
    keys = {
        "read": {"csv": "in.csv", "types": {"id": "int"}},
        "write": OUT,
        "process": "own:keep",
        "skip_limit": 2,
    }
    message = bench.failure(**keys, expect={"sum": {"amount": "17.5"}})
    assert "is 7.5 but should be 17.5 (a difference of -10.0, without 2 items with no number" in message
    assert bench.run(**keys, expect={"rows": "6", "sum": {"amount": "7.5"}}) == (6, 3, 1, 2)


def test_a_sum_that_is_added_before_a_restart_covers_the_committed_items_too(db):
    db.write("in.csv", numbered(25))
    db.failure(size=10, expect={"sum": {"id": "0"}})
    assert db.run(size=7, expect={"sum": {"amount": "325"}}) == (25, 25, 0, 0)
    assert db.sql("SELECT count(*) FROM t") == [(25,)]


def test_a_misspelled_column_never_passes_for_a_sum_of_zero(bench):
    bench.write("in.csv", numbered(3))
    assert "Did you mean 'amount'?" in bench.failure(write=OUT, expect={"sum": {"amont": "0"}})
    bench.write("in.jsonl", '{"amount": 1}\n')
    assert "which the input lacks" in bench.failure(
        {"jsonl": "in.jsonl"}, OUT, expect={"sum": {"amont": "0"}}
    )


def test_a_figure_that_is_no_number_fails_before_any_row_is_written(db):
    db.write("in.csv", numbered(25))
    assert "'None' is not a number" in db.failure(size=10, expect={"rows": "{{ partition }}"})
    assert db.sql("SELECT count(*) FROM t") == [(0,)]


def test_the_figures_may_be_the_trailers_and_an_export_of_rejects_needs_none(db):
    db.write("in.csv", numbered(25, bad=[3]) + "TOTAL,000025,320\n")
    keys = {"size": 5, "skip_limit": 1, "expect": FROM_TRAILER}
    assert "the sum of amount is 319 but the trailer says 320" in db.failure(TRAILED, **keys)
    db.write("in.csv", numbered(25, bad=[3]) + '"TOTAL","000025","319"\n')
    assert db.run(TRAILED, **keys) == (25, 24, 0, 1)
    db.write("in.csv", as_csv(db.rejects()).replace(b"-3", b"3"))
    db.start_over()
    assert db.run(TRAILED, **keys) == (1, 1, 0, 0)


@pytest.mark.parametrize("mark", [".", ","])
def test_a_figure_may_be_worked_out_from_the_trailer(bench, mark):
    bench.write("in.csv", f"id;amount\n1;12{mark}50\nT003;0001250\n")
    read = {"csv": "in.csv", "decimal": mark, "trailer": r"T(?P<lines>\d+);(?P<cents>\d+)"}
    expect = {"rows": "{{ trailer.lines | int - 2 }}", "sum": {"amount": "{{ trailer.cents }}e-2"}}
    assert bench.run(read, OUT, expect=expect) == (1, 1, 0, 0)


def test_a_restart_takes_a_mended_parameter_beside_an_earlier_steps_figure(project):
    project.write("in.csv", numbered(5))
    project.write("own.py", "def count(): return {'rows': 5}")
    expect = {"rows": "{{ steps.count.output.rows }}", "sum": {"amount": "{{ total }}"}}
    load = {"chunk": {"read": {"csv": "in.csv"}, "write": OUT, "size": 2, "expect": expect}}
    rules = [
        "TRUE -> START count",
        "count SUCCEEDED -> START load",
        "load SUCCEEDED -> END",
        "OTHERWISE -> END 1",
    ]
    steps = {"count": {"python": "own:count"}, "load": load}
    project.chain(json.dumps({"params": {"total": {"identifying": False}}, "steps": steps, "rules": rules}))
    assert (
        "is 15 but should be 16" in step(project.json("run", "c", "-p", "total=16", code=1), "load")["error"]
    )
    project.cli("restart", "c", "-p", "total=15")
    assert project.read("out.csv") == numbered(5)


@pytest.mark.parametrize("is_program", [False, True])
def test_parts_cannot_share_one_figure(project, is_program):
    work = {"chunk": {"read": {"csv": "{{ partition }}"}, "write": OUT, "expect": {"rows": "5"}}}
    if is_program:
        project.write("chainflow.yaml", json.dumps({"programs": {"load": work}}))
    project.one_step({"partition": {"files": "*.csv"}} | ({"program": "load"} if is_program else work))
    assert "each part checks its own totals" in project.cli("validate", code=2).output


def test_every_way_to_correct_an_identifying_figure_says_that_it_would_double_rows(project):
    def said(*arguments, code):
        return " ".join(project.cli(*arguments, code=code).output.split())

    project.write("chainflow.yaml", "connections: {dwh: 'sqlite:///dwh.db'}")
    project.sql("CREATE TABLE t (id INTEGER, amount INTEGER)", "dwh.db")
    project.write("in.csv", numbered(5))
    chunk = {"read": {"csv": "in.csv"}, "write": TABLE, "size": 2, "expect": {"rows": "{{ rows }}"}}
    project.one_step({"chunk": chunk}, "params: {day: {default: monday}, rows: {}}")
    assert "'rows' is a control total of 's'" in said("validate", code=0)
    assert "Do not get the figure from a new run" in said("run", "c", "-p", "rows=6", code=1)
    assert "write the figure under 'expect' of s" in said("restart", "c", "-p", "rows=5", code=2)
    twice = "inserts the rows of t a second time"
    assert twice in said("run", "c", "-p", "rows=7", code=1)
    assert twice not in said("run", "c", "-p", "rows=5", "-p", "day=tuesday", code=0)
    project.one_step({"chunk": chunk}, "params: {rows: {identifying: false}}")
    assert "control total" not in said("validate", code=0)
