"""COPY, whole columns and reading ahead give the rows, rejects and messages that one value at a time gives."""

import csv
import io
import random
from contextlib import contextmanager

import pytest
from sqlalchemy import create_engine

from chainflow import StepFailed
from chainflow.steps.chunk.checkpoints.repository import checkpoint_engine
from chainflow.steps.chunk.read_ahead import ReadAhead
from chainflow.steps.chunk.readers.csv.reader import CsvReader
from chainflow.steps.chunk.readers.sql.text_pages import TextPages
from chainflow.steps.chunk.values.parser import ValueParser
from chainflow.steps.chunk.writers import files
from chainflow.steps.chunk.writers.postgresql import bulk
from tests.steps.chunk.bench import TABLE

# Five in a row have every column.
SEEDS = [*range(5), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(5, 60))]
UPSERT = TABLE | {"upsert_on": "id"}
PLAIN_TEXT = ["", "a", " b ", "\\", "\\.", "\\N", "\\\\n", "NULL", "{x}", "a\tb", "Zoë 日本 🙂", "%s", "\x1c"]
FORMULAS = ["=1+1", " @x", "-5", "'=x", "\t", "+a"]
ODD_TEXT = [*PLAIN_TEXT, *FORMULAS, '"', 'a","b', "a,b", "a\nb", "a\r\nb", "\r", "\n\\.\n"]
# For each column: its type, values that fit, and values that do not or that need a second look.
COLUMNS = {
    "name": ("varchar(12)", ODD_TEXT, ["thirteen long", "a\0b"]),
    "code": ("short", ["ab", "", "abc  "], ["abcd"]),
    "fixed": ("char(3)", ["ab", "abc"], ["abcd"]),
    "amount": (
        "numeric(8, 2) CHECK (amount <> 13)",
        ["1.5", "-0.01", "", "7"],
        ["1.005", "13", "1e9", "1,5"],
    ),
    "day": ("date", ["2026-01-31", "0099-12-01", ""], ["2026-02-30", "31.01.2026", "01/02/2026", "today"]),
    "at": ("timestamp(0)", ["2026-01-31 10:00:00", ""], ["2026-01-31 10:00:00.5", "2026-01-31T10:00+02:00"]),
    "ratio": ("real", ["0.1", "7.038531e-26", "-0.0", ""], ["1e39", "1e-60", "x"]),
    "wide": ("double precision", ["0.1", "1e300", ""], ["nan"]),
    "tiny": ("numeric", ["0.00000001", "1e3", ""], ["-"]),
    "flag": ("boolean", ["true", "0", ""], ["maybe"]),
    "mood": ("mood", ["sad", "ok"], ["", "OK"]),
    "tags": ("varchar(3)[]", ["{a,b}", '{"\\"",NULL}', "{}"], ["{abcd}", "a"]),
    "doc": ("jsonb", ['{"a": "\\n\\\\"}', "null", '"x"', "1.10"], ["{", ""]),
    "raw": ("bytea", ["\\x5c00", "ab", ""], ["\\q"]),
    "span": ("interval", ["1 mon", "-00:30:00"], ["soon"]),
    "months": ("interval month", ["1", "2 mons"], ["soon"]),
    "clock": ("time(0)", ["10:30:00"], ["10:30:00.5"]),
    "uid": ("uuid", ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"], ["a0"]),
}
TYPES = {
    "id": "int",
    "amount": "decimal",
    "tiny": "decimal",
    "day": "date",
    "at": "datetime",
    "ratio": "float",
}


@pytest.fixture
def pg(pg, monkeypatch):
    """Prepare and inspect each load on one connection, since connecting would take most of the time."""
    engine = create_engine(pg.connections["dwh"], connect_args={"prepare_threshold": None})
    monkeypatch.setattr("tests.steps.chunk.bench.engine_for", lambda *_: engine)
    monkeypatch.setattr(
        "tests.steps.chunk.bench.checkpoint_engine",
        lambda connection, *others: engine if connection else checkpoint_engine(connection, *others),
    )
    yield pg
    engine.dispose()


@pytest.fixture
def compare(monkeypatch, capsys):
    """Return a function that runs a load both ways, and gives what came of it if that is the same."""
    monkeypatch.setattr(bulk, "_FEWEST_ROWS", 2)
    monkeypatch.setattr(bulk, "_FEWEST_ROWS_OF_A_PIECE", 3)

    @contextmanager
    def carefully():
        with monkeypatch.context() as patch:
            patch.setattr(bulk, "_FEWEST_ROWS", 10**9)
            patch.setattr(ReadAhead, "start", lambda _: None)
            patch.setattr(CsvReader, "_regular_rows", lambda _: None)
            patch.setattr(ValueParser, "is_plain", lambda *_: False)
            patch.setattr(files.CsvWriter, "_text", files.FileWriter._text)
            patch.setattr(TextPages, "read", lambda *_: None)
            yield

    def outcome(bench, reset, look, *arguments, **keys):
        bench.start_over()
        bench.sql(*reset)
        capsys.readouterr()
        try:
            result = bench.run(*arguments, **keys)
        except StepFailed as error:
            result = str(error)
        log = [line for line in capsys.readouterr().out.split("\n") if "row by row" not in line]
        return result, look(), bench.rejects(), log

    def compare(bench, *arguments, reset=("DELETE FROM t",), look=None, **keys):
        look = look or (lambda: sorted(bench.sql("SELECT t::text FROM t")))
        with carefully():
            expected = outcome(bench, reset, look, *arguments, **keys)
        assert outcome(bench, reset, look, *arguments, **keys) == expected
        return expected

    return compare


def create(pg, *tables, names=COLUMNS):
    columns = ", ".join(f"{name} {COLUMNS[name][0]}" for name in names)
    pg.sql(
        "CREATE DOMAIN short AS varchar(3)",
        "CREATE TYPE mood AS ENUM ('sad', 'ok')",
        *(f"CREATE TABLE {table} (id int PRIMARY KEY, {columns})" for table in tables),
    )


def some_columns(seed):
    """Return `name` and others, so that a few seeds cover all."""
    others = list(COLUMNS)[1:]
    return ["name", *dict.fromkeys([*others[seed % 5 :: 5], random.Random(seed).choice(others)])]


def write_rows(bench, chance, names, bad=0.0, repeated=0.0, count=60):
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\r\n")
    rows.writerow(["id", *names])
    for number in range(1, count + 1):
        key = (
            chance.choice(["", "0"]) + str(chance.randint(1, number))
            if chance.random() < repeated
            else number
        )
        rows.writerow([key, *(chance.choice(COLUMNS[name][1 + (chance.random() < bad)]) for name in names)])
    bench.write("in.csv", text.getvalue())


@pytest.mark.parametrize("seed", SEEDS)
def test_an_import(pg, compare, seed):
    chance, names = random.Random(seed), some_columns(seed)
    create(pg, "t", names=names)
    write_rows(pg, chance, names, bad=0.015, repeated=chance.choice([0.02, 0.15]))
    types = {name: kind for name, kind in TYPES.items() if name in ("id", *names) and seed % 3 == 0}
    pg.module("def keep(row): return None if row['name'] == 'a' else row")
    compare(
        pg,
        {"csv": "in.csv", "types": types, "quote": '"'},
        UPSERT if seed % 2 else TABLE,
        reset=("DELETE FROM t", "INSERT INTO t VALUES (50, 'old')"),
        size=chance.choice([12, 25]),
        skip_limit=chance.choice([2, 60, 60, 60]),
        **({"process": "own:keep"} if seed % 4 == 3 else {}),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_to_a_table_and_to_a_file(pg, compare, seed):
    chance, names = random.Random(seed), some_columns(seed)
    create(pg, "t", "src", names=names)
    write_rows(pg, chance, names)
    assert pg.run({"csv": "in.csv", "quote": '"'}, TABLE | {"table": "src"}) == (60, 60, 0, 0)
    pg.sql(
        *(f"UPDATE src SET {name} = NULL WHERE id % 7 = {chance.randrange(7)}" for name in names),
        f"ALTER TABLE t ADD CHECK (id <> {chance.randint(1, 60)})",
    )
    source = {"table": "src", "connection": "dwh", "key": "id"}
    result, rows, *_ = compare(pg, source, UPSERT if seed % 2 else TABLE, size=25, skip_limit=1)
    assert result == (60, 59, 0, 1)
    assert set(rows) < set(pg.sql("SELECT src::text FROM src"))

    file = {"csv": "out.csv", "delimiter": chance.choice(",;\t"), "escape_formulas": seed % 5 != 1}
    file |= [{}, {"columns": ["name"]}, {"columns": ["name", "id"]}, {"encoding": "latin-1"}, {}][seed % 5]
    result, *_ = compare(
        pg, source, file, look=lambda: (pg.root / "out.csv").read_bytes(), size=9, skip_limit=60
    )
    assert result[0] == 60


# For each type: values that the server's text does for, and values that need a second look.
EXPORTED = {
    "text": (ODD_TEXT, ["a\x1fb"]),
    "char(4)": (["ab", "", "-1", "=a"], []),
    "bigint": (["0", "-9223372036854775808"], []),
    "numeric": (["-1.50", "0.00000001", "1e30", "0.000", "NaN", "Infinity"], ["-Infinity"]),
    "date": (["2026-01-31", "0099-12-01"], ["-infinity", "0044-03-15 BC", "10000-01-01"]),
    "uuid": (["A0EEBC99-9c0b-4ef8-bb6d-6bb9bd380a11"], []),
    "boolean": (["true", "false"], []),
    "real": (["-0.1", "1e30", "-0.0", "16777216"], ["-Infinity"]),
    "time": (["10:30", "10:30:00.5"], ["24:00"]),
    "timestamp": (["2026-01-31 10:00", "2026-01-31 10:00:00.12"], ["infinity"]),
    "timestamptz": (["2026-07-31 10:00Z", "1900-01-31 10:00:00.5Z"], ["0044-03-15 10:00Z BC"]),
}
SOURCE = {"table": "src", "connection": "dwh", "key": "id"}


@pytest.fixture
def export(pg, compare, monkeypatch):
    """Return a function that exports both ways, and gives the result, the file and the number of pages of text."""
    pages, read = [], TextPages.read
    monkeypatch.setattr(TextPages, "read", lambda *given: pages.append(read(*given)) or pages[-1])

    def written():
        """Take the file or, after a failure, its draft."""
        files = sorted(pg.root.glob("*out.csv*"))
        return [(file.read_bytes(), file.unlink())[0] for file in files]

    def export(source=SOURCE, file=(), **keys):
        pages.clear()
        result, content, *_ = compare(
            pg, source, {"csv": "out.csv", **dict(file)}, reset=("SELECT 1",), look=written, size=4, **keys
        )
        return result, b"".join(content), sum(map(bool, pages))

    return export


def fill_source(pg, columns):
    """Make the table `src`, with a column for each type and its list of values."""
    cells = [[f"CAST({literal(value)} AS {kind})" for value in values] for kind, values in columns.items()]
    rows = (f"({n - 5}, {', '.join(row)})" for n, row in enumerate(zip(*cells, strict=True)))
    names = ", ".join(f'"C%{n}"' for n in range(len(columns)))
    pg.sql("DROP TABLE IF EXISTS src", f"CREATE TABLE src (id, {names}) AS VALUES {', '.join(rows)}")


def literal(value):
    return "NULL" if value is None else "'{}'".format(value.replace("'", "''").replace(":", "\\:"))


@pytest.mark.parametrize("seed", SEEDS)
def test_an_export_of_plain_types(pg, export, seed):
    chance = random.Random(seed)
    fill_source(pg, {kind: chance.choices([*usual, None], k=22) for kind, (usual, _) in EXPORTED.items()})
    file = {"delimiter": chance.choice(",;\t-."), "escape_formulas": seed % 5 != 1}
    file |= [{}, {"columns": ["C%0"]}, {"columns": ["C%3", "id"]}, {"encoding": "utf-16"}][seed % 4]
    query = {"sql": 'SELECT * FROM src WHERE "C%2" IS NOT NULL', "connection": "dwh", "key": ["C%2", "id"]}
    result, _, pages = export(query if seed % 3 == 2 else SOURCE, file)
    assert pages == -(-result[0] // 4) > 1


@pytest.mark.parametrize(("kind", "value"), [(kind, each) for kind in EXPORTED for each in EXPORTED[kind][1]])
def test_an_export_of_a_value_that_needs_a_second_look(pg, export, kind, value):
    fill_source(pg, {kind: [EXPORTED[kind][0][0]] * 6 + [value, None]})
    *_, pages = export()
    assert pages >= 1


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ("-cDateStyle=German", "date"),
        ("-cDateStyle=SQL,DMY", "timestamp"),
        ("-cTimeZone=Europe/Amsterdam", "timestamptz"),
    ],
)
def test_an_export_under_other_settings(pg, export, monkeypatch, settings, kind):
    monkeypatch.setenv("PGOPTIONS", settings)
    fill_source(pg, {kind: EXPORTED[kind][0] * 3})
    assert export()[0] == (6, 6, 0, 0)


def test_an_export_that_fails_or_skips(pg, export):
    fill_source(pg, {"numeric": ["1.234", None, "-2"] * 3, "text": ["é", None, "日"] * 3})
    assert export(file={"encoding": "latin-1"}, skip_limit=9)[0] == (9, 6, 0, 3)
    assert export(file={"columns": ["lacking"]}, skip_limit=9)[0] == (9, 0, 0, 9)
    assert export(SOURCE | {"decimal": ","}, expect={"sum": {"C%0": "-2.298"}})[0] == (9, 9, 0, 0)
    query = {"sql": "SELECT id, 1 / (id - 2) AS part FROM src", "connection": "dwh", "key": "id"}
    assert "division by zero" in export(query)[0]
    for repeated in (-1, 0):  # Across the end of a chunk, and within one.
        fill_source(pg, {"text": ["a"] * 9})
        pg.sql(f"UPDATE src SET id = {repeated - 1} WHERE id = {repeated}")
        assert f"two rows have the key id = {repeated - 1}" in export()[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_lines_without_quotes(bench, compare, seed):
    chance = random.Random(seed)
    lines = [f"{n},{chance.choice(PLAIN_TEXT)},{chance.choice(FORMULAS)}" for n in range(40)]
    for odd in chance.sample(["", " , ,", ",,", "1,2", "1,2,3,4", "id,a,b", '1,"2",3', ",,x"], 4):
        lines.insert(chance.randrange(10, 40), odd)
    ends = chance.choice([["\n"], ["\r\n"], ["\n", "\r", "\r\n"]])
    bench.write("in.csv", "".join(line + chance.choice(ends) for line in ["id,a,b", *lines]) + "40,a,b")
    bench.sql("CREATE TABLE t (id INTEGER, a TEXT, b TEXT)")
    result, *_ = compare(bench, look=lambda: bench.sql("SELECT * FROM t"), size=5, skip_limit=5)
    assert result[1] > 40


PLAIN = "CREATE TABLE t (id int PRIMARY KEY, other int)"
COUNT = (
    "CREATE FUNCTION so_far() RETURNS bigint STABLE LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM t; END'"
)
TRIGGER = """
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN UPDATE t SET other = (SELECT count(*) FROM t) WHERE id = NEW.id; RETURN NULL; END';
    CREATE TRIGGER note AFTER INSERT ON {} FOR EACH ROW EXECUTE FUNCTION note()"""
PARTS = f"{PLAIN} PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (11)"
TABLES = {
    "rule": f"{PLAIN}; CREATE RULE r AS ON INSERT TO t WHERE NEW.id = 7 DO INSTEAD NOTHING",
    "trigger": f"{PLAIN}; {TRIGGER.format('t')}",
    "partitions": PARTS,
    "trigger on a partition": f"{PARTS}; {TRIGGER.format('low')}",
    "view": "CREATE TABLE u (id int PRIMARY KEY, other int); CREATE VIEW t AS TABLE u",
    "key to itself": "CREATE TABLE t (id int PRIMARY KEY, other int REFERENCES t)",
    "deferred key": f"{PLAIN}; CREATE TABLE u AS SELECT generate_series(1, 9) AS id; ALTER TABLE u ADD UNIQUE (id);"
    " ALTER TABLE t ADD FOREIGN KEY (other) REFERENCES u (id) INITIALLY DEFERRED",
    "identity": "CREATE TABLE t (id int PRIMARY KEY GENERATED ALWAYS AS IDENTITY, other int)",
    "generated": "CREATE TABLE t (id int PRIMARY KEY, other int GENERATED ALWAYS AS (id) STORED)",
    "defaults": f"{PLAIN}; ALTER TABLE t ADD a int DEFAULT 5, ADD b int GENERATED ALWAYS AS (id) STORED",
    "default that reads": f"{PLAIN}; {COUNT}; ALTER TABLE t ADD n int DEFAULT so_far()",
    "check that reads": f"{PLAIN}; {COUNT}; ALTER TABLE t ADD CHECK (so_far() < 10)",
    "no key": "CREATE TABLE t (id int, other int)",
    "odd names": f'{PLAIN}; ALTER TABLE t RENAME other TO "Other"; ALTER TABLE t ADD "100%" int',
}


# In the other tables, an upsert goes row by row for the same reason as an insert.
UPSERTED = ("partitions", "deferred key", "defaults", "no key", "odd names")


@pytest.mark.parametrize(
    ("table", "upserts"),
    [
        pytest.param(table, upserts, marks=[pytest.mark.slow] * (upserts and table not in UPSERTED))
        for table in TABLES
        for upserts in (False, True)
    ],
)
def test_a_table_that_does_more_than_hold_rows(pg, compare, table, upserts):
    pg.sql(TABLES[table])
    pg.write("in.csv", "id,other\n" + "".join(f"{n},{n + n % 2}\n" for n in range(1, 13)))
    compare(pg, write=UPSERT if upserts else TABLE, size=4, skip_limit=12)


@pytest.mark.parametrize(("first", "then"), [("1.234", "1,5"), ("1,5", "1.234")])
def test_a_decimal_mark_is_assumed_in_one_chunk_and_doubted_in_the_next(pg, compare, first, then):
    pg.sql("CREATE TABLE t (id int, amount numeric)")
    amounts = {7: first, 10: then}
    pg.write("in.csv", "id|amount\n" + "".join(f"{n}|{amounts.get(n, n)}\n" for n in range(16)))
    result, rows, *_ = compare(pg, size=4)
    assert "set decimal" in result
    assert len(rows) == 8


def test_an_upsert_of_odd_text_and_repeated_keys_needs_no_second_try(pg, compare, monkeypatch):
    chance = random.Random(0)
    create(pg, "t", names=["name"])
    with (pg.root / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "name"], *([chance.randrange(60), text] for text in ODD_TEXT * 4)])
    monkeypatch.setattr(bulk.BulkRows, "split", lambda *_: pytest.fail("the database refused the arrays"))
    result, *_ = compare(pg, {"csv": "in.csv", "quote": '"'}, UPSERT)
    assert result[1] == len(ODD_TEXT) * 4
