"""Tell when files have arrived."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from chainflow.store.queries.firings import FileStamp
from chainflow.workspace.globs import matching_paths


class FileWatch:
    """Remembers since when each file that matches a pattern has been as it is."""

    def __init__(self, root: Path, pattern: str, min_size: int = 0, steady: timedelta = timedelta()) -> None:
        self._root = root
        self._pattern = pattern
        self._min_size = min_size
        self._steady = steady
        self._since: dict[FileStamp, datetime] = {}

    def arrived_files(self, now: datetime) -> list[FileStamp]:
        """Return the files that are large enough, once none of them has changed for the steady time."""
        steady = self.steady_files(now)
        return steady if len(steady) == len(self._since) else []

    def steady_files(self, now: datetime) -> list[FileStamp]:
        self._since = {seen: self._since.get(seen, now) for seen in self._matches()}
        return [seen for seen, since in self._since.items() if now - since >= self._steady]

    def describe(self, seen: FileStamp) -> dict[str, Any] | None:
        """Return the file's path, size and hash, or None if it changed while it was being read. Raises OSError."""
        with suppress(FileNotFoundError), (self._root / seen.path).open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
            after = os.fstat(stream.fileno())
            if (after.st_size, after.st_mtime_ns) == (seen.size, seen.modified_ns):
                return {"path": seen.path, "size": seen.size, "sha256": digest}
        return None

    def _matches(self) -> Iterator[FileStamp]:
        for path in matching_paths(self._pattern, self._root):
            with suppress(OSError):
                found = (self._root / path).stat()
                if stat.S_ISREG(found.st_mode) and found.st_size >= self._min_size:
                    yield FileStamp(path, found.st_size, found.st_mtime_ns)
