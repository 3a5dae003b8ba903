from datetime import UTC, datetime
from pathlib import Path

from chainflow.executors.task_codec import TaskDecoder, TaskEncoder
from chainflow.steps.python import FunctionCall
from chainflow.steps.task import Task

TASK = Task(
    FunctionCall("a:b"), 1, "c", "s", 1, {"day": 1}, datetime.now(UTC), Path("w"), Path("w/c"), "s.1.log"
)


def test_each_task_arrives_whole_with_nothing_of_the_one_before():
    encoder, decoder = TaskEncoder(), TaskDecoder()
    # 1 == True, but a step must get the one that was sent.
    for task in (TASK._replace(partition=1, timeout=5), TASK._replace(partition=True), TASK):
        encoded = encoder.encode(task)
        assert repr(decoder.decode(encoded)) == repr(decoder.decode(encoded)) == repr(task)
