from datetime import date
from multiprocessing import get_context

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect

from chainflow.needs.instances import InstanceRef
from chainflow.protocols.errors import StoreError
from chainflow.store import schema, views
from chainflow.store.database import Store
from chainflow.store.queries.dated_instances import InstanceLookup, update_dates


def execute(location, statement):
    with Store(location) as store, store.write() as tx:
        result = tx.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def test_migrating_gives_exactly_the_declared_schema(store):
    with store.read() as tx:
        context = MigrationContext.configure(tx, opts={"version_table": "chainflow_version"})
        assert compare_metadata(context, schema.metadata) == []
        for name in views.QUERIES:
            found = tx.exec_driver_sql(f"SELECT * FROM {views.sql_name(name)}")
            assert list(found.keys()) == views.columns(name)


def test_on_postgres_even_the_checks_and_partial_indexes_equal_those_of_a_fresh_schema(postgres_server):
    migrated, fresh = postgres_server.new_database(), postgres_server.new_database()
    with Store(migrated) as store:
        store.upgrade("0002")
        store.upgrade()
    with Store(fresh) as store, store.write() as tx:
        schema.metadata.create_all(tx)
    described = """
        SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename != 'chainflow_version'
        UNION SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint
        WHERE connamespace = 'public'::regnamespace AND conrelid::regclass::text != 'chainflow_version'
        ORDER BY 1"""
    assert execute(migrated, described) == execute(fresh, described) != []


def test_sqlite_keeps_a_write_ahead_log_and_syncs_every_commit(tmp_path):
    with Store.open(str(tmp_path / "s.db")) as store, store.read() as tx:
        assert tx.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
        assert tx.exec_driver_sql("PRAGMA synchronous").scalar() == 2
        assert tx.exec_driver_sql("PRAGMA fullfsync").scalar() == 1


def test_simultaneous_first_starts_all_succeed(location):
    context = get_context("spawn")
    opening = "from chainflow.store import database, migrations; gate.wait(); database.Store.open(location)"
    names = {"gate": context.Barrier(3), "location": location}
    starts = [context.Process(target=exec, args=(opening, names)) for _ in range(3)]
    for start in starts:
        start.start()
    for start in starts:
        start.join()
    assert [start.exitcode for start in starts] == [0, 0, 0]
    assert execute(location, "SELECT * FROM chainflow_version") == [(schema.REVISION,)]


def test_a_migration_that_fails_leaves_nothing_half_made(location, monkeypatch):
    monkeypatch.setattr(views, "create_all", lambda tx: tx.exec_driver_sql("nonsense"))
    with pytest.raises(StoreError):
        Store.open(location)
    with Store(location) as store, store.read() as tx:
        assert inspect(tx).get_table_names() == []


def test_a_store_from_a_newer_release_is_refused_untouched(store, location):
    execute(location, "UPDATE chainflow_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="format 9999, from a newer chainflow"):
        Store.open(location)
    assert store.revision() == "9999"


def test_tables_of_another_program_are_left_alone(location):
    execute(location, "CREATE TABLE runs (distance INTEGER)")
    with pytest.raises(StoreError, match="is not a chainflow store, and already has a table 'runs'"):
        Store.open(location)


def test_a_file_that_is_no_database_gets_a_plain_message(tmp_path):
    (tmp_path / "s.db").write_text("notes " * 100)
    with pytest.raises(StoreError, match=r"file is not a database\. Check the path"):
        Store.open(str(tmp_path / "s.db"))


def test_a_database_holds_a_store_in_each_schema(postgres_url):
    Store.open(postgres_url).close()
    execute(postgres_url, "CREATE SCHEMA batch")
    Store.open(postgres_url + "?options=-csearch_path=batch").close()
    assert execute(postgres_url, "SELECT * FROM batch.chainflow_version") == [(schema.REVISION,)]


def test_stored_instances_get_the_only_date_that_they_have(location):
    identities = [
        ("one", {"day": "2026-01-31", "shop": "20260101"}),
        ("two", {"day": "2026-01-31", "until": "2026-02-28"}),
        ("none", {"day": "2026-13-45"}),
    ]
    with Store(location) as store:
        store.upgrade("0005")
        with store.write() as tx:
            row = {"key": "k", "generation": "g", "outcome": "SUCCEEDED", "purged": True}
            rows = [row | {"chain_name": chain, "identity": identity} for chain, identity in identities]
            tx.execute(schema.history.instances.insert(), rows)
        store.upgrade()
        with store.write() as tx:
            wanted = [InstanceRef(chain, date(2026, 1, 31)) for chain, _ in identities]
            assert list(map(InstanceLookup(tx, wanted).meeting_run, wanted)) == [0, None, None]
            update_dates(tx, {"one": None, "two": "day", "none": "day"})
            assert list(map(InstanceLookup(tx, wanted).meeting_run, wanted)) == [None, 0, None]
