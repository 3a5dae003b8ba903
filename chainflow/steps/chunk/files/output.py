"""Stage a writer's file as a hidden draft, and publish it once it is whole. Every file writer comes through here."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.errors import CannotResume
from chainflow.steps.chunk.interfaces import StepResources
from chainflow.steps.chunk.options import WriterOptions
from chainflow.steps.context import task_of

# Reads a whole draft from its first stream, which is seekable, and writes the finished file to its second.
Conversion = Callable[[BinaryIO, BinaryIO], None]


class StagedOutput:
    """A file that is built by appending. A writer keeps the draft's name and size in its position."""

    def __init__(self, target: WriterOptions, resources: StepResources) -> None:
        task = task_of(resources.context)
        if task.part is not None and not target.is_per_part:
            advice = "Put {{ partition }} in the file's name."
            raise StepFailed(f"every part would write {target.subject}. {advice}")
        name = Path(target.subject).expanduser()
        self._name, self._root, self._path = target.subject, task.root, task.root / name
        if self._path.is_dir():
            raise StepFailed(f"cannot write {target.subject}: it is a folder.")
        work = f"{task.epoch} {resources.checkpoint_row}".encode(errors="surrogatepass")
        draft_id = hashlib.sha256(work).hexdigest()[:12]
        # The name of the draft, if the checkpoint has none yet.
        self.new_draft = str(name.with_name(f".{name.name:.100}.{draft_id}.part"))

    def append(self, draft: str, size: int, content: bytes) -> None:
        """Write durably after the draft's first `size` bytes, and drop whatever lay there uncommitted."""
        path = self._root / draft
        if size and (not path.exists() or path.stat().st_size < size):
            raise CannotResume(f"{draft} held what was written so far. Put it back.")
        try:
            _write_at(path, size, content)
        except OSError as error:
            raise StepFailed(f"cannot write {self._name}: {error.strerror}.") from None

    def publish(self, draft: str, size: int, ending: bytes = b"", convert: Conversion | None = None) -> None:
        """Give the file its name, whole: the draft's `size` bytes and `ending`, converted. This may be repeated."""
        path = self._root / draft
        if not path.exists():
            if not self._path.exists():
                raise CannotResume(f"{self._name} was written in full, but is gone. Put it back.")
            return
        self.append(draft, size, ending)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if convert is None:
            path.replace(self._path)
        else:
            converted = path.with_suffix(".new")
            with path.open("rb") as source, converted.open("wb") as result:
                convert(source, result)
            _sync(converted)
            converted.replace(self._path)
        _sync(self._path.parent)
        path.unlink(missing_ok=True)

    def close(self) -> None:
        """Release whatever is held open. The draft stays."""


def _write_at(path: Path, offset: int, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.truncate(offset)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if not offset:
        _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
