"""Define the interfaces of a user's own reader or writer in a chunk step.

Name the class in `read: {python: ...}` or `write: {python: ...}`. It is given the StepContext if its constructor
takes an argument, and its `close()` is called if it has one.
"""

from typing import Any, Protocol


class ItemReader(Protocol):
    """A source of items that can resume from a saved position."""

    def read(self) -> Any:
        """Return the next item, or None at the end. For a bad item, move past it and then raise."""

    def position(self) -> Any:
        """Return where the next item is, as a small JSON value. It is saved with each chunk."""

    def seek(self, position: Any) -> None:
        """Go to a saved position. Called before the first `read` of a step that resumes."""


class ItemWriter(Protocol):
    """A target that takes items one chunk at a time."""

    def write(self, items: list[Any]) -> None:
        """Write all of the items durably, or none of them and raise. After a crash, one chunk may come again."""
