"""Reading the next chunk early changes nothing about this one."""

import itertools
import threading
import time

import pytest

from chainflow.steps.chunk import read_ahead
from chainflow.steps.chunk.checkpoints.repository import CheckpointRepository
from chainflow.steps.chunk.readers.csv.reader import CsvReader
from tests.steps.chunk.bench import TABLE, numbered

COUNT = "SELECT count(*), count(DISTINCT id) FROM t"


@pytest.fixture
def before_reads(monkeypatch):
    """Return a dict that holds what to do as a CSV file is read for the nth time."""
    actions, numbers, read = {}, itertools.count(1), CsvReader.read

    def interrupted(reader, size):
        actions.get(next(numbers), lambda: None)()
        return read(reader, size)

    monkeypatch.setattr(CsvReader, "read", interrupted)
    return actions


def test_the_next_chunk_is_read_before_this_one_commits(db, before_reads, monkeypatch):
    db.write("in.csv", numbered(150))
    began, commit, waits = threading.Event(), CheckpointRepository.commit, []
    before_reads[1] = lambda: monkeypatch.setattr(
        CheckpointRepository, "commit", lambda self: waits.append(began.wait(20)) or commit(self)
    )
    before_reads[2] = began.set
    assert db.run(size=100) == (150, 150, 0, 0)
    assert waits == [True, True]
    assert "read-ahead" not in [thread.name for thread in threading.enumerate()]


def test_an_error_in_the_next_chunk_leaves_this_one_committed(db):
    content = numbered(900).encode()
    db.write("in.csv", content.replace(b"\n650,", b"\n\xff,"))
    assert "in.csv:651: this is not utf-8" in db.failure(size=200)
    assert db.sql(COUNT) == [(600, 600)]
    db.write("in.csv", content)
    assert db.run(size=200) == (900, 900, 0, 0)
    assert db.sql(COUNT) == [(900, 900)]


def test_a_transient_error_in_the_next_chunk_is_retried(db, before_reads):
    def time_out():
        raise TimeoutError

    db.write("in.csv", numbered(250))
    before_reads[3] = time_out
    assert db.run(size=50) == (250, 250, 0, 0)
    assert db.sql(COUNT) == [(250, 250)]


def test_a_stop_drops_the_chunk_that_was_read_ahead(db):
    db.write("in.csv", numbered(250))
    db.should_stop = lambda: db.context.counters["read"] >= 100
    assert db.run(size=50) == (100, 100, 0, 0)
    db.should_stop = lambda: False
    assert db.run(size=50) == (250, 250, 0, 0)
    assert db.sql(COUNT) == [(250, 250)]


def test_a_read_that_hangs_does_not_hold_up_a_stop(db, before_reads, monkeypatch):
    monkeypatch.setattr(read_ahead, "_SECONDS_BETWEEN_INTERRUPTS", 0.001)
    db.write("in.csv", numbered(250))
    released = threading.Event()
    before_reads[2] = released.wait
    db.should_stop = lambda: db.context.counters["read"] > 0
    assert db.run(size=50) == (50, 50, 0, 0)
    (thread,) = (thread for thread in threading.enumerate() if thread.name == "read-ahead")
    released.set()
    thread.join()


def test_a_query_that_is_no_longer_wanted_is_cancelled(pg):
    pg.sql("CREATE TABLE src AS SELECT generate_series(1, 9) AS id", "ALTER TABLE src ADD PRIMARY KEY (id)")
    pg.sql(
        "CREATE FUNCTION slow(n int) RETURNS int STABLE LANGUAGE sql AS 'SELECT n FROM pg_sleep(n / 5 * 600)'"
    )
    read = {"sql": "SELECT id, slow(id) FROM src", "connection": "dwh", "key": "id"}
    pg.should_stop = lambda: pg.context.counters["read"] > 0
    began = time.monotonic()
    assert pg.run(read, {"csv": "out.csv"}, size=3) == (3, 3, 0, 0)
    assert time.monotonic() - began < 60
    assert "read-ahead" not in [thread.name for thread in threading.enumerate()]


def test_a_query_sees_what_the_chunk_before_it_wrote(db):
    db.sql("INSERT INTO t VALUES " + ", ".join(f"({n}, 0)" for n in range(40)))
    db.module("def later(row): return {'id': row['id'] + 40, 'amount': 0} if row['id'] < 160 else None")
    assert db.run(TABLE | {"key": "id"}, process="own:later", size=40) == (200, 160, 40, 0)


def test_users_code_runs_in_the_steps_own_thread(db):
    own = db.module("""
        import threading
        threads = set()

        def note(item):
            threads.add(threading.current_thread())
            return item

        def rows():
            return (note({"id": n, "amount": n}) for n in range(100))
    """)
    db.write("in.csv", numbered(100))
    assert db.run({"python": "own:rows"}, size=40) == (100, 100, 0, 0)
    db.start_over()
    assert db.run(write={"python": "own:note"}, process="own:note", size=40) == (100, 100, 0, 0)
    assert own.threads == {threading.current_thread()}
