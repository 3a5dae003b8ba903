"""Carry messages between a driver, its supervisors and their hosts.

`multiprocessing` has such a connection, but importing it would be a fifth of a supervisor's start.
"""

import pickle
import selectors
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from chainflow.steps.task import Task

_SIZE = struct.Struct("Q")


class IpcConnection:
    """A connection sends pickled messages. A task travels as only the fields in which it differs from the last."""

    def __init__(self, end: socket.socket) -> None:
        self._end = end
        # A step may have set a default timeout for the sockets of its process.
        end.setblocking(True)
        self._sent: dict[str, Any] = {}
        self._received: dict[str, Any] = {}

    def fileno(self) -> int:
        return self._end.fileno()

    def close(self) -> None:
        self._end.close()

    def send(self, message: object) -> None:
        if not isinstance(message, Task):
            self._write(message)
            return
        fields, last = message._asdict(), self._sent
        self._write({name: value for name, value in fields.items() if last.get(name, ...) is not value})
        self._sent = fields

    def recv(self) -> Any:
        """Return the next message. Raise EOFError once the other end has closed."""
        (size,) = _SIZE.unpack(self._read(_SIZE.size))
        message = pickle.loads(self._read(size))
        if not isinstance(message, dict):
            return message
        self._received |= message
        return Task._make(self._received.values())

    def _write(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._end.sendall(_SIZE.pack(len(data)) + data)

    def _read(self, size: int) -> bytes:
        data = b""
        # Only a signal cuts such a read short.
        while len(data) < size:
            if not (more := self._end.recv(size - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += more
        return data


class IoSelector:
    """A driver or a worker sleeps here, until a supervisor sends something or another thread has work for it."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._selector.register(self._woken, selectors.EVENT_READ, lambda: self._woken.recv(4096))

    def watch(self, connection: IpcConnection, on_readable: Callable[[], object]) -> None:
        self._selector.register(connection, selectors.EVENT_READ, on_readable)

    def unwatch(self, connection: IpcConnection) -> None:
        self._selector.unregister(connection)

    def wait(self, seconds: float) -> None:
        """Sleep for at most that long, and call back for each connection that can be read."""
        for ready, _ in self._selector.select(seconds):
            ready.data()

    def wake(self) -> None:
        """Cut `wait` short. It is safe to call from a signal handler or another thread."""
        with suppress(OSError):
            self._waker.send(b"!")

    def close(self) -> None:
        self._selector.close()
        self._woken.close()
        self._waker.close()
