"""The reader of a table loses its connection, and the server that it reads is a real one."""

import pytest
from sqlalchemy import Engine, event

from tests.steps.chunk.bench import TABLE, Bench

READ, OUT = TABLE | {"key": "id"}, {"csv": "out.csv"}


@pytest.fixture(params=["postgres_url", "mariadb_url"])
def source(request, tmp_path):
    bench = Bench(tmp_path, request.getfixturevalue(request.param))
    bench.sql("CREATE TABLE t (id INTEGER PRIMARY KEY)", "INSERT INTO t VALUES (1), (2), (3), (4), (5)")
    return bench


def end(bench, connection):
    driver = connection.connection.driver_connection
    if connection.dialect.name == "postgresql":
        bench.sql(f"SELECT pg_terminate_backend({driver.info.backend_pid}, 5000)")
    else:
        bench.sql(f"KILL {driver.thread_id()}")


def run_with_a_drop(bench, moment, number):
    """Ends the reader's connection the nth time that the moment comes. Returns whether it came that often."""
    seen = []

    def drop(connection, *_):
        if connection.dialect.name == "sqlite" or len(seen) >= number:
            return
        seen.append(moment)
        if len(seen) == number:
            end(bench, connection)

    bench.start_over()
    event.listen(Engine, moment, drop)
    try:
        assert bench.run(READ, OUT, size=2) == (5, 5, 0, 0)
    finally:
        event.remove(Engine, moment, drop)
    assert bench.read("out.csv").split() == ["id", "1", "2", "3", "4", "5"]
    return len(seen) == number


@pytest.mark.parametrize("moment", ["before_cursor_execute", "commit"])
def test_the_reader_goes_on_after_a_drop_at_any_moment(source, moment):
    number = 1
    while run_with_a_drop(source, moment, number):
        number += 1
    assert number > 3


def test_a_drop_while_connecting_is_survived(source):
    assert run_with_a_drop(source, "engine_connect", 1)


def test_a_drop_after_the_last_row_is_not_worth_a_word(source, caplog):
    connections = []

    def remember(connection):
        connections.append(connection)

    def process(row):
        if row["id"] == 5:
            end(source, next(each for each in connections if each.dialect.name != "sqlite"))
        return row

    source.module("").process = process
    event.listen(Engine, "engine_connect", remember)
    try:
        assert source.run(READ, OUT, size=2, process="own:process") == (5, 5, 0, 0)
    finally:
        event.remove(Engine, "engine_connect", remember)
    assert not caplog.records
