"""One new module and one line of registration make a kind of step that every command knows."""

import json
import os
import shutil
from pathlib import Path

import pytest

import chainflow
from tests.project import states, step

MODULE = '''"""A `touch` step creates a file."""

import sys
from pathlib import Path
from typing import NamedTuple

from chainflow.definitions.fields import Template
from chainflow.kinds.base import StepKind


class Touch(NamedTuple):
    path: str

    def perform(self, context):
        Path(self.path).touch()
        return {"in_host": "chainflow.engine" not in sys.modules}


class TouchKind(StepKind[str]):
    schema = Template
    description = "A file to create."

    def work(self, render):
        return Touch(render(self.value))
'''
LAST_KIND = "from chainflow.kinds.notify import NotifyKind as notify\n"
REGISTRATION = "from chainflow.kinds.touch import TouchKind as touch\n"
HEAD = "params: {name: {default: done}}"


@pytest.fixture(scope="module")
def extended_package(tmp_path_factory):
    """Return a folder that holds a copy of the package with the `touch` kind added."""
    folder = tmp_path_factory.mktemp("extended")
    kinds = shutil.copytree(Path(chainflow.__file__).parent, folder / "chainflow") / "kinds"
    (kinds / "touch.py").write_text(MODULE)
    registry = kinds / "registry.py"
    registry.write_text(registry.read_text().replace(LAST_KIND, LAST_KIND + REGISTRATION))
    return folder


@pytest.fixture
def command(project, extended_package):
    """Return a function that runs a command of the extended package, and returns what it printed."""

    def run(*arguments, code=0):
        process = project.spawn(*arguments, env={**os.environ, "PYTHONPATH": str(extended_package)})
        output, errors = process.communicate()
        assert process.returncode == code, output + errors
        return output or errors

    return run


def test_it_is_validated_and_shown_like_any_other_kind(project, command):
    project.one_step({"touch": "{{ name }}"}, HEAD)
    command("validate", "c")
    assert '["s"]' in command("graph", "c", "--format", "mermaid")
    keys = json.loads(command("schema"))["$defs"]["Step"]["properties"]
    assert keys["touch"]["description"] == "A file to create."


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"touch": "{{ nmae }}"}, "cannot see 'nmae'. Did you mean 'name'?"),
        ({"tuoch": "x"}, "Did you mean 'touch'?"),
        ({"touch": "x", "transaction": False}, "'transaction' is for sql steps, not 'touch'."),
        ({"wait": {"file": "x"}, "stop_grace": "1s"}, "is for run, shell, python, sql, chunk, touch steps"),
    ],
)
def test_its_mistakes_are_reported(project, command, keys, message):
    project.one_step(keys, HEAD)
    assert message in " ".join(command("validate", "c", code=2).split())


def test_it_fails_in_a_process_of_its_own_and_succeeds_when_restarted(project, command):
    project.one_step({"touch": "out/{{ name }}"}, HEAD)
    failed = json.loads(command("run", "c", "--format", "json", code=1))
    assert step(failed, "s")["error"].startswith("FileNotFoundError")

    (project.root / "out").mkdir()
    restarted = json.loads(command("restart", failed["run"], "--format", "json"))
    assert states(restarted) == {"s": "SUCCEEDED"}
    assert (project.root / "out/done").exists()
    assert step(restarted, "s")["output"] == {"in_host": True}


def test_it_can_be_partitioned(project, command):
    project.one_step({"touch": "{{ partition }}", "partition": {"values": ["north", "south"]}})
    command("run", "c")
    assert (project.root / "north").exists()
    assert (project.root / "south").exists()


def test_a_rehearsal_refuses_it_until_it_is_declared_safe_and_then_runs_it_on_the_copy(project, command):
    project.one_step({"touch": "done"})
    assert "s runs unknown code, which could do anything." in command("rehearse", "c", code=4)

    project.one_step({"touch": "done", "rehearse": "safe"})
    assert states(json.loads(command("rehearse", "c", "--format", "json"))) == {"s": "SUCCEEDED"}
    assert not (project.root / "done").exists()
