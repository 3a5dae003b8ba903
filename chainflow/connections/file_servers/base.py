"""Define what every kind of file server offers, and how it fails."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from chainflow.protocols.errors import ChainflowError

# How long a server may stay silent.
TIMEOUT_SECONDS = 20


class FileServerError(ChainflowError):
    """A server refuses, or cannot be trusted. Trying again at once would not help."""


class ServerUnreachable(FileServerError, ConnectionError):
    """A server does not answer, or has dropped the connection. That may pass."""

    # Whether it had answered before, so that its address is known to be right.
    has_answered = False


class RemoteFile(NamedTuple):
    """One version of a file on a server."""

    path: str
    size: int
    modified_ns: int


class FolderListing(NamedTuple):
    files: list[RemoteFile]
    folders: list[str]


class FileServer:
    """A connection to one server, for one thread at a time. A path starts from the top, and is never a pattern."""

    has_answered = False

    def connect(self) -> None:
        """Log in, unless that is done already."""

    def stat(self, path: str) -> RemoteFile | None:
        """Return the file as it is at this moment, or None if there is none."""
        raise NotImplementedError

    def listing(self, folder: str, start: str) -> FolderListing:
        """Return at least the entries whose names begin with `start`. The folder is empty text or ends in a slash."""
        raise NotImplementedError

    def blocks(self, file: RemoteFile) -> Iterator[bytes]:
        """Yield the file's content, up to the size that it had."""
        raise NotImplementedError

    def upload(self, source: Path, path: str, work_id: str) -> None:
        """Make the file appear whole or not at all. Uploads with one `work_id` are attempts at the same work."""
        raise NotImplementedError

    def explain(self, error: BaseException) -> FileServerError | None:
        """Say what an error of the server's library means, or return None if it is not one of those."""
        return None

    def close(self) -> None:
        """Release the connection, which may never have been made."""
