"""Write each item with several writers, so that all of them have it or none."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from chainflow.steps.chunk.interfaces import StepResources, Writer
from chainflow.steps.chunk.items import Items


class WriterGroup(Writer):
    """Stands for a list of writers. Its position is the list of theirs."""

    def __init__(self, writers: Sequence[Writer], resources: StepResources) -> None:
        self._writers, self._session = writers, resources.session
        # Databases refuse the most items, and undo them most cheaply. What cannot be undone is last in the list.
        self._in_turn = sorted(writers, key=lambda writer: not writer.target.traits.is_transactional)
        self.column_names = tuple(dict.fromkeys(name for each in writers for name in each.column_names))

    def prepare(self, items: Items) -> None:
        for writer in self._writers:
            writer.prepare(items)

    def begin(self, position: Any) -> None:
        for writer, committed in zip(self._writers, position or [None] * len(self._writers), strict=True):
            writer.begin(committed)

    def write(self, items: Items) -> None:
        with self._session.atomic(), ExitStack() as together:
            for writer in self._in_turn:
                together.enter_context(writer.atomic())
                writer.write(items)

    def position(self) -> Any:
        return [writer.position() for writer in self._writers]

    def flush(self) -> None:
        for writer in self._writers:
            writer.flush()

    def finish(self, position: Any) -> None:
        for writer, last in zip(self._writers, position, strict=True):
            writer.finish(last)
