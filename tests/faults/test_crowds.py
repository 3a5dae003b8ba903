import json
from itertools import accumulate

import pytest

from tests.faults.crowd import run_together, start_together
from tests.project import GATE, eventually, is_gone

DAY = "params: {day: {default: one}}"


@pytest.mark.slow
def test_twenty_simultaneous_starts_of_one_instance_run_it_once(project):
    project.one_step({"shell": f"echo ran >> ledger; {GATE}"}, DAY)
    project.cli("status")  # Makes the store and the verdict, over which the next test has them race.
    with start_together(project, [["run", "c"]] * 20) as crowd:
        try:
            refused = [json.loads(crowd.stdout.readline()) for _ in range(19)]
        finally:
            project.write("go", "")
        assert json.loads(crowd.stdout.readline())[0] == 0
    assert {(code, "is already running, as run 1" in said) for code, said in refused} == {(4, True)}
    assert project.read("ledger") == "ran\n"
    assert project.sql("SELECT count(*) FROM runs") == [(1,)]


@pytest.mark.slow
def test_twenty_simultaneous_runs_on_a_new_store_all_succeed_and_share_a_pool(project):
    project.write("chainflow.yaml", "pools: {narrow: 3}")
    work = 'echo "1 $CHAINFLOW_PARAM_DAY" >> ledger; sleep 0.2; echo "-1 $CHAINFLOW_PARAM_DAY" >> ledger'
    project.one_step({"shell": work, "pool": "narrow"}, DAY)
    ended = run_together(project, [["run", "c", "-p", f"day={day}"] for day in range(20)])
    assert [code for code, _ in ended] == [0] * 20, ended
    assert not [said for _, said in ended if "locked" in said]
    changes, days = zip(
        *(map(int, line.split()) for line in project.read("ledger").splitlines()), strict=True
    )
    assert sorted(days) == sorted([*range(20)] * 2)
    assert max(accumulate(changes)) <= 3


@pytest.mark.slow
def test_a_killed_driver_gives_up_its_place_in_a_pool(project):
    project.write("chainflow.yaml", "pools: {narrow: 1}")
    work = f'echo "$CHAINFLOW_PARAM_DAY" >> ledger; [ "$CHAINFLOW_PARAM_DAY" = two ] || {{ {GATE}; }}'
    project.one_step({"shell": work, "pool": "narrow"}, DAY)
    holder = project.spawn("run", "c")
    pid = project.pid_of("s")
    waiter = project.spawn("run", "c", "-p", "day=two")
    eventually(lambda: project.sql("SELECT state FROM run_steps WHERE run_id = 2") == [("SCHEDULED",)])
    assert project.read("ledger") == "one\n"
    holder.kill()
    assert waiter.wait(30) == 0
    assert project.read("ledger") == "one\ntwo\n"
    assert is_gone(pid)
