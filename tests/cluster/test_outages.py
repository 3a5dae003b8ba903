"""A driver loses its connection in the middle of a tick, and cannot know whether the tick was committed."""

import random
from contextlib import contextmanager

import pytest
from sqlalchemy import text

from chainflow.engine.runtime import outage
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store
from tests.cluster.deployment import GATE
from tests.project import eventually, is_gone, step

NOTE = 'echo "$CHAINFLOW_STEP$CHAINFLOW_PARTITION" >> "$GATES/ledger"'
CHAIN = f"""
    connection: dwh
    steps:
      long: {{shell: '{NOTE}; {GATE}', once: true}}
      pay: {{shell: '{NOTE}', once: true, pool: single}}
      parts: {{shell: '{NOTE}', partition: {{values: [1, 2]}}, pool: single}}
      nested: {{chain: inner}}
      release: {{shell: 'touch "$GATES/go"'}}
    rules: |
      TRUE -> START long, pay
      pay SUCCEEDED -> START parts, nested
      ALL(parts, nested) SUCCEEDED -> START release
      ALL(long, release) SUCCEEDED AND EXISTS (SELECT 1 FROM pg_class) -> END
      OTHERWISE -> END 1
"""
RUNS = "SELECT count(*) FROM runs"
SAVING = """
    import os

    def save(context):
        context.step_context["saved"] = True
        context.save()
        with open(os.environ["GATES"] + "/ledger", "a") as ledger:
            print("saved", file=ledger)
"""


def break_transactions(cluster, monkeypatch, *, committed):
    """Once the run has begun, half of all transactions lose their connection just before or after the commit."""
    write, broken, rng = Store.write, [], random.Random(4)
    ((earlier,),) = cluster.sql(RUNS)

    @contextmanager
    def unreliable(store):
        with write(store) as tx:
            will_break = tx.scalar(text(RUNS)) > earlier and rng.random() < 0.5
            yield tx
            if will_break:
                broken.append(tx)
            if will_break and not committed:
                tx.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))
        if will_break:
            raise StoreOutage("the answer to a commit was lost.")

    monkeypatch.setattr(Store, "write", unreliable)
    monkeypatch.setattr(outage, "_PAUSE", outage._PAUSE / 10)
    return broken


@pytest.mark.parametrize("executor", ["local", "celery"])
@pytest.mark.parametrize("committed", [False, True])
def test_a_foreground_run_executes_each_step_once(cluster, monkeypatch, executor, committed):
    cluster.write("saving.py", SAVING)
    cluster.client.one_step({"python": "saving:save"}).rename(cluster.client.root / "chains/inner.yaml")
    cluster.client.chain(CHAIN)
    cluster.ensure_running(schedulers=0, workers=int(executor == "celery"))
    monkeypatch.setenv("CHAINFLOW_EXECUTOR", executor)
    broken = break_transactions(cluster, monkeypatch, committed=committed)
    report = cluster.client.json("run", "c")
    assert len(broken) >= 4
    assert sorted(cluster.gates.read("ledger").split()) == ["long", "parts1", "parts2", "pay", "saved"]
    assert {tuple(states) for states in cluster.attempts(report["run"]).values()} == {("SUCCEEDED",)}


@pytest.mark.slow
def test_a_frozen_drivers_own_steps_die_with_its_lease_and_are_recovered(cluster):
    cluster.client.one_step({"shell": GATE, "restart_on_recovery": True})
    driver = cluster.start("run", "c", CHAINFLOW_EXECUTOR="local")
    pid = cluster.gates.pid_of("s")
    with driver.frozen():
        eventually(lambda: is_gone(pid))
    cluster.open_gates()
    assert driver.process.wait() == 0
    assert step(cluster.client.json("show", "last"), "s")["attempts"] == 2
