"""Find the chain files that the setting `chains` names. It works on text, since there can be thousands."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path, PurePosixPath

CHAIN_SUFFIXES = (".yaml", ".yml")
DEFAULT_PATTERNS = ("chains/*",)
_WILDCARDS = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class ChainPatterns:
    """These are patterns from the workspace's root, with `*`, `?` and, for any folders, `**`."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = [PurePosixPath(pattern) for pattern in patterns]
        pieces = (re.split(r"(\*\*/|\*\*|\*|\?)", str(pattern)) for pattern in self._patterns)
        self._regex = re.compile(
            "|".join("".join(_WILDCARDS.get(piece) or re.escape(piece) for piece in each) for each in pieces),
            re.DOTALL,
        )

    @property
    def folders(self) -> list[str]:
        """Return the folder in which each pattern begins."""
        return [_start_of(pattern) for pattern in self._patterns]

    def matches(self, label: str) -> bool:
        return bool(self._regex.fullmatch(label)) and is_chain_file_name(label.rpartition("/")[2])

    def find(self, root: Path) -> list[str]:
        """Return the paths from the root of the files that match, those of a folder before those below it."""
        found: set[str] = set()
        for pattern in self._patterns:
            start = _start_of(pattern)
            depth = None if "**" in str(pattern) else len(pattern.parts) - start.count("/") - 1
            found.update(filter(self._regex.fullmatch, yaml_files_below(root, start, depth)))
        return sorted(found, key=lambda label: (label.count("/"), label))


chain_patterns = lru_cache(maxsize=16)(ChainPatterns)


def is_chain_file_name(name: str) -> bool:
    # Editors keep their locks and drafts in hidden files.
    return name.lower().endswith(CHAIN_SUFFIXES) and not name.startswith(".") and name != "chainflow.yaml"


def yaml_files_below(root: Path, folder: str, depth: int | None = None) -> Iterator[str]:
    """Yield the paths from the root. `folder` is empty or ends in a slash. Links to folders are not followed."""
    try:
        entries = list(os.scandir(root / folder))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return
    for entry in entries:
        if depth != 0 and entry.is_dir(follow_symlinks=False):
            if not entry.name.startswith(".") and os.access(entry, os.R_OK):
                yield from yaml_files_below(root, f"{folder}{entry.name}/", depth and depth - 1)
        elif is_chain_file_name(entry.name):
            yield folder + entry.name


def _start_of(pattern: PurePosixPath) -> str:
    return "".join(f"{part}/" for part in takewhile(lambda part: not {*part} & {*"*?"}, pattern.parts[:-1]))
