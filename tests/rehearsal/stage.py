"""A workspace with real data in it, and ways to see that a rehearsal has left it alone."""

import json
import os
import tempfile

import pytest


@pytest.fixture
def copies(tmp_path, monkeypatch):
    """The folder in which rehearsals make their copies."""
    folder = tmp_path / "copies"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return folder


@pytest.fixture
def stage(project, copies):
    project.write("chainflow.yaml", "connections: {dwh: 'sqlite:///data/dwh.db'}")
    (project.root / "data").mkdir()
    project.sql("CREATE TABLE sales (id INTEGER PRIMARY KEY, cents INTEGER)", "data/dwh.db")
    project.sql("INSERT INTO sales VALUES (1, 100), (2, 200), (3, 300)", "data/dwh.db")
    return project


def in_line(project, steps, name="c", **head):
    """A chain whose steps run one after another."""
    conditions = ["TRUE", *(f"{step} SUCCEEDED" for step in steps)]
    actions = [*(f"START {step}" for step in steps), "END"]
    rules = [*(f"{c} -> {a}" for c, a in zip(conditions, actions, strict=True)), "OTHERWISE -> END 1"]
    project.chain(json.dumps({"steps": steps, "rules": rules, **head}, indent=1, ensure_ascii=False), name)


def sql(statement, **keys):
    return {"sql": statement, "connection": "dwh", **keys}


def safe(script, **keys):
    return {"shell": script, "rehearse": "safe", **keys}


def contents(root):
    """Every name under the folder, and every byte."""
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def with_slow_restore(stage):
    """An environment in which pg_restore reads nothing, so that a dump of some size keeps its locks."""
    stage.write("bin/pg_restore", f"#!/bin/sh\necho yes > '{stage.root}/restoring'\nexec sleep 60").chmod(
        0o755
    )
    return os.environ | {"PATH": f"{stage.root / 'bin'}{os.pathsep}{os.environ['PATH']}"}
