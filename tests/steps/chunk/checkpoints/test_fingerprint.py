"""A stored fingerprint gives no secret away, and still tells what has changed."""

import json

import pytest

from chainflow.cli.options import ExitCode
from chainflow.protocols.secrets import Secret, Secrets
from chainflow.steps.chunk.checkpoints.fingerprint import find_changes, part_fingerprint


@pytest.mark.parametrize("before", ["in/", "x" * 197])
@pytest.mark.parametrize("secret", ["hunter2", 'hu"ntér2'])
def test_text_with_a_secret_is_masked_and_its_hash_is_salted(before, secret):
    partition = f"{before}{secret}.csv"
    stored, elsewhere = (
        part_fingerprint(partition, Secrets([Secret("${A}", secret)], salt)) for salt in "ab"
    )
    ((text, digest),) = stored.values()
    assert "hu" not in text
    assert digest not in json.dumps([part_fingerprint(partition), elsewhere])
    assert not find_changes(stored, part_fingerprint(partition))
    assert find_changes(stored, part_fingerprint(f"{before}other.csv"))


def test_a_load_whose_file_is_named_by_a_secret_resumes_and_is_guarded(project, monkeypatch):
    monkeypatch.setenv("STAGE", "prod")
    project.write("chainflow.yaml", "connections: {db: 'sqlite:///dwh_${STAGE}.db'}")
    for table in ("t_prod", "t_other"):
        project.sql(f"CREATE TABLE {table} (id INTEGER)", "dwh_prod.db")

    def load_into(table):
        write = {"table": table, "connection": "db"}
        project.one_step({"chunk": {"read": {"csv": "prod.csv"}, "write": write, "size": 1}})

    project.write("prod.csv", "id\n1\nbad\n")
    load_into("t_prod")
    project.cli("run", "c", code=1)
    ((state,),) = project.sql("SELECT state FROM chainflow_checkpoints", "dwh_prod.db")
    text, digest = json.loads(state)["work"]["the input file"]
    assert (text, ":" in digest) == ("***.csv", True)
    load_into("t_other")
    project.cli("restart", 1, code=ExitCode.REFUSED)
    project.write("prod.csv", "id\n1\n2\n")
    load_into("t_prod")
    project.cli("restart", 1)
    assert "twice" in project.cli("restart", 2, "--again", "--plan").stderr
    assert project.sql("SELECT id FROM t_prod", "dwh_prod.db") == [(1,), (2,)]
