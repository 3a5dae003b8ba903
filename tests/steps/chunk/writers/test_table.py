from datetime import date
from decimal import Decimal

import pytest

from tests.steps.chunk.bench import TABLE, numbered

OUT = {"csv": "out.csv"}


def test_an_upsert_updates_only_the_columns_that_an_item_has(db):
    db.sql(
        'CREATE TABLE "My %s?" (id INTEGER PRIMARY KEY, "Unit Price" INTEGER, "a""b" TEXT DEFAULT \'new\')'
    )
    db.write(
        "in.jsonl",
        '{"id": 1, "unit_price": 1, "a\\"b": "x"}\n{"id": 2, "unit_price": 2}\n{"unit_price": 3, "id": 1}\n',
    )
    assert db.run({"jsonl": "in.jsonl"}, TABLE | {"table": "My %s?", "upsert_on": "ID"}) == (3, 3, 0, 0)
    assert db.sql('SELECT * FROM "My %s?" ORDER BY id') == [(1, 3, "x"), (2, 2, "new")]


def test_text_is_read_by_the_type_of_its_column(db):
    db.sql("CREATE TABLE u (id INTEGER PRIMARY KEY, day DATE, price NUMERIC(9, 2), ok BOOLEAN, code TEXT)")
    rows = ["1;31.01.2026;1.234,5;yes;007", "2;;;;", "3;2026-02-30;1;1;", "4;;abc;;", ";;1;;", "5,5;;;;"]
    db.write("in.csv", "\n".join(["id;day;price;ok;code", *rows]))
    assert db.run(write=TABLE | {"table": "u", "upsert_on": "id"}, skip_limit=4) == (6, 2, 0, 4)
    day = "2026-01-31" if db.is_sqlite else date(2026, 1, 31)
    assert db.sql("SELECT * FROM u ORDER BY id") == [
        (1, day, Decimal("1234.5"), True, "007"),
        (2, None, None, None, ""),
    ]
    assert db.reasons()[6] == "id is empty, but rows are matched on it."


def test_the_values_of_a_processor_reach_the_table(db):
    db.sql("CREATE TABLE u (at TIMESTAMP, price NUMERIC, extra JSON)")
    db.module("""
        import dataclasses, datetime, decimal
        Row = dataclasses.make_dataclass("Row", ["at", "price", "extra"])
        def make(item): return Row(datetime.datetime(2026, 1, 31, 6), decimal.Decimal("1.5"), [item["id"]])
    """)
    db.write("in.csv", numbered(1))
    db.run(write=TABLE | {"table": "u"}, process="own:make")
    assert db.sql("SELECT CAST(at AS TEXT), price, CAST(extra AS TEXT) FROM u") == [
        ("2026-01-31 06:00:00", 1.5, '["1"]')
    ]


def test_a_table_that_does_not_fit_is_explained_and_never_skipped(db):
    db.write("in.csv", "id,amuont\n1,1\n")
    assert db.failure(write=TABLE | {"table": "tt"}) == "'dwh' has no table 'tt'. Did you mean 't'?"
    assert "'amuont', but t has no such column. Did you mean 'amount'?" in db.failure(skip_limit=9)
    message = db.failure(write=TABLE | {"columns": "id", "upsert_on": "id"}, skip_limit=9)
    assert "'upsert_on' must name the columns of the table's primary key" in message
    assert db.run(write=TABLE | {"columns": "id"}) == (1, 1, 0, 0)


def test_deferred_constraints_and_triggers_are_narrowed_too(pg):
    pg.sql(
        "CREATE TABLE t (id INTEGER UNIQUE DEFERRABLE INITIALLY DEFERRED, amount INTEGER)",
        "CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'too low'; END $$",
        "CREATE TRIGGER no BEFORE INSERT ON t FOR EACH ROW WHEN (new.amount < 0) EXECUTE FUNCTION no()",
    )
    pg.write("in.csv", numbered(5, bad={2}) + "1,1\n")
    assert pg.run(skip_limit=2) == (6, 4, 0, 2)
    assert list(pg.reasons()) == [3, 7]


def test_a_conflict_clause_that_ends_the_transaction_loses_nothing(bench):
    bench.sql("CREATE TABLE t (id INTEGER UNIQUE ON CONFLICT ROLLBACK, amount INTEGER)")
    bench.write("in.csv", numbered(5) + "1,1\n")
    assert "use ABORT instead of ROLLBACK" in bench.failure(skip_limit=2)
    assert bench.sql("SELECT * FROM t") == []


def test_a_query_is_read_by_a_key_of_several_columns_and_resumes_after_it(db):
    db.sql(
        "CREATE TABLE u (day DATE, n NUMERIC)",
        "INSERT INTO u VALUES ('2026-01-02', 1.5), ('2026-01-01', 2), ('2026-01-01', 10), ('2025-01-01', 1)",
    )
    query = "SELECT day, n, ':n;' AS text FROM u WHERE day >= :since; -- recent"
    options = {
        "read": {"sql": query, "connection": "dwh", "key": ["day", "N"]},
        "params": {"since": date(2026, 1, 1)},
    }
    db.should_stop = lambda: db.context.counters["read"] == 1
    assert db.run(write=OUT, size=1, **options) == (1, 1, 0, 0)
    db.sql("DELETE FROM u WHERE n = 2")
    db.should_stop = lambda: False
    db.run(write=OUT, size=1, **options)
    assert db.read("out.csv").split() == [
        "day,n,text",
        "2026-01-01,2,:n;",
        "2026-01-01,10,:n;",
        "2026-01-02,1.5,:n;",
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("(1, 1), (1, 2)", "two rows have the key id = 1"),
        ("(1, 1), (NULL, 2)", "id is NULL in 1 of the rows"),
    ],
)
def test_a_key_that_would_lose_rows_is_refused(db, rows, message):
    db.sql(f"INSERT INTO t VALUES {rows}")
    assert message in db.failure(TABLE | {"key": "id"}, OUT, size=1)


@pytest.mark.parametrize(
    "read",
    [
        {"table": "t"},
        {"sql": "SELECT * FROM t"},
        {"sql": "SELECT * FROM t WHERE (:low IS NULL OR id >= :low) AND (:high IS NULL OR id < :high)"},
    ],
)
def test_ranges_share_out_the_rows(db, read):
    db.sql(
        "CREATE TABLE u (id INTEGER, amount INTEGER)", "INSERT INTO t VALUES (1, 1), (2, 2), (3, 3), (4, 4)"
    )
    ranges = [{"low": None, "high": 2}, {"low": 2, "high": 4}, {"low": 4, "high": None}]
    read = read | {"connection": "dwh", "key": "id"}
    counts = [db.run(read, TABLE | {"table": "u"}, part=str(each), partition=each)[0] for each in ranges]
    assert counts == [1, 2, 1]
    assert db.sql("SELECT id FROM u ORDER BY id") == [(1,), (2,), (3,), (4,)]


@pytest.mark.parametrize(("collation", "is_refused"), [("NOCASE", True), ("BINARY", False)])
def test_keys_are_told_apart_as_the_database_does(bench, collation, is_refused):
    bench.sql(f"CREATE TABLE t (id TEXT COLLATE {collation})", "INSERT INTO t VALUES ('B'), ('b')")
    if is_refused:
        assert "two rows have the key id" in bench.failure(TABLE | {"key": "id"}, OUT, size=1)
    else:
        assert bench.run(TABLE | {"key": "id"}, OUT, size=1) == (2, 2, 0, 0)


def test_money_and_domains_are_read_as_what_they_hold(pg):
    pg.sql("CREATE DOMAIN day AS date", "CREATE TABLE t (price money, due day)")
    pg.write("in.csv", "price;due\n1,5;01.02.2026\n")
    pg.run()
    assert pg.sql("SELECT CAST(price AS numeric), due FROM t") == [(Decimal("1.5"), date(2026, 2, 1))]


def test_parts_that_would_all_load_the_same_rows_are_refused(bench):
    bench.sql("CREATE TABLE t (id INTEGER, amount INTEGER)")
    bench.write("in.csv", numbered(2))
    bench.module("""
        def same(row): return row
        def mine(row, context): return row if row["id"] == context.partition else None
    """)
    part = {"part": "1", "partition": "1"}
    for keys in ({}, {"process": "own:same"}, {"read": TABLE | {"key": "id"}}):
        assert "every part would load all of the input" in bench.failure(**keys, **part)
    assert bench.run(process="own:mine", **part) == (2, 1, 1, 0)
    query = {"sql": "SELECT * FROM t WHERE id = :partition AND 0", "connection": "dwh", "key": "id"}
    assert bench.run(query, part="2", partition="2") == (0, 0, 0, 0)


def test_a_query_can_keep_to_a_range_of_text(db):
    db.sql("CREATE TABLE u (id TEXT)", "INSERT INTO u VALUES ('a'), ('o''%s?'), ('z')")
    query = "SELECT * FROM u WHERE (:low IS NULL OR id >= :low) AND (:high IS NULL OR id < :high)"
    read, write = {"sql": query, "connection": "dwh", "key": "id"}, {"csv": "{{ partition.low }}.csv"}
    ranges = [{"low": None, "high": "o'%s?"}, {"low": "o'%s?", "high": None}]
    assert [db.run(read, write, part=str(each), partition=each, size=1)[0] for each in ranges] == [1, 2]
