"""Write an attempt's log."""

import os
import re
from collections.abc import Collection
from contextlib import suppress

from chainflow.protocols.secrets import MASK

LOG_LIMIT = 64 * 2**20
# The end of a log usually says what went wrong, so it is kept even past the limit.
TAIL_BYTES = 64 * 2**10


class LogFile:
    """A log file masks secrets, caps its size, and never makes the step fail."""

    def __init__(self, path: str, secrets: Collection[str] = (), limit: int = LOG_LIMIT) -> None:
        self._secrets = sorted(map(os.fsencode, secrets), key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._bytes_left = limit
        self._held_back = b""
        self._tail = b""
        self._overflow = 0
        self._ends_line = True
        self._path: str | None = path
        self._fd: int | None = None

    def create(self) -> None:
        """Create the file now. Normally that waits for output, since a new file slows the store's next sync."""
        if self._path:
            self.make_folder()
            with suppress(OSError):
                self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            self._path = None

    def make_folder(self) -> None:
        if self._path and not os.path.isdir(folder := os.path.dirname(self._path)):
            with suppress(OSError):
                os.makedirs(folder, exist_ok=True)

    def write(self, data: bytes) -> None:
        if self._secrets:
            data, self._held_back = self._split(self._held_back + data)
            data = self._pattern.sub(MASK.encode(), data)
        self._write_capped(data)

    def note(self, message: str) -> None:
        """Write a line of our own among the step's."""
        start = "" if self._ends_line and not self._held_back else "\n"
        self.write(f"{start}chainflow: {message}\n".encode(errors="replace"))

    def close(self) -> None:
        self._write_capped(self._pattern.sub(MASK.encode(), self._held_back) if self._held_back else b"")
        if left_out := self._overflow - len(self._tail):
            self._write_raw(
                f"\nchainflow: the log is over its limit; {left_out:,} bytes are left out here\n".encode()
            )
        self._write_raw(self._tail)
        if self._fd is not None:
            os.close(self._fd)

    def _split(self, data: bytes) -> tuple[bytes, bytes]:
        """Hold back an end that the next read may complete into a secret."""
        for cut in range(max(0, len(data) - len(self._secrets[0]) + 1), len(data)):
            if any(secret.startswith(data[cut:]) and secret != data[cut:] for secret in self._secrets):
                whole = (found.start() for found in self._pattern.finditer(data) if found.end() > cut)
                cut = min(cut, next(whole, cut))
                return data[:cut], data[cut:]
        return data, b""

    def _write_capped(self, data: bytes) -> None:
        if not data:
            return
        self._ends_line = data.endswith(b"\n")
        head, rest = data[: self._bytes_left], data[self._bytes_left :]
        self._bytes_left -= len(head)
        self._write_raw(head)
        if rest:
            self._overflow += len(rest)
            self._tail = (self._tail + rest)[-TAIL_BYTES:]

    def _write_raw(self, data: bytes) -> None:
        if data:
            self.create()
        if data and self._fd is not None:
            with suppress(OSError):
                os.write(self._fd, data)
