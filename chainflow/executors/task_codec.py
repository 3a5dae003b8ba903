"""A task travels as only the fields in which it differs from the last, since those of one run share most of them.

It is pickled once. A supervisor passes the same bytes on to its host, which was forked with the supervisor's decoder.
"""

import pickle
from itertools import compress
from operator import is_not
from typing import Any

from chainflow.steps.task import Task


class TaskEncoder:
    """An encoder serves one decoder, which must be given all that it encodes, in order."""

    def __init__(self) -> None:
        self._last: tuple[Any, ...] = (...,) * len(Task._fields)

    def encode(self, task: Task) -> bytes:
        changes = dict(compress(enumerate(task), map(is_not, task, self._last)))
        encoded = pickle.dumps(changes, pickle.HIGHEST_PROTOCOL)
        self._last = task
        return encoded


class TaskDecoder:
    """A decoder makes tasks whole again. Decoding the latest one a second time does no harm."""

    def __init__(self) -> None:
        self._fields: dict[int, Any] = {}

    def decode(self, encoded: bytes) -> Task:
        self._fields |= pickle.loads(encoded)
        return Task._make(self._fields.values())
