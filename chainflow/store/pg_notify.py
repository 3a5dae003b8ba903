"""Wake a driver or a worker through PostgreSQL's NOTIFY. Both also poll, so a missed ring costs only time."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, literal, select

from chainflow.protocols.errors import StoreError
from chainflow.store.database import Store

_PREFIX = "chainflow_"
_PAUSE_SECONDS = 1


def ringing(process_id: ColumnElement[str]) -> ColumnElement[Any]:
    return func.pg_notify(_PREFIX + process_id, "")


def notify(tx: Connection, process_id: str | None) -> None:
    """It is heard when the transaction commits."""
    if process_id:
        tx.execute(select(ringing(literal(process_id))))


class NotifyListener:
    def __init__(self, store: Store, process_id: str, on_ring: Callable[[], None]) -> None:
        """`on_ring` is called on a thread of the bell's."""
        self._closed = threading.Event()
        threading.Thread(
            target=self._listen, args=(store, _PREFIX + process_id, on_ring), daemon=True
        ).start()

    def close(self) -> None:
        self._closed.set()

    def _listen(self, store: Store, channel: str, on_ring: Callable[[], None]) -> None:
        from psycopg import Error

        while not self._closed.is_set():
            with suppress(StoreError, Error), store.autocommit() as db:
                listener: Any = db.connection.driver_connection
                db.detach()  # So that it never goes back to the pool.
                listener.execute(f"LISTEN {channel}")
                while not self._closed.is_set():
                    for _ in listener.notifies(timeout=_PAUSE_SECONDS):
                        on_ring()
            self._closed.wait(_PAUSE_SECONDS)
