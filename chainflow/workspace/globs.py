"""Find the files that a path or a pattern names."""

import glob
from pathlib import Path


def matching_paths(pattern: str, root: Path | None = None) -> list[str]:
    """List the matches in order of name.

    Brackets may be part of a name, as in `sales [EU].csv`, so they are also tried as plain text. Those come first.
    """
    patterns = dict.fromkeys([pattern.replace("[", "[[]"), pattern])
    found = (path for each in patterns for path in sorted(glob.glob(each, root_dir=root, recursive=True)))
    return list(dict.fromkeys(found))
