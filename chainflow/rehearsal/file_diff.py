"""Find the files that a rehearsal wrote or removed, and how they differ from the real ones."""

from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from functools import partial
from importlib.util import find_spec
from itertools import takewhile, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from chainflow.connections.file_servers.base import FileServerError
from chainflow.connections.file_servers.lookup import fetch
from chainflow.connections.file_servers.servers import FileServers
from chainflow.protocols.errors import StepFailed
from chainflow.protocols.file_urls import read_file_url
from chainflow.rehearsal.sandbox import Sandbox
from chainflow.rehearsal.snapshots import plain_files
from chainflow.rehearsal.tables import Databases
from chainflow.steps.chunk.files.packing import packing_of, unpack

_BLOCK_BYTES, _NEWLINE = 2**16, ord("\n")
_PARQUET_MARK = b"PAR1"


class FileChange(StrEnum):
    SAME = "same"
    CHANGED = "changed"
    ADDED = "added"
    REMOVED = "removed"
    # One of the two cannot be read.
    UNKNOWN = "unknown"


class FileDifference(NamedTuple):
    """Says how one file differs from the real one. It shows no content, which could hold a secret."""

    # Text is the URL of a file on a server.
    file: Path | str
    change: FileChange
    # None if there is no such file.
    real_bytes: int | None
    rehearsed_bytes: int | None
    first_different_line: int | None = None
    # For Parquet, which has no lines.
    has_other_columns: bool = False
    first_different_row: int | None = None


class FileComparison:
    """This compares the files that a rehearsal touches with the real ones."""

    def __init__(self, databases: Databases, sandbox: Sandbox, servers: FileServers) -> None:
        """Note how the copies stand now. Those that stay so are never read."""
        self._databases, self._sandbox = databases, sandbox
        self._real_servers = servers._replace(overlay=None)
        self._before = self._stamps()

    def differences(self) -> Iterator[FileDifference]:
        after = self._stamps()
        for label in sorted(
            self._before.keys() | after.keys(), key=lambda label: (isinstance(label, str), label)
        ):
            if (stamp := after.get(label)) != self._before.get(label):
                yield self._difference(label, stamp[0] if stamp else None)

    def _difference(self, label: Path | str, rehearsed: Path | None) -> FileDifference:
        if isinstance(label, Path) or (url := read_file_url(label)) is None:
            return _compare(label, self._sandbox.real.root / label, rehearsed)
        real = self._sandbox.own / "fetched"
        real.unlink(missing_ok=True)
        try:
            with self._real_servers.connect(url, "read") as server:
                if file := server.stat(url.path):
                    with real.open("wb") as stream:
                        fetch(server, file, stream.write)
        except (FileServerError, OSError):
            return FileDifference(label, FileChange.UNKNOWN, None, None)
        return _compare(label, real, rehearsed)

    def _stamps(self) -> dict[Path | str, tuple[Path, int, int, int]]:
        stamps = {}
        for label, file in plain_files(self._databases, self._sandbox):
            with suppress(OSError):
                found = file.stat()
                stamps[label] = file, found.st_size, found.st_ctime_ns, found.st_ino
        return stamps


def _compare(label: Path | str, real: Path, rehearsed: Path | None) -> FileDifference:
    try:
        sizes = [file.stat().st_size if file and file.is_file() else None for file in (real, rehearsed)]
        real_bytes, rehearsed_bytes = sizes
        if rehearsed is None or real_bytes is None:
            change = FileChange.ADDED if rehearsed else FileChange.REMOVED
            return FileDifference(label, change, real_bytes, rehearsed_bytes)
        line = _first_different_line(real, rehearsed)
        if line and (unpacked := _compare_unpacked(label, real, rehearsed)):
            return unpacked._replace(real_bytes=real_bytes, rehearsed_bytes=rehearsed_bytes)
        if line and _is_parquet(real) and _is_parquet(rehearsed):
            return _by_rows(
                FileDifference(label, FileChange.CHANGED, real_bytes, rehearsed_bytes), real, rehearsed
            )
    except OSError:
        return FileDifference(label, FileChange.UNKNOWN, None, None)
    return FileDifference(
        label, FileChange.CHANGED if line else FileChange.SAME, real_bytes, rehearsed_bytes, line
    )


def _compare_unpacked(label: Path | str, real: Path, rehearsed: Path) -> FileDifference | None:
    """Compare what two packed files hold. Return None unless both are packed, and sound."""
    with suppress(StepFailed), TemporaryDirectory() as folder:
        if packing_of(name := str(label)):
            plain = Path(folder, "real"), Path(folder, "rehearsed")
            for source, target in zip((real, rehearsed), plain, strict=True):
                with source.open("rb") as packed, target.open("wb") as unpacked:
                    unpack(name, packed, unpacked)
            return _compare("", *plain)._replace(file=label)
    return None


def _is_parquet(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(_PARQUET_MARK)) == _PARQUET_MARK


def _by_rows(changed: FileDifference, real: Path, rehearsed: Path) -> FileDifference:
    """Say more of two Parquet files whose bytes differ, if the extra to read them is installed."""
    if not find_spec("pyarrow"):
        return changed
    from chainflow.rehearsal.parquet_diff import compare_parquet

    if (found := compare_parquet(real, rehearsed)) is None:
        return changed
    return changed._replace(**found._asdict()) if any(found) else changed._replace(change=FileChange.SAME)


def _first_different_line(first: Path, second: Path) -> int | None:
    with first.open("rb") as one, second.open("rb") as other:
        line, blocks = 1, (iter(partial(stream.read, _BLOCK_BYTES), b"") for stream in (one, other))
        for ours, theirs in zip_longest(*blocks, fillvalue=b""):
            if ours != theirs:
                same = takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False))
                return line + sum(byte == _NEWLINE for byte, _ in same)
            line += ours.count(_NEWLINE)
    return None
