"""A step's `sql_file` is part of its chain's definition."""

import pytest

from chainflow.scheduler.workspace_watcher import WorkspaceWatcher
from chainflow.store.database import Store
from chainflow.store.queries import definitions
from tests.project import step


@pytest.fixture
def project(project):
    project.write("chainflow.yaml", "connections: {d: 'sqlite:///d.db'}\ndefaults: {step: {connection: d}}")
    project.one_step({"sql_file": "sql/a.sql"})
    return project


def test_a_run_is_pinned_to_the_file_and_a_restart_takes_the_edit(project):
    file = project.write("sql/a.sql", "\ufeffSELECT 1;\n\nSELECT 1;\nSELECT nothing;")
    assert "statement 3 (sql/a.sql:4) failed" in step(project.json("run", "c", code=1), "s")["error"]
    file.write_text("SELECT 7 AS n")
    assert step(project.json("restart", 1), "s")["output"] == {"n": 7}
    file.unlink()
    digests = [digest for (digest,) in project.sql("SELECT digest FROM runs ORDER BY id")]
    with Store(project.folder.store) as store, store.read() as tx:
        pinned = [definitions.pinned(tx, digest) for digest in digests]
    assert [chain.digest for chain in pinned] == digests
    assert [chain.steps["s"].sql[-8:] for chain in pinned] == ["nothing;", "T 7 AS n"]


def test_a_scheduler_sees_the_file_come_change_and_be_hidden(project):
    project.write("sql/a.sql", "SELECT 0")
    project.cli("run", "c")
    (project.root / "sql/a.sql").unlink()
    with Store(project.folder.store) as store:
        watcher = WorkspaceWatcher(store, project.folder)
        assert "there is no file 'sql/a.sql'" in watcher.latest().errors["c"].summary
        for file, text in [("sql", "SELECT 1"), ("sql", "SELECT 22"), ("chains/sql", "SELECT 3")]:
            project.write(f"{file}/a.sql", text)
            assert watcher.latest().active["c"].steps["s"].sql == text
        assert watcher.latest() is watcher.latest()


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b"SELECT 1;\r\nSELECT :dya", "sql/a.sql:2:8"),
        (b"SELECT 1;\nSELECT '\xe9'", "sql/a.sql:2:9"),
        (b" \n", "the file is empty"),
    ],
)
def test_a_mistake_is_placed_in_the_file(project, content, error):
    project.write("sql/a.sql", "").write_bytes(content)
    assert error in project.cli("validate", code=2).output


def test_a_program_can_have_one_and_oracle_gets_its_text(project):
    project.write(
        "chainflow.yaml", "connections: {d: 'sqlite://'}\nprograms: {p: {sql_file: a.sql, connection: d}}"
    )
    project.write("a.sql", "DELETE FROM sales")
    project.chain("steps: {s: {program: p}}\nrules: ['TRUE -> START s', 's COMPLETED -> END']")
    assert "DELETE FROM sales" in project.cli("export", "c").output
