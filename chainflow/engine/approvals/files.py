"""Hash the files of an approval. This takes as long as they are large, so no tick or transaction may call it."""

import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from chainflow.protocols.approvals import HashedFile
from chainflow.protocols.errors import BadInput

_BLOCK_BYTES = 2**20


def hash_files(root: Path, paths: Iterable[str]) -> list[HashedFile]:
    """Raises BadInput."""
    return [hash_file(root, path) for path in paths]


def hash_file(root: Path, path: str, copy: IO[bytes] | None = None) -> HashedFile:
    """Hash a file, and write the very bytes that were hashed to `copy`. Raises BadInput."""
    digest, size = hashlib.sha256(), 0
    try:
        # Opening a pipe would otherwise wait for its writer.
        with open(root / path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise BadInput(f"'{path}' is to be approved, but is not a plain file.")
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
                size += len(block)
                if copy:
                    copy.write(block)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise BadInput(
            f"'{path}' is to be approved, but cannot be read: {why}. Paths start from the workspace."
        ) from None
    return HashedFile(path, size, digest.hexdigest())
