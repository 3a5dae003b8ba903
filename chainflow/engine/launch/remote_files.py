"""Look at files on servers for the warnings of a restart, which no slow server may hold up for long."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from chainflow.connections.file_servers.base import FileServer, FileServerError
from chainflow.connections.file_servers.servers import FileServers
from chainflow.protocols.file_urls import FileUrl

PATIENCE_SECONDS = 5

_T = TypeVar("_T")


class BriefLooks:
    """The looks of one restart. They share one time limit, since its driver waits for them."""

    def __init__(self, servers: FileServers) -> None:
        self._servers = servers
        self._seconds_left: float = PATIENCE_SECONDS

    def take(self, url: FileUrl, look: Callable[[FileServer], _T]) -> _T:
        """Return what `look` finds on the URL's server. Raises FileServerError, also if the time is up."""
        result = Future[_T]()

        def work() -> None:
            try:
                with self._servers.connect(url, "look at") as server:
                    found = look(server)
                result.set_result(found)
            except Exception as error:
                result.set_exception(error)

        if self._seconds_left > 0:
            began = time.monotonic()
            threading.Thread(target=work, name="file-check", daemon=True).start()
            wait([result], self._seconds_left)
            self._seconds_left -= time.monotonic() - began
        if not result.done():
            raise FileServerError(
                f"cannot look at {url}: a restart waits only {PATIENCE_SECONDS}s for servers."
            )
        return result.result()
