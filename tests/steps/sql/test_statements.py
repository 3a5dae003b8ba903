import socket
from datetime import datetime
from types import SimpleNamespace
from unittest.mock import MagicMock

import oracledb
import pytest
from sqlalchemy import NullPool, create_engine

from chainflow.protocols.errors import StepFailed
from chainflow.steps.sql.statements import Statements
from tests.project import step


@pytest.fixture(autouse=True)
def connection(project):
    project.write("chainflow.yaml", "connections: {dwh: 'sqlite:///data/dwh.db'}")


def test_parameters_are_bound_and_other_colons_are_left_alone(project):
    script = """
        CREATE TABLE t (a, b, c);  -- a :comment; with a semicolon
        CREATE TRIGGER twice AFTER INSERT ON t WHEN new.c IS NOT NULL BEGIN INSERT INTO t VALUES (1, 2, NULL); END;
        INSERT INTO t VALUES (:v, 'at :v; 12:30 100%', :day);
    """
    project.one_step(
        {"sql": script, "connection": "dwh"}, "params: {v: {}, day: {type: date, default: 2026-01-31}}"
    )
    project.cli("run", "c", "-p", "v='); DROP TABLE t; --")
    assert project.sql("SELECT * FROM t", "data/dwh.db") == [
        ("'); DROP TABLE t; --", "at :v; 12:30 100%", "2026-01-31"),
        (1, 2, None),
    ]


def test_a_failure_rolls_everything_back(project):
    project.one_step(
        {"sql": "CREATE TABLE t (a); INSERT INTO t VALUES (1); SELECT * FROM absent", "connection": "dwh"}
    )
    assert step(project.json("run", "c", code=1), "s")["error"] == "statement 3 failed: no such table: absent"
    assert project.sql("SELECT name FROM sqlite_master", "data/dwh.db") == []


def test_a_timeout_ends_a_query_that_never_would(project):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    project.one_step({"sql": endless, "connection": "dwh", "timeout": "2s", "stop_grace": "100ms"})
    assert project.json("run", "c", code=1)["error_code"] == 124


def on_oracle(script, error=None):
    """Through SQLAlchemy's real dialect, to a connection that only notes what it is sent."""
    connection = MagicMock()
    cursor = connection.cursor.return_value
    cursor.description, cursor.rowcount, cursor.execute.side_effect = None, 1, error
    engine = create_engine(
        "oracle+oracledb://", creator=lambda: connection, poolclass=NullPool, _initialize=False
    )
    context = SimpleNamespace(
        params={"day": 7}, partition=None, planned=datetime(2026, 1, 31), connection=lambda _: engine
    )
    Statements("oracle", script).perform(context)
    return [call.args for call in cursor.execute.call_args_list]


def test_oracle_gets_blocks_whole_and_sql_without_its_semicolon():
    block = "DECLARE n NUMBER := 1;\nBEGIN\n  p(q'[it's; :day\n/\n]', 4\n/ 2); <<l>> BEGIN NULL; END;\nEND;"
    trigger = "CREATE OR REPLACE TRIGGER t BEFORE INSERT ON x FOR EACH ROW BEGIN :new.a := 1; END;"
    script = f"UPDATE t SET a = '12:30;' WHERE d = :day;\n{block}\n/\n{trigger}\n /\nbegin p; end -- done"
    assert on_oracle(script) == [
        ("UPDATE t SET a = '12:30;' WHERE d = :day ", {"day": 7}),
        (block, {}),
        (trigger, {}),
        ("begin p; end;", {}),
    ]


@pytest.mark.parametrize(
    ("message", "number", "code"),
    [
        ("ORA-20100: no rates\nORA-06512: at line 1", 20100, 20100),
        ("ORA-00001: unique constraint violated", 1, 1),
        # The driver words this one as DPY-4011, but keeps the number.
        ("ORA-03113: end-of-file on communication channel", 3113, 3113),
        ("DPY-4010: a bind variable was not provided", 0, 1),
    ],
)
def test_ora_n_is_error_code_n(message, number, code):
    # Just as the driver raises what the server reports.
    error = oracledb._Error(message, code=number)
    with pytest.raises(StepFailed, match=message.partition("\n")[0]) as failure:
        on_oracle("BEGIN p; END;", error.exc_type(error))
    assert failure.value.code == code


def test_an_oracle_that_does_not_answer_fails_the_step(project):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"oracle+oracledb://etl:tiger9@127.0.0.1:{silent.getsockname()[1]}?service_name=x"
        project.write("chainflow.yaml", f"connections: {{db: '{url}'}}")
        project.one_step({"sql": "BEGIN NULL; END;", "connection": "db"})
        error = step(project.json("run", "c", code=1), "s")["error"]
    assert error.startswith("connecting to 'db' failed: DPY-6005")
