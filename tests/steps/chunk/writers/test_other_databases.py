"""Tables in MariaDB, and the path through SQLAlchemy that Oracle and SQL Server take."""

import copy
import threading
from datetime import date, datetime
from decimal import Decimal

import pytest
from sqlalchemy import text
from sqlalchemy.dialects import mssql, oracle
from sqlalchemy.schema import CreateTable

from chainflow.connections.databases import engine_for
from chainflow.steps.chunk.checkpoints import tables
from chainflow.steps.chunk.checkpoints.dialects import mysql
from chainflow.steps.chunk.checkpoints.dialects.generic import clause_of
from chainflow.steps.chunk.checkpoints.dialects.mysql import MysqlChunkSession
from chainflow.steps.chunk.checkpoints.repository import read_rejects
from chainflow.steps.chunk.errors import BadItem
from chainflow.steps.chunk.values.parser import ValueParser
from chainflow.steps.chunk.writers.other_databases.generic import insert_into, standard_column
from tests.project import eventually
from tests.steps.chunk.bench import TABLE, numbered
from tests.steps.chunk.checkpoints.test_resume import IDS, ids, stop_after
from tests.steps.chunk.conftest import with_table

UPSERT = TABLE | {"upsert_on": "id"}


@pytest.fixture(params=["maria", "generic"])
def other(request):
    return with_table(request.getfixturevalue(request.param))


def test_a_list_of_tables_resumes_and_keeps_its_rejects_in_the_target(other):
    other.sql("CREATE TABLE u (id INTEGER CHECK (id <> 13))")
    other.write("in.csv", numbered(30, bad={3, 18}))
    keys = {"write": [TABLE, {"table": "u", "connection": "dwh", "columns": "id"}], "size": 10}
    keys |= {"skip_limit": 3, "skip_on": "IntegrityError"}
    stop_after(other, 10, **keys)
    assert other.run(**keys) == (30, 27, 0, 3)
    good = [row for row in ids(30) if row[0] not in (3, 13, 18)]
    assert other.sql(IDS) == other.sql("SELECT id FROM u ORDER BY id") == good
    assert [reject.origin.content for reject in other.rejects()] == ["3,-3", "13,13", "18,-18"]


def test_parts_whose_names_a_collation_would_confuse_have_their_own_checkpoints(maria):
    with_table(maria).write("in.csv", "id,amount\n1,1\n2,🦆\n")
    parts = ["north", "North", "north ", "nörth", "%4e"]
    for part in [*parts, "ß" * 900 + "a", "ß" * 900 + "b"]:
        maria.run({"csv": "in.csv{{ partition[:0] }}"}, part=part, partition=part, skip_limit=7)
    assert maria.sql("SELECT count(*) FROM t") == [(7,)]
    found = dict(read_rejects(engine_for("dwh", maria.connections, maria.root), maria.epoch, 1))
    assert {found[part].origin.content for part in parts} == {"2,🦆"}


def test_no_named_lock_outlasts_its_transaction(maria, monkeypatch):
    monkeypatch.setattr(mysql, "_LOCK_SECONDS", 1)
    with_table(maria).write("in.csv", numbered(2, bad={1}))
    read, second = {"csv": "in.csv{{ partition[:0] }}"}, copy.copy(maria)

    def run_another_part_between_chunks():
        if maria.context.counters["skip"] and not maria.context.counters["write"]:
            second.run(read, part="b", partition="b", skip_limit=2)

    maria.should_stop = run_another_part_between_chunks
    maria.run(read, part="a", partition="a", skip_limit=2, size=1)
    assert maria.sql(IDS) == [(2,), (2,)]


VALUES = [
    ("VARCHAR(3)", "🦆%'", "🦆%'", "abcd"),
    ("VARCHAR(3)", "a\\", "a\\", "abc  "),
    ("VARCHAR(3) CHARACTER SET latin1", "é", "é", "ő"),
    ("DECIMAL(5, 2)", "1.500", Decimal("1.50"), "1.505"),
    ("DOUBLE(5, 2)", "1.25", 1.25, "1.255"),
    ("TINYINT UNSIGNED", "255", 255, "-1"),
    ("INT", "2.0", 2, "1.5"),
    ("INT NOT NULL", "1", 1, ""),
    ("INT AUTO_INCREMENT KEY", "0", 0, "x"),
    ("BOOLEAN", "true", 1, "maybe"),
    ("BOOLEAN", "7", 7, "128"),
    ("BIT(1)", "1", b"\1", "2"),
    ("FLOAT", "0.5", 0.5, "16777217e40"),
    ("DATE", "2026-03-01", date(2026, 3, 1), "0000-00-00"),
    ("DATETIME", "2026-03-01T10:00:00Z", datetime(2026, 3, 1, 10), "2026-03-01 10:00:00.5"),
    ("DATETIME(3)", "2026-03-01 10:00:00.5", datetime(2026, 3, 1, 10, 0, 0, 500000), "2026-03-01T10:00+02:00"),
    ("ENUM('a', 'b')", "b", "b", "c"),
    ("JSON", "[1]", "[1]", "[1"),
]  # fmt: skip


def test_nothing_is_truncated_or_rounded_even_if_the_connection_is_lax(maria):
    maria.connections["lax"] = maria.connections["dwh"] + "?charset=latin1&sql_mode=EMPTY_STRING_IS_NULL"
    for number, (declared, good, stored, bad) in enumerate(VALUES):
        maria.sql(f"CREATE TABLE t{number} (`n%` INT, v {declared})")
        maria.write("in.csv", f"n%,v\n1,{good}\n2,{bad}\n")
        maria.start_over()
        assert maria.run(write={"table": f"T{number}", "connection": "lax"}, skip_limit=1) == (2, 1, 0, 1), (
            declared
        )
        assert maria.sql(f"SELECT v FROM t{number}") == [(stored,)], declared


def test_typed_values_fit_their_columns(other):
    other.sql("CREATE TABLE v (code VARCHAR(9), price DECIMAL(5, 2), doc JSON, day DATE)")
    other.write(
        "in.jsonl", '{"code": 7, "price": 0.30000000000000004, "doc": [1, {"a": 2}], "day": "2026-03-01"}\n'
    )
    other.run({"jsonl": "in.jsonl"}, TABLE | {"table": "v"})
    stored = other.sql("SELECT code, price, concat(doc), day FROM v")
    assert stored == [("7", Decimal("0.30"), '[1, {"a": 2}]', date(2026, 3, 1))]


@pytest.mark.parametrize("others", ["", ", serial INT AUTO_INCREMENT UNIQUE", ", UNIQUE (amount)"])
def test_an_upsert_keeps_the_last_row_of_a_key(maria, others):
    maria.sql(f"CREATE TABLE t (id INT PRIMARY KEY, amount INT{others})")
    maria.sql("INSERT INTO t (id, amount) VALUES (1, 0), (3, 30)")
    maria.write("in.csv", "id,amount\n1,10\n2,20\n2,21\n3,30\n")
    assert maria.run(write=UPSERT) == (4, 4, 0, 0)
    assert maria.sql("SELECT id, amount FROM t ORDER BY id") == [(1, 10), (2, 21), (3, 30)]


def test_another_unique_key_refuses_a_row_and_never_decides_which_is_updated(maria):
    maria.sql("CREATE TABLE t (id INT UNIQUE, mail VARCHAR(9) PRIMARY KEY, amount INT)")
    maria.sql("INSERT INTO t VALUES (1, 'a', 0)")
    maria.write("in.csv", "id,mail,amount\n2,a,5\n")
    assert "Duplicate entry 'a' for key 'PRIMARY' (error 1062)" in maria.failure(write=UPSERT)
    assert maria.sql("SELECT * FROM t") == [(1, "a", 0)]
    assert "t has [mail] and [id]" in maria.failure(write=TABLE | {"upsert_on": "amount"})
    maria.sql("CREATE TABLE u (id TEXT, UNIQUE (id(3)))")
    assert "u has none on whole columns" in maria.failure(write=UPSERT | {"table": "u"})


@pytest.mark.parametrize("engine", ["MyISAM", "Aria", "MEMORY"])
def test_a_table_that_cannot_roll_back_is_refused_but_may_be_read(maria, engine):
    with_table(maria).sql(f"CREATE TABLE old (id INT, amount INT) ENGINE={engine}")
    maria.write("in.csv", numbered(1))
    for write in [
        {"table": "old"},
        {"sql": "INSERT INTO `old` (id) VALUES (:id)"},
        {"sql": "UPDATE t JOIN old USING (id) SET old.amount = :amount"},
    ]:
        assert f"old is a table of the {engine} engine" in maria.failure(write=write | {"connection": "dwh"})
    maria.run(write={"sql": "INSERT INTO t SELECT :id, count(*) FROM old", "connection": "dwh"})


def test_a_trigger_that_writes_beyond_a_rollback_fails_the_step_and_a_procedure_is_refused(maria):
    with_table(maria).sql(
        "CREATE TABLE audit (id INT) ENGINE=MyISAM",
        "CREATE TRIGGER note AFTER INSERT ON t FOR EACH ROW INSERT INTO audit VALUES (NEW.id)",
    )
    maria.write("in.csv", numbered(3, bad={3}))
    assert "a table that cannot roll back" in maria.failure(skip_limit=1)
    assert "only on PostgreSQL" in maria.failure(write={"sql": "CALL put(:id)", "connection": "dwh"})


def test_a_deadlock_while_bad_items_are_isolated_repeats_the_whole_chunk(maria, mariadb_server, capsys):
    maria.sql("CREATE TABLE t (id INT PRIMARY KEY, amount INT CHECK (amount >= 0))")
    maria.write("in.csv", numbered(4, bad={2}))
    with engine_for("dwh", maria.connections, maria.root).connect() as rival:
        # It has done more work than the load, so the load is the victim.
        rival.execute(text("INSERT INTO t SELECT seq, 0 FROM seq_4_to_99"))

        def close_the_circle():
            waiting = "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'"
            eventually(lambda: mariadb_server.execute(waiting)[0][1] != "0")
            rival.execute(text("INSERT INTO t VALUES (1, 0)"))
            rival.rollback()

        thread = threading.Thread(target=close_the_circle)
        thread.start()
        counters = maria.run(skip_limit=4, skip_on="Exception")
        thread.join()
    assert "try 2 of 3, after: Deadlock" in capsys.readouterr().out
    assert (counters, maria.sql(IDS)) == ((4, 3, 0, 1), [(1,), (3,), (4,)])


@pytest.mark.parametrize("moment", ["write", "commit", "_release_locks"])
def test_a_lost_connection_writes_nothing_twice(maria, mariadb_server, monkeypatch, moment):
    with_table(maria).write("in.csv", numbered(6, bad={2, 5}))
    method, calls = getattr(MysqlChunkSession, moment), []

    def killing_some(session, *arguments):
        calls.append(None)
        if len(calls) in (1, 4, 7):
            mariadb_server.execute(f"KILL CONNECTION {session._driver.thread_id()}")
        return method(session, *arguments)

    monkeypatch.setattr(MysqlChunkSession, moment, killing_some)
    assert maria.run(size=2, skip_limit=2, max_attempts=5) == (6, 4, 0, 2)
    assert len(calls) >= 7
    assert maria.sql(IDS) == [(1,), (3,), (4,), (6,)]
    assert len(maria.rejects()) == 2


def test_what_cannot_be_written_is_explained(other):
    other.write("in.csv", numbered(1))
    assert "has no table 'tt'" in other.failure(write=TABLE | {"table": "tt"})
    assert "'upsert_on'" in other.failure(write=UPSERT)


@pytest.mark.parametrize(
    ("dialect", "long_text", "number", "spaced"),
    [(oracle, "CLOB", '"number"', '"Order No"'), (mssql, "NVARCHAR(max)", "number", "[Order No]")],
    ids=["oracle", "mssql"],
)
def test_tables_and_statements_compile_for_oracle_and_sql_server(dialect, long_text, number, spaced):
    def compiled(statement):
        return str(statement.compile(dialect=dialect.dialect()))

    for table in (tables.checkpoints, tables.rejects):
        assert long_text in (ddl := compiled(CreateTable(table)))
        assert "part VARCHAR" in ddl
        assert "IDENTITY" not in ddl
    assert f"PRIMARY KEY (epoch, part, {number})" in ddl
    assert tables.part_key("", dialect.dialect.name) == "/"
    insert = insert_into("sales.orders", {"id": dialect.VARCHAR(9), "Order No": dialect.VARCHAR(9)})
    assert compiled(insert).startswith(f"INSERT INTO sales.orders (id, {spaced}) VALUES (:id, :")
    update = clause_of(["UPDATE t SET a =", "WHERE b = ' :x'"])
    assert compiled(update) == "UPDATE t SET a = :p0 WHERE b = ' :x'"


@pytest.mark.parametrize(
    ("database", "declared", "value"),
    [
        ("oracle", oracle.NUMBER(5, 2), "1.005"),
        ("oracle", oracle.NUMBER(5, 0), "1.5"),
        ("oracle", oracle.DATE(), "2026-03-01 10:00:00.5"),
        ("mssql", mssql.DATETIME(), "2026-03-01 10:00:00.001"),
        ("mssql", mssql.DECIMAL(5, 2), "1.005"),
    ],
)
def test_their_types_refuse_what_they_would_round(database, declared, value):
    with pytest.raises(BadItem):
        standard_column("c", declared, database).convert([value], ValueParser("."))
