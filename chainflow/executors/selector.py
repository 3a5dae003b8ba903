"""Sleep until a supervisor has something to say, or until another thread has work."""

import selectors
import socket
from collections.abc import Callable
from contextlib import suppress

from chainflow.executors.ipc import IpcConnection


class IoSelector:
    """The one place where a driver or a worker sleeps."""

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
