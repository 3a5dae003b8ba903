"""Python work that says which process it runs in, and notes a peak of memory that sampling could miss."""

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
    work: Work

    def perform(self, context: StepContext) -> Any:
        note, can_tell_peak = _note_of(task_of(context)), False
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(f"Pid: {os.getpid()}\n")
            # The process has served other steps. Only Linux lets it forget their peak.
            Path("/proc/self/clear_refs").write_text(_RESET_PEAK)
            can_tell_peak = True
        try:
            return self.work.perform(context)
        finally:
            with suppress(OSError):
                note.write_bytes(Path("/proc/self/status").read_bytes() if can_tell_peak else b"")


def noted_pid(task: Task) -> int | None:
    return _noted(task, b"Pid")


def noted_peak(task: Task) -> int:
    """In bytes, or 0 if none was noted. It removes the note."""
    kibibytes = _noted(task, b"VmHWM") or 0
    _note_of(task).unlink(missing_ok=True)
    return kibibytes * 1024


def _noted(task: Task, field: bytes) -> int | None:
    with suppress(OSError):
        if found := re.search(rb"^%b:\s*(\d+)" % field, _note_of(task).read_bytes(), re.MULTILINE):
            return int(found[1])
    return None


def _note_of(task: Task) -> Path:
    return Path(task.beside_log(".memory"))
