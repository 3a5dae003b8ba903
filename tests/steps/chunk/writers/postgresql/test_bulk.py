"""Rows reach PostgreSQL in bulk where that is safe, and one by one where it is not allowed."""

import secrets

import pytest
from sqlalchemy import make_url

from chainflow.steps.chunk.checkpoints.session import ChunkSession
from tests.steps.chunk.bench import TABLE, numbered

UPSERT = TABLE | {"upsert_on": "id"}
# Each row notes the first word of the statement that stored it, and whether that took arrays.
HOW = "substring(current_query() FROM '^COPY|unnest|VALUES')"
CREATE = f"CREATE TABLE t (id int PRIMARY KEY, amount int CHECK (amount >= 0), how text DEFAULT {HOW})"


def ways(pg):
    return dict(pg.sql("SELECT how, count(*) FROM t GROUP BY how"))


def test_an_insert_is_copied(pg):
    pg.sql(CREATE)
    pg.write("in.csv", numbered(300))
    pg.run(size=100)
    assert ways(pg) == {"COPY": 300}


def test_an_upsert_is_copied_until_it_meets_a_row_that_exists(pg):
    pg.sql(CREATE, "INSERT INTO t VALUES (250, 0, 'before')")
    pg.write("in.csv", numbered(400))
    pg.run(write=UPSERT, size=100)
    assert ways(pg) == {"unnest": 299, "COPY": 100, "before": 1}
    assert pg.sql("SELECT count(*) FROM t WHERE amount = id") == [(400,)]


def test_only_the_rows_near_a_bad_one_go_one_by_one(pg):
    pg.sql(CREATE)
    pg.write("in.csv", numbered(1000, bad=[700]))
    assert pg.run(skip_limit=1) == (1000, 999, 0, 1)
    assert ways(pg)["COPY"] > 930


def test_a_statement_timeout_that_only_a_whole_chunk_exceeds_is_no_failure(pg, capsys):
    slow = "current_query() NOT LIKE 'COPY%' OR pg_sleep(60) IS NOT NULL"
    pg.sql(CREATE, f"ALTER TABLE t ADD CHECK ({slow})")
    pg.connections["dwh"] += "?options=-cstatement_timeout%3D700"
    pg.write("in.csv", numbered(200))
    assert pg.run(size=100) == (200, 200, 0, 0)
    assert capsys.readouterr().out.count("row by row") == 1


@pytest.fixture
def loader(pg):
    """Return the name of a role that may not make temporary tables, and connect as it from now on."""
    role, url = f"loader_{secrets.token_hex(4)}", make_url(pg.connections["dwh"])
    pg.sql(
        CREATE,
        f"CREATE ROLE {role} LOGIN PASSWORD 'x'",
        f"REVOKE TEMP ON DATABASE {url.database} FROM PUBLIC",
        f"GRANT ALL ON SCHEMA public TO {role}",
        f"GRANT SELECT, INSERT ON t TO {role}",
    )
    pg.connections["loader"] = url.set(username=role, password="x").render_as_string(hide_password=False)
    pg.write("in.csv", numbered(200))
    return role


def test_an_upsert_needs_the_right_to_update_and_no_other(pg, loader):
    write = UPSERT | {"connection": "loader"}
    assert "permission denied" in pg.failure(write=write, size=100)
    pg.sql(f"GRANT UPDATE ON t TO {loader}")
    assert pg.run(write=write, size=100) == (200, 200, 0, 0)
    assert "VALUES" not in ways(pg)


def test_row_level_security_holds(pg, loader, capsys):
    pg.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY", "CREATE POLICY low ON t USING (id <= 100)")
    assert "row-level security" in pg.failure(write=TABLE | {"connection": "loader"}, size=100)
    assert ways(pg) == {"VALUES": 100}
    assert "row by row, which is slower, because it has row-level security" in capsys.readouterr().out


@pytest.mark.parametrize("write", [TABLE, UPSERT], ids=["insert", "upsert"])
def test_each_chunk_may_have_another_session_as_behind_a_pooler(pg, monkeypatch, write):
    commit = ChunkSession.commit
    monkeypatch.setattr(ChunkSession, "commit", lambda session: commit(session) or session.close())
    pg.sql(CREATE)
    pg.write("in.csv", numbered(300))
    assert pg.run(write=write, size=100, max_attempts=1) == (300, 300, 0, 0)
    assert "VALUES" not in ways(pg)


@pytest.mark.parametrize("write", [TABLE, UPSERT], ids=["insert", "upsert"])
def test_a_connection_that_is_lost_within_a_copy_writes_each_row_once(pg, write):
    # A sequence outlives the transaction, so the session ends only once.
    cut = "id <> 250 OR nextval('cuts') > 1 OR pg_terminate_backend(pg_backend_pid())"
    pg.sql(CREATE, "CREATE SEQUENCE cuts", f"ALTER TABLE t ADD CHECK ({cut})")
    pg.write("in.csv", numbered(500))
    assert pg.run(write=write, size=100) == (500, 500, 0, 0)
    assert pg.sql("SELECT count(*), sum(amount), (SELECT last_value FROM cuts) FROM t") == [(500, 125_250, 2)]
