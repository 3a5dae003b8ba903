"""Make tasks and outcomes quick to send. Each class in a pickle costs an import at both ends, so few are sent.

A task is pickled once. A supervisor passes the same bytes on to its host, which was forked with its decoder.
"""

import pickle
from itertools import compress
from operator import is_not
from typing import Any

from chainflow.protocols.attempts import Outcome, ProgressUpdate
from chainflow.protocols.states import StepStatus
from chainflow.steps.task import Task

# A plain success travels as a list that holds only its output.
EncodedOutcome = Outcome | list[Any]
_SUCCEEDED, _NOTHING_TO_REPORT = StepStatus.succeeded(), ProgressUpdate({}, None, {}, {})


class TaskEncoder:
    """An encoder sends only the fields in which a task differs from the last. Its decoder must be given them all."""

    def __init__(self) -> None:
        self._last: tuple[Any, ...] = (...,) * (len(Task._fields) + 1)

    def encode(self, task: Task) -> bytes:
        work = task.work
        # The class of the work is a field of its own, since that seldom changes.
        fields = ((type(work), tuple(work)) if isinstance(work, tuple) else (None, work)) + task[1:]
        changes = dict(compress(enumerate(fields), map(is_not, fields, self._last)))
        encoded = pickle.dumps(changes, pickle.HIGHEST_PROTOCOL)
        self._last = fields
        return encoded


class TaskDecoder:
    """A decoder makes tasks whole again. Decoding the latest one a second time does no harm."""

    def __init__(self) -> None:
        self._fields: dict[int, Any] = {}

    def decode(self, encoded: bytes) -> Task:
        self._fields |= pickle.loads(encoded)
        kind, work, *others = self._fields.values()
        return Task(kind(*work) if kind else work, *others)


def encode_outcome(outcome: Outcome) -> EncodedOutcome:
    encoded = [outcome.output]
    return encoded if decode_outcome(encoded) == outcome else outcome


def decode_outcome(encoded: EncodedOutcome) -> Outcome:
    return Outcome(_SUCCEEDED, None, encoded[0], _NOTHING_TO_REPORT) if isinstance(encoded, list) else encoded
