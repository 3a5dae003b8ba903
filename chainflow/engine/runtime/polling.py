"""Read what other processes have done, in such a way that one failing reader keeps no other from its turn."""

from collections import deque
from collections.abc import Callable, Iterable
from datetime import datetime

from sqlalchemy import Connection

from chainflow.engine.runtime.tick import TickAction
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store

# It reads the store, and returns or queues the actions that what it finds calls for.
Poller = Callable[[Connection, datetime], Iterable[TickAction] | None]


def poll_each(
    store: Store, pollers: Iterable[Poller], now: datetime, on_error: Callable[[Exception], None]
) -> list[TickAction]:
    """Return the actions of all the pollers. Only an error of the store itself is raised."""
    actions: list[TickAction] = []
    left = deque(pollers)
    while count := len(left):
        # An error may spoil the transaction, so the other pollers go on in a new one.
        try:
            with store.read() as tx:
                while left:
                    actions += left.popleft()(tx, now) or ()
        except Exception as error:
            if isinstance(error, StoreOutage) or len(left) == count:
                raise
            on_error(error)
    return actions
