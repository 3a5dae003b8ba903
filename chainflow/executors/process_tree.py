"""Start, hear from and end all the processes under one supervisor."""

import math
import os
import select
import signal
import time
from collections.abc import Mapping

from chainflow.executors import processes
from chainflow.executors.host import CAUGHT_SIGNALS, Host, fork_host
from chainflow.executors.ipc import BlockingConnection
from chainflow.executors.kill_switches import GroupKillSwitch
from chainflow.executors.logfile import LogFile
from chainflow.steps.command import Command

HOST_EXIT_SECONDS = 3
_READ_BYTES = 2**16


class ProcessTree:
    """A tree is a command or a host, with whatever that has started. Its root leads a process group."""

    def __init__(self) -> None:
        processes.adopt_orphans()
        self.host: Host | None = None
        # The process id of the command or the host.
        self.root = 0
        # These can be read when a process has printed, and when one may have exited.
        self.output, self._output_writer = os.pipe()
        self.signals, self._signals_writer = os.pipe()
        self._exits: dict[int, int] = {}
        self._environment = dict(os.environ)
        self._kill_switch = GroupKillSwitch()
        for fd in (self.output, self.signals, self._signals_writer):
            os.set_blocking(fd, False)
        signal.set_wakeup_fd(self._signals_writer, warn_on_full_buffer=False)
        # Only the driver decides when a step stops, even if a service manager signals every process.
        for number in CAUGHT_SIGNALS:
            signal.signal(number, lambda *_: None)

    @property
    def exit_code(self) -> int | None:
        """Return how the root has exited, if `reap` has seen that."""
        return self._exits.get(self.root)

    def spawn(self, command: Command, env: Mapping[str, str]) -> None:
        """Start a command. Raises OSError or ValueError."""
        program, environment = command.program(env), {**self._environment, **env}
        self._take_root(processes.spawn(program, command.arguments, environment, self._output_writer))

    def fork_host(self, run_id: int | None) -> BlockingConnection | None:
        """Fork a host for the run. This also returns in that host, with its connection."""
        private = [self.output, self.signals, self._signals_writer, *self._kill_switch.descriptors]
        forked = fork_host(run_id, self._output_writer, private)
        if isinstance(forked, BlockingConnection):
            return forked
        self.host = forked
        self._take_root(forked.pid)
        return None

    def reap(self) -> bool:
        """Collect the processes that have exited, and return whether any is left."""
        return processes.reap(self._exits)

    def on_signal(self) -> None:
        os.read(self.signals, _READ_BYTES)
        self.reap()

    def copy_output(self, log: LogFile | None) -> bool:
        """Move a piece of what was printed to the log, and return whether there was any."""
        try:
            data = os.read(self.output, _READ_BYTES)
        except BlockingIOError:
            return False
        if log:
            log.write(data)
        return True

    def disconnect_host(self) -> None:
        if self.host:
            self.host.connection.close()
            self.host = None

    def retire_host(self, log: LogFile | None = None, at_the_latest: float = math.inf) -> None:
        """Let the host exit in its own time, which flushes the files that a step left open."""
        if not self.host:
            return
        seconds = 0 if self.host.run_id is None else HOST_EXIT_SECONDS
        self.disconnect_host()
        give_up = min(time.monotonic() + seconds, at_the_latest)
        while self.reap() and self.exit_code is None and (left := give_up - time.monotonic()) > 0:
            if self.signals in select.select([self.signals, self.output], [], [], left)[0]:
                self.on_signal()
            self.copy_output(log)
        self.kill()
        while self.copy_output(log):
            pass

    def kill(self) -> None:
        if self.root:
            processes.signal_group(self.root, signal.SIGKILL)
        if self.reap():
            processes.kill_descendants()
            self.reap()
        self.disconnect_host()
        self.root = 0

    def _take_root(self, pid: int) -> None:
        self._kill_switch.arm(pid)
        self._exits.clear()
        self.root = pid
