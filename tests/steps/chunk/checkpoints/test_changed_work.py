"""The step itself refuses a checkpoint that was made for other work."""

import json

import pytest
from sqlalchemy import make_url

from tests.steps.chunk.bench import TABLE
from tests.steps.chunk.checkpoints.test_resume import IDS, ids, stop_after

SOURCE = {"table": "src", "key": "id", "connection": "dwh"}
QUERY = {"sql": "SELECT * FROM src WHERE id <= :most AND 'a b' <> ''", "key": "id", "connection": "dwh"}
ROWS = f"INSERT INTO src VALUES {', '.join(f'({n}, {100 - n})' for n in range(1, 31))}"


@pytest.fixture
def filled(db):
    db.sql("CREATE TABLE src (id INTEGER PRIMARY KEY, amount INTEGER)", ROWS)
    return db


def test_a_checkpoint_is_refused_for_other_work_and_kept_for_its_own(filled):
    work = {"read": QUERY, "params": {"most": 30}, "part": "1", "partition": {"low": None, "high": 99}}
    filled.connections["other"] = "sqlite:///other.db"
    stop_after(filled, 10, size=10, **work)
    for edit, told in [
        ({"partition": {"low": 15, "high": 99}}, "the part was range"),
        ({"params": {"most": 20}}, "the parameter most was '30' and is now '20'"),
        ({"read": QUERY | {"sql": QUERY["sql"].replace("a b", "a  b")}}, "the reader"),
        ({"read": QUERY | {"key": "amount"}}, "the key was id and is now amount"),
        ({"read": QUERY | {"connection": "other"}}, "the database that it reads"),
        ({"write": {"python": "builtins:len", "connection": "other"}}, "does not have that checkpoint"),
    ]:
        assert told in filled.failure(**work | edit)
    tidied = QUERY | {"sql": "select *\nfrom src /* :x */ where id<=:most and 'a b'<>'';"}
    assert filled.run(**work | {"read": tidied, "params": {"most": 30, "x": 1}}) == (30, 30, 0, 0)
    assert filled.sql(IDS) == ids(30)


def test_an_upsert_begins_from_the_top_with_another_key_and_forgets_its_rejects(filled):
    filled.sql("CREATE UNIQUE INDEX one ON t (id)", "UPDATE src SET amount = -1 WHERE id = 2")
    upsert = TABLE | {"upsert_on": "id"}
    stop_after(filled, 10, SOURCE, upsert, size=10, skip_limit=1)
    assert filled.run(SOURCE | {"key": "amount"}, upsert, skip_limit=1) == (30, 29, 0, 1)
    assert len(filled.rejects()) == 1


def test_the_draft_of_a_file_begins_from_the_top(filled):
    stop_after(filled, 20, SOURCE, {"csv": "out.csv"}, size=10)
    filled.run(SOURCE, {"csv": "out.csv", "delimiter": ";"})
    assert filled.read("out.csv").split() == ["id;amount", *(f"{n};{100 - n}" for n in range(1, 31))]


def test_another_user_and_password_lead_to_the_same_database(pg):
    pg.sql("CREATE TABLE t (id INTEGER, amount INTEGER)", "CREATE TABLE src (LIKE t)", ROWS)
    stop_after(pg, 10, SOURCE, size=10)
    pg.sql("DROP ROLE IF EXISTS rotated", "CREATE ROLE rotated SUPERUSER LOGIN PASSWORD 'new one'")
    url = make_url(pg.connections["dwh"]).set(username="rotated", password="new one")
    pg.connections["dwh"] = url.render_as_string(hide_password=False)
    pg.run(SOURCE)
    assert pg.sql(IDS) == ids(30)


def test_a_checkpoint_of_the_first_release_resumes(filled):
    stop_after(filled, 10, SOURCE, size=10)
    state = {
        "route": "sql to table t",
        "input": {"key": ["id"], "after": [["int", 10]], "done": 10, "total": 30},
        "output": None,
        "assumed_mark": None,
        "read": 10,
        "write": 10,
        "filter": 0,
        "skip": 0,
        "is_final": False,
    }
    text = json.dumps(state).replace(":", r"\:")
    filled.sql(f"UPDATE chainflow_checkpoints SET state = '{text}'")
    filled._contexts[None] = {"chainflow_ledger": {"connection": "dwh"}}
    assert "from sql to table t and is now from csv to table t" in filled.failure()
    assert filled.run(SOURCE) == (30, 30, 0, 0)
    assert filled.sql(IDS) == ids(30)
