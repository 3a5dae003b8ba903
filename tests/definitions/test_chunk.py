import pytest

from tests.steps.chunk.bench import TABLE

FILE = {"csv": "in.csv"}
QUERY = {"connection": "dwh", "key": "id"}


def fixed(**columns):
    return {"fixed": "file", "columns": columns}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"read": {}}, "'read' takes exactly one of: csv, jsonl, fixed, parquet, python, sql, table."),
        ({"read": "in.csv"}, "Write it like {csv: 'in.csv'}."),
        ({"read": {"sql": "SELECT 1", "connection": "dwh"}}, "to read with 'sql', add the key 'key'."),
        ({"read": QUERY | {"sql": "SELECT 1; SELECT 2"}}, "a reader takes exactly one query."),
        ({"read": QUERY | {"sql": "SELECT :partiton"}}, "Did you mean 'partition'?"),
        (
            {"read": QUERY | {"sql": "SELECT * FROM t WHERE id >= :low"}},
            ":low is NULL in the outermost range",
        ),
        ({"read": FILE | {"encoding": "ansi2"}}, "'ansi2' is not an encoding."),
        ({"read": FILE | {"delimiter": ";;"}}, "Give one character"),
        ({"read": FILE | {"date_format": "DD/MM/YYYY"}}, 'Write it like "%d/%m/%Y".'),
        ({"read": FILE | {"types": {"id": "integer"}}}, "'id' wants 'str', 'int'"),
        ({"read": FILE | {"rename": {"No": "id"}, "types": {"No": "int"}}}, "Write id here."),
        ({"write": {"table": "t"}}, "to write with 'table', add the key 'connection'."),
        ({"write": FILE | {"upsert_on": "id"}}, "'upsert_on' goes with table, not csv."),
        ({"write": TABLE | {"upsert": "id"}}, "Did you mean 'upsert_on'?"),
        ({"skip_on": "ValueError"}, "nothing is skipped without a 'skip_limit'."),
        ({"retry_limit": 3}, "Use 'max_attempts'"),
        ({"read": FILE | {"columns": {"id": "int"}}}, "Use 'types'"),
        ({"write": TABLE | {"mode": "upsert"}}, "upsert_on: [id]"),
        ({"write": "bank:Writer"}, "write: {python: 'bank:Writer'}"),
        ({"skip_limit": "101%"}, "'101%' is not a share from 0% to 100%."),
        ({"skip_limit": "0.01"}, "'skip_limit' wants a whole number"),
        ({"expect": {"rows": "many"}}, "'many' is not a number."),
        ({"expect": {"rows": "1.5"}}, "'rows' wants a whole number"),
        ({"expect": {"sum": {}}}, "this expects nothing."),
        ({"expect": {"rows": "{{ count }}"}}, "cannot see 'count'"),
        ({"expect": {"rows": "{{ trailer.rows }}"}}, "'read' has no 'trailer'"),
        (
            {"read": FILE | {"trailer": "T(?P<rows>.+)"}, "expect": {"rows": "{{ trailer.row }}"}},
            "has no group 'row'. Did you mean 'rows'?",
        ),
        ({"read": FILE | {"trailer": True}}, "says what the trailer looks like"),
        ({"read": FILE | {"trailer": "TRL|"}}, "fits an empty line too"),
        ({"read": FILE | {"trailer": "*END"}}, "not a regular expression"),
        ({"read": {"fixed": "in"}}, "to read with 'fixed', add the key 'columns'."),
        ({"read": fixed(a="1-5", b="5-9")}, "'b' (5-9) overlaps 'a' (1-5)."),
        ({"read": fixed(a="6-5")}, "6-5 ends before it begins."),
        ({"read": fixed(a="0-5")}, "positions count from 1"),
        ({"read": fixed(a={"at": "1-5", "decimal": 2})}, "Did you mean 'decimals'?"),
        ({"read": fixed(a="1-5") | {"record_length": 4}}, "'a' ends at position 5"),
        ({"read": fixed(a="1-5") | {"header": True}}, "Set header_line"),
        ({"write": fixed(a={"at": "1-5", "signs": "leading"})}, "Did you mean 'sign'?"),
        ({"write": fixed(a="five")}, "'five' gives no positions."),
        ({"write": {"fixed": "out", "columns": ["a"]}}, "each column needs its positions."),
        ({"write": FILE | {"columns": {"a": "1-5"}}}, "'columns' wants a list"),
        ({"size": 0}, "'size' wants a number of at least 1"),
    ],
)
def test_a_mistake_is_found_before_anything_runs(project, keys, message):
    project.write("chainflow.yaml", "connections: {dwh: 'sqlite:///dwh.db'}")
    project.one_step({"chunk": {"read": FILE, "write": TABLE} | keys})
    [finding] = project.json("validate", code=2)["chains"][0]["findings"]
    assert message in finding["message"]


def test_a_connection_beside_the_chunk_is_sent_to_its_place(project):
    project.write("chainflow.yaml", "connections: {dwh: 'sqlite:///dwh.db'}")
    project.one_step({"chunk": {"read": FILE, "write": TABLE}, "connection": "dwh"})
    [finding] = project.json("validate", code=2)["chains"][0]["findings"]
    assert finding["message"].endswith("Put it under 'read' or 'write'.")
