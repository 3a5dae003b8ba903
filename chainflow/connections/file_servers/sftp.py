"""Reach the files on an SFTP server."""

import posixpath
import secrets
import shutil
import stat
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from chainflow.connections.file_servers import base, ssh
from chainflow.connections.file_servers.base import (
    FileServer,
    FileServerError,
    FolderListing,
    RemoteFile,
    ServerUnreachable,
)
from chainflow.protocols.file_urls import FileUrl

# The largest request that every server takes, and how much is asked for at once.
_REQUEST_BYTES, _WINDOW_BYTES = 2**15, 2**22


class _VerifiedFileSystem(SFTPFileSystem):  # type: ignore[misc]
    """This is fsspec's file system on a session of ours, since its own would accept any host key."""

    cachable = False

    def _connect(self) -> None:
        self.ftp = self.ssh_kwargs["session"]

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path


class SftpServer(FileServer):
    def __init__(self, url: FileUrl, options: Mapping[str, str], root: Path) -> None:
        self._url, self._options, self._root = url, options, root
        self._client = paramiko.SSHClient()
        self._fs: Any = None

    def connect(self) -> None:
        if self._is_connected():
            return
        self.close()
        self._fs, self._client = None, paramiko.SSHClient()
        ssh.log_in(self._client, self._url, self._options, self._root)
        # paramiko has no time limit for starting the subsystem.
        watchdog = threading.Timer(base.TIMEOUT_SECONDS, self._client.close)
        watchdog.daemon = True
        watchdog.start()
        try:
            session = self._client.open_sftp()
        finally:
            watchdog.cancel()
        session.get_channel().settimeout(base.TIMEOUT_SECONDS)
        self._fs = _VerifiedFileSystem(self._url.host, session=session)
        self.has_answered = True

    def stat(self, path: str) -> RemoteFile | None:
        with suppress(FileNotFoundError):
            return _file(path, self._fs.ftp.stat(_on_server(path)))
        return None

    def listing(self, folder: str, start: str) -> FolderListing:
        found = FolderListing([], [])
        with suppress(FileNotFoundError):
            for entry in self._fs.ftp.listdir_attr(_on_server(folder)):
                path, mode = folder + entry.filename, entry.st_mode or 0
                if stat.S_ISDIR(mode):
                    found.folders.append(f"{path}/")
                elif entry.filename.startswith(start):
                    file = self.stat(path) if stat.S_ISLNK(mode) else _file(path, entry)
                    found.files.extend([file] if file else [])
        return found

    def blocks(self, file: RemoteFile) -> Iterator[bytes]:
        with self._fs.open(_on_server(file.path), "rb") as stream:
            for window in range(0, file.size, _WINDOW_BYTES):
                starts = range(window, min(window + _WINDOW_BYTES, file.size), _REQUEST_BYTES)
                yield from stream.readv([(at, min(_REQUEST_BYTES, file.size - at)) for at in starts])

    def upload(self, source: Path, path: str, work_id: str) -> None:
        target = _on_server(path)
        folder, name = posixpath.split(target)
        # Each attempt has a name of its own, so that none can publish what another has half sent.
        start = f".{name:.40}.{work_id}."
        hidden = posixpath.join(folder, f"{start}{secrets.token_hex(4)}.part")
        # A drop folder may allow neither, and another part may be making it. What matters fails again below.
        with suppress(OSError):
            self._fs.makedirs(folder, exist_ok=True)
        with suppress(OSError, UnicodeError):
            for left in self._fs.ftp.listdir(folder):
                if left.startswith(start):
                    self._fs.rm_file(posixpath.join(folder, left))
        try:
            self._send(source, hidden)
            self._rename(hidden, target)
        except OSError as error:
            if not isinstance(error, TimeoutError) and self._is_connected():
                with suppress(OSError):
                    self._fs.rm_file(hidden)
            raise

    def explain(self, error: BaseException) -> FileServerError | None:
        if not isinstance(
            error, OSError | EOFError | UnicodeError | paramiko.SSHException | paramiko.SFTPError
        ):
            return None
        reason = (getattr(error, "strerror", None) or str(error)).strip(" .:")
        if isinstance(error, OSError) and error.filename:
            return FileServerError(f"{error.filename}: {reason}.")
        if isinstance(error, paramiko.ssh_exception.IncompatiblePeer | UnicodeError):
            return FileServerError(f"{reason}.")
        if isinstance(error, OSError) and not isinstance(error, TimeoutError) and self._is_connected():
            return FileServerError(f"the server says: {reason}.")
        reason = reason or ("timed out" if isinstance(error, TimeoutError) else "the connection was closed")
        return ServerUnreachable(f"the server does not answer: {reason}.")

    def close(self) -> None:
        self._client.close()

    def _is_connected(self) -> bool:
        channel = self._fs and self._fs.ftp.get_channel()
        return bool(channel and not channel.closed and channel.get_transport().is_active())

    def _send(self, source: Path, path: str) -> None:
        with source.open("rb") as stream, self._fs.open(path, "wb") as sent:
            sent.set_pipelined()
            shutil.copyfileobj(stream, sent, _REQUEST_BYTES)
        # With many writes under way, the refusal of one can go unseen.
        if (size := self._fs.ftp.stat(path).st_size) != source.stat().st_size:
            raise OSError(f"it has taken only {size:,} of {source.stat().st_size:,} bytes")

    def _rename(self, hidden: str, target: str) -> None:
        """Replace the target in one step if the server has OpenSSH's extension for that, and otherwise in two."""
        for rename in (self._fs.mv, self._fs.ftp.rename):
            try:
                rename(hidden, target)
                return
            except OSError as error:
                if isinstance(error, TimeoutError | FileNotFoundError):
                    raise
                refusal = error
        # The old file must stay if the trouble is not that it is in the way.
        if isinstance(refusal, PermissionError) or not self._fs.isfile(target):
            raise refusal
        self._fs.rm_file(target)
        self._fs.ftp.rename(hidden, target)


def _on_server(path: str) -> str:
    """Return the path as the server takes it: absolute or, after ~/, from the folder that a login starts in."""
    return f".{path[1:]}" if path.startswith("~/") else f"/{path}"


def _file(path: str, found: paramiko.SFTPAttributes) -> RemoteFile | None:
    is_file = found.st_mode is None or stat.S_ISREG(found.st_mode)
    return RemoteFile(path, found.st_size or 0, (found.st_mtime or 0) * 10**9) if is_file else None
