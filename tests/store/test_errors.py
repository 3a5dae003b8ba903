"""An outage is worth waiting for, and a refused value is not."""

import os
import random
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from sqlalchemy import insert, select

from chainflow.protocols.errors import StoreError
from chainflow.store.backends import sqlite
from chainflow.store.backends.base import StoreOutage, ValueRefused
from chainflow.store.backends.prepared import PreparedStatement
from chainflow.store.database import Store
from chainflow.store.schema.catalog import endings, marks


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("is_prepared", [False, True])
def test_a_number_too_large_for_its_column_is_a_refused_value(store, count, is_prepared):
    rows = [{"job_name": str(n), "run_id": 2**70} for n in range(count)]

    def write():
        with store.write() as tx:
            if is_prepared:
                PreparedStatement(insert(endings), list(rows[0])).run(
                    tx, [SimpleNamespace(**r) for r in rows]
                )
            else:
                tx.execute(insert(endings), rows)

    with pytest.raises(ValueRefused, match="cannot hold a value"):
        write()
    with store.write() as tx:
        assert tx.execute(select(endings)).all() == []


def test_a_statement_that_cannot_be_encoded_is_a_refused_value(store):
    with pytest.raises(ValueRefused, match="surrogates not allowed"), store.write() as tx:
        tx.exec_driver_sql("SELECT '\ud83d'")


def test_an_error_of_the_code_within_a_transaction_is_not_blamed_on_the_store(store):
    with pytest.raises(UnicodeEncodeError), store.write():
        "\ud83d".encode()


def test_a_key_too_long_for_an_index_is_no_outage(postgres_url):
    name = random.Random(1).randbytes(4000).hex()
    with (
        Store.open(postgres_url) as store,
        pytest.raises(ValueRefused, match="index row"),
        store.write() as tx,
    ):
        tx.exec_driver_sql(f"INSERT INTO marks VALUES ('{name}', '')")


@pytest.mark.parametrize("condition", ["disk_full", "out_of_memory"])
def test_a_server_without_room_is_an_outage(postgres_url, condition):
    with Store(postgres_url) as store, pytest.raises(StoreOutage, match="Make room"), store.write() as tx:
        tx.exec_driver_sql(f"DO $$ BEGIN RAISE {condition}; END $$")


@pytest.fixture
def in_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 1 / 20)
    with Store(str(tmp_path / "s.db")) as store:
        monkeypatch.undo()
        store.upgrade()
        yield store


def test_text_too_long_for_sqlite_is_a_refused_value(in_file):
    with in_file.write() as tx:
        tx.connection.driver_connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 1000)
    with pytest.raises(ValueRefused, match="too big"), in_file.write() as tx:
        tx.execute(insert(marks).values(name="a", value="x" * 2000))


def test_a_locked_file_is_an_outage(in_file, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 1 / 20)
    with closing(sqlite3.connect(in_file.file)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreOutage, match="Another program has held it"), in_file.write():
            pass


def test_a_full_file_is_an_outage(in_file):
    with in_file.write() as tx:
        tx.exec_driver_sql("PRAGMA max_page_count = 1").close()
    with pytest.raises(StoreOutage, match="The disk is full"), in_file.write() as tx:
        tx.execute(insert(marks).values(name="a", value="x" * 2**20))


@pytest.mark.parametrize(("free_blocks", "raised"), [(0, StoreOutage), (10**6, StoreError)])
def test_a_file_that_cannot_be_opened_is_an_outage_only_on_a_full_disk(
    tmp_path, monkeypatch, free_blocks, raised
):
    disk = SimpleNamespace(f_blocks=10**7, f_bavail=free_blocks, f_frsize=4096, f_favail=0, f_files=0)
    monkeypatch.setattr(os, "statvfs", lambda _: disk)
    with Store(str(tmp_path)) as store, pytest.raises(StoreError) as caught, store.read():
        pass
    assert caught.type is raised
