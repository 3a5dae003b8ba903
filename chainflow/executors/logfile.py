"""Write an attempt's log: secrets masked, size capped, and never a reason for the step to fail."""

import os
import re
from collections.abc import Collection
from contextlib import suppress

from chainflow.protocols.secrets import MASK

LOG_LIMIT = 64 * 2**20
# The end of a log usually says what went wrong, so it is kept even past the limit.
TAIL_BYTES = 64 * 2**10


class LogFile:
    def __init__(self, path: str, secrets: Collection[str] = (), limit: int = LOG_LIMIT) -> None:
        self._secrets = sorted(map(os.fsencode, secrets), key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._room = limit
        self._unsure = b""
        self._tail = b""
        self._overflow = 0
        self._ends_line = True
        self._path: str | None = path
        self._fd: int | None = None

    def create(self) -> None:
        """Otherwise this waits for the first output: a new file makes the store's next sync much slower."""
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
            data, self._unsure = self._split(self._unsure + data)
            data = self._pattern.sub(MASK.encode(), data)
        self._keep(data)

    def note(self, message: str) -> None:
        """A line of our own among the step's."""
        start = "" if self._ends_line and not self._unsure else "\n"
        self.write(f"{start}chainflow: {message}\n".encode(errors="replace"))

    def close(self) -> None:
        self._keep(self._pattern.sub(MASK.encode(), self._unsure) if self._unsure else b"")
        if left_out := self._overflow - len(self._tail):
            self._put(
                f"\nchainflow: the log is over its limit; {left_out:,} bytes are left out here\n".encode()
            )
        self._put(self._tail)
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

    def _keep(self, data: bytes) -> None:
        if not data:
            return
        self._ends_line = data.endswith(b"\n")
        head, rest = data[: self._room], data[self._room :]
        self._room -= len(head)
        self._put(head)
        if rest:
            self._overflow += len(rest)
            self._tail = (self._tail + rest)[-TAIL_BYTES:]

    def _put(self, data: bytes) -> None:
        if data:
            self.create()
        if data and self._fd is not None:
            with suppress(OSError):
                os.write(self._fd, data)
