"""Wait for a store that is out of reach, locked or full."""

import logging
import time
from datetime import timedelta

from chainflow.protocols.formats import write_duration
from chainflow.store.backends.base import StoreOutage

logger = logging.getLogger("chainflow.store")

_PAUSE = 0.25
_LONGEST_PAUSE = 2.0


class Outage:
    """Spaces out the tries, and logs when the outage begins and ends. It is true while the outage lasts."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._retry_at = 0.0

    def __bool__(self) -> bool:
        return self._since is not None

    @property
    def seconds_until_retry(self) -> float:
        return max(0, self._retry_at - time.monotonic()) if self else 0

    def record_failure(self, error: StoreOutage) -> None:
        now = time.monotonic()
        if self._since is None:
            self._since = now
            logger.warning("%s Trying again until it answers.", error)
        self._retry_at = now + min(max(_PAUSE, (now - self._since) / 10), _LONGEST_PAUSE)

    def end(self) -> None:
        if self._since is not None:
            lasted = timedelta(seconds=time.monotonic() - self._since)
            logger.warning("the store answers again, after %s", write_duration(lasted))
        self._since = None
