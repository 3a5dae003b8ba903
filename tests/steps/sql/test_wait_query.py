from datetime import date
from decimal import Decimal

import pytest

from chainflow.steps.context import StepContext
from chainflow.steps.sql.wait_query import QueryAnswer, WaitQuery, is_true
from chainflow.steps.task import Task
from tests.engine.bench import NOON


@pytest.mark.parametrize(
    "value", [None, False, 0, 0.0, Decimal("0.00"), "", " ", "0", "0.0", "N ", "no", "f", "FALSE", b"\0", []]
)
def test_nothing_false_and_zero_do_not_end_a_wait(value):
    assert not is_true(value)


@pytest.mark.parametrize("value", [True, -1, 0.5, Decimal(2), "Y", "t", "10", "north", b"\1", date.min, [0]])
def test_any_other_value_does(value):
    assert is_true(value)


@pytest.mark.parametrize("server", ["sqlite", "postgres_url", "mariadb_url"])
def test_each_database_is_understood_and_nothing_is_committed(tmp_path, request, server):
    url = "sqlite:///d.db" if server == "sqlite" else request.getfixturevalue(server)
    task = Task(None, 1, "c", "s", 1, {"n": 7}, NOON, tmp_path, tmp_path, "", connections={"db": url})
    context = StepContext(task, link=None)
    with context.connection("db").begin() as db:
        db.exec_driver_sql("CREATE TABLE t AS SELECT 7 AS n")

    def ask(sql):
        return WaitQuery("db", sql).perform(context)

    assert ask("SELECT n FROM t WHERE n < 0").false_value == "no row"
    assert ask("SELECT max(n) FROM t WHERE n < 0").false_value == "NULL"
    assert ask("SELECT EXISTS (SELECT 1 FROM t WHERE n < 0), 1").false_value in ("0", "FALSE")
    assert ask("SELECT 0 AS x, 1 AS x").false_value == "0"
    assert "absent" in ask("SELECT 1 FROM absent").error
    assert ask("WITH x AS (SELECT 1) DELETE FROM t WHERE n > 0").error
    awkward = "SELECT n FROM t WHERE n = :n AND '%(a)s :b' LIKE '%a%'; -- a comment"
    assert ask(awkward) == QueryAnswer(row={"n": 7})
