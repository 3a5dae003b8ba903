"""Wait for a store that cannot be reached."""

import logging
from datetime import datetime, timedelta

from chainflow.protocols.formats import write_duration
from chainflow.store.backends.base import StoreOutage

logger = logging.getLogger("chainflow.store")

_PAUSE = timedelta(seconds=0.25)
_LONGEST_PAUSE = timedelta(seconds=2)


class Outage:
    """Spaces out the tries, and logs when the outage begins and ends. It is true while the outage lasts."""

    def __init__(self) -> None:
        self.retry_at: datetime | None = None
        self._since: datetime | None = None

    def __bool__(self) -> bool:
        return self._since is not None

    def is_too_soon(self, now: datetime) -> bool:
        return self.retry_at is not None and now < self.retry_at

    def record_failure(self, error: StoreOutage, now: datetime) -> None:
        if self._since is None:
            self._since = now
            logger.warning("%s Trying again until it answers.", error)
        self.retry_at = now + min(max(_PAUSE, (now - self._since) / 10), _LONGEST_PAUSE)

    def end(self, now: datetime) -> None:
        if self._since:
            logger.warning("the store answers again, after %s", write_duration(now - self._since))
        self._since = self.retry_at = None
