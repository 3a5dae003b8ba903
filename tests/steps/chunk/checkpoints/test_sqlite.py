import sqlite3

import pytest

from chainflow.protocols.errors import ChainflowError
from chainflow.steps.chunk.checkpoints.repository import checkpoint_engine


@pytest.mark.parametrize(("connection", "setting"), [(None, 1), ("dwh", 0)])
def test_only_our_own_file_is_told_to_sync_through_the_cache_of_a_mac(bench, connection, setting):
    with checkpoint_engine(connection, bench.connections, bench.root, "chunks.db").connect() as database:
        assert database.exec_driver_sql("PRAGMA fullfsync").scalar() == setting


def test_a_version_that_is_too_old_is_named(bench, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    bench.write("in.csv", "id\n1\n")
    with pytest.raises(
        ChainflowError, match=r"a chunk step needs SQLite 3\.26 or newer, but .* uses 3\.22\.0"
    ):
        bench.run(write={"jsonl": "out.jsonl"})
