"""The process of a chain's first chunk step imports while the command does, and goes if no step wants it."""

import subprocess
import sys

import psutil
import pytest

from chainflow.api.context import Context
from chainflow.api.runs.head_start import head_start_for
from chainflow.executors import head_start, processes
from chainflow.workspace.folder import Folder
from tests.project import eventually, is_gone

pytestmark = pytest.mark.cold_steps
CHUNK = {"chunk": {"read": {"csv": "in.csv"}, "process": "own:note", "write": {"csv": "out.csv"}}}
NOTE = """
    import os
    open("imported", "w").close()

    def note(row):
        return {"supervisor": os.getppid()}
"""


@pytest.fixture
def supervisors(project, monkeypatch):
    """Return the list of the supervisors that are started ahead of their drivers."""
    project.write("in.csv", "id,name\n1,a\n")
    project.write("own.py", NOTE)
    started, spawn = [], head_start.spawn_supervisor

    def noting(*arguments):
        supervisor = spawn(*arguments)
        started.append(supervisor.process.pid)
        return supervisor

    monkeypatch.setattr(head_start, "spawn_supervisor", noting)
    return started


def test_the_step_gets_the_process_and_a_refused_run_leaves_none(project, supervisors):
    project.one_step(CHUNK, "params: {day: {}}")
    project.cli("run", "c", "-p", "day=1")
    assert project.read("out.csv").split() == ["supervisor", str(supervisors[0])]
    (project.root / "imported").unlink()
    project.cli("run", "c", "-p", "day=1", code=4)
    assert len(supervisors) == 2
    assert all(map(is_gone, supervisors))
    assert not (project.root / "imported").exists()


def test_a_host_that_nobody_takes_goes_with_its_supervisor(project, supervisors):
    project.one_step(CHUNK)
    with head_start_for(Context(Folder.at(project.root)), "c") as early:
        (host,) = eventually(psutil.Process(supervisors[0]).children)
        assert processes.mark_of(host.pid).startswith(early.driver_id)
    assert is_gone(host.pid)
    assert is_gone(supervisors[0])


def test_a_supervisor_that_no_first_step_has_taken_goes_before_the_run_waits(project, supervisors):
    project.write("look.py", LOOK)
    project.chain(f"""
        steps: {{load: {CHUNK}, look: {{python: 'look:until_alone'}}}}
        rules: ['TRUE -> START load', 'load SUCCEEDED -> START look', 'look SUCCEEDED -> END', 'OTHERWISE -> END 1']
    """)
    project.cli("run", "c", "--start-at", "look")
    assert len(supervisors) == 1


LOOK = """
    import sys, psutil
    from chainflow.executors.processes import mark_of, wait_until

    def until_alone():
        assert "chainflow.steps.chunk.runner" not in sys.modules
        driver = psutil.Process().parent().parent()
        is_alone = lambda: not any(mark_of(each.pid).endswith("/0/") for each in driver.children(recursive=True))
        wait_until(is_alone, 20)
        assert is_alone()
"""


@pytest.mark.parametrize("rules", ["TRUE -> START other", "TRUE -> AFTER 01:00:00 START load"])
def test_a_chunk_step_that_comes_later_gets_none(project, supervisors, rules):
    project.chain(f"""
        steps: {{load: {CHUNK}, other: {{run: 'true'}}}}
        rules: ['{rules}', 'other SUCCEEDED -> START load', 'load FAILED -> START other', 'OTHERWISE -> END 1']
    """)
    context = Context(Folder.at(project.root))
    context.workspace.chain_named("c")
    with head_start_for(context, "c") as early:
        assert early is None


def test_it_begins_before_the_slow_imports(project):
    project.one_step(CHUNK)
    code = """if True:
        import sys
        from chainflow.api.runs.head_start import Context, head_start_for
        from chainflow.workspace.folder import Folder
        with head_start_for(Context(Folder.at()), "c") as early:
            assert early and "sqlalchemy" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], cwd=project.root, check=True)
