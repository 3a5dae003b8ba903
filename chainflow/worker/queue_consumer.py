"""Fetch attempts' ids from the broker, and only while a slot is free, so that none waits behind a long step."""

import threading
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from chainflow.executors.broker import Broker


class Delivery(NamedTuple):
    """A delivery is an attempt's id from the broker, which the worker has yet to claim."""

    attempt_id: str
    # Chosen here, so that a claim whose answer was lost can be made again.
    token: str


class QueueConsumer:
    """A consumer fetches ids on a thread of its own, adds them to `deliveries`, and calls `wake`."""

    def __init__(
        self, broker: Broker, queues: Sequence[str], capacity: int, wake: Callable[[], None]
    ) -> None:
        # Each holds a slot until `release_slot`.
        self.deliveries: deque[Delivery] = deque()
        self.is_open = True
        self._broker = broker
        self._wake = wake
        # The message that is being waited for holds a slot too.
        self._free_slots = threading.Semaphore(capacity - 1)
        self._thread = threading.Thread(target=broker.consume, args=(queues, self._receive), daemon=True)

    @property
    def has_failed(self) -> bool:
        return not self._thread.is_alive()

    def start(self) -> None:
        self._broker.start_sending()
        self._thread.start()

    def release_slot(self) -> None:
        if self.is_open:
            self._free_slots.release()

    def _receive(self, attempt_id: str, queue: str) -> None:
        if self.is_open:
            self.deliveries.append(Delivery(attempt_id, uuid.uuid4().hex))
            self._wake()
            self._free_slots.acquire()
        else:
            self._broker.send(attempt_id, queue)
        if not self.is_open:
            threading.Event().wait()  # Returning would fetch another.
