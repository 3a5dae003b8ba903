import psutil
import pytest

from chainflow.executors import supervisor_pool
from tests.project import GATE, eventually, is_gone

WORK = """
    import os
    with open("imports", "a") as imports:
        print(os.getpid(), file=imports)

    def pid():
        return os.getpid()
"""


@pytest.fixture(autouse=True)
def work(project):
    project.write("work.py", WORK)


def host_for(owner, run):
    return owner.outcome(owner.start(python="work:pid", run=run)).output


def test_runs_that_take_turns_import_their_module_once_each_even_with_commands_between(project):
    kinds = ["{python: 'work:pid'}", "{python: 'work:pid'}", "{run: 'true'}"]
    steps = "".join(f"  s{n}: {kinds[n % 3]}\n" for n in range(12))
    rules = "".join(f"  s{n} SUCCEEDED -> START s{n + 1}\n" for n in range(11))
    project.chain(
        f"params: {{n: {{}}}}\nsteps:\n{steps}rules: |\n  TRUE -> START s0\n{rules}  s11 SUCCEEDED -> END\n  OTHERWISE -> END 1",
        "line",
    )
    project.chain(f"""
        steps: {{{", ".join(f"r{n}: {{chain: line, params: {{n: '{n}'}}}}" for n in range(4))}}}
        rules: ['TRUE -> START r0, r1, r2, r3', 'ALL(r*) SUCCEEDED -> END', 'OTHERWISE -> END 1']
    """)
    project.cli("run", "c", "--max-parallel", 2)
    assert len(project.read("imports").split()) == 4


def test_past_the_limit_most_runs_still_keep_their_hosts(owner, monkeypatch):
    monkeypatch.setattr(owner.pool, "_most_supervisors", 3)
    monkeypatch.setattr(supervisor_pool, "_ABANDONED_SECONDS", 3600)
    first, second = ([host_for(owner, run) for run in range(5)] for _ in range(2))
    assert first[0] == second[0]
    assert sum(not is_gone(pid) for pid in {*first, *second}) == 3


def test_the_host_of_an_ended_run_exits_and_its_supervisor_serves_the_next(owner):
    host = host_for(owner, 1)
    supervisor = psutil.Process(host).ppid()
    owner.pool.retire_hosts(1)
    eventually(lambda: is_gone(host))
    assert psutil.Process(host_for(owner, 2)).ppid() == supervisor


def test_idle_supervisors_exit_with_their_hosts(owner, monkeypatch):
    monkeypatch.setattr(supervisor_pool, "CHECK_SECONDS", 0.05)
    host = host_for(owner, 1)
    supervisor = psutil.Process(host).ppid()
    monkeypatch.setattr(supervisor_pool, "IDLE_SECONDS", 0)
    owner.listen_until(lambda: is_gone(host) and is_gone(supervisor))


def test_a_step_that_is_started_again_first_loses_its_old_process(project, owner):
    owner.start(shell=GATE)
    pid = project.pid_of("s")
    key = owner.start(shell="exit 3")
    assert is_gone(pid)
    assert owner.outcome(key).status.error_code == 3
    assert len(owner.messages(key)) == 1
