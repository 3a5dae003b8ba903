import pytest

from tests.cluster.deployment import GATE
from tests.project import eventually, states

CHAIN = f"""
    steps:
      first: {{shell: '{GATE}', once: true}}
      second: {{run: 'true'}}
      unserved: {{run: 'true', queue: nobody, once: true}}
    rules: |
      TRUE -> START first, unserved
      first SUCCEEDED -> START second
      OTHERWISE -> END 1
"""


@pytest.mark.slow
def test_a_drain_waits_for_what_a_worker_has_begun_and_takes_back_what_is_only_queued(cluster):
    cluster.client.chain(CHAIN)
    cluster.ensure_running(schedulers=1, workers=1)
    (scheduler,), run = cluster.alive("scheduler"), cluster.detach("c")
    cluster.gates.pid_of("first")
    scheduler.process.terminate()
    eventually(lambda: "waiting for 1 run" in scheduler.log)
    cluster.open_gates()
    assert scheduler.process.wait(30) == 0
    report = cluster.client.json("show", run)
    assert report["state"] == "QUEUED"
    assert states(report) == {"first": "SUCCEEDED", "second": "SCHEDULED", "unserved": "SCHEDULED"}
    assert cluster.attempts(run) == {"first": ["SUCCEEDED"]}
    cluster.client.cli("stop", run)
