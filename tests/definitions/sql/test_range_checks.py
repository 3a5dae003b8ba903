from types import SimpleNamespace

import pytest

from chainflow.connections.databases import engine_for
from chainflow.definitions.sql.range_checks import range_mistakes
from chainflow.steps.sql.statements import Statements

WITHIN = "(:low IS NULL OR id >= :low) AND (:high IS NULL OR id < :high)"
RANGES = {"ranges": {"table": "t", "key": "id", "connection": "db", "parts": 2}}


@pytest.mark.parametrize(
    "script",
    [
        WITHIN,
        "(CAST(:low AS int) IS NULL OR :low <= id) AND (:high::int IS NULL OR :high > id)",
        "id >= coalesce(:low, 0) AND id < ifnull(:high, 1e9) AND n BETWEEN 1 AND 2",
        "CALL rate(:low, :high)",
        "CALL rate(first => :low, beyond => :high)",
    ],
)
def test_a_range_that_is_kept_to(script):
    assert not range_mistakes(script, ())


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("id BETWEEN :low AND :high", ":low is NULL in the outermost range"),
        ("(:low IS NULL OR id >= :low) AND id < :high", ":high is NULL in the outermost range"),
        ("id BETWEEN coalesce(:low, 0) AND coalesce(:high, 1e9)", ":high is where the next range begins"),
        ("(:low IS NULL OR id >= :low) AND (:high IS NULL OR id <= :high)", ":high is where the next"),
        ("(:low IS NULL OR id > :low) AND (:high IS NULL OR id < :high)", ":low is in its range"),
        (":low IS NULL OR id >= :low", ":low is only one end"),
    ],
)
def test_one_that_would_lose_or_double_rows(script, message):
    [mistake] = range_mistakes(script, ())
    assert str(mistake).startswith(message)
    assert not range_mistakes(script, ("low", "high"))


@pytest.mark.parametrize(
    ("partition", "script", "message"),
    [
        (RANGES, "DELETE FROM t WHERE id BETWEEN :low AND :high", ":low is NULL in the outermost range"),
        (RANGES, "UPDATE t SET n = n + 1", "Bind :low and :high."),
        ({"values": ["a", "b"]}, f"UPDATE t SET n = n + 1 WHERE {WITHIN}", "Bind :partition."),
    ],
)
def test_a_sql_step_must_keep_to_its_part(project, partition, script, message):
    project.write("chainflow.yaml", "connections: {db: 'sqlite:///d.db'}")
    project.one_step({"sql": script, "connection": "db", "partition": partition})
    [finding] = project.json("validate", code=2)["chains"][0]["findings"]
    assert message in finding["message"]


@pytest.mark.parametrize(("kind", "key"), [("int", 5), ("date", "2026-01-31"), ("text", "o'%s \\ :m")])
def test_the_advised_spelling_works_on_postgresql(tmp_path, postgres_url, kind, key):
    engine = engine_for("db", {"db": postgres_url}, tmp_path)
    with engine.begin() as connection:
        connection.exec_driver_sql(f"CREATE TABLE t (id {kind})")
        connection.exec_driver_sql("INSERT INTO t VALUES (%s)", (key,))

    def count(**part):
        context = SimpleNamespace(params={}, partition=part, planned=None, connection=lambda _: engine)
        return Statements("db", f"SELECT count(*) AS n FROM t WHERE {WITHIN}").perform(context)["n"]

    assert [count(low=None, high=key), count(low=key, high=None)] == [0, 1]
