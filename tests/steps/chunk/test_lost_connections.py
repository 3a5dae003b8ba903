"""A connection that drops at any moment is made anew, and each row is still written once."""

import itertools
from types import SimpleNamespace

import pytest
from sqlalchemy import Engine, event

from chainflow import StepFailed
from chainflow.connections.databases import engine_for
from chainflow.steps import ranges
from chainflow.steps.chunk.checkpoints.session import ChunkSession
from chainflow.steps.chunk.policies import RetryPolicy
from tests.servers import running_postgres
from tests.steps.chunk.bench import Bench
from tests.steps.chunk.checkpoints.test_changed_work import SOURCE
from tests.steps.chunk.checkpoints.test_resume import IDS

# The row 4 is refused, so that a chunk is narrowed in savepoints.
ROWS = "INSERT INTO src VALUES (1, 1), (2, 2), (3, 3), (4, -4), (5, 5)"
TABLES = ("CREATE TABLE t (id INTEGER, amount INTEGER CHECK (amount > 0))", "CREATE TABLE src (LIKE t)", ROWS)
LOADED = [(1,), (2,), (3,), (5,)]


class Dropper:
    """Drops the connections at one of the moments that it is told of."""

    def __init__(self, drop):
        self._drop = drop
        self._left = -1

    def moment(self, *_):
        self._left -= 1
        if self._left == -1:
            self._drop()

    def try_every_moment(self, bench, read, least):
        for number in itertools.count():
            bench.sql("DELETE FROM t")
            bench.start_over()
            self._left = number
            assert bench.run(read, size=2, skip_limit=1) == (5, 4, 0, 1), number
            was_dropped, self._left = self._left < 0, -1
            assert bench.sql(IDS) == LOADED, number
            if not was_dropped:
                assert number >= least
                return


@pytest.fixture
def before_each_query():
    listeners = []

    def listen(listener):
        listeners.append(listener)
        event.listen(Engine, "before_cursor_execute", listener)

    yield listen
    for listener in listeners:
        event.remove(Engine, "before_cursor_execute", listener)


@pytest.mark.slow
def test_postgresql_ends_both_sessions_at_every_statement(
    pg, postgres_server, monkeypatch, before_each_query
):
    pg.sql(*TABLES)
    name = pg.connections["dwh"].rpartition("/")[2]
    terminate = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
    dropper = Dropper(lambda: postgres_server.execute(terminate))

    def interrupted(method):
        return lambda *arguments: dropper.moment() or method(*arguments)

    for method in ("execute", "execute_many", "commit"):
        monkeypatch.setattr(ChunkSession, method, interrupted(getattr(ChunkSession, method)))
    before_each_query(dropper.moment)
    dropper.try_every_moment(pg, SOURCE, least=30)


def test_ranges_are_planned_although_the_session_ends(pg, postgres_server, monkeypatch, before_each_query):
    pg.sql(*TABLES)
    monkeypatch.setattr(ranges, "_RECONNECT_SECONDS", 0)
    name = pg.connections["dwh"].rpartition("/")[2]
    terminate = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
    context = SimpleNamespace(connection=lambda name: engine_for(name, pg.connections, pg.root))
    work = ranges.ByRanges("dwh", "src", "id", 2)
    queries, drop_at = [], ()

    def before_query(*_):
        queries.append(None)
        if len(queries) in drop_at:
            postgres_server.execute(terminate)

    before_each_query(before_query)
    expected = work.perform(context)
    for number in range(1, len(queries) + 1):
        queries, drop_at = [], (number,)
        assert work.perform(context) == expected
    monkeypatch.setattr(ranges, "_RECONNECT_TRIES", 2)
    queries, drop_at = [], range(1000)
    with pytest.raises(StepFailed, match="cannot split src by id"):
        work.perform(context)


def test_mariadb_kills_the_reader_at_every_query(
    tmp_path, bench, mariadb_server, mariadb_url, before_each_query
):
    Bench(tmp_path, mariadb_url).sql("CREATE TABLE src (id INTEGER PRIMARY KEY, amount INTEGER)", ROWS)
    bench.sql(TABLES[0])
    bench.connections["maria"] = mariadb_url
    sessions = f"SELECT id FROM information_schema.processlist WHERE db = '{mariadb_url.rpartition('/')[2]}'"

    def kill():
        newest = max(mariadb_server.execute(sessions))
        mariadb_server.execute(f"KILL {newest[0]}")

    dropper = Dropper(kill)
    before_each_query(lambda connection, *_: connection.dialect.name == "mysql" and dropper.moment())
    dropper.try_every_moment(bench, SOURCE | {"connection": "maria"}, least=5)


def test_a_server_is_waited_for_beyond_max_attempts_but_not_for_ever(tmp_path, monkeypatch):
    with running_postgres() as server:
        bench = Bench(tmp_path, server.new_database())
        bench.sql(*TABLES)
        own = bench.module("def crash(row):\n if row['id'] == 3: meanwhile()\n return row")
        own.meanwhile, pauses = server.crash, itertools.count(1)
        options = {"process": "own:crash", "size": 2, "skip_limit": 1}
        assert "the database says" in bench.failure(SOURCE, **options)

        server.start()
        monkeypatch.setattr(RetryPolicy, "_pause", lambda *_: next(pauses) == 10 and server.start())
        assert bench.run(SOURCE, **options) == (5, 4, 0, 1)
        assert next(pauses) > 10
        assert bench.sql(IDS) == LOADED
