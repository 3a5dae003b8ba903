"""What becomes of a step when its driver and its supervisor are killed together."""

import sys

import psutil
import pytest

from tests.project import eventually, is_gone

pytestmark = [
    pytest.mark.cold_steps,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux can do it"),
]

FAMILY = """
    import os, subprocess, time

    def live():
        child = subprocess.Popen(["sleep", "100"])
        daemon = subprocess.Popen(["sleep", "100"], start_new_session=True)
        open(f"{os.environ['CHAINFLOW_PARAM_NAME']}.pids", "w").write(f"{os.getpid()} {child.pid} {daemon.pid}")
        time.sleep(100)
"""
PYTHON, COMMAND = {"python": "family:live"}, {"run": [sys.executable, "-c", "import family; family.live()"]}


class Family:
    """A run whose step has a child, and a daemon that has left its process group."""

    def __init__(self, project, name, chain, *arguments):
        self.driver = project.spawn("run", chain, "-p", f"name={name}", *arguments)
        pids = eventually(lambda: project.read(f"{name}.pids").split())
        self.step, self.child, self.daemon = (psutil.Process(int(pid)) for pid in pids)

    def lose_driver_and_supervisor(self):
        both = [psutil.Process(self.driver.pid), self.step.parent()]
        for process in both:
            process.suspend()
        for process in both:
            process.kill()
        self.driver.wait()


@pytest.fixture
def start(project):
    project.write("family.py", FAMILY)
    for name, step in (("python", PYTHON), ("command", COMMAND)):
        project.one_step(step, "params: {name: {}}").rename(project.root / f"chains/{name}.yaml")
    families = []
    yield lambda *arguments: families.append(Family(project, *arguments)) or families[-1]
    for family in families:
        if family.daemon.is_running():
            family.daemon.kill()


@pytest.mark.slow
def test_steps_die_with_their_children_and_a_scheduler_sweeps_up_after_dead_drivers_of_its_store(
    project, start
):
    ours, foreign = start("ours", "python"), start("foreign", "command", "--db", "other.db")
    living = start("living", "command")
    for family in (ours, foreign):
        family.lose_driver_and_supervisor()
        eventually(lambda f=family: is_gone(f.step.pid) and is_gone(f.child.pid))
        assert not is_gone(family.daemon.pid)
    # Nothing in the store leads to the dead driver any more.
    project.sql("UPDATE runs SET driver_id = NULL, state = 'CHAIN_STALLED' WHERE id = 1")
    project.sql(f"DELETE FROM drivers WHERE pid = {ours.driver.pid}")

    scheduler = project.spawn("scheduler")
    eventually(lambda: is_gone(ours.daemon.pid))
    eventually(lambda: project.sql("SELECT 1 FROM drivers WHERE role = 'scheduler'"))
    scheduler.terminate()
    assert scheduler.communicate()[1].count("left behind when process") == 1
    assert not any(is_gone(process.pid) for process in (foreign.daemon, living.step, living.daemon))
