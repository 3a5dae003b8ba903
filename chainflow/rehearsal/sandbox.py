"""Fill the folder that a rehearsal works in with copies. No link in it leads out of it."""

import glob
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from chainflow import templates
from chainflow.connections import sqlite_clones
from chainflow.connections.clone_locks import LockWait
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.file_urls import is_url
from chainflow.rehearsal.access import access_of
from chainflow.rehearsal.plan import RehearsalPlan
from chainflow.workspace.folder import Folder


class Sandbox:
    """A sandbox is a temporary workspace, which maps each real path to its copy."""

    def __init__(self, real: Folder, home: Path, report_progress: Callable[[str], None]) -> None:
        self.real = real
        self._report_progress = report_progress
        self.home = home.resolve()
        # For our own files. The store is not where a step's `chainflow` command would look for one.
        self.own = self.home / "own"
        # For copies of what lies outside the workspace, each under its full path.
        self.outside = self.home / "outside"
        # For what steps write to URLs, each under its scheme and server.
        self.remote = self.home / "remote"
        self.folder = Folder(self.home / "workspace", str(self.own / "state.db"))
        self.folder.root.mkdir()
        self.own.mkdir()
        # By the true path of what was copied.
        self._copies: dict[Path, Path] = {}
        # With the real settings or chains, a step that calls `chainflow run` would do real work.
        excluded = (real.state_root, real.settings_file, *real.chain_files(), self.home)
        self._excluded = {_resolve(path) for path in excluded}

    def fill(self, plan: RehearsalPlan) -> list[str]:
        """Copy the code and the declared files, and return the declared ones that do not exist."""
        for path in self._implicit_paths(plan):
            self.copy(path)
        found = {pattern: self._matches(pattern) for pattern in plan.files}
        for path in (path for paths in found.values() for path in paths):
            self.copy(path)
        return [pattern for pattern, paths in found.items() if not paths]

    def copy(self, real: Path) -> Path:
        """Copy a file or a folder, following links and cloning SQLite databases. Raises Refused or DatabaseInUse."""
        copy_path = self._mirrored_path(real)
        try:
            self._copy(_resolve(real), copy_path)
        except (OSError, sqlite3.Error) as error:
            what, reason = getattr(error, "filename", None) or real, getattr(error, "strerror", error)
            raise Refused(f"cannot copy {self.real.label(Path(what))} to {self.home}: {reason}.") from None
        return copy_path

    def to_write(self, name: str) -> str:
        """Return the path in the sandbox for a file that a step writes, wherever it lies. Raises BadInput."""
        if is_url(name):
            return name  # The task's servers write only to `remote`.
        copy_path = self._copy_path(name)
        if not _resolve(copy_path).is_relative_to(self.home):
            raise BadInput(
                f"{name} leads out of the rehearsal's folder, through a link that a step has made."
            )
        return self.folder.label(copy_path)

    def to_work_in(self, name: str) -> str:
        """Return the folder in the sandbox for a step's `cwd`. It is empty if nothing of it was copied."""
        label = self.to_write(name)
        if os.path.isdir(self._real_path(name)):
            (self.folder.root / label).mkdir(parents=True, exist_ok=True)
        return label

    def to_read(self, name: str) -> str:
        """Return the sandbox's file if it has or had one, or else the real one, which reading cannot harm."""
        if is_url(name):
            return name
        real, copy_path = self._real_path(name), self._copy_path(name)
        is_ours = copy_path.exists() or _resolve(real) in self._copies or not real.exists()
        return self.folder.label(copy_path) if is_ours else str(real)

    def _real_path(self, name: str) -> Path:
        return self.real.root / os.path.expanduser(name)

    def _copy_path(self, name: str) -> Path:
        real = self._real_path(name)
        if (path := Path(os.path.abspath(real))).is_relative_to(self.home):
            return path
        resolved = _resolve(real)
        copied = next((path for path in (resolved, *resolved.parents) if path in self._copies), None)
        return self._copies[copied] / resolved.relative_to(copied) if copied else self._mirrored_path(real)

    def _mirrored_path(self, real: Path) -> Path:
        for path in (Path(os.path.abspath(real)), _resolve(real)):
            if path.is_relative_to(self.real.root):
                return self.folder.root / path.relative_to(self.real.root)
        return self.outside / path.relative_to(path.anchor)

    def _copy(self, source: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        if earlier := self._copies.get(source):
            # What is one thing under two names stays so. This also ends a circle of links.
            if not os.path.lexists(target) and _resolve(target) != _resolve(earlier):
                target.symlink_to(earlier)
            return
        self._copies[source] = target
        if source.is_dir():
            target.mkdir(exist_ok=True)
            for entry in sorted(source.iterdir()):
                if self._is_wanted(entry):
                    self._copy(_resolve(entry), target / entry.name)
        elif sqlite_clones.is_database(source):
            obstacle = f"{self.real.label(source)} is locked by a program that writes to it"
            sqlite_clones.clone(source, target, partial(LockWait(self._report_progress).go_on, obstacle))
        elif source.is_file():
            shutil.copy2(source, target)

    def _is_wanted(self, path: Path) -> bool:
        is_excluded = _resolve(path) in self._excluded or path.name in (".git", "__pycache__")
        return not is_excluded and not sqlite_clones.is_side_file(path)

    def _matches(self, pattern: str) -> list[Path]:
        root = self.real.root
        names = [pattern] if (root / pattern).exists() else glob.glob(pattern, root_dir=root, recursive=True)
        return [root / name for name in sorted(names) if self._is_wanted(root / name)]

    def _implicit_paths(self, plan: RehearsalPlan) -> Iterator[Path]:
        """Yield what need not be declared: the chains' folders, the code, and the files that steps name."""
        root = self.real.root
        beside = {(root / chain.file).parent for chain in plan.chains if not os.path.isabs(chain.file)}
        yield from sorted(beside - {root})
        yield from filter(_is_code, sorted(root.iterdir()))
        for _, step in plan.steps:
            access = access_of(step)
            modules = (name.partition(":")[0].partition(".")[0] for name in access.functions)
            for name in (*modules, *access.paths):
                if (
                    not (templates.is_template(name) or os.path.isabs(name) or ".." in Path(name).parts)
                    and Path(name).parts
                ):
                    yield from self._matches(name)


def _resolve(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_code(path: Path) -> bool:
    if os.path.isdir(path):
        return os.path.exists(path / "__init__.py")
    return os.access(path, os.R_OK) and (path.suffix in (".py", ".sh", ".sql") or os.access(path, os.X_OK))
