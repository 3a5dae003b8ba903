"""Note the modules, programs and folders that steps name and that are not there. Nothing is run or imported."""

import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from chainflow import templates
from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.definitions.chain import Chain
from chainflow.definitions.steps import Step
from chainflow.executors.broker import BROKER_VARIABLE
from chainflow.workspace.files import Workspace


def missing_code(workspace: Workspace, chain: Chain) -> Iterator[ChainFinding]:
    """Yield only notes, since an earlier step or a deployment may yet bring what is missing."""
    root = workspace.folder.root
    importable = list(dict.fromkeys([str(root), str((root / chain.file).parent)]))
    has_workers = bool(workspace.settings.spec.broker or os.environ.get(BROKER_VARIABLE))
    caveat = " If only the workers have it, add silence: [not-found]." if has_workers else ""
    seen: set[str] = set()
    for name, step in chain.steps.items():
        # A queue of its own stands for machines that differ from this one.
        if step.skip or (has_workers and step.queue):
            continue
        for key, what in (*_missing_paths(step, root), *_missing_modules(step, importable)):
            if what not in seen:
                seen.add(what)
                message = f"'{name}' {what}{caveat}"
                yield ChainFinding("not-found", Severity.NOTE, 0, message, key=("steps", name, key))


def _missing_paths(step: Step, root: Path) -> Iterator[tuple[str, str]]:
    """Yield each key to blame, with what it lacks. A full path belongs to the machine that will run the step."""
    if (venv := _relative(step.venv)) and not os.path.isdir(root / venv / "bin"):
        yield "venv", f"uses the virtual environment {venv}, which is not in the workspace."
    cwd = _relative(step.cwd)
    if cwd and not os.path.isdir(root / cwd):
        yield "cwd", f"works in {cwd}, and the workspace has no such folder."
        return
    program = _relative(step.run[0]) if step.run and (cwd or step.cwd is None) else None
    # A bare name is looked for on the PATH, of which the virtual environment is a part.
    if program and os.sep in program and not os.path.isfile(root / (cwd or "") / program):
        yield "run", f"runs {program}, which is not there. Its path starts from {cwd or 'the workspace'}."


def _relative(path: str | None) -> str | None:
    """Return a path only if it is relative, and known before the run."""
    return None if not path or templates.is_template(path) or path.startswith(("/", "~")) else path


def _missing_modules(step: Step, folders: list[str]) -> Iterator[tuple[str, str]]:
    functions = [(step.kind, function) for function in step.traits.access().functions]
    if step.partition and step.partition.function:
        functions.append(("partition", step.partition.function))
    for key, function in functions:
        if not _has_module(module := function.partition(":")[0], folders):
            advice = "Put it in the workspace or beside the chain file, or install it."
            yield key, f"needs the module {module}, which is not there. {advice}"


def _has_module(module: str, folders: list[str]) -> bool:
    """Look for each name by itself, since asking for `a.b` would import `a`."""
    if module in sys.modules:
        return True
    top, *rest = module.split(".")
    own = PathFinder.find_spec(top, folders)
    # A plain folder yields to an installed package of its name.
    spec = own if own and own.origin else PathFinder.find_spec(top, [*folders, *sys.path])
    if not (spec and spec.origin) and top not in sys.modules and (other := find_spec(top)) and other.origin:
        spec = other  # It is built in, or installed for editing.
    for name in rest:
        spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
    return spec is not None
