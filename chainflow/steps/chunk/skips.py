"""The items that one chunk skips, and the failure when it may not."""

import copy
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from chainflow.protocols.errors import StepFailed, listing
from chainflow.steps.chunk.checkpoints.repository import Reject
from chainflow.steps.chunk.errors import ErrorClassifier, describe_error, error_class_name, is_database_error
from chainflow.steps.chunk.items import ItemOrigin
from chainflow.steps.chunk.values.parser import AmbiguousValue

_OUR_CODE = Path(__file__).parents[2]


class SkipPolicy:
    def __init__(
        self, limit: int, classifier: ErrorClassifier, mask: Callable[[str], str], earlier: int
    ) -> None:
        self.rejects: list[Reject] = []
        self._limit = limit
        self._classifier = classifier
        self._mask = mask
        self._earlier = earlier

    def __len__(self) -> int:
        return len(self.rejects)

    @property
    def has_room(self) -> bool:
        return self._earlier + len(self.rejects) < self._limit

    def copy(self) -> "SkipPolicy":
        duplicate = copy.copy(self)
        duplicate.rejects = list(self.rejects)
        return duplicate

    def add(self, origin: ItemOrigin, stage: str, error: Exception, item: Any = None) -> None:
        """Raises StepFailed if the item may not be skipped."""
        why = describe_error(error)
        if isinstance(error, KeyError) and isinstance(item, dict):
            why += f". The item's columns are: {listing(list(map(str, item)), most=24)}."
        if not (self.has_room and self._classifier.is_skippable(error)):
            print(f"{origin}: {origin.content:.1000}")
            raise self.failure(str(origin), error, why)
        self.rejects.append(Reject(origin, stage, self._mask(why)))

    def check_total(self, in_all_parts: int) -> None:
        """Raises StepFailed if these skips, with those of the other parts, are too many."""
        if (excess := in_all_parts - self._limit) > 0:
            origin, _, why = self.rejects[-min(excess, len(self.rejects))]
            raise StepFailed(f"{origin}: {_sentence(why)} {self._report_limit()}")

    def failure(self, where: str, error: Exception, why: str | None = None) -> StepFailed:
        _print_users_frames(error)
        message = f"{where}: {_sentence(why or describe_error(error))}"
        if isinstance(error, StepFailed):
            return StepFailed(message, error.code)
        if self._classifier.is_skippable(error):
            return StepFailed(f"{message} {self._report_limit()}")
        if self._classifier.is_caused_by_item(error) and not isinstance(error, AmbiguousValue):
            return StepFailed(f"{message} Mend it or add {error_class_name(error)} to skip_on, and restart.")
        return StepFailed(message)

    def _report_limit(self) -> str:
        for reject in self.rejects:
            print(f"also bad in this chunk, which is not committed: {reject.origin}: {reject.reason}")
        if not self._limit:
            return "Mend it or set skip_limit, and restart."
        return f"That is one more bad item than the skip_limit of {self._limit:,}. Mend it or raise that, and restart."


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def _print_users_frames(error: Exception) -> None:
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not Path(f.filename).is_relative_to(_OUR_CODE)
    ]
    if frames and not isinstance(error, StepFailed) and not is_database_error(error):
        print("Traceback (most recent call last):\n" + "".join(traceback.format_list(frames)), end="")
