"""Limit how long cloning waits for a lock on a real database, and say what it waits for."""

import time
from collections.abc import Callable

from chainflow.protocols.errors import ChainflowError

LOCK_WAIT_SECONDS = 10


class DatabaseInUse(ChainflowError):
    """A database was not cloned, since others need it now. The same may well work later."""


class LockWait:
    """One wait for a lock. It is announced when it begins, and ends in DatabaseInUse if it lasts."""

    def __init__(self, report_progress: Callable[[str], None]) -> None:
        self._report_progress = report_progress
        self._ends_at: float | None = None

    def go_on(self, obstacle: str) -> None:
        """Note that the wait goes on, because of something like `t is locked by process 7`."""
        if self._ends_at is None:
            self._ends_at = time.monotonic() + LOCK_WAIT_SECONDS
            self._report_progress(f"waiting up to {LOCK_WAIT_SECONDS}s, since {obstacle}")
        elif time.monotonic() >= self._ends_at:
            raise DatabaseInUse(f"after {LOCK_WAIT_SECONDS}s, {obstacle}")
