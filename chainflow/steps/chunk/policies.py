"""Try again after an error that may pass."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from chainflow.steps.chunk.errors import ErrorClassifier, describe_error, is_connection_failure
from chainflow.steps.chunk.options import FaultTolerance
from chainflow.steps.context import StepContext

_T = TypeVar("_T")
_LONGEST_PAUSE = 60
# How many more tries, `retry_delay` apart, a database that has gone away is given to come back.
_RECONNECT_TRIES = 30


class RetryInterrupted(BaseException):
    """A stop came during the pause before a retry. The chunk in hand is given up."""


@dataclass
class RetryPolicy:
    tolerance: FaultTolerance
    classifier: ErrorClassifier
    context: StepContext
    # Once the step has reached its databases, a failure to connect is an outage and not a wrong address.
    has_connected: bool = False

    def call(self, action: Callable[[], _T], again: Callable[[], _T] | None = None) -> _T:
        try:
            return action()
        except Exception as error:
            return self.retry_after(error, again or action)

    def retry_after(self, error: Exception, action: Callable[[], _T]) -> _T:
        """Go on from a first try that has failed. Raises the error unless it may pass."""
        most, delay = self.tolerance.max_attempts, self.tolerance.retry_delay
        for attempt in range(2, most + _RECONNECT_TRIES + 1):
            if not self.classifier.is_transient(error):
                break
            if attempt <= most:
                print(f"try {attempt} of {most}, after: {describe_error(error)}")
                self._pause(min(delay * 2 ** (attempt - 2), max(delay, _LONGEST_PAUSE)))
            elif most > 1 and self.has_connected and is_connection_failure(error):
                print(f"waiting for the database to come back, after: {describe_error(error)}")
                self._pause(delay)
            else:
                break
            try:
                return action()
            except Exception as later:
                error = later
        raise error

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if self.context.stop_requested:
                raise RetryInterrupted
            time.sleep(min(left, 0.1))
