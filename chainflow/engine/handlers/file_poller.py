"""Look for the files that wait steps expect, off the driver's thread: a share can hang, and a hash takes time."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from chainflow.engine.handlers.file_watch import FileWatch
from chainflow.protocols.attempts import Outcome
from chainflow.protocols.environment import steady_now
from chainflow.protocols.states import StepStatus

# The share of a core that looking may take. With thousands of waits, each is looked at less often than it asks.
_CPU_SHARE = 0.01
# More than this for one look is the hashing of a file that has arrived, which must not delay the others.
_MOST_CPU_COUNTED = 0.002
_LEAST_REST_SECONDS = 0.05
_STUCK_SECONDS = 0.2


@dataclass(eq=False)
class FileWait:
    """The files that one step waits for."""

    watch: FileWatch
    every: timedelta
    # It is called once, on the poller's thread.
    on_end: Callable[[Outcome], None]
    is_cancelled: bool = False


class FilePoller:
    """Looks for all of a driver's files on one thread, and leaves that thread behind if a look hangs."""

    def __init__(self) -> None:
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
            is_stuck = self._looking_since and time.monotonic() - self._looking_since > _STUCK_SECONDS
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
            if outcome := _look(wait.watch):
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


def _look(watch: FileWatch) -> Outcome | None:
    try:
        files = [watch.describe(seen) for seen in watch.arrived_files(steady_now())]
    except OSError as error:
        return Outcome(StepStatus.failed(), f"cannot read {error.filename}: {error.strerror}.")
    except Exception as error:
        return Outcome(StepStatus.failed(), f"cannot look for the files: {error}")
    if not files or files[0] is None or None in files:
        return None
    return Outcome(StepStatus.succeeded(), output=files[0] | {"files": files})
