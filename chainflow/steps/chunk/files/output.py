"""Stage a writer's file as a hidden draft, and publish it once it is whole. Every file writer comes through here."""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from chainflow.protocols.errors import StepFailed
from chainflow.protocols.file_urls import FileUrl, is_url, read_file_url
from chainflow.steps.chunk.errors import CannotResume
from chainflow.steps.chunk.files.packing import pack, packing_of
from chainflow.steps.chunk.interfaces import StepResources
from chainflow.steps.chunk.notes import PUBLISHED_NOTE
from chainflow.steps.chunk.options import WriterOptions
from chainflow.steps.context import StepContext, task_of

# Reads a whole draft from its first stream, which is seekable, and writes the finished file to its second.
Conversion = Callable[[BinaryIO, BinaryIO], None]


class StagedOutput:
    """A file that is built by appending. A writer keeps "draft" and "size" in its position.

    The draft is plain and on this machine: beside the file or, for one on a server, among the workspace's state.
    """

    def __init__(self, target: WriterOptions, resources: StepResources) -> None:
        task = task_of(resources.context)
        if task.part is not None and not target.is_per_part:
            advice = "Put {{ partition }} in the file's name."
            raise StepFailed(f"every part would write {target.subject}. {advice}")
        self._context, self._root, self._name = resources.context, task.root, target.subject
        self._url, self._is_packed = read_file_url(self._name), packing_of(self._name) is not None
        work = f"{task.epoch} {resources.checkpoint_row}" + (f" {self._url}" if self._url else "")
        self._work_id = hashlib.sha256(work.encode(errors="surrogatepass")).hexdigest()[:12]
        name = Path(self._name).expanduser()
        self._path = task.root / name
        is_folder = str(self._url).endswith("/") if self._url else self._path.is_dir()
        if is_folder:
            raise StepFailed(f"cannot write {self._name}: it is a folder.")
        # The name of the draft, if the checkpoint has none yet.
        self.new_draft = str(name.with_name(f".{name.name:.100}.{self._work_id}.part"))
        if self._url:
            # After a start from the top on another machine, the draft that was left here must not pass for the new one.
            unique = f"{self._work_id}.{secrets.token_hex(4)}.part"
            self.new_draft = str(Path(task.checkpoints).with_name("drafts") / unique)
            print(f"connecting to {self._url.server}")
            with task.file_servers.connect(self._url, "write"):
                pass  # A wrong login shows now, and not after all the work.

    def append(self, draft: str, size: int, content: bytes) -> None:
        """Write durably after the draft's first `size` bytes, and drop whatever lay there uncommitted."""
        path = self._root / draft
        if not _holds(path, size):
            raise _draft_is_gone(draft)
        with self._writing():
            _write_at(path, size, content)

    def publish(self, draft: str, size: int, ending: bytes = b"", convert: Conversion | None = None) -> None:
        """Give the file its name, whole: the draft's `size` bytes and `ending`, converted. This may be repeated."""
        path = self._root / draft
        is_noted = _is_published(self._context, draft)
        # Converting takes long and can fail, and whoever then clears up the draft may have left an older file.
        needs_note = bool(convert or self._is_packed)
        if self._url and is_noted:
            self._remove_drafts(path)
        elif self._url or path.exists():
            self.append(draft, size, ending)
            finished = self._converted(path, ".new", convert)
            finished = self._converted(
                finished, ".packed", partial(pack, self._name) if self._is_packed else None
            )
            if self._url:
                self._send(finished, self._url)
            else:
                self._move(finished)
            if self._url or needs_note:
                self._note_published(draft)
            self._remove_drafts(path)
        elif needs_note and not is_noted:
            raise _draft_is_gone(draft)
        elif not self._path.exists():
            raise CannotResume(f"{self._name} was written in full, but is gone. Put it back.")

    def close(self) -> None:
        """Release whatever is held open. The draft stays."""

    def _converted(self, path: Path, suffix: str, convert: Conversion | None) -> Path:
        if convert is None:
            return path
        converted = path.with_suffix(suffix)
        with self._writing(), ExitStack() as on_failure:
            on_failure.callback(converted.unlink, missing_ok=True)
            with path.open("rb") as source, converted.open("wb") as result:
                convert(source, result)
            _sync(converted)
            on_failure.pop_all()
        return converted

    def _move(self, finished: Path) -> None:
        with self._writing():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            finished.replace(self._path)
            _sync(self._path.parent)

    def _send(self, finished: Path, url: FileUrl) -> None:
        print(f"sending {url}")
        with task_of(self._context).file_servers.connect(url, "write") as server:
            server.upload(finished, url.path, self._work_id)

    def _note_published(self, draft: str) -> None:
        # The file's being there would prove nothing: it may be yesterday's, or have been taken away already.
        notes = self._context.step_context
        notes[PUBLISHED_NOTE] = [*notes.get(PUBLISHED_NOTE, ()), Path(draft).name]
        self._context.save()

    def _remove_drafts(self, draft: Path) -> None:
        earlier = draft.parent.glob(f"{self._work_id}.*") if self._url else ()
        for path in (draft.with_suffix(".new"), draft.with_suffix(".packed"), draft, *earlier):
            path.unlink(missing_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StepFailed(f"cannot write {self._name}: {error.strerror or error}.") from None


def is_draft_elsewhere(context: StepContext, target: WriterOptions, position: dict[str, str | int]) -> bool:
    """Tell whether a file for a server was begun in a draft that this machine does not have."""
    if not (target.traits.is_file and is_url(target.subject)):
        return False
    draft, size = str(position["draft"]), int(position["size"])
    return not (_is_published(context, draft) or _holds(task_of(context).root / draft, size))


def _is_published(context: StepContext, draft: str) -> bool:
    return Path(draft).name in context.step_context.get(PUBLISHED_NOTE, ())


def _draft_is_gone(draft: str) -> CannotResume:
    return CannotResume(f"{draft} held what was written so far. Put it back.")


def _holds(draft: Path, size: int) -> bool:
    return not size or (draft.exists() and draft.stat().st_size >= size)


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
