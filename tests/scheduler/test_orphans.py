import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

from chainflow.engine.runtime.ownership import this_process
from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from chainflow.scheduler.orphans import OrphanFinder
from chainflow.store.database import Store
from chainflow.store.queries import drivers, runs
from tests.project import eventually

LEASE = timedelta(seconds=30)


def test_a_lease_that_a_step_of_the_stores_clock_has_ended_lasts_its_time(
    project, postgres_store, monkeypatch
):
    project.one_step({"wait": {"event": "go"}})
    project.cli("run", "c", "--detach", "--db", postgres_store)
    peer, finder = replace(this_process("scheduler", utc_now()), machine="another"), OrphanFinder("me", LEASE)
    with Store.open(postgres_store) as store, store.write() as tx:
        runs.change_owner(tx, runs.get(tx, 1), peer.id)
        drivers.renew(tx, peer, utc_now() + LEASE)
        assert finder.find(tx, utc_now()) == []
        tx.exec_driver_sql("UPDATE drivers SET lease_ends_at = lease_ends_at - interval '1 hour'")
        assert finder.find(tx, utc_now()) == []
        assert OrphanFinder(peer.id, LEASE).find(tx, utc_now()) == []
        later = time.monotonic() + LEASE.total_seconds()
        monkeypatch.setattr(time, "monotonic", lambda: later)
        assert finder.find(tx, utc_now()) == [1]


def test_a_run_that_another_took_and_handed_back_during_a_freeze_is_adopted_again(
    project, postgres_store, monkeypatch
):
    monkeypatch.setenv("CHAINFLOW_DB", postgres_store)
    project.one_step({"wait": {"event": "go"}})
    project.cli("run", "c", "--detach")
    with Store.open(postgres_store) as store, closing(Scheduler(store, project.folder, 1, utc_now())) as it:
        it.tick(utc_now())
        with store.write() as tx:
            assert runs.get(tx, 1).driver_id
            tx.exec_driver_sql("UPDATE runs SET driver_id = NULL, state = 'QUEUED'")
        it.tick(utc_now() + LEASE)
        project.cli("event", "go")
        eventually(lambda: it.tick(utc_now()) or project.json("show", 1)["state"] == "SUCCEEDED")


def test_a_run_that_cannot_be_read_is_left_alone_for_a_while(days, project, monkeypatch):
    project.one_step({"run": "true", "skip": True}, "params: {n: {type: int}}")
    for n in (1, 2):
        project.cli("run", "c", "-p", f"n={n}", "--detach")
    get, tries = runs.get, []
    monkeypatch.setattr(runs, "get", lambda tx, n: get(tx, n) if n != 1 else tries.append(n) or 1 / 0)
    days.until(0, lambda: project.sql("SELECT state FROM runs WHERE id = 2") == [("SUCCEEDED",)])
    days.at(0, 100)
    assert len(tries) == 2
