"""With two schedulers and two workers, a partitioned load ends with exactly the right rows, whatever breaks."""

import time

import pytest

from tests.cluster.deployment import LEASE_SECONDS, query
from tests.project import eventually, is_gone, step

ROWS_IN_A_PART, PLACES = 60, 4
# Two more parts than the workers have places, so that some are always still in the queue.
PARTS = range(PLACES + 2)
QUEUE = "chainflow:default"
CHAIN = """
    steps:
      load:
        partition: {files: "in/*.csv"}
        retries: 5
        retry_delay: 1s
        chunk:
          read: {csv: "{{ partition }}", types: {id: int}}
          process: "gated:halfway"
          write: {table: sales, connection: dwh}
          size: 10
    rules: ['TRUE -> START load', 'load COMPLETED -> END load.ERROR_CODE']
"""
TICK = """
    steps: {s: {shell: 'echo $CHAINFLOW_PLANNED >> "$GATES/ticks"'}}
    rules: ['TRUE -> START s', 's COMPLETED -> END']
    jobs: {ticks: {schedule: FREQ=SECONDLY, max_runs: 3}}
"""
GATED = """
    import os, pathlib, time

    def halfway(row):
        gates = pathlib.Path(os.environ["GATES"])
        if row["id"] % 100 == 35:
            (gates / f"{os.getpid()}.pid").touch()
            while not (gates / "go").exists():
                time.sleep(0.05)
        return row
"""


def ids_of(part):
    return range(part * 100, part * 100 + ROWS_IN_A_PART)


class Load:
    """A run in which every place holds a part that has committed half its rows, and waits for the gate."""

    def __init__(self, cluster):
        self.cluster = cluster
        # With no key, so that a row written twice would show.
        query(cluster.warehouse, "DROP TABLE IF EXISTS sales; CREATE TABLE sales (id integer, note text)")
        self.run = cluster.detach("load")
        eventually(lambda: len(self.step_processes()) == PLACES, 60)
        assert query(cluster.warehouse, "SELECT count(*) FROM sales") == [(PLACES * 30,)]

    def step_processes(self):
        return [int(file.stem) for file in self.cluster.gates.root.glob("*.pid")]

    def cut_off(self):
        return [name for name, states in self.cluster.attempts(self.run).items() if "STOPPED" in states]

    def finish(self):
        """Let the load end, check its rows, and return how many attempts the parts took."""
        self.cluster.open_gates()
        report = self.cluster.ended(self.run)
        assert report["state"] == "SUCCEEDED"
        wanted = [(number, f"row {number}") for part in PARTS for number in ids_of(part)]
        assert query(self.cluster.warehouse, "SELECT * FROM sales ORDER BY id") == wanted
        assert step(report, "load")["counters"]["write"] == len(wanted)
        assert self.cluster.sql("SELECT * FROM placements") == []
        return sum(part["attempts"] for part in step(report, "load")["parts"])


@pytest.fixture
def load(cluster):
    if not cluster.client.read("gated.py"):
        cluster.write("chains/load.yaml", CHAIN)
        cluster.write("gated.py", GATED)
        for part in PARTS:
            cluster.write(f"in/{part}.csv", "id,note\n" + "".join(f"{n},row {n}\n" for n in ids_of(part)))
    cluster.ensure_running(schedulers=2, workers=2)
    return Load(cluster)


def test_a_worker_is_killed(cluster, load):
    cluster.alive("worker")[0].kill()
    eventually(lambda: sum(map(is_gone, load.step_processes())) == 2)
    assert load.finish() == len(PARTS) + 2
    assert len(load.cut_off()) == 2


def test_a_scheduler_is_killed(cluster, load):
    (first := cluster.driver_of(load.run)).kill()
    eventually(lambda: cluster.driver_of(load.run) not in (first, None))
    assert not any(map(is_gone, load.step_processes()))
    assert load.finish() == len(PARTS)


@pytest.mark.slow
def test_a_scheduler_is_frozen_past_its_lease_and_then_woken(cluster, load):
    first = cluster.driver_of(load.run)
    with first.frozen():
        eventually(lambda: cluster.driver_of(load.run) not in (first, None))
    assert load.finish() == len(PARTS)
    assert cluster.sql(f"SELECT count(*) FROM log WHERE run_id = {load.run} AND operation = 'CHAIN_RUN'") == [
        (1,)
    ]


def test_postgres_is_restarted(cluster, load):
    everyone = [*cluster.alive("scheduler"), *cluster.alive("worker")]
    cluster.postgres.crash()
    try:
        eventually(lambda: all("Trying again until it answers" in machine.log for machine in everyone))
    finally:
        assert cluster.postgres.start()
    load.finish()
    assert [machine.process.poll() for machine in everyone] == [None] * 4


@pytest.mark.slow
def test_redis_is_flushed(cluster, load):
    assert cluster.redis.client.llen(QUEUE) >= 2
    cluster.redis.client.flushall()
    assert load.finish() == len(PARTS)


@pytest.mark.slow
def test_redis_is_restarted(cluster, load):
    cluster.redis.crash()
    try:
        cluster.open_gates()
        eventually(lambda: "cannot reach the broker" in cluster.driver_of(load.run).log)
    finally:
        cluster.redis.start()
    assert load.finish() == len(PARTS)


def test_every_waiting_message_is_delivered_twice(cluster, load):
    waiting = cluster.redis.client.lrange(QUEUE, 0, -1)
    assert len(waiting) >= 2
    cluster.redis.client.rpush(QUEUE, *waiting)
    assert load.finish() == len(PARTS)
    eventually(lambda: cluster.redis.client.llen(QUEUE) == 0)


@pytest.mark.parametrize("with_its_steps", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_worker_is_frozen_past_its_lease_and_then_woken(cluster, load, with_its_steps):
    worker, first_processes = cluster.alive("worker")[0], load.step_processes()
    fenced_before = worker.log.count("is no longer this worker's")
    with worker.frozen(with_its_steps=with_its_steps):
        eventually(lambda: len(load.cut_off()) == 2)
        if not with_its_steps:
            eventually(lambda: sum(map(is_gone, first_processes)) == 2)
        cluster.open_gates()
    assert load.finish() == len(PARTS) + 2
    eventually(lambda: worker.log.count("is no longer this worker's") == fenced_before + 2)


@pytest.mark.slow
def test_steps_outlast_the_visibility_timeout(cluster, load):
    # It equals the lease. Redis hands out again only what has not been acknowledged.
    assert cluster.redis.client.hlen("chainflow:unacked") == 0
    time.sleep(LEASE_SECONDS + 1)
    assert load.finish() == len(PARTS)


def test_two_schedulers_run_each_firing_once(cluster):
    cluster.ensure_running(schedulers=2, workers=2)
    cluster.write("chains/tick.yaml", TICK)
    eventually(lambda: cluster.sql("SELECT 1 FROM jobs WHERE name = 'ticks' AND run_count = 3"))
    planned = cluster.gates.read("ticks").split()
    assert len(set(planned)) == len(planned) == 3
