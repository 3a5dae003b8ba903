"""`cwd`, `venv` and `args`."""

import pytest

from tests.project import step

FUNCTIONS = """
import os

def show(context, **args):
    return {"step": context.step, "cwd": os.path.basename(os.getcwd()), "args": repr(args)}

def plain(a=1, b=2):
    return [a, b]
"""


def test_a_command_works_in_its_folder_and_the_next_in_the_workspace(project):
    project.write("a b/where.sh", '#!/bin/sh\npwd > seen; echo x=1 >> "$CHAINFLOW_OUTPUT"').chmod(0o755)
    project.write("env/bin/tool", "#!/bin/sh\necho $VIRTUAL_ENV > venv").chmod(0o755)
    project.chain("""
        params: {folder: {default: a b}}
        steps:
          a: {run: ./where.sh, cwd: "{{ folder }}"}
          b: {run: tool, venv: env}
          c: {shell: tool, venv: env, cwd: a b}
        rules: ['TRUE -> START a', 'a SUCCEEDED -> START b', 'b SUCCEEDED -> START c', 'c SUCCEEDED -> END',
                'OTHERWISE -> END 1']
    """)
    assert step(project.json("run", "c"), "a")["output"] == {"x": "1"}
    assert project.read("a b/seen") == f"{project.root}/a b\n"
    assert project.read("venv") == project.read("a b/venv") == f"{project.root}/env\n"


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"run": "true", "cwd": "gone"}, "cannot work in 'gone': No such file"),
        ({"shell": "true", "cwd": "{{ '' }}"}, "cannot work in ''"),
        ({"python": "os:getcwd", "cwd": "gone"}, "cannot work in 'gone'"),
        ({"run": "true", "venv": "gone"}, "there is no virtual environment 'gone'"),
        ({"run": "./x", "cwd": "chains"}, "Paths start from 'chains'"),
        (
            {"python": "f:plain", "args": {"c": 1}},
            "'args' do not fit f:plain(a, b): got an unexpected keyword",
        ),
        ({"python": "f:plain", "args": {"a": "{{ [run.nothing] }}"}}, "there is no 'nothing'"),
    ],
)
def test_a_step_that_cannot_begin_says_why(project, keys, error):
    project.write("f.py", FUNCTIONS)
    project.one_step(keys)
    assert error in step(project.json("run", "c", code=1), "s")["error"]


def test_args_keep_their_types(project):
    project.write("f.py", FUNCTIONS)
    project.write("chainflow.yaml", "programs: {p: {python: 'f:plain', args: {b: 5}}}")
    project.chain("""
        params: {day: {type: date, default: 2026-01-31}}
        steps:
          a: {program: p}
          b:
            python: f:show
            cwd: chains
            args: {n: 3, q: "3", z: 007, on: true, no: no, day: "{{ day }}", t: "d{{ day }}",
                   deep: [{x: 0.5}, null, "{{ steps.a.output }}"]}
        rules: ['TRUE -> START a', 'a COMPLETED -> START b', 'b COMPLETED -> END b.ERROR_CODE']
    """)
    args = (
        "{'n': 3, 'q': '3', 'z': '007', 'on': True, 'no': 'no', 'day': datetime.date(2026, 1, 31),"
        " 't': 'd2026-01-31', 'deep': [{'x': 0.5}, None, [1, 5]]}"
    )
    assert step(project.json("run", "c"), "b")["output"] == {"step": "b", "cwd": "chains", "args": args}
    assert "n: 3" in project.cli("render", "c").output


def test_a_rehearsal_works_in_a_copy_of_the_folder(project):
    project.write("job/go.sh", "#!/bin/sh\ntool > made").chmod(0o755)
    project.write("env/bin/tool", "#!/bin/sh\necho 1").chmod(0o755)
    project.one_step({"run": "./go.sh", "cwd": "job", "venv": "env", "rehearse": "safe"})
    project.cli("rehearse", "c")
    assert not (project.root / "job/made").exists()


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"run": "x", "args": {"a": "b"}}, "write the arguments after the program"),
        ({"python": "a:b", "venv": "v"}, "runs in chainflow's own Python"),
        ({"python": "a:b", "args": {"a": ["{{ dya }}"]}}, "cannot see 'dya'"),
        ({"wait": {"file": "f", "cwd": "x"}}, "unknown key 'cwd'"),
    ],
)
def test_a_key_in_the_wrong_place_is_refused(project, keys, error):
    project.one_step(keys)
    assert error in " ".join(project.cli("validate", code=2).output.split())
