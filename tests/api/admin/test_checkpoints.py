"""`db purge` and `db backup` cover the checkpoints and rejects of chunk steps."""

import shutil
from datetime import UTC, datetime

import pytest

from chainflow.api.admin import db
from chainflow.api.context import Context
from chainflow.steps.chunk.checkpoints.purge import purge_epochs
from chainflow.steps.chunk.checkpoints.repository import checkpoint_engine
from tests.steps.chunk.bench import Bench, numbered

OWN, DWH = ".chainflow/chunks.db", "dwh.db"
GOOD, BAD = "id\n1\nx\n3\n4\n", "id\n1\nx\n3\ny\n"


@pytest.fixture
def loads(project):
    """A chain that loads a file and a table side by side. BAD fails both after three items."""
    project.write("chainflow.yaml", "connections: {dwh: 'sqlite:///dwh.db'}")
    project.sql("CREATE TABLE t (id INTEGER)", DWH)
    project.chain("""
        params: {day: {type: int}}
        steps:
          file: {chunk: {read: &in {csv: in.csv, types: {id: int}}, write: {csv: out.csv}, size: 1, skip_limit: 1}}
          table: {chunk: {read: *in, write: {table: t, connection: dwh}, size: 1, skip_limit: 1}}
        rules: |
          TRUE -> START file, table
          file SUCCEEDED AND table SUCCEEDED -> END
          OTHERWISE -> END 1
    """)
    project.write("in.csv", BAD)
    project.cli("run", "c", "-p", "day=1", code=1)
    project.write("in.csv", GOOD)
    return project


def kept(project):
    tables = ("chainflow_checkpoints", "chainflow_rejects")
    return [len(project.sql(f"SELECT * FROM {table}", file)) for file in (OWN, DWH) for table in tables]


def test_a_purge_takes_only_what_no_run_needs_and_makes_up_for_a_database_that_was_down(loads):
    def purge(*more):
        return loads.cli("db", "purge", "--older-than", "0s", *more).stdout

    assert "checkpoint" not in purge()
    between = datetime.now(UTC)
    loads.cli("restart", 1)
    assert db.purge(Context(loads.folder), between, between).runs == 1
    assert kept(loads) == [1, 1, 1, 1], "the restart shares them"
    assert "2 checkpoints\n  2 rejects" in purge("--dry-run")
    assert kept(loads) == [1, 1, 1, 1]
    loads.write("chainflow.yaml", "connections: {dwh: 'sqlite:///${NOT_SET_HERE}.db'}")
    told = " ".join(purge().split())
    assert "1 checkpoint 1 reject The checkpoints and rejects of 1 step stay in the connection 'dwh'" in told
    assert kept(loads) == [0, 0, 1, 1]
    loads.write("chainflow.yaml", "connections: {dwh: 'sqlite:///dwh.db'}")
    assert "1 checkpoint\n  1 reject" in purge()
    assert kept(loads) == [0, 0, 0, 0]
    assert not list(loads.root.glob(".chainflow/to-purge*"))


def test_a_restored_backup_resumes_a_half_done_load_or_says_what_is_missing(loads):
    def restore():
        for file in (loads.root / ".chainflow").glob("*.db*"):
            file.unlink()
        shutil.copy(loads.root / "copy.db", loads.root / ".chainflow/state.db")
        shutil.copy(loads.root / "copy.db.chunks", loads.root / OWN)

    told = " ".join(loads.cli("db", "backup", loads.root / "copy.db").stdout.split())
    assert "copy.db.chunks. Unfinished loads have checkpoints in dwh" in told
    restore()
    loads.cli("restart", 1)
    assert loads.read("out.csv").split() == ["id", "1", "3", "4"]
    assert len(loads.json("rejects", 2)["rejects"]) == 2
    restore()
    assert "held what was written so far" in " ".join(loads.cli("restart", 1, code=1).output.split())
    assert loads.sql("SELECT id FROM t", DWH) == [(1,), (3,), (4,)]


@pytest.mark.parametrize("server", ["postgres_url", "mariadb_url"])
def test_a_server_is_purged_of_just_the_epochs_that_are_named(tmp_path, request, server):
    bench = Bench(tmp_path, request.getfixturevalue(server))
    engine = checkpoint_engine("dwh", bench.connections, tmp_path, OWN)
    assert purge_epochs(engine, [bench.epoch], dry_run=False) == (0, 0)
    bench.sql("CREATE TABLE t (id INT, amount INT CHECK (amount > 0))")
    bench.write("in.csv", numbered(3, bad={1, 2}))
    bench.run(skip_limit=2)
    old = bench.epoch
    bench.start_over()
    bench.run(skip_limit=2)
    counts = [purge_epochs(engine, [old], dry_run=dry_run) for dry_run in (True, False, False)]
    assert counts == [(1, 2), (1, 2), (0, 0)]
    assert len(bench.rejects()) == 2
