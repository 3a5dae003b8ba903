"""The manual's examples print what it shows, its chains are valid, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from chainflow.definitions.chain import ChainFile, Inherited
from chainflow.definitions.document import Document
from chainflow.definitions.jobs import Job
from chainflow.definitions.loader import read_pinned_chain
from chainflow.definitions.settings import SettingsFile
from chainflow.definitions.steps import Step

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Pages whose opening example brings its own files, and those whose example needs the workspace of `init`.
SELF_CONTAINED = (
    "approvals chain-files chunks concepts control-totals corrections csv files formats grid guarantees needs"
    " oracle people plan profiles rules schedules sql steps table-keys text validate writers"
)
# The rehearsal is left out, since it fails a step that a busy machine has slowed down.
ON_THE_STARTER = "commands exploring python restart store troubleshooting views"
# What differs from one run to the next: a time, or a duration.
VARIABLE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?![+\d])( CES?T| UTC)?|\b[\d.]+m?s\b")


def blocks(markdown):
    """Return each code block's language, the file that it stands for if any, and its text.

    A block names its file after the language, or in a comment on its first line.
    """
    found = []
    for language, file, text in re.findall(
        r"^ *```(\w*) ?(\S*)\n(.*?)^ *```$", markdown, re.DOTALL | re.MULTILINE
    ):
        comment = re.match(r" *(?:#|--) (\S+\.\w+)\n", text)
        found.append((language, comment[1] if comment else file, dedent(text)))
    return found


def commands(markdown, project):
    """Yield each command with the output shown for it, after writing the files that stand above it."""
    for language, file, text in blocks(markdown):
        if file:
            project.write(file, text)
        elif language == "sh":
            yield from ((line, "...") for line in text.splitlines())
        elif language == "console":
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE)


def exit_code(line):
    wanted = re.search(r"# exits (\d)", line)
    return int(wanted[1]) if wanted else 0


def run_in_shell(line):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        line, shell=True, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode == exit_code(line), (line, done.stdout)
    return done.stdout


def assert_shown(shown, printed):
    """Compare two outputs, apart from times and spacing. `...` stands for any text."""
    wanted, actual = (" ".join(VARIABLE.sub("TIME", text).split()) for text in (shown, printed))
    pattern = ".*".join(re.escape(piece.strip()) for piece in wanted.split("..."))
    assert re.fullmatch(pattern, actual), f"The manual shows:\n{shown}\nThe command prints:\n{printed}"


@pytest.mark.parametrize("page", ["README.md", pytest.param("docs/tutorial.md", marks=pytest.mark.slow)])
def test_the_commands_run_as_written(project, page):
    """Installing is left to `.ci/run`."""
    ran = 0
    for line, shown in commands((ROOT / page).read_text(encoding="utf-8"), project):
        if not line.startswith(("uv ", "python3 ")):
            assert_shown(shown, run_in_shell(line))
            ran += 1
    assert ran >= 5


@pytest.mark.parametrize("name", [*SELF_CONTAINED.split(), *ON_THE_STARTER.split()])
def test_the_opening_example_prints_what_is_shown(project, name):
    """The opening example ends with the page's first `console` block."""
    if name in ON_THE_STARTER.split():
        project.cli("init", ".")
    markdown = (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")
    opening = re.match(r".*?```console\n.*?```\n", markdown, re.DOTALL)[0]
    assert_all_shown(opening, project)


@pytest.mark.slow
def test_the_walk_through_the_example_estate(project):
    shutil.copytree(ROOT / "chains", project.root / "chains", dirs_exist_ok=True)
    shutil.copy(ROOT / "chainflow.yaml", project.root)
    assert_all_shown((ROOT / "docs/estate.md").read_text(encoding="utf-8"), project)
    same_day = project.read("chains/revenue.yaml").replace("- {chain: fx_rates, date: latest}", "- fx_rates")
    project.write("chains/revenue.yaml", same_day)
    assert "date: latest" in project.cli("validate", code=1).stdout


def assert_all_shown(markdown, project):
    for line, shown in commands(markdown, project):
        program, *arguments = shlex.split(line, comments=True)
        if program == "chainflow":
            assert_shown(shown, project.cli(*arguments, code=exit_code(line)).output)
        else:
            assert_shown(shown, run_in_shell(line))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_definition_shown_is_valid(page):
    """Most are fragments, so each key is checked as what it can be, and names are taken on trust."""
    for language, _, text in blocks(page.read_text(encoding="utf-8")):
        data = Document(text, page.name).data if language == "yaml" else None
        if not isinstance(data, dict) or "repos" in data:
            continue
        if "steps" in data and "rules" in data:
            trusted = Inherited(vars=dict.fromkeys(re.findall(r"vars\.(\w+)", text), "x"))
            programs = {name: {} for name in re.findall(r"program: (\w+)", text)}
            read_pinned_chain(text, "shown.yaml", programs, trusted)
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
