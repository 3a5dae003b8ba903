"""Look at files on servers for the warnings of a restart, which no slow server may hold up for long."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from chainflow.connections.file_servers.base import FileServer, FileServerError
from chainflow.connections.file_servers.servers import FileServers
from chainflow.protocols.file_urls import FileUrl

PATIENCE_SECONDS = 5

_T = TypeVar("_T")


def look_briefly(servers: FileServers, url: FileUrl, look: Callable[[FileServer], _T]) -> _T:
    """Return what `look` finds on the URL's server. Raises FileServerError, also if that takes too long."""
    result = Future[_T]()

    def work() -> None:
        try:
            with servers.connect(url, "look at") as server:
                found = look(server)
            result.set_result(found)
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=work, name="file-check", daemon=True).start()
    if not wait([result], PATIENCE_SECONDS).done:
        raise FileServerError(f"cannot look at {url}: that takes more than {PATIENCE_SECONDS}s.")
    return result.result()
