import os
import sqlite3
import time
from contextlib import closing

import pytest


@pytest.mark.parametrize(
    ("upsert", "overrides", "is_warned"),
    [("", ["--from", "load"], True), ("", [], False), (", upsert_on: [id]", ["--from", "load"], False)],
)
def test_a_restart_warns_if_it_would_insert_rows_again(project, upsert, overrides, is_warned):
    project.write("chainflow.yaml", "connections: {dwh: 'sqlite:///dwh.db'}")
    project.write("in.csv", "id\n1\n2\n")
    with closing(sqlite3.connect(project.root / "dwh.db")) as dwh:
        dwh.execute("CREATE TABLE t (id INTEGER PRIMARY KEY)")
    project.chain(f"""
        steps:
          load: {{chunk: {{read: {{csv: in.csv}}, write: {{table: t, connection: dwh{upsert}}}}}}}
          post: {{run: 'false'}}
        rules: ['TRUE -> START load', 'load SUCCEEDED -> START post', 'post SUCCEEDED -> END', 'OTHERWISE -> END 1']
    """)
    project.cli("run", "c", code=1)

    warning = "its 2 rows from before will be in t twice"
    assert (warning in project.cli("restart", 1, "--plan", *overrides).stderr) == is_warned
    assert (warning in project.cli("restart", 1, *overrides, code=1).stderr) == is_warned


def test_a_restart_names_the_files_that_it_leaves_out(project):
    part = {"shell": 'test -s "$CHAINFLOW_PARTITION"', "partition": {"files": "{{ day }}/*"}}
    project.one_step(part, "params: {day: {type: str, default: mon}}")
    _, changed, mended = (
        project.write(f"mon/{name}", text) for name, text in zip("abc", ("1", "1", ""), strict=True)
    )
    project.cli("run", "c", code=1)
    mended.write_text("1")
    assert "leaves out" not in project.cli("restart", 1, "--plan").stderr

    project.write("mon/d", "1")
    os.utime(changed, (time.time() + 60,) * 2)

    assert "come or changed since: mon/b, mon/d." in project.cli("restart", 1).stderr
