"""Keep pg_dump out of the way of a real database's other users.

pg_dump takes a shared lock on each table in turn, and holds them all until it ends. Whoever needs a table alone, as
TRUNCATE and ALTER TABLE do, then waits for it, and every reader of that table waits behind them.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg

from chainflow.connections.clone_locks import DatabaseInUse, LockWait

POLL_SECONDS = 0.2
# For this long, a dump that holds locks may wait for somebody, or keep somebody waiting.
CONFLICT_SECONDS = 2
# Names are read from the catalog and never from a query's text, which could hold a secret.
_LOCKS = """
    SELECT format('%%I.%%I in %%I', n.nspname, c.relname, current_database()) AS relation,
           c.relkind, c.relpersistence, l.pid, l.mode, l.granted
    FROM pg_locks l JOIN pg_class c ON c.oid = l.relation JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE l.database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_EXCLUSIVE = f"""
    SELECT relation, pid, granted FROM ({_LOCKS}) l
    WHERE mode = 'AccessExclusiveLock' AND relpersistence <> 't' AND relkind NOT IN ('i', 'I', 't')
    ORDER BY granted DESC, relation LIMIT 1"""
_CONFLICT = f"""
    SELECT l.relation, l.pid = dump.pid, CASE l.pid WHEN dump.pid THEN (pg_blocking_pids(l.pid))[1] ELSE l.pid END
    FROM ({_LOCKS} AND NOT l.granted) l JOIN pg_stat_activity dump ON dump.application_name = %s
    WHERE l.pid = dump.pid OR dump.pid = ANY(pg_blocking_pids(l.pid)) LIMIT 1"""
_SESSION = "SELECT usename, application_name FROM pg_stat_activity WHERE pid = %s"
_END_DUMP = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s AND usename = session_user"""


class DumpGuard:
    """Watches the locks of the real database, for the dump whose application name it is given."""

    def __init__(self, real: psycopg.Connection[Any], dump_name: str) -> None:
        self._real, self._dump_name = real, dump_name
        self._conflict_since: float | None = None

    def wait_until_free(self, report_progress: Callable[[str], None]) -> None:
        """Wait until nobody has or wants a table alone, holding no lock meanwhile. Raises DatabaseInUse."""
        wait = LockWait(report_progress)
        while found := self._real.execute(_EXCLUSIVE, []).fetchone():
            relation, pid, is_granted = found
            wait.go_on(
                f"{relation} is {'locked' if is_granted else 'about to be locked'} by {self._who(pid)}"
            )
            time.sleep(POLL_SECONDS)

    def check(self) -> None:
        """Raise DatabaseInUse if the dump has been in a conflict over a lock for too long."""
        found, now = self._real.execute(_CONFLICT, [self._dump_name]).fetchone(), time.monotonic()
        self._conflict_since = (self._conflict_since or now) if found else None
        if found and now - (self._conflict_since or now) >= CONFLICT_SECONDS:
            relation, is_waiting, pid = found
            if is_waiting:
                raise DatabaseInUse(f"{relation} is locked by {self._who(pid)}")
            raise DatabaseInUse(f"the copy gave way to {self._who(pid)}, which waited to lock {relation}")

    def end_dump(self) -> None:
        """End the dump's session, which would not notice that its program is gone while it waits for a lock."""
        with suppress(psycopg.Error):
            self._real.execute(_END_DUMP, [self._dump_name])

    def _who(self, pid: int | None) -> str:
        if not pid:
            return "a prepared transaction"
        names = ", ".join(filter(None, self._real.execute(_SESSION, [pid]).fetchone() or ()))
        return f"process {pid}{f' ({names})' if names else ''}"
