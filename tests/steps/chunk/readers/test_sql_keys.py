"""Keys of awkward types, on real servers: every row is read once, or the key is refused with its reason."""

import json
import re
from datetime import datetime
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import mssql, oracle

from chainflow import StepFailed
from chainflow.connections.databases import engine_for
from chainflow.steps.chunk.options import ReaderOptions
from chainflow.steps.chunk.readers.sql.keys import KeyQueries
from chainflow.steps.chunk.readers.sql.reader import SqlReader
from chainflow.steps.ranges import ByRanges
from chainflow.steps.values import storable
from tests.steps.chunk.bench import TABLE, Bench

FOLD = "'2026-10-25 00:10+00'|'2026-10-25 00:30+00'|'2026-10-25 01:10+00'|'2026-10-25 01:30+00'"
UUIDS = "|".join(f"'{a}0000000-0000-1000-8000-00000000000{b}'" for a, b in ("f1", "a2", "03", "70"))
DIGITS = "|".join(f"1234567890123456789012345.00000000000000000{n}" for n in (3, 1, 4, 2))
BIG = "|".join(str(2**63 - n) for n in (3, 1, 4, 2))
# The database, the type of the key, and its values.
READABLE = [
    ("sqlite", "", "1|2.5|'1'|'a'|x'00'|x'ff'|9e999|-9e999|0.1|''"),
    ("sqlite", "NUMERIC", "10|'9'|'x'|0.1|x'01'"),
    ("sqlite", "TEXT COLLATE NOCASE", "'b'|'A'|'C'|10|9"),
    ("sqlite", "INTEGER", BIG),
    ("postgresql", "real", "0.1|0.7|1.1|16777216|'NaN'|'Infinity'|'-Infinity'"),
    ("postgresql", "float8", "0.1|0.30000000000000004|0.3|'NaN'|'Infinity'|'-Infinity'"),
    ("postgresql", "numeric", DIGITS + "|'NaN'|'Infinity'"),
    ("postgresql", "bytea", r"'\x00'|'\xff'|''|'\x5c27'"),
    ("postgresql", "uuid", UUIDS),
    ("postgresql", "timestamptz", FOLD + "|'2026-01-01 00:00:00.000001+00'|'1880-01-01+00'"),
    ("postgresql", "date", "'0001-01-01'|'9999-12-31'|'2026-01-01'"),
    ("postgresql", "time", "'00:00'|'12:00:00.000001'|'12:00'"),
    ("postgresql", "timetz", "'12:00+02'|'11:00+01'|'09:00-05'"),
    ("postgresql", "interval", "'-30 min'|'26 hours'|'1 mon'|'0.000001 s'|'1 year'|'362 days'|'365 days'"),
    ("postgresql", "inet", "'10.0.0.9'|'10.0.0.10'|'10.0.0.1/8'|'::1'"),
    ("postgresql", "region", "'north'|'south'|'east'|'west'"),
    ("postgresql", "citext", "'b'|'A'|'C'|'d'"),
    ("postgresql", "char(5)", "'a'|'a b'|''|'b'"),
    ("postgresql", "boolean", "true|false"),
    ("mysql", "ENUM('east', 'north', 'south')", "'north'|'south'|'east'"),
    ("mysql", "FLOAT", "0.5|1|-2.25"),
    ("mysql", "DOUBLE", "0.1|0.30000000000000004e0|0.3|1e300"),
    ("mysql", "BIT(16)", "1|49|300|0|65535"),
    ("mysql", "VARBINARY(4)", "x'00'|x'ff'|x''|x'5c27'|x'0000'"),
    ("mysql", "BINARY(2)", "x'00'|x'ff'|x'5c27'"),
    ("mysql", "UUID", UUIDS),
    ("mysql", "INET6", "'::9'|'::10'|'::a'|'1::'"),
    ("mysql", "DECIMAL(50, 20)", DIGITS),
    ("mysql", "BIGINT UNSIGNED", f"{BIG}|{2**64 - 1}|{2**64 - 2}"),
    ("mysql", "DATE NOT NULL", "'0000-00-00'|'2026-00-00'|'2026-01-01'|'2025-01-01'"),
    ("mysql", "DATETIME(6)", "'2026-01-01'|'2026-01-01 00:00:00.000001'|'2026-01-01 00:00:00.5'"),
    ("mysql", "TIME(6)", "'-00:30:00'|'-26:00:00.5'|'26:00:00'|'02:00:00'|'838:00:00'|'00:00:00'"),
    ("mysql", "CHAR(5)", "'b'|'A'|'a b'|''|'a\t'"),
    ("mysql", "TEXT", "|".join(f"concat(repeat('x', 3000), {n})" for n in (3, 1, 5, 2, 4))),
]
# Bytes are stored in a plan as text, and MariaDB sorts long text by its start.
UNSPLITTABLE = [("sqlite", ""), ("sqlite", "NUMERIC"), ("mysql", "BIT(16)"), ("mysql", "TEXT")]
REFUSED = [
    ("mysql", "ENUM('north', 'south', 'east')", "'north'|'south'|'east'", "puts 'south' before 'east'"),
    ("mysql", "SET('b', 'a')", "'a'|'b'|'b,a'", "an ENUM or a SET"),
    ("mysql", "FLOAT", "0.5|1|1.1", "CAST(k AS DOUBLE)"),
    ("postgresql", "date", "'2026-01-01'|'2026-01-02'|'2026-01-03'|'infinity'", "infinity"),
    ("postgresql", "timestamp", "'-infinity'|'2026-01-02'", "infinity"),
    ("postgresql", "int[]", "'{1}'|'{2}'", "cannot compare it with '[1]'"),
]


@pytest.fixture
def filled(request, tmp_path):
    """Makes a table `t` in which `k` has each value as often as asked, and `id` numbers the rows from 0."""

    def fill(database, kind, values, times=1):
        if database == "postgresql":
            bench = request.getfixturevalue("pg")
            bench.connections["dwh"] += "?options=-ctimezone=Europe/Berlin"
            bench.sql("CREATE TYPE region AS ENUM ('north', 'south', 'east', 'west')")
            if kind == "citext":
                bench.sql("CREATE EXTENSION citext")
        else:
            url = "sqlite:///dwh.db" if database == "sqlite" else request.getfixturevalue("mariadb_url")
            bench = Bench(tmp_path, url)
        literals = values.replace(":", r"\:").split("|") * times
        rows = ", ".join(f"({value}, {n})" for n, value in enumerate(literals))
        bench.sql(f"CREATE TABLE t (k {kind}, id INTEGER)", f"INSERT INTO t VALUES {rows}")
        bench.ids = list(range(len(literals)))
        bench.engine = engine_for("dwh", bench.connections, bench.root)
        return bench

    return fill


def reader_of(bench, key, partition=None, query=None):
    source = ReaderOptions("sql" if query else "table", query or "t", key=key)
    context = SimpleNamespace(connection=lambda _: bench.engine, planned=None, params={}, partition=partition)
    return SqlReader(source, SimpleNamespace(context=context))


def ids_read(bench, key, size=1, position=None, **options):
    """Reads to the end, with the position taken through JSON after each chunk as in a restart."""
    reader, ids = reader_of(bench, key, **options), []
    try:
        reader.open(position)
        while len(ids) <= len(bench.ids):
            batch = reader.read(size)
            ids += [row["id"] for row in batch.items.as_objects()]
            if len(batch.items) < size:
                break
            if len(ids) == size:
                reader.close()
                reader.open(json.loads(json.dumps(batch.position, allow_nan=False)))
    finally:
        reader.close()
    return sorted(ids)


def ranges_of(bench, parts):
    plan = ByRanges("dwh", "t", "k", parts).perform(SimpleNamespace(connection=lambda _: bench.engine))
    return [each for _, each in storable(plan, "the plan")]


def with_values(compiled):
    return " ".join(re.sub(r":(\w+)", lambda found: str(compiled.params[found[1]]), str(compiled)).split())


def case_names(cases):
    return [f"{database}-{kind}" for database, kind, *_ in cases]


@pytest.mark.parametrize(("database", "kind", "values"), READABLE, ids=case_names(READABLE))
def test_every_row_is_read_once(filled, database, kind, values):
    bench = filled(database, kind, values)
    assert ids_read(bench, ["k"]) == bench.ids
    bench.sql(f"INSERT INTO t SELECT k, id + {len(bench.ids)} FROM t")
    bench.ids = list(range(2 * len(bench.ids)))
    if kind != "TEXT":
        bench.sql("CREATE INDEX by_key ON t (k, id)")
    assert ids_read(bench, ["k", "id"], size=3) == bench.ids


@pytest.mark.parametrize(("database", "kind", "values"), READABLE, ids=case_names(READABLE))
def test_ranges_hold_every_row_once_or_are_refused(filled, database, kind, values):
    bench = filled(database, kind, values, times=2)
    if kind not in ("TEXT", "BIT(16)"):
        bench.sql("CREATE INDEX by_key ON t (k, id)")
    if (database, kind) in UNSPLITTABLE:
        with pytest.raises(StepFailed, match="cannot split t by k"):
            ranges_of(bench, len(bench.ids))
    else:
        parts = [ids_read(bench, ["k", "id"], partition=each) for each in ranges_of(bench, len(bench.ids))]
        assert len(parts) > 1
        assert sorted(n for part in parts for n in part) == bench.ids


@pytest.mark.parametrize(("database", "kind", "values", "why"), REFUSED, ids=case_names(REFUSED))
def test_a_key_that_cannot_work_is_refused_at_the_first_chunk_and_the_advice_works(
    filled, database, kind, values, why
):
    bench = filled(database, kind, values)
    message = bench.failure(TABLE | {"key": "k"}, {"csv": "out.csv"}, size=1)
    assert message.startswith("cannot read by the key k: ")
    assert why in message
    assert bench.context.counters["read"] == 0
    advised = message.partition("adds ")[2].partition(", and")[0]
    assert ids_read(bench, ["sort_key"], query=f"SELECT id, {advised} FROM t") == bench.ids


def test_an_enum_is_refused_only_where_it_decides_the_order(filled):
    bench = filled("mysql", "ENUM('north', 'south', 'east', 'west')", "'north'|'south'|'east'|'west'", 10)
    with pytest.raises(StepFailed, match="cannot read by the key k: "):
        ids_read(bench, ["k", "id"], size=7)
    assert ids_read(bench, ["id", "k"], size=7) == ids_read(bench, ["k", "id"], size=50) == bench.ids


def test_a_value_that_breaks_the_order_later_is_caught_while_reading(filled):
    bench = filled("mysql", "ENUM('b', 'd', 'e', 'c')", "'b'|'d'|'e'")
    reader = reader_of(bench, ["k"])
    reader.open(None)
    reader.read(1)
    bench.sql("INSERT INTO t VALUES ('c', 3)")
    with pytest.raises(StepFailed, match="near 'd', ORDER BY and > do not agree"):
        reader.read(1)
    reader.close()


@pytest.mark.parametrize(
    ("database", "kind", "values"),
    [
        ("sqlite", "TEXT COLLATE RTRIM", "'a'|'a '"),
        ("postgresql", "citext", "'a'|'A'"),
        ("postgresql", "float8", "'NaN'|'NaN'"),
        ("mysql", "VARCHAR(9)", "'e'|'é'"),
        ("mysql", "VARCHAR(9) COLLATE utf8mb4_unicode_ci", "'ss'|'ß '"),
    ],
)
def test_keys_that_only_the_database_calls_equal_are_not_split_by_a_chunk(filled, database, kind, values):
    with pytest.raises(StepFailed, match="two rows have the key k"):
        ids_read(filled(database, kind, values), ["k"])


def test_ranges_of_an_enum_that_would_overlap_are_refused(filled):
    bench = filled("mysql", "ENUM('north', 'south', 'east', 'west')", "'north'|'south'|'east'|'west'", 5)
    with pytest.raises(StepFailed, match="would hold 30 rows, but there are 20"):
        ranges_of(bench, 4)


def test_ranges_of_a_float_hold_every_row_once_though_it_is_no_good_as_a_key(filled):
    bench = filled("mysql", "FLOAT", "0.1|0.7|1.1|3.3", 5)
    bench.sql("CREATE INDEX by_key ON t (k)")
    query = "SELECT * FROM t WHERE (:low IS NULL OR k >= :low) AND (:high IS NULL OR k < :high)"
    parts = [ids_read(bench, ["id"], 3, partition=each, query=query) for each in ranges_of(bench, 4)]
    assert sorted(n for part in parts for n in part) == bench.ids


def test_a_union_of_numbers_and_text_is_read_whole_or_refused(filled):
    bench = filled("sqlite", "TEXT", "'1'|'30'|'a'")
    bench.sql("CREATE TABLE u (k INTEGER, id INTEGER)", "INSERT INTO u VALUES (2, 3), (10, 4), (40, 5)")
    bench.ids = list(range(6))
    # Which affinity the column has depends on SQLite's version.
    try:
        outcome = ids_read(bench, ["k"], query="SELECT * FROM u UNION ALL SELECT * FROM t")
    except StepFailed as error:
        outcome = str(error).partition(":")[0]
    assert outcome in (bench.ids, "cannot read by the key k")


def test_a_range_that_the_key_orders_backwards_is_refused(filled):
    bench = filled("sqlite", "TEXT", "5|9|10|20")
    with pytest.raises(StepFailed, match="other parts overlap"):
        ids_read(bench, ["k"], partition={"low": 9, "high": 10})


@pytest.mark.parametrize(
    ("database", "kind", "values", "after"),
    [
        ("postgresql", "interval", "'-1 hour'|'-30 min'|'1 min'", ["timedelta", "-1 day, 23:30:00"]),
        ("postgresql", "inet", "'10.0.0.1'|'10.0.0.9'|'10.0.0.10'", ["IPv4Address", "10.0.0.9"]),
        ("postgresql", "real", "0.05|0.1|0.2", ["float", 0.1]),
        ("mysql", "TIME", "'01:00'|'26:00'|'27:00'", ["timedelta", "1 day, 2:00:00"]),
        ("sqlite", "", "x'00'|x'01'|x'02'", ["bytes", "01"]),
    ],
)
def test_a_checkpoint_of_the_first_release_resumes(filled, database, kind, values, after):
    position = {"key": ["k"], "after": [after], "done": 2, "total": 3}
    assert ids_read(filled(database, kind, values), ["k"], position=position) == [2]


@pytest.mark.parametrize("dialect", [oracle.dialect(), mssql.dialect()], ids=["oracle", "mssql"])
def test_oracle_and_sql_server_get_sql_that_they_have(dialect):
    queries = KeyQueries(dialect.name, sa.table("t"), [sa.column("a"), sa.column("b")], [None, None])
    page, check = (
        with_values(each.compile(dialect=dialect, compile_kwargs={"render_postcompile": True}))
        for each in (queries.page([1, 2], 10), queries.keys_between([1, 2], [3, 4], 10))
    )
    assert "WHERE a >= 1 AND (a > 1 OR a = 1 AND b > 2) ORDER BY a, b" in page
    assert "a <= 3 AND (a < 3 OR a = 3 AND b <= 4)" in check
    for text in (page, check):
        assert "(a, b)" not in text
        assert "LIMIT" not in text
        assert "FETCH FIRST 10 ROWS ONLY" in text or "TOP 10" in text


def test_oracle_is_told_of_a_fraction_of_a_second():
    driver = SimpleNamespace(TIMESTAMP="TIMESTAMP")
    queries = KeyQueries("oracle", sa.table("t"), [sa.column("a"), sa.column("b")], [None, None])
    fraction, whole = datetime(2026, 1, 1, microsecond=5), datetime(2026, 1, 1)
    binds = queries.page([fraction, whole], 10).compile(dialect=oracle.dialect()).binds.values()
    told = {
        each.value: each.type.dialect_impl(oracle.dialect()).get_dbapi_type(driver)
        for each in binds
        if each.value != 10
    }
    assert told == {fraction: "TIMESTAMP", whole: None}


@pytest.mark.parametrize(
    ("database", "kind", "texts"),
    [
        ("postgresql", "interval", ["1 year 1 mon", "-00:30:00", "26:00:00"]),
        ("mysql", "TIME", ["26:00:00", "-00:30:00", "09:00:00"]),
    ],
)
def test_a_duration_is_written_as_the_database_writes_it(filled, database, kind, texts):
    bench = filled(database, kind, "|".join(map(repr, texts)))
    target = Bench(bench.root, "sqlite:///out.db")
    target.sql("CREATE TABLE t (k TEXT, id INTEGER)")
    bench.connections["out"] = target.connections["dwh"]
    for write in ({"csv": "out.csv"}, {"jsonl": "out.jsonl"}, {"table": "t", "connection": "out"}):
        bench.start_over()
        bench.run(TABLE | {"key": "id"}, write)
    assert bench.read("out.csv").splitlines()[1:] == [f"{text},{n}" for n, text in enumerate(texts)]
    assert [json.loads(line)["k"] for line in bench.read("out.jsonl").splitlines()] == texts
    assert [text for (text,) in target.sql("SELECT k FROM t ORDER BY id")] == texts


@pytest.mark.parametrize(
    ("database", "query"),
    [
        ("mysql", "SELECT id, 'O\\'Brien; :x' AS name FROM t; # :y"),
        ("postgresql", "SELECT id, $$; :x$$, (ARRAY[1])[:id] FROM t /* a /* b */ :y */; -- :z"),
    ],
)
def test_a_query_is_read_by_the_rules_of_its_database(filled, database, query):
    assert ids_read(filled(database, "INTEGER", "1|2"), ["id"], query=query) == [0, 1]


def test_mariadb_reads_a_key_of_two_columns_from_its_index(filled):
    bench = filled("mysql", "VARCHAR(9)", "'a'|'b'", 500)
    bench.sql("ALTER TABLE t ADD PRIMARY KEY (k, id)")
    queries = KeyQueries("mysql", sa.table("t"), [sa.column("k"), sa.column("id")], [None, None])
    with bench.engine.connect() as connection:
        connection.exec_driver_sql("FLUSH STATUS")
        assert len(connection.execute(queries.page(["b", 501], 10)).all()) == 10
        assert len(connection.execute(queries.keys_between(["b", 501], ["b", 521], 11)).all()) == 10
        _, count = connection.exec_driver_sql("SHOW SESSION STATUS LIKE 'Handler_read_next'").one()
    assert int(count) < 30
