import tracemalloc

import pytest

from chainflow.executors.logfile import LOG_LIMIT
from tests.faults.crashes import processes_in
from tests.project import step

pytestmark = pytest.mark.cold_steps

UNRULY = """
    import os, signal, sys, time

    def vanish():
        os._exit(0)

    def crash():
        os.kill(os.getpid(), signal.SIGKILL)

    def fork_and_return_twice():
        if os.fork():
            os.wait()
            return "parent"
        return "child"

    def deafen():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.fork()
        time.sleep(300)

    def vandalise():
        os.chdir("/")
        os.environ["LEFT_BEHIND"] = "yes"
        sys.stdout.close()

    def look_around():
        print("still heard")
        return [os.path.isdir("chains"), os.environ.get("LEFT_BEHIND")]
"""


def test_unruly_steps_harm_neither_those_beside_them_nor_those_after(project):
    project.write("unruly.py", UNRULY)
    project.chain("""
        steps:
          bad_exit: {python: "unruly:vanish"}
          bad_crash: {python: "unruly:crash"}
          bad_fork: {python: "unruly:fork_and_return_twice"}
          bad_ears: {python: "unruly:deafen", timeout: 1s, stop_grace: 50ms}
          bad_flood: {shell: "yes & yes >&2", timeout: 300ms}
          bad_group: {shell: "kill -9 0"}
          beside: {shell: "until [ -e go ]; do sleep 0.02; done; echo unharmed"}
          vandal: {python: "unruly:vandalise"}
          after: {python: "unruly:look_around"}
          release: {shell: touch go}
        rules: |
          TRUE -> START bad_exit, bad_crash, bad_fork, bad_ears, bad_flood, bad_group, beside
          ALL(bad_*) COMPLETED -> START vandal
          vandal COMPLETED -> START after
          after COMPLETED -> START release
          ALL(beside, release) COMPLETED -> END
    """)
    report = project.json("run", "c")
    codes = {each["step"]: each["error_code"] for each in report["steps"] if each["error_code"]}
    assert codes == {"bad_exit": 1, "bad_crash": 137, "bad_ears": 124, "bad_flood": 124, "bad_group": 137}
    assert step(report, "bad_fork")["output"] == "parent"
    assert step(report, "after")["output"] == [True, None]
    assert project.cli("logs", 1, "after").stdout == "still heard\n"
    assert project.cli("logs", 1, "beside").stdout == "unharmed\n"
    assert not processes_in(project.root)


def test_a_flood_is_capped_and_its_end_is_tailed_without_loading_the_log(project):
    project.one_step(
        {"shell": f"yes 'a line of a flood' | head -c {2 * LOG_LIMIT}; echo; echo the last word"}
    )
    (log,) = step(project.json("run", "c"), "s")["logs"]
    assert LOG_LIMIT < (project.folder.logs / log).stat().st_size < LOG_LIMIT * 1.01
    project.cli("logs", 1, "s", "--tail", 0)  # So that its imports are not counted.
    tracemalloc.start()
    try:
        assert project.cli("logs", 1, "s", "--tail", 1).stdout == "the last word\n"
        assert tracemalloc.get_traced_memory()[1] < LOG_LIMIT / 20
    finally:
        tracemalloc.stop()
        (project.folder.logs / log).unlink()
