"""Locate the files of a workspace. This module is cheap to import, since every command needs it."""

import hashlib
import os
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from chainflow.protocols.errors import BadInput
from chainflow.workspace.chain_patterns import (
    DEFAULT_PATTERNS,
    ChainPatterns,
    chain_patterns,
    is_chain_file_name,
)

if TYPE_CHECKING:
    from chainflow.workspace.folder_cache import FolderCache
    from chainflow.workspace.layout import Layout

PROFILE_VARIABLE = "CHAINFLOW_PROFILE"
# It changes whenever a file does, and is None if there is none.
Stamp = tuple[int, ...] | None
_T = TypeVar("_T")


@dataclass(frozen=True)
class Folder:
    """The paths of a workspace under one profile or none, and the address of its store."""

    root: Path
    store_url: str | None = None
    profile: str | None = None
    # Only a server has one.
    cache: "FolderCache | None" = field(default=None, compare=False, repr=False)

    @classmethod
    def at(
        cls,
        workspace: str | os.PathLike[str] | None = None,
        db: str | None = None,
        profile: str | None = None,
    ) -> "Folder":
        """Locate a workspace by these arguments or the environment. An empty `profile` means none."""
        root = Path(workspace or os.environ.get("CHAINFLOW_WORKSPACE") or ".")
        if not root.is_dir():
            raise BadInput(f"the workspace '{root}' is not a folder. To make one: chainflow init '{root}'")
        chosen = os.environ.get(PROFILE_VARIABLE, "") if profile is None else profile
        folder = cls(root.resolve(), db or os.environ.get("CHAINFLOW_DB") or None, chosen.strip() or None)
        if folder.profile is None:
            return folder
        if (layout := folder.layout).profile_error:
            raise layout.profile_error
        return replace(folder, store_url=folder.store_url or layout.db)

    @property
    def settings_file(self) -> Path:
        return self.root / "chainflow.yaml"

    @property
    def chains(self) -> Path:
        return self.root / "chains"

    @property
    def state_root(self) -> Path:
        """Return the folder that holds the state of every profile."""
        return self.root / ".chainflow"

    @property
    def state(self) -> Path:
        return self.state_root / "profiles" / self.profile if self.profile else self.state_root

    @property
    def last_good_settings(self) -> Path:
        return self.state / "last-good-settings.json"

    @property
    def checkpoints(self) -> str:
        """Return the path, from the root, of the database with the checkpoints of steps that write no table."""
        return self.label(self.state / "chunks.db")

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

    @property
    def layout(self) -> "Layout":
        from chainflow.workspace.layout import read_layout

        return read_layout(
            self.settings_file, stamp(self.settings_file), self.profile, self.last_good_settings
        )

    @property
    def chain_patterns(self) -> ChainPatterns:
        return chain_patterns(self.layout.chains or DEFAULT_PATTERNS)

    @property
    def has_chain_folder(self) -> bool:
        return any((self.root / folder).is_dir() for folder in self.chain_patterns.folders)

    def chain_files(self) -> list[Path]:
        return [self.root / label for label in self.chain_patterns.find(self.root)]

    def stamps(self, labels: Iterable[str]) -> dict[str, Stamp]:
        """Return the stamp of each of these files, by its path from the root."""
        return {label: stamp(os.path.join(self.root, label)) for label in labels}

    def cached(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        """Work out a value that depends only on the files and the key. A server keeps it until a file changes."""
        # A copy of the folder under another profile has the cache too, but no use for it.
        return self.cache.get(key, compute) if self.cache and self.cache.folder == self else compute()

    def fingerprint(self) -> str:
        """Return a digest that changes with any definition, file of dates, or variable that a var reads."""
        if self.cache and self.cache.folder == self:
            return self.cache.fingerprint
        layout = self.layout
        labels = (self.settings_file.name, *layout.dates_files, *self.chain_patterns.find(self.root))
        environment = [self.profile, *map(os.environ.get, layout.environment_variables)]
        # The files come first, and can be compared alone.
        return " ".join(
            hashlib.sha256(ascii(part).encode()).hexdigest() for part in (self.stamps(labels), environment)
        )

    def label(self, file: Path) -> str:
        """Return the name of a file in messages and in the store: relative to the root if it lies inside."""
        absolute = Path(os.path.abspath(file))
        return str(absolute.relative_to(self.root) if absolute.is_relative_to(self.root) else absolute)


def stamp(file: str | Path) -> Stamp:
    try:
        found = os.stat(file)
    except (OSError, ValueError):
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


def chain_files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if is_chain_file_name(path.name))
