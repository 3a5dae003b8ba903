import socket
import time

import pytest

from chainflow.executors.ipc import BlockingConnection, IoSelector, IpcConnection
from chainflow.protocols.attempts import DriverReply


@pytest.fixture
def ends():
    ours, theirs = map(IpcConnection, socket.socketpair())
    yield ours, theirs
    ours.close()
    theirs.close()


def test_messages_larger_than_the_socket_holds_arrive_in_order_and_neither_end_waits(ends):
    ours, theirs = ends
    messages = [DriverReply("x" * 5_000_000), "small", DriverReply("y" * 300_000)]
    for message in messages:
        ours.send(message)
    received = theirs.receive()
    assert received == []
    while ours.unsent:
        ours.flush()
        received += theirs.receive()
    assert received == messages


def test_what_came_before_the_other_end_closed_is_still_received(ends):
    ours, theirs = ends
    ours.send("last words")
    ours.send("x" * 5_000_000)
    ours.close()
    assert theirs.receive() == ["last words"]
    theirs.send("to nobody")
    with pytest.raises(EOFError):
        theirs.receive()


def test_a_host_does_not_take_half_a_message_for_one():
    ours, its = socket.socketpair()
    supervisor, host = IpcConnection(ours), BlockingConnection(its)
    supervisor.send("whole")
    supervisor.send("x" * 5_000_000)
    supervisor.close()
    assert host.recv() == "whole"
    with pytest.raises(EOFError):
        host.recv()
    host.close()


def test_a_timer_cuts_a_wait_short_and_is_called_once():
    selector, calls, began = IoSelector(), [], time.monotonic()
    selector.call_later(3600, lambda: calls.append("late"))
    selector.call_later(0.01, lambda: calls.append("soon"))
    selector.wait(60)
    selector.wait(0.02)
    selector.close()
    assert calls == ["soon"]
    assert time.monotonic() - began < 30
