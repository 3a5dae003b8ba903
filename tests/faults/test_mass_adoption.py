import signal
from collections import Counter

import pytest

from tests.project import GATE, eventually, is_gone

RUNS = 50
ORDER = """
    params: {n: {type: int}}
    steps: {paid: {wait: {event: paid, key: '{{ n }}'}}}
    rules: [TRUE -> START paid, paid COMPLETED -> END paid.ERROR_CODE]
    jobs: {orders: {trigger: {event: order}, overlap: allow, params: {n: '{{ trigger.key }}'}}}
"""
RECOVERED = "SELECT at FROM log WHERE operation = 'RECOVER'"


@pytest.mark.slow
def test_the_survivor_adopts_waiting_runs_in_small_batches_and_keeps_renewing_its_lease(project, daemons_on):
    project.write("chainflow.yaml", "lease: 6s")
    project.chain(ORDER, "order")
    project.one_step({"shell": GATE, "once": True})
    daemons = daemons_on("postgresql")
    victim = daemons.scheduler()
    daemons.send("order", *range(RUNS))
    eventually(lambda: daemons.states("order") == ["RUNNING"] * RUNS)
    # Each run takes as long to read as one of a thousand steps does.
    survivor = daemons.scheduler(LOAD_SECONDS="0.03")
    lease = f"SELECT lease_ends_at FROM drivers WHERE pid = {survivor.pid}"
    # Frozen while it cannot be holding the lock, so that the next run goes to the survivor.
    with daemons.store.write():
        victim.send_signal(signal.SIGSTOP)
    project.cli("run", "c", "--detach")
    step = project.pid_of("s")
    victim.kill()

    leases = set()
    while (adopted := len(eventually(lambda: daemons.column(RECOVERED)))) < RUNS:
        leases.update(daemons.column(lease))
        eventually(lambda before=adopted: len(daemons.column(RECOVERED)) > before)
    assert len(leases) > 1
    assert max(Counter(daemons.column(RECOVERED)).values()) <= 5
    assert not is_gone(step)
    project.write("go", "")
    daemons.send("paid", *range(RUNS))
    eventually(lambda: daemons.column("SELECT DISTINCT state FROM runs") == ["SUCCEEDED"])
    assert daemons.column("SELECT DISTINCT number FROM attempts") == [1]
