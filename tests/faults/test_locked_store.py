import signal
import time

import pytest

from tests.project import GATE, eventually, is_gone

NOTE = "echo $CHAINFLOW_STEP >> ledger"
OFTEN = """
    steps: {s: {run: 'true', skip: true}}
    rules: [TRUE -> START s, s COMPLETED -> END]
    jobs: {often: {schedule: FREQ=SECONDLY}}
"""
CHAIN = f"""
    steps:
      short: {{shell: '{NOTE}; {GATE}', once: true}}
      long: {{shell: '{NOTE}; echo $$ > long.pid; until [ -e next ]; do sleep 0.02; done', once: true}}
      next: {{shell: '{NOTE}; touch next'}}
    rules: |
      TRUE -> START short, long
      short SUCCEEDED -> START next
      ALL(long, next) SUCCEEDED -> END
      OTHERWISE -> END 1
"""


@pytest.mark.parametrize("command", ["scheduler", "run c"])
def test_steps_go_on_while_another_program_holds_the_lock_and_none_runs_again(project, daemons_on, command):
    project.chain(CHAIN)
    project.chain(OFTEN, "tick")
    daemons = daemons_on("sqlite")
    if command == "scheduler":
        project.cli("run", "c", "--detach")
    driver = daemons.start(*command.split(), BUSY_SECONDS="0.2")
    short, long = project.pid_of("short"), project.pid_of("long")
    with daemons.store.write():
        project.write("go", "")
        eventually(lambda: is_gone(short) and "Another program has held it" in daemons.said(driver))
        assert not is_gone(long)
        assert "next" not in project.read("ledger")
        fired = len(daemons.states("tick"))
    eventually(lambda: daemons.states("c") == ["SUCCEEDED"])
    assert sorted(project.read("ledger").split()) == ["long", "next", "short"]
    if command == "scheduler":
        eventually(lambda: len(daemons.states("tick")) > fired)
        driver.terminate()
    assert driver.wait(30) == 0
    assert "the store answers again" in daemons.said(driver)
    assert "Traceback" not in daemons.said(driver)


def test_a_second_ctrl_c_ends_the_wait_for_the_lock(project, daemons_on):
    project.chain(CHAIN)
    daemons = daemons_on("sqlite")
    driver = daemons.start("run", "c")
    project.pid_of("short")
    long = project.pid_of("long")
    with daemons.store.write():
        driver.send_signal(signal.SIGTERM)
        time.sleep(0.1)  # So that the next one finds it waiting for the lock.
        driver.send_signal(signal.SIGINT)
        driver.wait(30)
    assert "gave up waiting for the store" in daemons.said(driver)
    assert is_gone(long)
    assert project.json("show", 1)["state"] == "DEAD"
