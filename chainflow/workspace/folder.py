"""Locate the files of a workspace. This module is cheap to import, since every command needs it."""

import hashlib
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from chainflow.protocols.errors import BadInput

CHAIN_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Folder:
    """The paths of a workspace, and the address of its store."""

    root: Path
    store_url: str | None = None

    @classmethod
    def at(cls, workspace: str | os.PathLike[str] | None = None, db: str | None = None) -> "Folder":
        root = Path(workspace or os.environ.get("CHAINFLOW_WORKSPACE") or ".")
        if not root.is_dir():
            raise BadInput(f"the workspace '{root}' is not a folder. To make one: chainflow init '{root}'")
        return cls(root.resolve(), db or os.environ.get("CHAINFLOW_DB") or None)

    @property
    def settings_file(self) -> Path:
        return self.root / "chainflow.yaml"

    @property
    def chains(self) -> Path:
        return self.root / "chains"

    @property
    def state(self) -> Path:
        return self.root / ".chainflow"

    @property
    def logs(self) -> Path:
        return self.state / "logs"

    @property
    def store(self) -> str:
        """Return the store's URL, or the path of its SQLite file."""
        return self.store_url or str(self.state / "state.db")

    @property
    def no_chains_advice(self) -> str:
        return f"{self.chains} has no chain files. Name a workspace with --workspace, or make one: chainflow init"

    def chain_files(self) -> list[Path]:
        return chain_files_in(self.chains) if self.chains.is_dir() else []

    def fingerprint(self) -> str:
        """Return a digest that changes when a definition or a file of dates is added, edited or removed."""
        dates_files = _dates_files(self.settings_file, _stamp(self.settings_file))
        stamps = [(file, _stamp(file)) for file in (self.settings_file, *dates_files, *self.chain_files())]
        return hashlib.sha256(repr(stamps).encode()).hexdigest()

    def label(self, file: Path) -> str:
        """Return the name of a file in messages and in the store: relative to the root if it lies inside."""
        absolute = Path(os.path.abspath(file))
        return str(absolute.relative_to(self.root) if absolute.is_relative_to(self.root) else absolute)


def _stamp(file: Path) -> tuple[int, ...] | None:
    try:
        found = file.stat()
    except (OSError, ValueError):
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


@lru_cache(maxsize=16)
def _dates_files(settings_file: Path, stamp: tuple[int, ...] | None) -> list[Path]:
    """Return the files that the calendars name, even in invalid settings. `stamp` only keys the cache."""
    from chainflow.definitions.document import Document
    from chainflow.workspace.text import read_text

    try:
        calendars = Document(read_text(settings_file, ""), "").node(["calendars"]) if stamp else None
    except BadInput:
        return []
    named = (each.children.get("file") for each in calendars.children.values()) if calendars else ()
    return [settings_file.parent / node.data for node in named if node and isinstance(node.data, str)]


def chain_files_in(folder: Path) -> list[Path]:
    # Editors keep their locks and drafts in hidden files.
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(p for p in visible if p.suffix.lower() in CHAIN_SUFFIXES and p.name != "chainflow.yaml")
