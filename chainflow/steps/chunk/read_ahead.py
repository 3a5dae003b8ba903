"""Read the next chunk in a thread, while the database or the disk works on this one."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING

from chainflow.steps.chunk.items import InputChunk

if TYPE_CHECKING:
    from chainflow.steps.chunk.interfaces import Reader

_SECONDS_BETWEEN_INTERRUPTS, _MOST_INTERRUPTS = 0.25, 8


class ReadAhead:
    """Holds at most one read. Its chunk or its error stays here until the loop asks for the next chunk."""

    def __init__(self) -> None:
        self._planned: Callable[[], InputChunk] | None = None
        self._running: Future[InputChunk] | None = None
        # One thread does all the reads. Starting one for each would hand it the GIL before the writer has to wait.
        self._reads: SimpleQueue[tuple[Callable[[], InputChunk], Future[InputChunk]] | None] = SimpleQueue()
        self._thread = Thread(target=self._serve, name="read-ahead", daemon=True)

    def plan(self, read: Callable[[], InputChunk]) -> None:
        """Allow this read to begin early."""
        self._planned = read

    def start(self) -> None:
        """Begin the planned read, if there is one. Any sooner than a wait, it would only compete for the GIL."""
        if read := self._planned:
            self._planned = None
            if not self._thread.ident:
                self._thread.start()
            self._running = Future()
            self._reads.put((read, self._running))

    def take(self, read: Callable[[], InputChunk]) -> InputChunk:
        """Return the chunk that was read ahead, or raise its error. If no read was begun, call `read`."""
        self._planned = None
        if (future := self._running) is None:
            return read()
        # If a signal ends this wait, `close_reader` must still find the read.
        wait([future])
        self._running = None
        return future.result()

    def close_reader(self, reader: "Reader") -> None:
        """Close the reader once no thread uses it. A read that hangs does not keep the step from ending."""
        self._reads.put(None)
        for _ in range(_MOST_INTERRUPTS if self._thread.ident else 0):
            self._thread.join(_SECONDS_BETWEEN_INTERRUPTS)
            if not self._thread.is_alive():
                break
            reader.interrupt()
        if self._running and self._thread.is_alive():
            self._running.add_done_callback(lambda _: reader.close())
        else:
            reader.close()

    def _serve(self) -> None:
        for read, future in iter(self._reads.get, None):
            try:
                future.set_result(read())
            except BaseException as error:
                future.set_exception(error)
