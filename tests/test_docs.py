"""The manual's commands run, its chains are valid, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from chainflow.definitions.chain import ChainFile
from chainflow.definitions.document import Document
from chainflow.definitions.jobs import Job
from chainflow.definitions.loader import read_pinned_chain
from chainflow.definitions.settings import SettingsFile
from chainflow.definitions.steps import Step

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    found = re.findall(
        r"^ *```(\w*)\n(.*?)^ *```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )
    return [(language, dedent(text)) for language, text in found]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_commands_run_as_written(project, page):
    """A YAML block that begins with a path is that file. Installing is left to `.ci/run`."""
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    ran = 0
    for language, text in blocks(ROOT / page):
        if language == "yaml":
            project.write(text.split("\n")[0].removeprefix("# "), text)
        for line in text.splitlines() if language == "sh" else ():
            if not line.startswith(("uv ", "python3 ")):
                done = subprocess.run(line, shell=True, env=env, capture_output=True, text=True)
                wanted = re.search(r"# exits (\d)", line)
                assert done.returncode == (int(wanted[1]) if wanted else 0), (line, done.stdout, done.stderr)
                ran += 1
    assert ran >= 5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_definition_shown_is_valid(page):
    """Most are fragments, so each key is checked as what it can be, and names are taken on trust."""
    for language, text in blocks(page):
        data = Document(text, page.name).data if language == "yaml" else None
        if not isinstance(data, dict) or "repos" in data:
            continue
        if "steps" in data and "rules" in data:
            read_pinned_chain(text, "shown.yaml", {})
            continue
        for key, value in data.items():
            if key in SettingsFile.model_fields:
                SettingsFile.model_validate({key: value})
            elif key in ChainFile.model_fields:
                ChainFile.model_validate({"steps": {"s": {"run": "true"}}, "rules": "", key: value})
            elif key in Job.model_fields:
                Job.model_validate({"schedule": "@daily", key: value})
            else:
                Step.model_validate(value)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings}, (
                path,
                anchor,
            )
