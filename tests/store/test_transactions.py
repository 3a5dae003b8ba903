from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import insert, select

from chainflow.engine.runtime.ownership import is_alive, this_process
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store
from chainflow.store.queries import catalog, drivers
from chainflow.store.schema.catalog import marks

MINUTE = timedelta(minutes=1)


def count_up(store):
    with store.write() as tx:
        catalog.set_fingerprint(tx, str(int(catalog.fingerprint(tx) or 0) + 1))


def count_of(store):
    with store.read() as tx:
        return catalog.fingerprint(tx)


def test_writers_take_turns_so_what_one_has_read_stays_true(store):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_up, [store] * 40))
    assert count_of(store) == "40"


def test_a_reader_keeps_its_snapshot_and_waits_for_no_writer(store):
    count_up(store)
    with store.read() as reading:
        assert catalog.fingerprint(reading) == "1"
        count_up(store)
        assert catalog.fingerprint(reading) == "1"
    with store.write() as tx:
        catalog.set_fingerprint(tx, "uncommitted")
        assert count_of(store) == "2"


def test_many_rows_at_once_keep_their_text(store):
    texts = ["it's", "100%", "%(name)s", "back\\slash", "'); DROP TABLE marks; --", "$1 ? :x", "café\n😀"]
    with store.write() as tx:
        tx.execute(insert(marks), [{"name": text, "value": text} for text in texts])
        assert dict(tx.execute(select(marks)).all()) == {text: text for text in texts}


@pytest.mark.parametrize("count", [1, 2])
def test_a_nul_in_a_text_does_not_fail_a_transaction(store, count):
    with store.write() as tx:
        tx.execute(insert(marks), [{"name": str(n), "value": "a\0b"} for n in range(count)])
        assert set(tx.scalars(select(marks.c.value))) in ({"a\0b"}, {"a\ufffdb"})


def test_a_frozen_writer_loses_its_turn_and_its_work(postgres_url):
    with Store.open(postgres_url) as frozen, Store(postgres_url) as other:
        frozen.hold_seconds = 0.5

        def write_and_freeze():
            with frozen.write() as tx:
                catalog.set_fingerprint(tx, "100")
                count_up(other)

        with pytest.raises(StoreOutage):
            write_and_freeze()
        assert count_of(frozen) == "1"


def test_a_process_on_this_machine_outlives_its_lease_only_where_no_other_machine_could_step_in(store):
    earlier = datetime.now(UTC) - MINUTE
    driver = this_process("run", earlier)
    with store.write() as tx:
        drivers.renew(tx, driver, earlier + MINUTE / 2)
        assert is_alive(drivers.get(tx, driver.id), earlier) != store.is_shared


@pytest.mark.parametrize("error", [timedelta(hours=-1), timedelta(hours=1)])
def test_a_lease_is_kept_by_the_servers_clock_however_wrong_ours_is(postgres_url, monkeypatch, error):
    class Wrong(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + error

    driver = this_process("scheduler", datetime.now(UTC))
    driver.machine = "another machine"
    with Store.open(postgres_url) as store, store.write() as tx:
        with monkeypatch.context() as there:
            there.setattr(drivers, "datetime", Wrong)
            drivers.renew(tx, driver, Wrong.now(UTC) + MINUTE)
        left = tx.exec_driver_sql("SELECT lease_ends_at - clock_timestamp() FROM drivers").scalar()
        assert MINUTE / 2 < left <= MINUTE

        monkeypatch.setattr(drivers, "datetime", Wrong)
        seen = drivers.get(tx, driver.id)
        assert is_alive(seen, Wrong.now(UTC))
        assert not is_alive(seen, Wrong.now(UTC) + 2 * MINUTE)
