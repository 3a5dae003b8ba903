"""Keep a connection for a while after its use, so that polling does not log in anew each time."""

import threading
from collections.abc import Hashable

from chainflow.connections.file_servers.base import FileServer

_IDLE_SECONDS = 30
_lock = threading.Lock()
_idle: dict[Hashable, dict[FileServer, threading.Timer]] = {}


def take(key: Hashable) -> FileServer | None:
    """Return the idle connection that was used last, if there is one."""
    with _lock:
        if not _idle.get(key):
            return None
        server, timer = _idle[key].popitem()
    timer.cancel()
    return server


def give_back(key: Hashable, server: FileServer) -> None:
    timer = threading.Timer(_IDLE_SECONDS, _close_if_idle, (key, server))
    timer.daemon = True
    with _lock:
        _idle.setdefault(key, {})[server] = timer
    timer.start()


def _close_if_idle(key: Hashable, server: FileServer) -> None:
    with _lock:
        is_idle = _idle[key].pop(server, None) is not None
    if is_idle:
        server.close()
