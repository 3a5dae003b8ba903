"""These tests pretend that SQLite is old. `.ci/oldest` runs on a library that really is."""

import sqlite3

import pytest
from sqlalchemy import delete, func, select, update
from sqlalchemy.dialects import sqlite

from chainflow.protocols.environment import utc_now
from chainflow.store.database import Store
from chainflow.store.queries import events
from chainflow.store.schema import history


def test_a_version_that_is_too_old_is_named_before_anything_is_made(project, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 25, 3))
    project.one_step({"run": "true"})
    said = project.cli("run", "c", code=1).stderr
    assert "the store needs SQLite 3.26 or newer, but this Python uses 3.25.3." in said
    assert not (project.root / ".chainflow/state.db").exists()
    project.cli("validate")


@pytest.mark.parametrize("size", [0, 1, 3000])
def test_a_list_may_be_longer_than_the_limit_on_parameters(tmp_path, monkeypatch, size):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    event, key = history.events.c, "it's ? :a %s"
    with Store.open(str(tmp_path / "s.db")) as store, store.write() as tx:
        tx.connection.driver_connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        sent = events.send(tx, "e", f"{key}0", None, "oncall", utc_now())
        query = select(event.id).where(
            event.id.in_(range(1, size + 1)),
            event.key.in_([f"{key}{n}" for n in range(size)]),
            event.name == "e",
        )
        assert tx.scalars(query).all() == [sent][:size]


@pytest.mark.parametrize(
    "statement",
    [
        delete(history.events).returning(history.events.c.id),
        select(history.runs.c.id).order_by(history.runs.c.ended_at.nulls_last()),
        select(func.count().filter(history.runs.c.id > 1)),
        update(history.runs).where(history.runs.c.instance_id == history.instances.c.id).values(reason=""),
    ],
    ids=["returning", "nulls last", "filter", "update from"],
)
def test_the_suite_notices_newer_syntax(newer_sqlite_syntax, statement):
    statement.compile(dialect=sqlite.dialect())
    assert len(newer_sqlite_syntax) == 1
    newer_sqlite_syntax.clear()
