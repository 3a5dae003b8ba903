"""A value arrives as it was read, or its item fails with the name of the column."""

import random

import pytest

from tests.steps.chunk.bench import TABLE, Bench

LONG = "0.12345678901234567890123"
DOCUMENTS = ['"123"', '"a"', "null", "true", LONG, f'{{"a": [{LONG}, 1.50, null]}}']
# The source's database and type, the value, the target's database and type, and the value there as text.
KEPT = [
    ("pg", "interval", "'1 mon'", "pg", "interval", "1 mon"),
    ("pg", "interval[]", "'{1 mon,NULL}'", "pg", "interval[]", '{"1 mon",NULL}'),
    *[("pg", "jsonb", f"'{text}'", "pg", "jsonb", text) for text in DOCUMENTS],
    *[("pg", "jsonb", f"'{text}'", "sqlite", "TEXT", text) for text in DOCUMENTS],
    ("pg", "jsonb", "NULL", "pg", "jsonb", None),
    ("pg", "json", """'{"a":1,  "a":2}'""", "pg", "json", '{"a":1,  "a":2}'),
    ("pg", "jsonb", "'\"12\"'", "pg", "integer", "12"),
    (
        "pg",
        "jsonb[]",
        """ARRAY['"1"', 'null', NULL, '[1]']::jsonb[]""",
        "pg",
        "jsonb[]",
        r'{"\"1\"","null",NULL,[1]}',
    ),
    ("pg", "jsonb", """'["a"]'""", "pg", "text[]", "{a}"),
    ("pg", "jsonb", """'["1", {}]'""", "pg", "jsonb[]", r'{"\"1\"","{}"}'),
    ("pg", "jsonb", """'"::1"'""", "pg", "inet", "::1/128"),
    ("pg", "jsonb", "'[0.10000000000000001, 0.5]'", "pg", "float8[]", "{0.1,0.5}"),
    ("pg", "numeric(20, 8)", "0", "pg", "integer", "0"),
    ("pg", "numeric", LONG, "pg", "jsonb", LONG),
    ("pg", "numeric", "0.00000001", "sqlite", "TEXT", "0.00000001"),
    ("pg", "numeric", "12345678901234567.00", "sqlite", "NUMERIC", "12345678901234567"),
    ("pg", "numeric", "1.500", "pg", "numeric(9, 2)", "1.50"),
    ("pg", "float8", "0.30000000000000004", "sqlite", "TEXT", "0.30000000000000004"),
    ("pg", "float8", "0.30000000000000004", "pg", "numeric", "0.30000000000000004"),
    ("pg", "float8", "0.30000000000000004", "pg", "numeric(9, 2)", "0.30"),
    ("pg", "float8", "'NaN'", "pg", "float8", "NaN"),
    ("pg", "float8", "'NaN'", "sqlite", "TEXT", "nan"),
    ("pg", "money", "-1234.5", "pg", "money", "-$1,234.50"),
    ("pg", "inet", "'10.0.0.1/8'", "sqlite", "TEXT", "10.0.0.1/8"),
    ("pg", "int4range", "'[1,)'", "sqlite", "TEXT", "[1,)"),
    ("pg", "int4range", "'[1,)'", "pg", "int4range", "[1,)"),
    ("pg", "int4multirange", "'{[1,3),[5,)}'", "sqlite", "TEXT", "{[1,3),[5,)}"),
    ("pg", "timestamp", "'2026-01-31'", "pg", "date", "2026-01-31"),
    ("sqlite", "TEXT", "'2026-01-31T06:00:00Z'", "pg", "timestamp", "2026-01-31 06:00:00"),
    ("sqlite", "TEXT", "'007'", "pg", "text", "007"),
    ("mariadb", "BIGINT UNSIGNED", str(2**64 - 1), "sqlite", "TEXT", str(2**64 - 1)),
    ("mariadb", "BOOLEAN", "1", "pg", "boolean", "true"),
    ("mariadb", "BIT", "0", "pg", "boolean", "false"),
    ("mariadb", "FLOAT", "1234567", "pg", "float8", "1234567"),
    ("mariadb", "FLOAT", "1.1", "pg", "float8", "1.1"),
    ("mariadb", "TIME", "'-26:00:00'", "pg", "interval", "-26:00:00"),
]
# The same, with a part of the message at the end.
REFUSED = [
    ("pg", "float8", "'NaN'", "sqlite", "REAL", "NULL"),
    ("pg", "numeric", LONG, "sqlite", "NUMERIC", "TEXT"),
    ("pg", "numeric", str(2**70), "sqlite", "INTEGER", "TEXT"),
    ("pg", "bigint", str(2**53 + 1), "sqlite", "REAL", "rounded"),
    ("pg", "bigint", str(2**24 + 1), "pg", "real", "rounded"),
    ("pg", "numeric", "1.5", "pg", "integer", "whole number"),
    ("pg", "numeric", "1.005", "pg", "numeric(9, 2)", "rounded"),
    ("pg", "numeric", "0.00000001", "pg", "numeric(9, 2)", "rounded"),
    ("pg", "float8", "1.005", "pg", "money", "rounded"),
    ("pg", "integer", "150", "pg", "numeric(9, -2)", "rounded"),
    ("pg", "timestamp", "'2026-01-31 06:00'", "pg", "date", "time of day"),
    ("pg", "timestamp", "'2026-01-31 06:00'", "pg", "time", "its date"),
    ("pg", "timestamp", "'2026-01-31 06:00:00.6'", "pg", "timestamp(0)", "rounded"),
    ("pg", "timetz", "'06:00+02'", "pg", "time", "time zone"),
    ("pg", "numeric[]", "'{1.5}'", "pg", "integer[]", "whole number"),
    ("pg", "numeric[]", "'{{1.005}}'", "pg", "numeric(9, 2)[]", "rounded"),
    ("pg", "numeric", str(2**53 + 1), "pg", "float8", "rounded"),
    ("pg", "numeric", str(2**53 + 1), "sqlite", "REAL", "rounded"),
    ("pg", "text", "'06:00+02'", "pg", "time", "time zone"),
    ("pg", "text", "'2026-01-31 06:00:00.123456789'", "pg", "timestamp", "6 digits"),
    ("pg", "bytea", "'abc'", "pg", "text", "bytea"),
    ("sqlite", "TEXT", "'2026-01-31 06:00:00+02:00'", "pg", "timestamp", "time zone"),
    ("sqlite", "TEXT", "'007'", "sqlite", "STRING", "TEXT"),
    ("mariadb", "TINYINT", "2", "pg", "boolean", "2"),
]
READ = {"table": "source", "connection": "source", "key": "id"}


@pytest.fixture
def copying(request, tmp_path):
    """Gives a bench on the target, with a table `t`. Its connection `source` has the values in a table `source`."""

    def bench_on(database):
        if database == "mariadb":
            return Bench(tmp_path, request.getfixturevalue("mariadb_url"))
        return request.getfixturevalue("pg" if database == "pg" else "bench")

    def prepare(source, source_type, values, target="sqlite", target_type="TEXT"):
        origin, bench = bench_on(source), bench_on(target)
        rows = ", ".join(f"({n}, {value})" for n, value in enumerate(values)).replace(":", r"\:")
        origin.sql(f"CREATE TABLE source (id INTEGER, v {source_type})", f"INSERT INTO source VALUES {rows}")
        bench.sql(f"CREATE TABLE t (id INTEGER, v {target_type})")
        bench.connections["source"] = origin.connections["dwh"]
        return bench

    return prepare


def texts(bench):
    return [text for (text,) in bench.sql("SELECT CAST(v AS TEXT) FROM t ORDER BY id")]


@pytest.mark.parametrize(("source", "source_type", "value", "target", "target_type", "text"), KEPT)
def test_a_value_reaches_a_table_unaltered(copying, source, source_type, value, target, target_type, text):
    bench = copying(source, source_type, [value, "NULL"], target, target_type)
    bench.run(READ)
    assert texts(bench) == [text, None]


@pytest.mark.parametrize(("source", "source_type", "value", "target", "target_type", "why"), REFUSED)
def test_a_value_that_would_be_altered_is_a_bad_item(
    copying, source, source_type, value, target, target_type, why
):
    bench = copying(source, source_type, [value, "NULL"], target, target_type)
    assert bench.run(READ, skip_limit=1) == (2, 1, 0, 1)
    [reject] = bench.rejects()
    assert reject.reason.startswith("v: ")
    assert why in reject.reason


@pytest.mark.parametrize(
    ("source_type", "value", "in_csv", "in_jsonl"),
    [
        ("numeric", "0.00000001", "0.00000001", '"0.00000001"'),
        ("jsonb", "'\"123\"'", '"""123"""', '"123"'),
        ("json", f"'[{LONG},\n1]'", f'"[{LONG},\n1]"', f"[{LONG}, 1]"),
        ("jsonb[]", f"'{{{LONG}}}'", f"[{LONG}]", f"[{LONG}]"),
        ("daterange", "'[2026-01-01,)'", '"[2026-01-01,)"', '"[2026-01-01,)"'),
        ("bytea", r"'\x00ff'", "00ff", '"00ff"'),
    ],
)
def test_a_value_reaches_a_file_unaltered(copying, source_type, value, in_csv, in_jsonl):
    bench = copying("pg", source_type, [value])
    for kind in ("csv", "jsonl"):
        bench.start_over()
        bench.run(READ, {kind: f"out.{kind}"})
    assert bench.read("out.csv") == f"id,v\r\n0,{in_csv}\r\n"
    assert bench.read("out.jsonl") == f'{{"id": 0, "v": {in_jsonl}}}\n'


def test_nan_is_refused_by_json_lines_with_its_column(copying):
    assert "v: JSON has no NaN" in copying("pg", "float8", ["'NaN'"]).failure(READ, {"jsonl": "out.jsonl"})


def test_process_gets_json_parsed_and_hands_it_on_unaltered(copying):
    documents = ['"123"', f'{{"a": [{LONG}, 1.5]}}']
    bench = copying("pg", "jsonb", [f"'{text}'" for text in documents], "pg", "jsonb")
    own = bench.module(
        "seen = []\ndef note(row): seen.append(row['w']); return {'id': row['id'], 'v': row['w']}"
    )
    bench.run(READ | {"rename": {"v": "w"}, "types": {"id": "int"}}, process="own:note")
    assert own.seen == ["123", {"a": [float(LONG), 1.5]}]
    assert texts(bench) == documents


@pytest.mark.parametrize(
    ("source_type", "value", "text"), [("numeric", "0.00000001", "0.00000001"), ("bytea", "'a'", "61")]
)
def test_the_type_str_gives_the_text_that_a_file_would_get(copying, source_type, value, text):
    bench = copying("pg", source_type, [value])
    bench.run(READ | {"types": {"v": "str"}})
    assert texts(bench) == [text]


def test_long_floats_in_csv_reach_sqlite_to_the_last_bit(bench):
    generator = random.Random(1)
    numbers = [generator.uniform(1, 1000) for _ in range(30_000)]
    bench.sql("CREATE TABLE t (v REAL)")
    bench.write("in.csv", "\n".join(["v", *map(repr, numbers)]))
    bench.run()
    assert sum(number != v for number, (v,) in zip(numbers, bench.sql("SELECT v FROM t"), strict=True)) == 0


def test_types_read_what_a_json_column_holds(copying):
    bench = copying("pg", "jsonb", ["'\"12\"'", "'null'"])
    bench.run(READ | {"types": {"v": "int"}})
    assert texts(bench) == ["12", None]


@pytest.mark.parametrize("target_type", ["numeric", "text", "jsonb"])
def test_a_long_number_in_json_lines_keeps_its_digits(pg, target_type):
    line = f'{{"id": 1, "v": {LONG}}}\n'
    pg.write("in.jsonl", line)
    pg.sql(f"CREATE TABLE t (id INTEGER, v {target_type})")
    for write in (TABLE, {"jsonl": "out.jsonl"}, {"csv": "out.csv"}):
        pg.start_over()
        pg.run({"jsonl": "in.jsonl"}, write)
    assert (texts(pg), pg.read("out.jsonl"), pg.read("out.csv").split()[1]) == ([LONG], line, f"1,{LONG}")


@pytest.mark.parametrize(
    ("database", "target_type", "good", "bad"),
    [
        ("pg", "numeric(9, 2)", "1.25", "1.2551"),
        ("bench", "NUMERIC", "1.25", LONG),
        ("bench", "INTEGER", "1", str(2**63)),
        ("bench", "UUID", "a1", "01"),
    ],
)
def test_csv_text_that_a_column_would_alter_is_a_bad_item(request, database, target_type, good, bad):
    bench = request.getfixturevalue(database)
    bench.sql(f"CREATE TABLE t (id INTEGER, v {target_type})")
    bench.write("in.csv", f"id,v\n1,{good}\n2,{bad}\n")
    bench.run(skip_limit=1)
    assert texts(bench) == [good]
    assert bench.reasons()[3].startswith("v: ")
