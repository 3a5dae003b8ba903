"""Define what the chunk loop needs from a reader and from a writer."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from chainflow.steps.chunk.errors import ErrorClassifier
from chainflow.steps.chunk.items import InputChunk, Items
from chainflow.steps.chunk.options import ReaderOptions, WriterOptions
from chainflow.steps.chunk.read_ahead import ReadAhead
from chainflow.steps.context import StepContext

if TYPE_CHECKING:
    from chainflow.steps.chunk.checkpoints.session import ChunkSession
    from chainflow.steps.chunk.values.parser import ValueParser


class StepResources(NamedTuple):
    """The parts of one attempt that its reader and its writer are built from."""

    context: StepContext
    parser: "ValueParser"
    classifier: ErrorClassifier
    session: "ChunkSession"
    # For a part, the name that its checkpoint is stored under. It stays when a new plan renumbers the part.
    checkpoint_row: str | None
    # A writer starts it as it begins to wait. Otherwise the loop does, before the commit.
    read_ahead: ReadAhead


class Reader:
    """Reads a step's input chunk by chunk. Each subclass is registered in `definitions.chunk_kinds`."""

    # The columns that the writer takes, if it knows them. They are set before `open`.
    target_columns: tuple[str, ...] = ()
    # Whether the items only become lines of CSV, so that a value may be given as its cell. Also set before `open`.
    may_give_cells = False
    # Whether `read` may run in another thread while the last chunk is written. It must not run users' code.
    can_read_ahead = False

    def __init__(self, source: ReaderOptions, resources: StepResources) -> None:
        self._source, self._resources = source, resources

    @staticmethod
    def keeps_to_its_part(source: ReaderOptions, partition: Any) -> bool:
        """Tell whether each part may read other items although all parts name the same input."""
        return False

    def open(self, position: Any) -> None:
        """Start at a stored position, or at the top for None. This may be called again after `close`."""

    def read(self, size: int) -> InputChunk:
        """Return `size` items, counting the unreadable ones, or fewer at the end of the input."""
        raise NotImplementedError

    def interrupt(self) -> None:
        """Try to end a `read` that is running in another thread, and whose chunk is no longer wanted."""

    def check_at_end(self) -> None:
        """Fail if the input has changed since `open`. This comes before the last commit, and may be repeated."""

    def close(self) -> None:
        """Release the input, which may never have been opened."""


class Writer:
    """Writes a step's output. Each chunk calls `begin`, `write` any number of times, `position` and `flush`."""

    def __init__(self, target: WriterOptions, resources: StepResources) -> None:
        self._target, self._resources = target, resources
        self.column_names = target.columns

    @property
    def target(self) -> WriterOptions:
        return self._target

    def prepare(self, items: Items) -> None:
        """Get ready for items that may be written next. This runs in the thread that reads ahead, and never fails."""

    def begin(self, position: Any) -> None:
        """Start a chunk at the last committed position, and forget whatever came after it."""

    def write(self, items: Items) -> None:
        """Write all of the items or, on an error, none. The sequence may be empty."""
        raise NotImplementedError

    def atomic(self) -> AbstractContextManager[None]:
        """Take back the writes of a block that raises. The session does that for those to a database."""
        return nullcontext()

    def position(self) -> Any:
        """Return where the output will stand once it is flushed, as JSON."""

    def flush(self) -> None:
        """Make the chunk durable. The checkpoint is locked, so an attempt that was replaced never gets here."""

    def finish(self, position: Any) -> None:
        """Publish the output after the last commit. This is called again if a crash follows."""

    def close(self) -> None:
        """Release the output."""
