"""Look for the files that wait steps expect, off the driver's thread: a share can hang, and a hash takes time."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from chainflow.connections.file_servers.base import FileServerError, ServerUnreachable
from chainflow.engine.handlers.file_watch import FileWatch, RemoteFileWatch
from chainflow.protocols.attempts import Outcome
from chainflow.protocols.environment import steady_now
from chainflow.protocols.states import StepStatus

# The share of a core that looking may take. With thousands of waits, each is looked at less often than it asks.
_CPU_SHARE = 0.01
# More than this for one look is the hashing of a file that has arrived, which must not delay the others.
_MOST_CPU_COUNTED = 0.002
_LEAST_REST_SECONDS = 0.05
# After this long, a look no longer holds up the others. Each new thread costs a server one more connection.
_STUCK_SECONDS, _STUCK_ON_A_SERVER_SECONDS = 0.2, 2


@dataclass(eq=False)
class FileWait:
    """The files that one step waits for."""

    watch: FileWatch
    every: timedelta
    # It is called once, on the poller's thread.
    on_end: Callable[[Outcome], None]
    # It is called on the poller's thread after each other look, with the reason if the server did not answer.
    on_look: Callable[[str | None], None] = lambda error: None
    is_cancelled: bool = False


class FilePoller:
    """Looks for files on one thread, and leaves that thread behind if a look hangs."""

    def __init__(self, stuck_seconds: float = _STUCK_SECONDS) -> None:
        self._stuck_seconds = stuck_seconds
        self._changed = threading.Condition()
        self._due: list[tuple[float, int, FileWait]] = []
        self._numbers = itertools.count()
        self._thread: threading.Thread | None = None
        self._looking_since: float | None = None

    def add(self, wait: FileWait) -> None:
        """Look for the files before all others, and then until they have arrived or the wait is cancelled."""
        self._schedule(wait, at=0)
        self.keep_going()

    def keep_going(self) -> None:
        """Start a thread if there is work and no thread, or only one that is stuck."""
        with self._changed:
            is_stuck = self._looking_since and time.monotonic() - self._looking_since > self._stuck_seconds
            if self._due and (self._thread is None or is_stuck):
                thread = threading.Thread(target=self._work, name="file-poller", daemon=True)
                thread.start()
                self._thread, self._looking_since = thread, None

    def close(self) -> None:
        with self._changed:
            self._due.clear()
            self._changed.notify()

    def _schedule(self, wait: FileWait, at: float) -> None:
        with self._changed:
            heapq.heappush(self._due, (at, next(self._numbers), wait))
            self._changed.notify()

    def _work(self) -> None:
        rest, counted = 0.0, time.thread_time()
        while wait := self._next_due():
            if outcome := _look(wait):
                wait.on_end(outcome)
            else:
                self._schedule(wait, time.monotonic() + wait.every.total_seconds())
            with self._changed:
                if self._thread is not threading.current_thread():
                    return
                self._looking_since = None
            before, counted = counted, time.thread_time()
            rest += min(counted - before, _MOST_CPU_COUNTED) / _CPU_SHARE
            if rest > _LEAST_REST_SECONDS:
                threading.Event().wait(rest)
                rest = 0

    def _next_due(self) -> FileWait | None:
        """Wait until a look is due. With nothing left to look for, the thread is to end."""
        with self._changed:
            while self._due:
                at, _, wait = self._due[0]
                if not wait.is_cancelled and (seconds := at - time.monotonic()) > 0:
                    self._changed.wait(seconds)
                    continue
                heapq.heappop(self._due)
                if not wait.is_cancelled:
                    self._looking_since = time.monotonic()
                    return wait
            self._thread = None
            return None


class FilePollers:
    """Has a poller for a driver's own files and one for each server, so that a dead server delays only its own."""

    def __init__(self) -> None:
        self._pollers: dict[object, FilePoller] = {None: FilePoller()}

    def add(self, wait: FileWait) -> None:
        server = wait.watch.url.address if isinstance(wait.watch, RemoteFileWatch) else None
        self._pollers.setdefault(server, FilePoller(_STUCK_ON_A_SERVER_SECONDS)).add(wait)

    def keep_going(self) -> None:
        for poller in self._pollers.values():
            poller.keep_going()

    def close(self) -> None:
        for poller in self._pollers.values():
            poller.close()


def _look(wait: FileWait) -> Outcome | None:
    try:
        files = [wait.watch.describe(seen) for seen in wait.watch.arrived_files(steady_now())]
    except ServerUnreachable as error:
        wait.on_look(str(error))
        return None
    except FileServerError as error:
        return Outcome(StepStatus.failed(), str(error))
    except OSError as error:
        return Outcome(StepStatus.failed(), f"cannot read {error.filename}: {error.strerror}.")
    except Exception as error:
        return Outcome(StepStatus.failed(), f"cannot look for the files: {error}")
    if not files or files[0] is None or None in files:
        wait.on_look(None)
        return None
    return Outcome(StepStatus.succeeded(), output=files[0] | {"files": files})
