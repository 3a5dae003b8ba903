"""Open a reader's file as a binary stream. Every file reader comes through here."""

import os
import stat
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from chainflow.protocols.errors import StepFailed, suggest
from chainflow.steps.context import StepContext, task_of


class InputFile:
    """An open input. Its `stream` is seekable and holds `size` bytes."""

    def __init__(self, name: str, stream: BinaryIO) -> None:
        self.name, self.stream = name, stream
        # This is JSON, and differs once the file has been touched.
        self.stamp: list[Any] = _stamp(stream)
        self.size: int = self.stamp[0]

    def check_unchanged(self) -> None:
        """Fail if the file has been written to since it was opened. A reader calls this for each chunk."""
        if _stamp(self.stream)[:2] != self.stamp[:2]:
            raise StepFailed(f"{self.name} changed while it was being read. Restart once it is complete.")

    def close(self) -> None:
        self.stream.close()


def open_input(context: StepContext, name: str) -> InputFile:
    """Open the file that a step's `read` names."""
    return open_local(task_of(context).root, name)


def open_local(root: Path, name: str) -> InputFile:
    path = root / Path(name).expanduser()
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise StepFailed(f"cannot read {name}: it is not a regular file.")
        return InputFile(name, path.open("rb"))
    except FileNotFoundError:
        advice = _advice_on_missing_file(path)
        raise StepFailed(f"cannot read {name}: there is no such file. {advice}") from None
    except OSError as error:
        raise StepFailed(f"cannot read {name}: {error.strerror}.") from None


def _stamp(stream: BinaryIO) -> list[int]:
    found = os.fstat(stream.fileno())
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino]


def _advice_on_missing_file(path: Path) -> str:
    if "*" in path.name:
        return 'For several files, use partition: {files: PATTERN} and read "{{ partition }}".'
    near = suggest(path.name, [other.name for other in islice(path.parent.glob("*"), 1000)], "files")
    return near if near.endswith("?") else "Paths start from the workspace."
