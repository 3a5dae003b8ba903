"""Open a reader's file as a binary stream. Every file reader comes through here.

A packed or remote file is first unpacked or fetched, whole, into a temporary file that has no name. So it is known to
be sound before any of it is loaded, and seeking in it costs nothing.
"""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from chainflow.connections.file_servers.base import RemoteFile
from chainflow.connections.file_servers.lookup import fetch
from chainflow.connections.file_servers.servers import FileServers
from chainflow.protocols.errors import StepFailed, suggest
from chainflow.protocols.file_urls import FileUrl, read_file_url
from chainflow.steps.chunk.files.packing import packing_of, unpack
from chainflow.steps.chunk.interfaces import Reader
from chainflow.steps.context import StepContext, task_of

_SEVERAL_FILES = 'For several files, use partition: {files: PATTERN} and read "{{ partition }}".'


class InputFile:
    """An open input. Its `stream` is seekable and holds `size` bytes, which are the unpacked ones."""

    def __init__(self, name: str, stream: BinaryIO, stamp: list[Any]) -> None:
        self.name, self.stream = name, stream
        # This is JSON, and differs once the file has been touched.
        self.stamp = stamp
        self.size = os.fstat(stream.fileno()).st_size

    def check_unchanged(self) -> None:
        """Fail if the file has been written to since it was opened. A reader calls this for each chunk."""

    def check_at_end(self) -> None:
        """Check once more, before the last chunk is committed, by whatever costs too much for each."""

    def close(self) -> None:
        self.stream.close()


class _LocalFile(InputFile):
    def check_unchanged(self) -> None:
        if _stamp(self.stream)[:2] != self.stamp[:2]:
            raise _changed(self.name)


class _FetchedFile(InputFile):
    def __init__(
        self, stream: BinaryIO, digest: str, servers: FileServers, url: FileUrl, seen: RemoteFile
    ) -> None:
        # A server's times are too coarse to tell that a file is the same.
        super().__init__(str(url), stream, [seen.size, digest])
        self._servers, self._url, self._seen = servers, url, seen

    def check_at_end(self) -> None:
        with self._servers.connect(self._url, "read") as server:
            if server.stat(self._url.path) not in (self._seen, None):
                raise _changed(self.name)


class _UnpackedFile(InputFile):
    def __init__(self, stream: BinaryIO, packed: InputFile) -> None:
        super().__init__(packed.name, stream, packed.stamp)
        self._packed = packed

    def check_unchanged(self) -> None:
        self._packed.check_unchanged()

    def check_at_end(self) -> None:
        self._packed.check_at_end()

    def close(self) -> None:
        self._packed.close()
        super().close()


class FileReader(Reader):
    """The base of the readers of files. Each calls `_open_input` as it opens."""

    def check_at_end(self) -> None:
        self._input.check_at_end()

    def close(self) -> None:
        if hasattr(self, "_input"):
            self._input.close()

    def _open_input(self) -> InputFile:
        self._input = _open(self._resources.context, self._source.subject)
        return self._input


def _open(context: StepContext, name: str) -> InputFile:
    task, url, packing = task_of(context), read_file_url(name), packing_of(name)
    file = _fetch(task.file_servers, url) if url else open_local(task.root, name)
    if not packing:
        return file
    print(f"unpacking {name}")
    try:
        with _temporary_file(name) as stream:
            unpack(name, file.stream, stream)
    except BaseException:
        file.close()
        raise
    return _UnpackedFile(stream, file)


def open_local(root: Path, name: str) -> InputFile:
    """Open a file on this machine as it is, packed or not."""
    path = root / Path(name).expanduser()
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise StepFailed(f"cannot read {name}: it is not a regular file.")
        stream = path.open("rb")
    except FileNotFoundError:
        advice = _advice_on_missing_file(path)
        raise StepFailed(f"cannot read {name}: there is no such file. {advice}") from None
    except OSError as error:
        raise StepFailed(f"cannot read {name}: {error.strerror}.") from None
    return _LocalFile(name, stream, _stamp(stream))


def _fetch(servers: FileServers, url: FileUrl) -> InputFile:
    name = str(url)
    print(f"fetching {name}")
    with _temporary_file(name) as stream, servers.connect(url, "read") as server:

        def keep(block: bytes) -> None:
            with _room_for(name):  # Or the error would be taken for the server's.
                stream.write(block)

        if (seen := server.stat(url.path)) is None:
            advice = f" {_SEVERAL_FILES}" if "*" in url.path else ""
            if url.scheme == "sftp" and not (advice or url.path.startswith("~/")):
                advice = (
                    " The path starts from the server's top. For the login's own folder, begin it with /~/."
                )
            raise StepFailed(f"cannot read {name}: there is no such file.{advice}")
        if (digest := fetch(server, seen, keep)) is None:
            raise _changed(name)
    return _FetchedFile(stream, digest, servers, url, seen)


@contextmanager
def _temporary_file(name: str) -> Iterator[BinaryIO]:
    """Yield a file to fill. It is left open at its start, unless filling it fails."""
    with _room_for(name), ExitStack() as on_failure:
        stream = on_failure.enter_context(tempfile.TemporaryFile())
        yield stream
        stream.seek(0)
        on_failure.pop_all()


@contextmanager
def _room_for(name: str) -> Iterator[None]:
    try:
        yield
    except ConnectionError:
        raise
    except OSError as error:
        raise StepFailed(
            f"cannot hold {name} in {tempfile.gettempdir()}: {error.strerror}. Start chainflow with TMPDIR set to a"
            " folder that has room for all of it."
        ) from None


def _changed(name: str) -> StepFailed:
    return StepFailed(f"{name} changed while it was being read. Restart once it is complete.")


def _stamp(stream: BinaryIO) -> list[int]:
    found = os.fstat(stream.fileno())
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino]


def _advice_on_missing_file(path: Path) -> str:
    if "*" in path.name:
        return _SEVERAL_FILES
    near = suggest(path.name, [other.name for other in islice(path.parent.glob("*"), 1000)], "files")
    return near if near.endswith("?") else "Paths start from the workspace."
