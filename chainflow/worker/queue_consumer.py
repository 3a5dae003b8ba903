"""Take ids from the broker, and only as many as there are places, so that none waits behind a long step."""

import threading
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from chainflow.executors.broker import Broker


class Delivery(NamedTuple):
    placement_id: str
    # Chosen here, so that a claim whose answer was lost can be made again.
    token: str


class QueueConsumer:
    def __init__(
        self, broker: Broker, queues: Sequence[str], capacity: int, wake: Callable[[], None]
    ) -> None:
        # Each holds a place until `make_room`.
        self.deliveries: deque[Delivery] = deque()
        self.is_open = True
        self._broker = broker
        self._wake = wake
        # The message that is being waited for holds a place too.
        self._room = threading.Semaphore(capacity - 1)
        self._thread = threading.Thread(target=broker.consume, args=(queues, self._take), daemon=True)

    @property
    def has_failed(self) -> bool:
        return not self._thread.is_alive()

    def start(self) -> None:
        self._broker.start_sending()
        self._thread.start()

    def release_slot(self) -> None:
        if self.is_open:
            self._room.release()

    def _take(self, placement_id: str, queue: str) -> None:
        if self.is_open:
            self.deliveries.append(Delivery(placement_id, uuid.uuid4().hex))
            self._wake()
            self._room.acquire()
        else:
            self._broker.send(placement_id, queue)
        if not self.is_open:
            threading.Event().wait()  # Returning would fetch another.
