"""Parts that come from an earlier step's output, or from a query."""

import json

import pytest

from tests.project import step

RECORD = 'echo "$CHAINFLOW_PARTITION" >> seen; test "$CHAINFLOW_PARTITION" != b -o -e mended'


def after_a_list(project, values="{{ steps.list.output.found }}"):
    project.chain(f"""
        steps:
          list: {{shell: 'cat list.json > "$CHAINFLOW_OUTPUT"'}}
          s: {json.dumps({"shell": RECORD, "partition": {"values": values, "max_parallel": 1}})}
        rules: ['TRUE -> START list', 'list COMPLETED -> START s', 's COMPLETED -> END s.ERROR_CODE']
    """)


def test_a_restart_keeps_the_parts_that_an_output_gave(project):
    after_a_list(project)
    project.write("list.json", '{"found": ["a", "b", {"n": 1}]}')
    project.cli("run", "c", code=1)
    project.write("list.json", '{"found": ["z"]}')
    project.write("mended", "")
    project.cli("restart", 1)
    assert project.read("seen").splitlines() == ["a", "b", '{"n": 1}', "b"]


@pytest.mark.parametrize(
    ("found", "error"),
    [
        ([], None),
        ([{"n": 1}, {"n": 1}], "more than once"),
        ("a,b", ".split(',')"),
        (list(range(10_001)), "too many"),
    ],
    ids=["empty", "twice", "text", "too many"],
)
def test_a_list_that_gives_no_parts_runs_none(project, found, error):
    after_a_list(project, "{{ range(10001) }}" if len(found) > 10 else "{{ steps.list.output.found }}")
    project.write("list.json", json.dumps({"found": found[:10]}))
    result = step(project.json("run", "c", code=1 if error else 0), "s")
    assert error in result["error"] if error else result["output"] == {}
    assert not project.read("seen")


def test_a_list_of_one_template_is_still_one_part(project):
    project.one_step({"shell": RECORD, "partition": {"values": ["{{ [1, 2] }}"]}})
    project.cli("run", "c")
    assert project.read("seen") == "[1, 2]\n"


@pytest.mark.parametrize(
    ("query", "seen", "error"),
    [
        ("SELECT n FROM t WHERE n > :least ORDER BY n;", ["2", "3"], None),
        ("SELECT n, 'x' AS m FROM t WHERE n = 1", ['{"n": 1, "m": "x"}'], None),
        ("WITH x AS (SELECT 1) DELETE FROM t", [], "readonly"),
        (
            "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT n FROM r",
            [],
            "limit of 10,000",
        ),
    ],
)
def test_each_row_of_a_query_is_a_part(project, query, seen, error):
    project.write("chainflow.yaml", "connections: {d: 'sqlite:///d.db'}")
    project.sql("CREATE TABLE t AS SELECT 1 AS n UNION SELECT 2 UNION SELECT 3", "d.db")
    split = {"sql": query, "connection": "d", "max_parallel": 1}
    project.one_step({"shell": RECORD, "partition": split}, "params: {least: {type: int, default: 1}}")
    result = step(project.json("run", "c", code=1 if error else 0), "s")
    assert project.read("seen").splitlines() == seen
    assert error is None or error in result["error"]
    assert project.sql("SELECT count(*) FROM t", "d.db") == [(3,)]


def test_a_query_on_postgresql_gives_parts_to_sql_in_a_file(project, postgres_url):
    project.write("chainflow.yaml", f"connections: {{d: '{postgres_url}'}}")
    project.write("a.sql", "SELECT CAST(:partition AS date) + 1 AS next")
    query = "SELECT CAST(:day AS date) + n FROM generate_series(0, 1) n WHERE 'a%' LIKE 'a%'"
    keys = {"sql_file": "a.sql", "connection": "d", "partition": {"sql": query, "connection": "d"}}
    project.one_step(keys, "params: {day: {type: date, default: 2026-01-31}}")
    assert step(project.json("run", "c"), "s")["output"] == {
        "2026-01-31": {"next": "2026-02-01"},
        "2026-02-01": {"next": "2026-02-02"},
    }
