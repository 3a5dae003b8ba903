"""Clones on a real server."""

import signal

import pytest
from sqlalchemy import NullPool, create_engine

from tests.project import eventually, is_gone, step
from tests.rehearsal.stage import in_line, safe, sql, with_slow_restore

CLONES = "SELECT datname FROM pg_database WHERE starts_with(datname, 'chainflow_rehearsal')"


@pytest.fixture
def real(stage, postgres_url):
    """A session on the real database, which stays open as those of other programs would."""
    stage.write("chainflow.yaml", f"connections: {{dwh: '{postgres_url}'}}")
    with create_engine(postgres_url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect() as session:
        yield session.exec_driver_sql


def test_a_database_in_use_is_cloned_with_its_settings_and_the_clone_is_dropped(stage, real, postgres_url):
    server, _, name = postgres_url.rpartition("/")
    stage.write("chainflow.yaml", f"connections: {{dwh: '{server}/postgres?dbname={name}'}}")
    real("CREATE SCHEMA shop; CREATE TABLE shop.sales (id serial PRIMARY KEY, cents numeric)")
    real(f"INSERT INTO shop.sales (cents) VALUES (1.5); ALTER DATABASE {name} SET search_path = public, shop")
    in_line(
        stage,
        {"s": sql("INSERT INTO sales (cents) VALUES (2)")},
        rehearsal={"compare": {"dwh": "shop.sales"}},
    )
    report = stage.json("rehearse", "c", "--twice", code=1)
    assert step(report, "s")["second_time"] == ["table dwh.shop.sales went from 2 to 3 rows"]
    assert report["tables"][0]["samples"][0]["rehearsed"] == {"id": 2, "cents": "2"}
    assert real("SELECT count(*), nextval('shop.sales_id_seq') FROM shop.sales").one() == (1, 2)
    assert not real(CLONES).all()


def test_ctrl_c_stops_the_steps_and_drops_the_clone(stage, real, copies):
    in_line(stage, {"s": safe(f"echo $$ > '{stage.root}/s.pid'; exec sleep 60")}, connection="dwh")
    process = stage.spawn("rehearse", "c")
    pid = stage.pid_of("s")
    assert real(CLONES).all()
    process.send_signal(signal.SIGINT)
    assert "STOPPED" in process.communicate()[0]
    assert (process.returncode, is_gone(pid), real(CLONES).all(), list(copies.iterdir())) == (1, True, [], [])


def test_a_signal_during_the_cloning_drops_the_clone(stage, real, copies):
    in_line(stage, {"s": sql("SELECT 1")})
    real("CREATE TABLE t (n int)")
    process = stage.spawn("rehearse", "c", env=with_slow_restore(stage))
    eventually(lambda: stage.read("restoring"))
    process.terminate()
    assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, real(CLONES).all(), list(copies.iterdir())) == (1, [], [])


def test_a_database_that_reaches_others_needs_a_stand_in(stage, real, postgres_url, postgres_server):
    real("CREATE FOREIGN DATA WRAPPER w; CREATE SERVER bank FOREIGN DATA WRAPPER w")
    real("CREATE PROCEDURE export() LANGUAGE plpgsql AS $$ BEGIN COPY (SELECT 1) TO '/out.csv'; END $$")
    steps = {"s": sql("CREATE TABLE made (n int)")}
    in_line(stage, steps)
    assert "the foreign server bank, COPY in the routine export" in stage.cli("rehearse", "c", code=4).stderr
    disguised = postgres_url.replace("127.0.0.1", "localhost").replace("/test_", "/?dbname=test_")
    in_line(stage, steps, rehearsal={"stand_ins": {"dwh": disguised}})
    assert "its stand-in is the real 'dwh'" in stage.cli("rehearse", "c", code=4).stderr
    in_line(stage, steps, rehearsal={"stand_ins": {"dwh": postgres_server.new_database()}})
    stage.cli("rehearse", "c")
    assert real("SELECT to_regclass('made')").scalar() is None


def test_a_user_who_may_not_create_databases_is_told_so(stage, real, postgres_url):
    user = f"of_{postgres_url.rpartition('/')[2]}"
    real(f"CREATE USER {user} PASSWORD 'hush hush'")
    url = f"postgresql://{user}:hush%20hush@{postgres_url.partition('@')[2]}"
    stage.write("chainflow.yaml", f"connections: {{dwh: '{url}'}}")
    in_line(stage, {"s": safe("true")}, connection="dwh")
    message = stage.cli("rehearse", "c", code=4).stderr
    assert "'dwh' cannot be isolated: permission denied to create database" in message
    assert "hush" not in message
    real(f"ALTER USER {user} CREATEDB")
    stage.cli("rehearse", "c")
