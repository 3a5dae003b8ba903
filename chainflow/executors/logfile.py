"""Write an attempt's log."""

import errno
import os
import re
from collections.abc import Collection
from contextlib import suppress

from chainflow.protocols.disk_space import is_nearly_full
from chainflow.protocols.secrets import MASK
from chainflow.protocols.text import SHOW_ESCAPES

LOG_LIMIT = 64 * 2**20
# The end of a log usually says what went wrong, so it is kept even past the limit, or while the disk is full.
TAIL_BYTES = 64 * 2**10
# After so many bytes a log makes sure that it leaves some of the disk to the store and to the step.
_CHECK_DISK_BYTES = 64 * 2**10


class LogFile:
    """A log file masks secrets, caps its size, and never makes the step fail."""

    def __init__(self, path: str, secrets: Collection[str] = (), limit: int = LOG_LIMIT) -> None:
        self._path = path
        self._fd: int | None = None
        self._secrets = sorted(map(os.fsencode, secrets), key=len, reverse=True) if secrets else []
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets))) if secrets else None
        self._held_back = b""
        self._ends_line = True
        self._bytes_left = limit
        self._unchecked_bytes = 0
        # The end of what is not written yet, and how many bytes before it were dropped.
        self._tail = b""
        self._gap_bytes = 0
        # What the disk has cost us, and why.
        self._lost_bytes = 0
        self._trouble: str | None = None

    @property
    def loss(self) -> str | None:
        """Say what a closed log lacks because it could not be written, as the rest of a sentence about it."""
        amount = f"lacks {self._lost_bytes:,} bytes" if self._lost_bytes else "may be incomplete"
        return self._trouble and f"{amount} ({self._trouble})"

    def create(self) -> None:
        """Create the file now. Normally that waits for output, since a new file slows the store's next sync."""
        with suppress(OSError):
            self._open()

    def make_folder(self) -> None:
        if not os.path.isdir(folder := os.path.dirname(self._path)):
            with suppress(OSError):
                os.makedirs(folder, exist_ok=True)

    def write(self, data: bytes) -> None:
        if self._pattern:
            data, self._held_back = self._split(self._held_back + data, self._pattern)
            data = self._pattern.sub(MASK.encode(), data)
        self._write_capped(data)

    def note(self, message: str) -> None:
        """Write a line of our own among the step's."""
        start = "" if self._ends_line and not self._held_back else "\n"
        self.write(f"{start}chainflow: {message}\n".encode(errors=SHOW_ESCAPES))

    def close(self) -> None:
        if self._pattern:
            self._write_capped(self._pattern.sub(MASK.encode(), self._held_back))
        if self._tail:
            self._flush(b"")
            self._lost_bytes += len(self._tail)
        if not self._lost_bytes:
            self._trouble = None
        try:
            if self._fd is not None:
                os.close(self._fd)
        except OSError as error:  # NFS may tell of a full disk only now.
            self._trouble = error.strerror

    def _split(self, data: bytes, pattern: re.Pattern[bytes]) -> tuple[bytes, bytes]:
        """Hold back an end that the next read may complete into a secret."""
        for cut in range(max(0, len(data) - len(self._secrets[0]) + 1), len(data)):
            if any(secret.startswith(data[cut:]) and secret != data[cut:] for secret in self._secrets):
                whole = (found.start() for found in pattern.finditer(data) if found.end() > cut)
                cut = min(cut, next(whole, cut))
                return data[:cut], data[cut:]
        return data, b""

    def _write_capped(self, data: bytes) -> None:
        if not data:
            return
        self._ends_line = data.endswith(b"\n")
        head, rest = data[: self._bytes_left], data[self._bytes_left :]
        self._bytes_left -= len(head)
        if head and self._has_room_for(head):
            self._flush(head)
        elif head:
            self._lose(head, os.strerror(errno.ENOSPC))
        self._keep_as_tail(rest)

    def _has_room_for(self, data: bytes) -> bool:
        self._unchecked_bytes += len(data)
        if self._unchecked_bytes > _CHECK_DISK_BYTES:
            if is_nearly_full(os.path.dirname(self._path)):
                return False
            self._unchecked_bytes = 0
        return True

    def _flush(self, data: bytes) -> None:
        """Write the tail and then the data, after a line on what was dropped before them."""
        unwritten, self._tail = self._tail + data, b""
        try:
            fd = self._open()
            if self._gap_bytes:
                cause = f"cannot be written ({self._trouble})" if self._bytes_left else "is over its limit"
                os.write(
                    fd,
                    f"\nchainflow: the log {cause}; {self._gap_bytes:,} bytes are left out here\n".encode(),
                )
                self._gap_bytes = 0
            while unwritten:
                unwritten = unwritten[os.write(fd, unwritten) :]
        except OSError as error:
            self._lose(unwritten, error.strerror)

    def _lose(self, data: bytes, trouble: str | None) -> None:
        self._lost_bytes += self._keep_as_tail(data)
        self._trouble = trouble

    def _keep_as_tail(self, data: bytes) -> int:
        """Keep the end of data that cannot be written now, and return how many bytes that drops."""
        dropped = max(0, len(self._tail) + len(data) - TAIL_BYTES)
        self._tail = (self._tail + data)[dropped:]
        self._gap_bytes += dropped
        return dropped

    def _open(self) -> int:
        if self._fd is None:
            if not os.path.isdir(folder := os.path.dirname(self._path)):
                os.makedirs(folder, exist_ok=True)
            self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        return self._fd
