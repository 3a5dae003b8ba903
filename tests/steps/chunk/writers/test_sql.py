"""The `sql` writer runs its statement exactly once for each item."""

from datetime import date

import pytest
from pydantic import ValidationError

from chainflow.definitions.chunk import Chunk
from tests.steps.chunk.bench import numbered
from tests.steps.chunk.checkpoints.test_resume import stop_after

TYPED = {"csv": "in.csv", "types": {"id": "int", "amount": "int"}}
ADD = "UPDATE t SET amount = amount + :amount WHERE id = :id;"
AMOUNTS = "SELECT id, amount FROM t ORDER BY id"


def sql(statement, **options):
    return {"sql": statement, "connection": "dwh", **options}


def fill(bench, ids):
    bench.sql("INSERT INTO t VALUES " + ", ".join(f"({n}, 0)" for n in ids))


def test_each_item_takes_effect_once_and_bad_or_unmatched_ones_are_skipped(any_db):
    fill(any_db, set(range(1, 31)) - {17})
    any_db.write("in.csv", numbered(30, bad={4, 25}))
    stop_after(any_db, 10, TYPED, sql(ADD), size=10, skip_limit=3)
    assert any_db.run(TYPED, sql(ADD), size=10, skip_limit=3) == (30, 27, 0, 3)
    assert any_db.sql(AMOUNTS) == [(n, 0 if n in (4, 25) else n) for n in range(1, 31) if n != 17]
    assert sorted(any_db.reasons()) == [5, 18, 26]
    assert "matched no row" in any_db.reasons()[18]


def test_an_unmatched_item_fails_the_step_unless_that_is_allowed_and_an_unchanged_row_matches(any_db):
    fill(any_db, [1])
    any_db.write("in.csv", "id,amount\n1,0\n2,5\n")
    assert any_db.failure(TYPED, sql(ADD)).startswith("in.csv:3: the statement matched no row.")
    assert any_db.run(TYPED, sql(ADD, must_match=False)) == (2, 2, 0, 0)


def test_a_statement_that_expects_conflicts_may_change_nothing(db):
    db.sql("CREATE UNIQUE INDEX one ON t (id)")
    db.write("in.csv", "id\n1\n1\n")
    assert db.run(write=sql("INSERT INTO t (id) VALUES (:id) ON CONFLICT DO NOTHING")) == (2, 2, 0, 0)


def test_values_are_bound_with_their_types_and_the_rest_of_the_text_is_left_alone(any_db):
    any_db.sql("CREATE TABLE v (name TEXT, note TEXT, price DECIMAL(9, 2), day DATE, run_day DATE)")
    name = "x'); -- %s ? :price \\ 🦆"
    any_db.write("in.csv", f"Full Name,price,day\n{name},1.25,2026-03-01\n")
    read = {"csv": "in.csv", "types": {"price": "decimal", "day": "date"}}
    statement = "INSERT INTO v VALUES (:full_name, '5% at 10:30? :day %s', :price * 2, :day, :run_day) -- :no"
    any_db.run(read, sql(statement), params={"run_day": date(2026, 1, 2)})
    ((*texts, price, day, run_day),) = any_db.sql("SELECT * FROM v")
    assert texts == [name, "5% at 10:30? :day %s"]
    assert (price, str(day), str(run_day)) == (2.5, "2026-03-01", "2026-01-02")


def test_casts_slices_arrays_and_json_on_postgresql(pg):
    pg.sql("CREATE TABLE v (n INT, tags TEXT[], doc JSONB, head INT[])")
    pg.write("in.jsonl", '{"n": "7", "tags": ["a", "b"], "doc": {"k": 1}}\n')
    statement = "INSERT INTO v SELECT :n::int % 4, :tags, :doc, (ARRAY[5, 6])[:two] FROM (SELECT 1 two) s"
    pg.run({"jsonl": "in.jsonl"}, sql(statement))
    assert pg.sql("SELECT * FROM v") == [(3, ["a", "b"], {"k": 1}, [5])]


def test_a_procedure_cannot_commit_on_postgresql(pg):
    pg.sql(
        "CREATE TABLE t (id INT)",
        "CREATE PROCEDURE put(n INT) LANGUAGE plpgsql AS 'BEGIN INSERT INTO t VALUES (n); COMMIT; END'",
    )
    pg.write("in.csv", "id\n1\n")
    assert "invalid transaction termination" in pg.failure(write=sql("CALL put(:id)"), skip_limit=1)
    assert pg.sql("SELECT * FROM t") == []


def test_a_name_must_be_a_column_or_a_parameter_but_not_both(bench):
    bench.sql("CREATE TABLE t (id INTEGER, amount INTEGER)")
    bench.write("in.csv", "id,amount,low\n1,2,3\n")
    assert "could be the parameter or the items' column" in bench.failure(write=sql(ADD), params={"id": 1})
    told = bench.failure(write=sql("DELETE FROM t WHERE id = :amont"), skip_limit=5)
    assert "binds :amont, which is no column and no parameter. Did you mean 'amount'?" in told
    assert bench.run(write=sql("INSERT INTO t VALUES (:id, :low)")) == (1, 1, 0, 0)


def test_a_checkpoint_is_refused_for_another_statement_or_parameter(bench):
    bench.sql("CREATE TABLE t (id INTEGER, amount INTEGER)")
    bench.write("in.csv", numbered(4))
    write = sql("INSERT INTO t VALUES (:id, :rate)")
    stop_after(bench, 2, None, write, size=2, params={"rate": 1})
    assert "the parameter rate was '1' and is now '2'" in bench.failure(write=write, params={"rate": 2})
    assert "the writer was sql `INSERT" in bench.failure(write=sql(ADD))
    assert bench.run(write=sql("insert into t\nvalues (:id, :rate);"), params={"rate": 1}) == (4, 4, 0, 0)


@pytest.mark.parametrize(
    ("statement", "told"),
    [
        ("COMMIT", "which COMMIT could end"),
        ("/* first */ TRUNCATE TABLE t", "which TRUNCATE could end"),
        ("CREATE TABLE u AS SELECT :id", "which CREATE could end"),
        (f"{ADD} COMMIT", "one statement, but this is 2"),
        ("DELETE FROM t WHERE id = {{ id }}", "Write :id"),
        ("DELETE FROM t WHERE id = ':id'", "binds nothing"),
    ],
)
def test_validation_refuses_a_statement_that_cannot_be_a_writer(statement, told):
    with pytest.raises(ValidationError, match=told):
        Chunk.model_validate({"read": {"csv": "in.csv"}, "write": sql(statement)})


def test_a_rehearsal_runs_it_on_a_copy_and_starting_over_warns(project):
    project.write("chainflow.yaml", "connections: {dwh: 'sqlite:///dwh.db'}")
    project.sql("CREATE TABLE t AS SELECT 1 AS id, 0 AS amount", "dwh.db")
    project.write("in.csv", numbered(1))
    project.one_step({"chunk": {"read": TYPED, "write": [sql(ADD), {"csv": "out.csv"}]}})
    assert "out.csv" in project.cli("rehearse", "c").output
    assert not (project.root / "out.csv").exists()
    project.cli("run", "c")
    assert project.sql("SELECT amount FROM t", "dwh.db") == [(1,)]
    project.one_step({"chunk": {"read": TYPED, "write": sql(ADD.replace("+", "-"))}})
    told = " ".join(project.cli("restart", 1, "--again", "--plan").output.split())
    assert f"`{ADD}` will run twice for its 1 row from before" in told
