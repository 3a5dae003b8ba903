"""Write each item with several writers, so that all of them have it or none."""

from collections.abc import Sequence
from typing import Any

from chainflow.steps.chunk.interfaces import StepResources, Writer
from chainflow.steps.chunk.items import Items


class WriterGroup(Writer):
    """Stands for a list of writers. Its position is the list of theirs."""

    def __init__(self, writers: Sequence[Writer], resources: StepResources) -> None:
        self._writers, self._session = writers, resources.session
        self._files = [writer for writer in writers if writer.target.traits.is_file]
        # Databases refuse the most items, and undo them most cheaply. What cannot be undone is last in the list.
        self._in_turn = sorted(writers, key=lambda writer: not writer.target.traits.is_transactional)
        self.column_names = tuple(dict.fromkeys(name for each in writers for name in each.column_names))

    def prepare(self, items: Items) -> None:
        for writer in self._writers:
            writer.prepare(items)

    def begin(self, position: Any) -> None:
        self._committed = dict(zip(self._writers, position or [None] * len(self._writers), strict=True))
        self._accepted: list[Items] = []
        # The files that were given items which a later writer refused.
        self._to_redo: set[Writer] = set()
        for writer, committed in self._committed.items():
            writer.begin(committed)

    def write(self, items: Items) -> None:
        given = []
        try:
            with self._session.atomic():
                for writer in self._in_turn:
                    writer.write(items)
                    given.append(writer)
        except Exception:
            self._to_redo.update(writer for writer in given if writer in self._files)
            raise
        self._accepted.append(items)

    def position(self) -> Any:
        while self._to_redo:
            file = self._to_redo.pop()
            file.begin(self._committed[file])
            for items in self._accepted:
                file.write(items)
        return [writer.position() for writer in self._writers]

    def flush(self) -> None:
        for writer in self._writers:
            writer.flush()

    def finish(self, position: Any) -> None:
        for writer, last in zip(self._writers, position, strict=True):
            writer.finish(last)
