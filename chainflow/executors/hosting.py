"""Fork a host from a supervisor. No user code has run there, so that is as clean as a new interpreter."""

import os
import signal
import socket
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from chainflow.executors.ipc import IpcConnection

# A supervisor notes these and lives on. A host must not inherit that.
CAUGHT = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Host(NamedTuple):
    # 0 in the host itself.
    pid: int
    channel: IpcConnection
    run_id: int


def fork_host(run_id: int, output: int, private: Collection[int]) -> Host:
    """Returns in both processes. The host has a group of its own, prints to `output`, and has closed `private`."""
    ours, its = map(IpcConnection, socket.socketpair())
    # A stop that comes at once must wait for the host's own handlers.
    signal.pthread_sigmask(signal.SIG_BLOCK, CAUGHT)
    try:
        pid = os.fork()
        with suppress(OSError):
            os.setpgid(pid, pid)
        if not pid:
            _leave_the_supervisor(output, private)
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, CAUGHT)
    (its if pid else ours).close()
    return Host(pid, ours if pid else its, run_id)


def _leave_the_supervisor(output: int, private: Collection[int]) -> None:
    signal.set_wakeup_fd(-1)
    for number in CAUGHT:
        signal.signal(number, signal.default_int_handler if number is signal.SIGINT else signal.SIG_DFL)
    nothing = os.open(os.devnull, os.O_RDONLY)
    for source, target in ((nothing, 0), (output, 1), (output, 2)):
        os.dup2(source, target)
    for fd in (nothing, output, *private):
        os.close(fd)
