"""Measure the peak of resident memory of each attempt, over all its processes."""

import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import psutil

from chainflow.executors.supervisor_pool import AttemptKey
from chainflow.rehearsal.host_memory import pop_host_peak, read_host_pid
from chainflow.steps.task import Task

# Sampling rests this many times longer than it took, so that it does not slow the steps that are being timed.
_PAUSE_FACTOR = 20


class MemoryMonitor:
    """The monitor samples the process trees of active attempts, and keeps each one's peak."""

    def __init__(self) -> None:
        self.peaks: Counter[AttemptKey] = Counter()
        self._next_at = 0.0

    def sample(self, active: Mapping[AttemptKey, Task]) -> None:
        if not active or time.monotonic() < self._next_at:
            return
        before = time.thread_time()
        for supervisor in psutil.Process().children():
            with suppress(psutil.Error):
                tree = supervisor.children(recursive=True)
                if tree and (key := _attempt_of(tree[0], active)):
                    self._record(key, sum(map(_resident_bytes, tree)))
        self._next_at = time.monotonic() + (time.thread_time() - before) * _PAUSE_FACTOR

    def finish(self, key: AttemptKey, task: Task) -> None:
        self._record(key, pop_host_peak(task))

    def _record(self, key: AttemptKey, size: int) -> None:
        self.peaks[key] = max(self.peaks[key], size)


def _attempt_of(process: psutil.Process, active: Mapping[AttemptKey, Task]) -> AttemptKey | None:
    """Find a process's attempt: a command by its environment, and a Python host by the id that it left."""
    process_key = process.environ().get("CHAINFLOW_IDEMPOTENCY_KEY")
    for key, task in active.items():
        if task.idempotency_key == process_key or read_host_pid(task) == process.pid:
            return key
    return None


def _resident_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0
