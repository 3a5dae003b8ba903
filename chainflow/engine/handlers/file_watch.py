"""Tell when files have arrived."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chainflow.connections.file_servers.lookup import fetch, matching_files
from chainflow.connections.file_servers.servers import FileServers
from chainflow.protocols.file_urls import FileUrl, is_url, read_file_url
from chainflow.store.queries.firings import FileStamp
from chainflow.workspace.globs import matching_paths

if TYPE_CHECKING:
    from chainflow.definitions.jobs import Trigger
    from chainflow.kinds.wait import Wait

_SERVER_POLL = timedelta(seconds=5)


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


class RemoteFileWatch(FileWatch):
    """Watches files on a server. Each look may raise FileServerError."""

    def __init__(self, servers: FileServers, url: FileUrl, min_size: int, steady: timedelta) -> None:
        super().__init__(servers.root, url.path, min_size, steady)
        self._servers, self.url = servers, url

    def describe(self, seen: FileStamp) -> dict[str, Any] | None:
        url = self.url._replace(path=seen.path.removeprefix(f"{self.url.server}/"))
        with self._servers.connect(url, "read") as server:
            # A server may describe a file in a listing, and by itself, in ways that differ below the second.
            now = server.stat(url.path)
            if now is None or (now.size, now.modified_ns // 10**9) != (seen.size, seen.modified_ns // 10**9):
                return None
            digest = fetch(server, now)
        return {"path": seen.path, "size": seen.size, "sha256": digest} if digest else None

    def _matches(self) -> Iterator[FileStamp]:
        with self._servers.connect(self.url, "look for") as server:
            files = matching_files(server, self._pattern)
        for file in files:
            if file.size >= self._min_size:
                yield FileStamp(f"{self.url.server}/{file.path}", file.size, file.modified_ns)


def watch_for(root: Path, servers: FileServers, pattern: str, min_size: int, steady: timedelta) -> FileWatch:
    """Make the watch for a path or a URL. Raises BadInput."""
    if url := read_file_url(pattern):
        return RemoteFileWatch(servers, url, min_size, steady)
    return FileWatch(root, pattern, min_size, steady)


def poll_interval(spec: "Wait | Trigger", pattern: str) -> timedelta:
    """Return how often to look. Unless it is told otherwise, a server is asked less often than a disk."""
    return _SERVER_POLL if is_url(pattern) and "poll" not in spec.model_fields_set else spec.poll
