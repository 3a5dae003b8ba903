"""Carry messages between a driver, its supervisors and their hosts.

Only a host ever waits for the other end. A driver and a supervisor have deadlines to keep, whatever that end does.
`multiprocessing` has no such connection, and importing it would be a fifth of a supervisor's start.
"""

import math
import pickle
import selectors
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_SIZE = struct.Struct("Q")
_READ_BYTES = 2**16


class IpcConnection:
    """A connection sends and receives pickled messages, and never waits."""

    def __init__(self, end: socket.socket) -> None:
        self._end = end
        end.setblocking(False)
        # What the socket had no room for. Call `flush` once it has.
        self.unsent = bytearray()
        self._received = bytearray()

    def fileno(self) -> int:
        return self._end.fileno()

    def close(self) -> None:
        self._end.close()

    def send(self, message: object) -> None:
        self.unsent += _framed(message)
        self.flush()

    def flush(self) -> None:
        """Send as much as the socket takes. That the other end has closed is left for `receive` to find."""
        try:
            del self.unsent[: self._end.send(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()

    def receive(self) -> list[Any]:
        """Return the messages that have come whole. Raise EOFError if none has, and the other end has closed."""
        is_open, received, messages = self._read(), self._received, []
        while len(received) >= _SIZE.size and len(received) >= (
            end := _SIZE.size + _SIZE.unpack_from(received)[0]
        ):
            messages.append(pickle.loads(received[_SIZE.size : end]))
            del received[:end]
        if not (messages or is_open):
            raise EOFError
        return messages

    def _read(self) -> bool:
        """Read all that has come, and return whether more may come."""
        try:
            while data := self._end.recv(_READ_BYTES):
                self._received += data
                if len(data) < _READ_BYTES:
                    return True
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False


class BlockingConnection:
    """This is a host's end of a connection. It waits until each message is through."""

    def __init__(self, end: socket.socket) -> None:
        self._end = end
        end.setblocking(True)
        self._stream = end.makefile("rb")

    def send(self, message: object) -> None:
        self._end.sendall(_framed(message))

    def recv(self) -> Any:
        """Return the next message. Raise EOFError once the other end has closed."""
        (size,) = _SIZE.unpack(self._read(_SIZE.size))
        return pickle.loads(self._read(size))

    def close(self) -> None:
        self._stream.close()
        self._end.close()

    def _read(self, size: int) -> bytes:
        if len(data := self._stream.read(size)) < size:
            raise EOFError
        return data


def _framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _SIZE.pack(len(data)) + data


class IoSelector:
    """A driver or a worker sleeps here, until a supervisor needs it or another thread has work for it."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._selector.register(self._woken, selectors.EVENT_READ, lambda: self._woken.recv(4096))
        self._timers: list[tuple[float, Callable[[], object]]] = []
        self._due_at = math.inf

    def watch(self, connection: IpcConnection, on_ready: Callable[[], object]) -> None:
        """Call back whenever the connection can be read."""
        self._selector.register(connection, selectors.EVENT_READ, on_ready)

    def watch_for_room(self, connection: IpcConnection, *, is_wanted: bool) -> None:
        """Say whether a watched connection's callback is also due when it can be written."""
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if is_wanted else 0)
        self._selector.modify(connection, events, self._selector.get_key(connection).data)

    def unwatch(self, connection: IpcConnection) -> None:
        self._selector.unregister(connection)

    def call_later(self, seconds: float, callback: Callable[[], object]) -> None:
        """Call back once from `wait`, after that long."""
        self._timers.append((due_at := time.monotonic() + seconds, callback))
        self._due_at = min(self._due_at, due_at)

    def wait(self, seconds: float) -> None:
        """Sleep for at most that long. Call back for each connection that is ready, and then for each timer."""
        for ready, _ in self._selector.select(min(seconds, self._due_at - time.monotonic())):
            ready.data()
        if (now := time.monotonic()) >= self._due_at:
            due = [callback for due_at, callback in self._timers if due_at <= now]
            self._timers = [timer for timer in self._timers if timer[0] > now]
            self._due_at = min((due_at for due_at, _ in self._timers), default=math.inf)
            for callback in due:
                callback()

    def wake(self) -> None:
        """Cut `wait` short. It is safe to call from a signal handler or another thread."""
        with suppress(OSError):
            self._waker.send(b"!")

    def close(self) -> None:
        self._selector.close()
        self._woken.close()
        self._waker.close()
