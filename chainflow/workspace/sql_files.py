"""Find and read the files that steps name under `sql_file`."""

import os
from pathlib import Path

from chainflow.definitions.chain import Chain
from chainflow.definitions.model import Mistake
from chainflow.definitions.sql_files import SqlFile
from chainflow.protocols.errors import InvalidDefinition
from chainflow.workspace.folder import Folder, Stamp, stamp
from chainflow.workspace.text import read_text


class SqlFileFinder:
    """A finder notes every place where it has looked, so that a scheduler can watch those."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        # By the path from the root, as each was before it was read.
        self.stamps: dict[str, Stamp] = {}

    def find(self, chain_file: Path, name: str) -> SqlFile:
        """Read a file. One beside the chain's comes first, so that a folder can be moved as a whole."""
        for file in (chain_file.parent / name, self._folder.root / name):
            label = self._folder.label(file)
            self.stamps.setdefault(label, stamp(file))
            if os.path.isfile(file):
                return SqlFile(label, read_text(file, label))
        message = (
            f"there is no file '{name}'. Its path starts from the chain file's folder, or from the workspace."
        )
        raise Mistake(message, code="missing-file")

    def is_current(self, chain_file: Path, chain: Chain) -> bool:
        """Tell whether a chain that was read earlier has its files as they are now."""
        try:
            return all(
                self.find(chain_file, name) == file for name, file in chain.inherited.sql_files.items()
            )
        except (Mistake, InvalidDefinition):
            return False
