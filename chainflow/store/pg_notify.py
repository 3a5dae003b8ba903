"""Wake a driver or a worker through PostgreSQL's NOTIFY. Both also poll, so a lost notification costs only time."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, literal, select

from chainflow.protocols.errors import StoreError
from chainflow.store.database import Store

_PREFIX = "chainflow_"
_PAUSE_SECONDS = 1


def notify_expression(process_id: ColumnElement[str]) -> ColumnElement[Any]:
    """Return a SQL expression that wakes the process, for use inside another statement."""
    return func.pg_notify(_PREFIX + process_id, "")


def notify(tx: Connection, process_id: str | None) -> None:
    """Wake the process once the transaction commits."""
    if process_id:
        tx.execute(select(notify_expression(literal(process_id))))


class NotifyListener:
    """A listener calls `on_notify`, on a thread of its own, whenever the process is notified."""

    def __init__(self, store: Store, process_id: str, on_notify: Callable[[], None]) -> None:
        self._closed = threading.Event()
        threading.Thread(
            target=self._listen, args=(store, _PREFIX + process_id, on_notify), daemon=True
        ).start()

    def close(self) -> None:
        self._closed.set()

    def _listen(self, store: Store, channel: str, on_notify: Callable[[], None]) -> None:
        from psycopg import Error

        while not self._closed.is_set():
            with suppress(StoreError, Error), store.autocommit() as db:
                listener: Any = db.connection.driver_connection
                db.detach()  # So that it never goes back to the pool.
                listener.execute(f"LISTEN {channel}")
                while not self._closed.is_set():
                    for _ in listener.notifies(timeout=_PAUSE_SECONDS):
                        on_notify()
            self._closed.wait(_PAUSE_SECONDS)
