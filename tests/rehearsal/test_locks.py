"""Cloning a database that somebody else has locked."""

import sqlite3
import threading
from contextlib import closing

import psycopg
import pytest

from chainflow.api.chains.rehearse import RehearsalOptions, rehearse
from chainflow.api.context import Context
from chainflow.connections import clone_locks, postgres_locks
from chainflow.protocols.errors import Refused
from tests.project import eventually
from tests.rehearsal.stage import in_line, sql, with_slow_restore

DUMP_LOCKS = """
    SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE starts_with(application_name, 'chainflow_rehearsal') AND datname = current_database()
      AND relation IN ('a'::regclass, 'b'::regclass)"""


@pytest.fixture(autouse=True)
def little_patience(stage, monkeypatch):
    in_line(stage, {"s": sql("SELECT 1")})
    monkeypatch.setattr(clone_locks, "LOCK_WAIT_SECONDS", 0.3)
    monkeypatch.setattr(postgres_locks, "CONFLICT_SECONDS", 0.3)


@pytest.fixture
def sessions(stage, postgres_url):
    """One session to look with, and one to lock with."""
    stage.write("chainflow.yaml", f"connections: {{dwh: '{postgres_url}'}}")
    url = postgres_url.replace("+psycopg", "")
    with (
        psycopg.connect(url, autocommit=True) as watcher,
        psycopg.connect(url, application_name="etl") as etl,
    ):
        watcher.execute("CREATE TABLE a AS SELECT generate_series(1, 50000) n; CREATE TABLE b (n int)")
        yield watcher, etl


def rehearsal(stage, on_progress):
    return rehearse(Context(stage.folder), "c", RehearsalOptions(report_progress=on_progress))


def test_sqlite_is_waited_for_aloud_and_not_for_long(stage, copies):
    with closing(sqlite3.connect(stage.root / "data/dwh.db", isolation_level=None)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        told = stage.cli("rehearse", "c", code=4).stderr
        assert "waiting up to 0.3s, since data/dwh.db is locked" in told
        assert "nothing was run: after 0.3s, data/dwh.db is locked" in told
        assert not list(copies.iterdir())
        assert rehearsal(stage, lambda line: line.startswith("waiting") and writer.rollback()).has_passed


def test_a_locked_table_is_named_and_waited_for_with_no_lock_held(stage, sessions):
    watcher, etl = sessions
    etl.execute("LOCK TABLE b")
    told = stage.cli("rehearse", "c", code=4).stderr
    assert told.count(f"public.b in {etl.info.dbname} is locked by process {etl.info.backend_pid} (") == 2
    assert "etl). Try again" in told

    def release(line):
        if line.startswith("waiting"):
            assert not watcher.execute(DUMP_LOCKS).fetchall()
            etl.rollback()

    assert rehearsal(stage, release).has_passed


def test_a_dump_that_meets_a_lock_after_all_lets_go_of_its_own(stage, sessions, monkeypatch):
    watcher, etl = sessions
    monkeypatch.setattr(postgres_locks.DumpGuard, "wait_until_free", lambda *_: None)
    etl.execute("LOCK TABLE b")
    with pytest.raises(Refused, match=r"public\.b in \w+ is locked by process"):
        rehearsal(stage, print)
    eventually(lambda: not watcher.execute(DUMP_LOCKS).fetchall(), seconds=5)


def test_a_dump_gives_way_to_work_on_the_real_database(stage, sessions, monkeypatch):
    watcher, etl = sessions
    monkeypatch.setenv("PATH", with_slow_restore(stage)["PATH"])

    def truncate():
        eventually(lambda: len(watcher.execute(DUMP_LOCKS).fetchall()) == 2)
        etl.execute("TRUNCATE a")

    (thread := threading.Thread(target=truncate)).start()
    with pytest.raises(Refused, match=r"gave way to process .*etl\), which waited to lock public\.a"):
        rehearsal(stage, print)
    thread.join()
