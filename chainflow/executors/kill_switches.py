"""Have Linux end a step when its supervisor cannot, because it is dead or frozen. Elsewhere these do nothing."""

import fcntl
import math
import os
import signal
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

_SIGEVENT_BYTES = 64


class GroupKillSwitch:
    """This kills a process group as soon as the present process is gone, however that ends.

    When one end of a pipe closes, the kernel signals the owner of the other. We hold both ends, and name the group
    as their owner and SIGKILL as the signal. PR_SET_PDEATHSIG would reach only the step's first process, and would
    need a fork for every command.
    """

    def __init__(self) -> None:
        # A forked process must close them.
        self.descriptors: tuple[int, ...] = ()
        if sys.platform == "linux":
            self.descriptors = os.pipe()
            with suppress(OSError):  # A sandbox's kernel may lack this.
                for end in self.descriptors:
                    fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def arm(self, group: int) -> None:
        for end in self.descriptors:
            with suppress(OSError):
                fcntl.fcntl(end, fcntl.F_SETOWN, -group)


class KillTimer:
    """This kills the present process at a set time, even if it is stopped or hangs on a disk."""

    def __init__(self) -> None:
        self._at = math.inf

    def set(self, at: float) -> None:
        """Set the time, by `time.monotonic`. Infinity turns the timer off."""
        if at != self._at and self._start:
            self._at = at
            self._start(0 if at == math.inf else max(1, int((at - time.monotonic()) * 1e9)))

    @cached_property
    def _start(self) -> Callable[[int], object] | None:
        """Make a POSIX timer that sends SIGKILL, and return the function that starts it with some nanoseconds."""
        if sys.platform != "linux":
            return None
        import ctypes

        try:
            library, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
        except OSError:
            return None
        sigevent = struct.pack("Pi", 0, signal.SIGKILL).ljust(_SIGEVENT_BYTES, b"\0")
        if library.timer_create(time.CLOCK_MONOTONIC, sigevent, ctypes.byref(timer)):
            return None
        return lambda span: library.timer_settime(
            timer, 0, struct.pack("4l", 0, 0, *divmod(span, 10**9)), None
        )
