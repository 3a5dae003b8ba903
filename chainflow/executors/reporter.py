"""Report a step's counters and progress from a thread of the host, so that the step need not call anything."""

import _thread
import signal
import time
from collections.abc import Callable
from contextlib import suppress

_PAUSE_SECONDS = 0.25


class Reporter:
    """Calls the latest function that it was given, a few times a second. One thread serves all of a host's steps."""

    def __init__(self) -> None:
        self._report: Callable[[], None] | None = None

    def keep_calling(self, report: Callable[[], None]) -> None:
        is_first, self._report = self._report is None, report
        if is_first:
            self._start()

    def _start(self) -> None:
        # The thread inherits this mask, so a stop always wakes the step's own thread.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            # Unknown to `threading`, where a step that joins every thread would wait for it for ever.
            with suppress(RuntimeError):
                _thread.start_new_thread(self._serve, ())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _serve(self) -> None:
        while self._report:
            time.sleep(_PAUSE_SECONDS)
            # A counter that is no number fails the step when it ends.
            with suppress(Exception):
                self._report()
