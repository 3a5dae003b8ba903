import pickle
from datetime import UTC, datetime
from pathlib import Path

import pytest

from chainflow.executors.codec import TaskDecoder, TaskEncoder, decode_outcome, encode_outcome
from chainflow.protocols.attempts import LEASE_EXPIRED, Outcome, ProgressUpdate
from chainflow.protocols.states import StepStatus
from chainflow.rehearsal.host_memory import MeasuredWork
from chainflow.steps.command import Command
from chainflow.steps.python import FunctionCall
from chainflow.steps.task import Task

TASK = Task(
    FunctionCall("a:b"), 1, "c", "s", 1, {"day": 1}, datetime.now(UTC), Path("w"), Path("w/c"), "s.1.log"
)
PLAIN = Outcome(StepStatus.succeeded(), update=ProgressUpdate({}, None, {}, {}))


def test_each_task_arrives_whole_with_nothing_of_the_one_before():
    encoder, decoder = TaskEncoder(), TaskDecoder()
    # 1 == True, but a step must get the one that was sent.
    tasks = [TASK._replace(partition=1, timeout=5), TASK._replace(partition=True), TASK]
    tasks += [TASK._replace(work=work) for work in (Command(("true",)), MeasuredWork(TASK.work), TASK.work)]
    for task in tasks:
        encoded = encoder.encode(task)
        assert repr(decoder.decode(encoded)) == repr(decoder.decode(encoded)) == repr(task)


@pytest.mark.parametrize(
    "outcome",
    [
        PLAIN,
        PLAIN._replace(output=[None]),
        PLAIN._replace(update=None),
        PLAIN._replace(note="the log lacks a line"),
        PLAIN._replace(status=StepStatus.succeeded("NO_DATA")),
        PLAIN._replace(update=ProgressUpdate({"read": 1}, None, {}, {})),
        LEASE_EXPIRED,
    ],
)
def test_an_outcome_arrives_whole(outcome):
    assert repr(decode_outcome(pickle.loads(pickle.dumps(encode_outcome(outcome))))) == repr(outcome)
