"""Keep a driver's pace when the wall clock is set forward or back."""

import time
from datetime import datetime, timedelta

_LONG_WAIT_SECONDS = 1


def after_waiting(now: datetime, since: float) -> datetime:
    """Correct a time that was read before a wait for the store's lock, which began at that `time.monotonic`."""
    waited = time.monotonic() - since
    return now + timedelta(seconds=waited) if waited > _LONG_WAIT_SECONDS else now


class Periodic:
    """Tells when something that recurs is due. It is due at once if the clock has gone back."""

    def __init__(self, period: timedelta) -> None:
        self._period = period
        self._done_at: datetime | None = None

    def due_at(self, now: datetime) -> datetime:
        return now if self._done_at is None or now < self._done_at else self._done_at + self._period

    def is_due(self, now: datetime) -> bool:
        return self.due_at(now) <= now

    def mark_done(self, now: datetime) -> None:
        self._done_at = now

    def mark_due(self) -> None:
        self._done_at = None
