import socket
import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest

from chainflow.executors.ipc import IpcConnection
from chainflow.protocols.attempts import DriverReply
from chainflow.steps.python import FunctionCall
from chainflow.steps.task import Task

TASK = Task(
    FunctionCall("a:b"), 1, "c", "s", 1, {"day": 1}, datetime.now(UTC), Path("w"), Path("w/c"), "s.1.log"
)


@pytest.fixture
def ends():
    ours, theirs = map(IpcConnection, socket.socketpair())
    yield ours, theirs
    ours.close()
    theirs.close()


def test_each_task_arrives_whole_with_nothing_of_the_one_before(ends):
    ours, theirs = ends
    # 1 == True, but a step must get the one that was sent.
    messages = [
        TASK._replace(partition=1, timeout=5),
        DriverReply({"a": 1}),
        TASK._replace(partition=True),
        TASK,
    ]
    for message in messages:
        ours.send(message)
    assert [repr(theirs.recv()) for _ in messages] == [repr(message) for message in messages]


def test_a_message_may_be_larger_than_the_socket_holds(ends):
    ours, theirs = ends
    message = DriverReply("x" * 5_000_000)
    sending = threading.Thread(target=ours.send, args=[message])
    sending.start()
    assert theirs.recv() == message
    sending.join()


def test_a_closed_end_is_told_apart_from_a_message(ends):
    ours, theirs = ends
    ours.close()
    with pytest.raises(EOFError):
        theirs.recv()
