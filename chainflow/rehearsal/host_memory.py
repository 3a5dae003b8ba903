"""Measure memory from inside a Python host, to catch a peak that sampling could miss.

The host imports this module, so it is kept apart from the monitor and its imports.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chainflow.steps.context import StepContext, task_of
from chainflow.steps.task import Task, Work

_RESET_PEAK = "5"


@dataclass(frozen=True)
class MeasuredWork:
    """This wraps work, to leave its process id and then its peak of memory in a file beside its log."""

    work: Work

    def perform(self, context: StepContext) -> Any:
        status_file, has_reset_peak = _status_file(task_of(context)), False
        with suppress(OSError):
            status_file.parent.mkdir(parents=True, exist_ok=True)
            status_file.write_text(f"Pid: {os.getpid()}\n")
            # The process has served other steps. Only Linux lets it forget their peak.
            Path("/proc/self/clear_refs").write_text(_RESET_PEAK)
            has_reset_peak = True
        try:
            return self.work.perform(context)
        finally:
            with suppress(OSError):
                status_file.write_bytes(Path("/proc/self/status").read_bytes() if has_reset_peak else b"")


def read_host_pid(task: Task) -> int | None:
    return _read_field(task, b"Pid")


def pop_host_peak(task: Task) -> int:
    """Return the peak in bytes, or 0 if the host left none, and remove its file."""
    kibibytes = _read_field(task, b"VmHWM") or 0
    _status_file(task).unlink(missing_ok=True)
    return kibibytes * 1024


def _read_field(task: Task, field: bytes) -> int | None:
    with suppress(OSError):
        if found := re.search(rb"^%b:\s*(\d+)" % field, _status_file(task).read_bytes(), re.MULTILINE):
            return int(found[1])
    return None


def _status_file(task: Task) -> Path:
    return Path(task.beside_log(".memory"))
