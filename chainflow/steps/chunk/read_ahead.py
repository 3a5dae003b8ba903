"""Read the next chunk in a thread, while the database or the disk works on this one."""

from collections.abc import Callable
from concurrent.futures import Future, wait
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

    def plan(self, read: Callable[[], InputChunk]) -> None:
        """Allow this read to begin early."""
        self._planned = read

    def start(self) -> None:
        """Begin the planned read, if there is one. Any sooner than a wait, it would only compete for the GIL."""
        if read := self._planned:
            self._planned = None
            future: Future[InputChunk] = Future()
            Thread(target=_run, args=(read, future), name="read-ahead", daemon=True).start()
            self._running = future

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
        if (future := self._running) is None:
            reader.close()
            return
        for _ in range(_MOST_INTERRUPTS):
            if wait([future], _SECONDS_BETWEEN_INTERRUPTS).done:
                reader.close()
                return
            reader.interrupt()
        future.add_done_callback(lambda _: reader.close())


def _run(read: Callable[[], InputChunk], future: Future[InputChunk]) -> None:
    try:
        future.set_result(read())
    except BaseException as error:
        future.set_exception(error)
