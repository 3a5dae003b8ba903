"""`validate` notes what steps name and is not there."""

import pytest

from chainflow.api.chains.missing_code import missing_code
from chainflow.workspace.files import Workspace


@pytest.mark.parametrize(
    ("keys", "note"),
    [
        ({"python": "pack.inner:f"}, None),
        ({"python": "beside:f"}, None),
        ({"python": "plain.deeper.mod:f"}, None),
        ({"python": "xml.dom.pulldom:parse"}, None),
        ({"python": "pack.gone:f"}, "the module pack.gone"),
        ({"python": "gone:f"}, "the module gone"),
        ({"run": "true", "partition": {"function": "gone:f"}}, "the module gone"),
        ({"run": "./go.sh", "cwd": "job"}, None),
        ({"run": "./go.sh"}, "runs ./go.sh"),
        ({"run": "./go.sh", "cwd": "{{ run.job }}"}, None),
        ({"run": "./{{ run.job }}"}, None),
        ({"run": "./go.sh", "cwd": "gone"}, "works in gone"),
        ({"run": "dbt", "venv": "gone"}, "environment gone"),
        ({"run": "./go.sh", "skip": True}, None),
    ],
)
def test_only_what_is_missing_is_noted(project, keys, note):
    for file in ("pack/__init__.py", "pack/inner.py", "chains/beside.py", "plain/deeper/mod.py", "job/go.sh"):
        project.write(file, "raise SystemExit('imported')")
    workspace = Workspace(project.folder)
    notes = [each.message for each in missing_code(workspace, workspace.chain(project.one_step(keys)))]
    assert [note in each for each in notes] == [True] if note else not notes


def test_a_note_fails_nothing_and_allows_for_workers(project):
    project.write("chainflow.yaml", "broker: redis://127.0.0.1:1/0")
    project.one_step({"python": "gone:f"})
    assert "silence: [not-found]" in " ".join(project.cli("validate", "--strict").output.split())
    for keys, head in (({"queue": "gpu"}, ""), ({}, "silence: [not-found]")):
        project.one_step({"python": "gone:f"} | keys, head)
        assert "not there" not in project.cli("validate").output
