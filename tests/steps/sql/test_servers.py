"""`sql` steps on real databases: SUCCEEDED means that the work is all there, and a retry never doubles it."""

import os
import signal
import sqlite3

import psutil
import pytest
from sqlalchemy import NullPool, create_engine

from tests.project import eventually, step

SLEEP = {"postgres": "SELECT pg_sleep(90)", "mariadb": "SELECT BENCHMARK(1e11, MD5('a'))"}
SLEEP["sqlite"] = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
ACTIVE = {
    "postgres": "SELECT pid FROM pg_stat_activity WHERE state = 'active' AND datname = current_database()"
    " AND pid <> pg_backend_pid() AND wait_event = 'PgSleep'",
    "mariadb": "SELECT id FROM information_schema.processlist WHERE db = database() AND info LIKE 'SELECT BENCH%'",
}
SLOW_COMMIT = """
    CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {}; RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION slow()
"""


class Database:
    def __init__(self, project, kind, url):
        self.project, self.kind = project, kind
        self._engine = create_engine(url, poolclass=NullPool)
        project.write("chainflow.yaml", f"connections: {{db: '{url}'}}")
        self.sql("CREATE TABLE t (a int)")

    def sql(self, statement):
        with self._engine.begin() as connection:
            result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
            return [row[0] for row in result] if result.returns_rows else None

    def rows(self):
        return self.sql("SELECT a FROM t ORDER BY a")

    def define(self, script, **keys):
        keys = {"sql": script, "connection": "db", "retries": 2, "retry_delay": "1ms"} | keys
        self.project.one_step(keys, "params: {n: {type: int, default: 3}}")

    def run(self, script, code=0, **keys):
        self.define(script, **keys)
        return step(self.project.json("run", "c", code=code), "s")

    def log(self):
        return "".join(file.read_text() for file in self.project.folder.logs.rglob("s.*.log"))

    def active(self):
        return self.sql(ACTIVE[self.kind])


@pytest.fixture
def db(request, project):
    if request.param == "sqlite":
        return Database(project, "sqlite", f"sqlite:///{project.root}/db.sqlite")
    url = request.getfixturevalue(f"{request.param}_url")
    # Half of the tests use each of the two schemes.
    return Database(project, request.param, url.replace("mysql+", "mariadb+", len(request.node.name) % 2))


def on(*kinds):
    return pytest.mark.parametrize("db", kinds or ("sqlite", "postgres", "mariadb"), indirect=True)


@on("postgres")
def test_a_value_of_any_type_is_output(db):
    columns = {
        "'10.0.0.1'::inet": "10.0.0.1",
        "int4range(1, 5)": "[1,5)",
        "ARRAY['infinity'::date, '2026-01-31']": ["infinity", "2026-01-31"],
        "'-infinity'::timestamptz": "-infinity",
        "'24:00'::time": "24:00:00",
        "'\\x00ff'::bytea": "00ff",
        "'NaN'::float": None,
        "interval '1 hour'": "1:00:00",
        "interval '1 month 2 days'": "1 mon 2 days",
        "ARRAY[interval '-1 year']": ["-1 years"],
        """'["\\ud800", "\\u0000"]'::json""": ["?", "\0"],
    }
    returning = ", ".join(f"{value} AS c{index}" for index, value in enumerate(columns))
    result = db.run(f"INSERT INTO t VALUES (1) RETURNING 0 AS c0, {returning}")
    assert list(result["output"].values()) == list(columns.values())
    assert db.rows() == [1]


@on("mariadb")
def test_a_time_outside_the_day_is_output_as_mariadb_would_read_it(db):
    result = db.run("SELECT TIME '-00:30:00' AS a, TIME '30:00:00' AS b, TIME '01:00:00' AS c")
    assert result["output"] == {"a": "-00:30:00", "b": "30:00:00", "c": "1:00:00"}


@on("sqlite")
@pytest.mark.skipif(sqlite3.sqlite_version_info < (3, 35), reason="the script has RETURNING")
@pytest.mark.parametrize(("transaction", "code", "rows"), [(True, 1, []), (False, 0, [1])])
def test_too_large_an_output_fails_only_before_the_commit(db, transaction, code, rows):
    script = "INSERT INTO t VALUES (1) RETURNING a, hex(zeroblob(40000)) AS big"
    result = db.run(script, code, transaction=transaction, retries=0)
    assert db.rows() == rows
    assert "over the limit" in result["error"] if code else result["output"] == {"a": 1}


@on()
def test_a_script_manages_its_transactions(db):
    db.run(
        """INSERT INTO t VALUES (1); BEGIN; INSERT INTO t VALUES (2); ROLLBACK;
        BEGIN; INSERT INTO t VALUES (3); SAVEPOINT p; INSERT INTO t VALUES (4); ROLLBACK TO p; COMMIT;
        BEGIN; INSERT INTO t VALUES (5)"""
    )
    assert db.rows() == [1, 3, 5]


@on()
@pytest.mark.parametrize(
    ("script", "keys"),
    [
        ("INSERT INTO t VALUES (1); COMMIT; INSERT INTO t VALUES (2); SELECT * FROM absent", {}),
        ("INSERT INTO t VALUES (1); BEGIN; INSERT INTO t VALUES (2)", {"transaction": False}),
    ],
)
def test_a_failure_after_a_commit_says_so_and_is_not_retried(db, script, keys):
    result = db.run(script, 1, **keys)
    assert "Already committed: statement 1. The step is not retried" in result["error"]
    assert db.rows() == [1]


@on("mariadb")
@pytest.mark.parametrize(
    ("script", "rows", "attempts", "said"),
    [
        ("INSERT INTO t VALUES (1); CREATE TABLE t (a int)", [1], 1, "Already committed: statement 1."),
        ("INSERT INTO t VALUES (1); CREATE nonsense", [], 3, "syntax"),
        ("CREATE TABLE IF NOT EXISTS u (a int); INSERT INTO t VALUES (1); DO f()", [], 3, "statement 1."),
        ("INSERT INTO t VALUES (1); CALL p(0)", [], 3, "late"),
        ("INSERT INTO t VALUES (1); CALL p(1)", [1], 1, "unknown how much of statements 1 to 2"),
        ("INSERT INTO m VALUES (1); DO f()", [], 1, "is not retried"),
        ("INSERT INTO m VALUES (1), (NULL), (2)", [], 1, "is not retried"),
    ],
)
def test_mariadb_commits_that_no_one_wrote_are_noticed(db, script, rows, attempts, said):
    db.sql("CREATE TABLE m (a int PRIMARY KEY CHECK (a > 0)) ENGINE MyISAM")
    db.sql(
        "CREATE PROCEDURE p(c int) BEGIN IF c THEN COMMIT; END IF; INSERT INTO t VALUES (2); SELECT 'starting';"
        " SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'late'; END"
    )
    result = db.run(script, 1)
    assert said in result["error"]
    assert (db.rows(), result["attempts"]) == (rows, attempts)


@on("sqlite")
def test_an_error_in_a_late_row_fails_the_step(db):
    late = "SELECT abs(column1) FROM (VALUES (1), (2), (3), (-9223372036854775807 - 1))"
    assert "overflow" in db.run(f"INSERT INTO t VALUES (1); {late}", 1, retries=0)["error"]
    assert db.rows() == []


@on("sqlite")
@pytest.mark.parametrize(
    ("before", "said"), [("", "FOREIGN KEY constraint failed"), ("DELETE FROM t;", "Put it first")]
)
def test_a_pragma_takes_effect_or_is_refused(db, before, said):
    script = "CREATE TABLE p (a PRIMARY KEY); CREATE TABLE c (a REFERENCES p); INSERT INTO c VALUES (1)"
    assert said in db.run(f"{before} PRAGMA foreign_keys=ON; {script}", 1, retries=0)["error"]


@pytest.mark.parametrize(
    ("db", "script"),
    [
        ("sqlite", "VACUUM"),
        ("postgres", "CREATE INDEX CONCURRENTLY i ON t (a); VACUUM t"),
        ("postgres", "DO $$ BEGIN INSERT INTO t VALUES (1); COMMIT; END $$"),
    ],
    indirect=["db"],
)
def test_what_cannot_run_in_a_transaction_names_the_option(db, script):
    assert "`transaction: false`" in db.run(script, 1, retries=0)["error"]
    assert db.run(script, transaction=False)["state"] == "SUCCEEDED"


@pytest.mark.parametrize(
    ("db", "script", "output", "logged"),
    [
        (
            "postgres",
            "DO $$ BEGIN RAISE NOTICE 'at :x %', 7; END $$; /* /* ; */ :x */"
            " SELECT 5 # :n AS GO, (ARRAY[1, 2, 3])[2:k] AS s, (ARRAY[1, 2])[:k] AS u, 7 % 4 AS m FROM (SELECT 2 k) k",
            {"go": 6, "s": [2], "u": [1, 2], "m": 3},
            "NOTICE: at :x 7",
        ),
        (
            "mariadb",
            "SET @a := 'O\\'Brien; :x'; # it's :x\n DO 1 / 0; SET sql_mode = 'NO_BACKSLASH_ESCAPES';"
            " INSERT IGNORE INTO t VALUES ('x'), (2); SELECT ROW_COUNT() AS r, @a AS `a;`, 'c:\\' AS b, 7 % :n AS m",
            {"r": 2, "a;": "O'Brien; :x", "b": "c:\\", "m": 1},
            "Division by 0",
        ),
        (
            "sqlite",
            "SELECT '%(x)s' AS [a :x;], :n AS GO, CAST(x'ff00' AS text) AS b",
            {"a :x;": "%(x)s", "GO": 3, "b": "\ufffd\0"},
            "SELECT",
        ),
    ],
    indirect=["db"],
)
def test_valid_sql_runs_as_written_and_notices_are_logged(db, script, output, logged):
    assert db.run(script)["output"] == output
    assert logged in db.log()


@on()
def test_a_stop_cancels_the_query_and_frees_its_locks(db):
    db.define(f"INSERT INTO t VALUES (1); COMMIT; UPDATE t SET a = 2; {SLEEP[db.kind]}", stop_grace="100s")
    driver = db.project.spawn("run", "c")
    eventually(lambda: SLEEP[db.kind] in db.log() and (db.kind == "sqlite" or db.active()))
    db.project.cli("stop", 1)
    driver.wait(30)
    db.sql("UPDATE t SET a = a + 10")
    assert db.rows() == [11]
    assert "Already committed: statement 1." in db.log()


@on()
def test_a_stop_cancels_the_query_of_a_python_step(db):
    db.project.write(
        "work.py",
        f"""
        def go(context):
            with context.connection("db").connect() as connection:
                try:
                    print("asking")
                    connection.exec_driver_sql({SLEEP[db.kind]!r})
                finally:
                    print("cleaned up")
        """,
    )
    db.project.one_step({"python": "work:go", "stop_grace": "100s"})
    driver = db.project.spawn("run", "c")
    eventually(lambda: "asking" in db.log() and (db.kind == "sqlite" or db.active()))
    db.project.cli("stop", 1)
    driver.wait(30)
    assert "cleaned up" in db.log()
    assert "Traceback" not in db.log()
    eventually(lambda: db.kind == "sqlite" or not db.active(), 5)


@on("postgres", "mariadb")
@pytest.mark.parametrize("victim", ["driver", "host"])
@pytest.mark.slow
def test_a_query_does_not_outlive_a_killed_process(db, victim):
    db.define(f"INSERT INTO t VALUES (1); COMMIT; {SLEEP[db.kind]}")
    driver = db.project.spawn("run", "c")
    eventually(db.active)
    family = psutil.Process(driver.pid).children(recursive=True)
    host = next(each for each in family if each.ppid() != driver.pid)
    os.kill(driver.pid if victim == "driver" else host.pid, signal.SIGKILL)
    driver.wait(30)
    eventually(lambda: not db.active(), 10)
    assert db.rows() == [1]


@on("postgres")
def test_a_timeout_that_lands_in_a_commit_that_succeeds_is_too_late(db):
    db.sql(SLOW_COMMIT.format("PERFORM pg_sleep(90); RETURN NULL; EXCEPTION WHEN query_canceled THEN NULL"))
    assert db.run("INSERT INTO t VALUES (1)", timeout="5s")["attempts"] == 1
    assert db.rows() == [1]


@on("postgres")
def test_a_connection_lost_in_the_commit_is_not_retried(db):
    db.sql(SLOW_COMMIT.format("PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(9)"))
    result = db.run("INSERT INTO t VALUES (1)", 1)
    assert "unknown how much of statement 1 is committed: the connection was lost" in result["error"]
    assert result["attempts"] == 1


@on("sqlite")
def test_a_nesting_step_does_not_retry_committed_work(db):
    db.define("INSERT INTO t VALUES (1); COMMIT; SELECT * FROM absent")
    rules = "rules: ['TRUE -> START n', 'n COMPLETED -> END n.ERROR_CODE']"
    db.project.chain(f"steps: {{n: {{chain: c, retries: 2, retry_delay: 1ms}}}}\n{rules}", "outer")
    db.project.cli("run", "outer", code=1)
    assert db.rows() == [1]


@on("mariadb")
@pytest.mark.slow
def test_a_timeout_ends_the_query_of_a_chunk_reader(db):
    read = {"sql": "SELECT BENCHMARK(1e11, MD5(a)) AS b, a FROM t", "connection": "db", "key": "a"}
    db.sql("INSERT INTO t VALUES (1)")
    running = "SELECT id FROM information_schema.processlist WHERE db = database() AND id <> connection_id()"
    db.project.one_step(
        {"chunk": {"read": read, "write": {"csv": "o.csv"}}, "timeout": "6s", "stop_grace": "1s"}
    )
    assert db.project.json("run", "c", code=1)["error_code"] == 124
    eventually(lambda: not db.sql(running), 5)
