"""The retry policy repeats an action after a transient error, and the skip policy sets bad items aside."""

import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from chainflow.connections.file_servers.base import ServerUnreachable
from chainflow.protocols.errors import StepFailed, listing
from chainflow.steps.chunk.checkpoints.repository import Reject
from chainflow.steps.chunk.errors import (
    AmbiguousValue,
    ErrorClassifier,
    describe_error,
    error_class_name,
    is_connection_failure,
    is_database_error,
)
from chainflow.steps.chunk.items import ItemOrigin
from chainflow.steps.chunk.options import FaultTolerance
from chainflow.steps.context import StepContext

_T = TypeVar("_T")
_LONGEST_PAUSE = 60
# How many more tries, `retry_delay` apart, a database that has gone away is given to come back.
_RECONNECT_TRIES = 30
_OUR_CODE = Path(__file__).parents[2]


class RetryInterrupted(BaseException):
    """The step was told to stop during the pause before a retry. The current chunk is abandoned."""


@dataclass
class RetryPolicy:
    """Repeats an action after transient errors, with a pause that doubles each time."""

    tolerance: FaultTolerance
    classifier: ErrorClassifier
    context: StepContext
    # Once the step has reached its databases, a failure to connect is an outage and not a wrong address.
    has_connected: bool = False

    def call(self, action: Callable[[], _T], again: Callable[[], _T] | None = None) -> _T:
        """Return the action's result. Retries call `again` instead, if it is given."""
        try:
            return action()
        except Exception as error:
            return self.retry_after(error, again or action)

    def retry_after(self, error: Exception, action: Callable[[], _T]) -> _T:
        """Retry an action whose first try raised this error. Raise the last error if no retry succeeds."""
        most, delay = self.tolerance.max_attempts, self.tolerance.retry_delay
        for attempt in range(2, most + _RECONNECT_TRIES + 1):
            if not self.classifier.is_transient(error):
                break
            self.has_connected |= isinstance(error, ServerUnreachable) and error.has_answered
            if attempt <= most:
                print(f"try {attempt} of {most}, after: {describe_error(error)}")
                self._pause(min(delay * 2 ** (attempt - 2), max(delay, _LONGEST_PAUSE)))
            elif most > 1 and self.has_connected and is_connection_failure(error):
                what = "server" if isinstance(error, ServerUnreachable) else "database"
                print(f"waiting for the {what} to come back, after: {describe_error(error)}")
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


@dataclass
class SkipPolicy:
    """Collects one chunk's rejects, and fails the step for an item that may not be skipped."""

    limit: int
    classifier: ErrorClassifier
    mask: Callable[[str], str]
    # How many items the earlier chunks of this step or part have skipped.
    earlier: int
    rejects: list[Reject] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rejects)

    @property
    def has_room(self) -> bool:
        return self.earlier + len(self.rejects) < self.limit

    def copy(self) -> "SkipPolicy":
        return replace(self, rejects=list(self.rejects))

    def add(self, origin: ItemOrigin, stage: str, error: Exception, item: Any = None) -> None:
        """Record the item as a reject, or raise StepFailed if it may not be skipped."""
        why = describe_error(error)
        if isinstance(error, KeyError) and isinstance(item, dict):
            why += f". The item's columns are: {listing(list(map(str, item)), most=24)}."
        if not (self.has_room and self.classifier.is_skippable(error)):
            print(f"{origin}: {origin.content:.1000}")
            raise self.failure(str(origin), error, why)
        self.rejects.append(Reject(origin, stage, self.mask(why)))

    def check_total(self, in_all_parts: int) -> None:
        """Raise StepFailed if the skips of all parts together exceed the limit."""
        if (excess := in_all_parts - self.limit) > 0:
            origin, _, why = self.rejects[-min(excess, len(self.rejects))]
            raise StepFailed(f"{origin}: {_sentence(why)} {self._report_limit()}")

    def failure(self, where: str, error: Exception, why: str | None = None) -> StepFailed:
        """Build the error that ends the step at an item, with advice on how to go on."""
        _print_users_frames(error)
        message = f"{where}: {_sentence(why or describe_error(error))}"
        if isinstance(error, StepFailed):
            return StepFailed(message, error.code)
        if self.classifier.is_skippable(error):
            return StepFailed(f"{message} {self._report_limit()}")
        if self.classifier.is_caused_by_item(error) and not isinstance(error, AmbiguousValue):
            return StepFailed(f"{message} Mend it or add {error_class_name(error)} to skip_on, and restart.")
        return StepFailed(message)

    def _report_limit(self) -> str:
        for reject in self.rejects:
            print(f"also bad in this chunk, which is not committed: {reject.origin}: {reject.reason}")
        if not self.limit:
            return "Mend it or set skip_limit, and restart."
        return f"That is one more bad item than the skip_limit of {self.limit:,}. Mend it or raise that, and restart."


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def _print_users_frames(error: Exception) -> None:
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if not Path(frame.filename).is_relative_to(_OUR_CODE)]
    if frames and not isinstance(error, StepFailed) and not is_database_error(error):
        print("Traceback (most recent call last):\n" + "".join(traceback.format_list(frames)), end="")
