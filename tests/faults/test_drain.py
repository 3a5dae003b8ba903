import signal
import sys
from contextlib import closing

import pytest

from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from chainflow.store.database import Store
from tests.project import GATE, eventually
from tests.web.site import Site

# A step's parent is its supervisor, whose parent is the driver.
NOTE = 'echo "$CHAINFLOW_STEP$CHAINFLOW_PARTITION" $(cut -d" " -f4 /proc/$PPID/stat) >> ledger'
LINE = """
    steps: {{{0}1: {{shell: '{note}; {gate}'}}, {0}2: {{shell: '{note}'}}, {0}3: {{shell: '{note}'}}}}
    rules: |
      TRUE -> START {0}1
      {0}1 SUCCEEDED -> START {0}2
      {0}2 SUCCEEDED -> START {0}3
      {0}3 SUCCEEDED -> END
      OTHERWISE -> END 1
"""


def one_step(name, step):
    return (
        f"steps: {{{name}: {step}}}\nrules: [TRUE -> START {name}, {name} COMPLETED -> END {name}.ERROR_CODE]"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="its steps read /proc")
@pytest.mark.slow
def test_a_draining_scheduler_starts_nothing_more_says_so_and_another_carries_on(project, daemons_on):
    project.chain(LINE.format("line", note=NOTE, gate=GATE), "line")
    project.chain(LINE.format("inner", note=NOTE, gate=GATE), "inner")
    project.chain(one_step("nest", "{chain: inner}"), "outer")
    project.chain(
        one_step("part", f"{{shell: '{NOTE}; {GATE}', partition: {{values: [1, 2], max_parallel: 1}}}}"),
        "parts",
    )
    project.chain(one_step("idle", "{wait: {event: go}}"), "waits")
    for chain in ("detached", "clicked"):
        project.chain(one_step(chain, f"{{shell: '{NOTE}'}}"), chain)
    daemons = daemons_on("sqlite")
    for chain in ("line", "outer", "parts", "waits"):
        project.cli("run", chain, "--detach")
    old = daemons.scheduler()
    eventually(lambda: len(project.read("ledger").splitlines()) == 3)
    old.terminate()
    eventually(lambda: daemons.states("waits") == ["QUEUED"])

    status = project.cli("status").stdout
    assert f"A scheduler is stopping, and only lets its steps finish: process {old.pid}" in status
    assert "No other scheduler is running" in status
    assert "no scheduler is running, so run 6 waits" in project.cli("run", "detached", "--detach").stderr
    assert "a process of its own" in Site(project).call("/chains/clicked/run", {}, status=201)["message"]
    eventually(lambda: daemons.states("clicked") == ["SUCCEEDED"])

    new = daemons.scheduler()
    eventually(lambda: daemons.states("detached") == ["SUCCEEDED"])
    project.write("go", "")
    assert old.wait(30) == 0
    daemons.send("go")
    eventually(lambda: daemons.column("SELECT DISTINCT state FROM runs") == ["SUCCEEDED"])
    ledger = [line.split() for line in project.read("ledger").splitlines()]
    by = {each: sorted(step for step, pid in ledger if int(pid) == each.pid) for each in (old, new)}
    assert by[old] == ["inner1", "line1", "part1"]
    assert by[new] == ["detached", "inner2", "inner3", "line2", "line3", "part2"]


def test_a_second_signal_stops_no_run_that_only_waits_its_turn_to_be_handed_back(project, monkeypatch):
    project.one_step({"wait": {"event": "go"}}, "params: {n: {type: int}}")
    for n in range(3):
        project.cli("run", "c", "-p", f"n={n}", "--detach")
    with (
        Store.open(project.folder.store) as store,
        closing(Scheduler(store, project.folder, 1, utc_now())) as it,
    ):
        eventually(
            lambda: it.tick(utc_now()) or project.sql("SELECT DISTINCT state FROM runs") == [("RUNNING",)]
        )
        monkeypatch.setattr("chainflow.scheduler.owned_runs._MOST_IN_A_BATCH", 1)
        it.on_signal([signal.SIGINT] * 2)
        eventually(lambda: it.advance() or not it.has_work)
    assert project.sql("SELECT DISTINCT state, driver_id FROM runs") == [("QUEUED", None)]
