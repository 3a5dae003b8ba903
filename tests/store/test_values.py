"""Whatever a run hands to the store reads back the same, on both databases."""

import math
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from sqlalchemy import insert, select

from chainflow.store.backends.prepared import PreparedStatement
from chainflow.store.database import Store
from chainflow.store.queries import events, firings
from chainflow.store.queries.firings import FileStamp
from chainflow.store.schema.catalog import marks, seen_files
from tests.awkward import long_text, texts

NOW = datetime.now(UTC)
WAYS = {
    "singly": lambda tx, rows: [tx.execute(insert(marks), row) for row in rows],
    "together": lambda tx, rows: tx.execute(insert(marks), rows),
    "prepared": lambda tx, rows: PreparedStatement(insert(marks), ["name", "value"]).run(
        tx, [SimpleNamespace(**row) for row in rows]
    ),
}


def test_different_texts_stay_different_keys_and_are_found_again(store):
    keys = texts(seed=2, count=150)
    for way, write in WAYS.items():
        with store.write() as tx:
            write(tx, [{"name": way + key, "value": key} for key in keys])
            for key in keys:
                assert tx.execute(select(marks).filter_by(name=way + key)).all() == [(way + key, key)]


def test_odd_numbers_read_back_exactly_and_those_that_json_lacks_as_null(store):
    exact = [2.0, 0.1 + 0.2, 2**63, 2**70 + 1, -(10**400), [1e308], "\0\ud83d", True]
    with store.write() as tx:
        for sent, back in [
            *zip(exact, exact, strict=True),
            ([math.nan, {"a": -math.inf}], [None, {"a": None}]),
        ]:
            events.send(tx, "e", "", sent, "me", NOW)
            assert repr(events.consume(tx, "e", "", "me", NOW).payload) == repr(back)


def test_a_file_fires_once_whatever_its_path_and_its_time(store):
    stamps = [FileStamp(long_text(1) + end, 1, 0) for end in "ab"] + [
        FileStamp("from 2300", 1, 2**63 + 10**18)
    ]
    with store.write() as tx:
        assert [firings.mark_file_seen(tx, "j", stamp) for stamp in stamps * 2] == [True] * 3 + [False] * 3
        assert all(stamp.is_among(firings.files_seen(tx, "j")) for stamp in stamps)


def test_a_long_path_that_the_first_release_stored_whole_does_not_fire_again(store):
    stamp = FileStamp("folder/" * 500 + "a.csv", 1, 2)
    with store.write() as tx:
        tx.execute(insert(seen_files), {"job_name": "j", **stamp._asdict()})
        assert not firings.mark_file_seen(tx, "j", stamp)
        assert firings.mark_file_seen(tx, "j", stamp._replace(size=2))
        assert len(firings.files_seen(tx, "j")) == 1


@pytest.mark.parametrize("key", ["a\0b", "a\ufffdb"])
def test_a_key_that_the_first_release_put_into_sqlite_is_found(tmp_path, key):
    with Store.open(str(tmp_path / "s.db")) as store, store.write() as tx:
        tx.connection.driver_connection.execute("INSERT INTO marks VALUES (?, 'old')", [key])
        assert tx.execute(select(marks).filter_by(name=key)).all() == [(key, "old")]
