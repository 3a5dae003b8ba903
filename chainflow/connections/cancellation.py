"""Cancel a step's queries at their servers, so that neither they nor their locks outlive it.

A step that is told to stop cancels them itself. If it is killed instead, PostgreSQL is set to notice, and SQLite
dies with it. MySQL and MariaDB would work on, so the step's supervisor is told which sessions to end.
"""

import importlib
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from sqlalchemy import Engine

_TIMEOUT_SECONDS = 3
_SQLITE_STEPS_BETWEEN_CHECKS = 100_000
_CHECK_FOR_CLIENT = (
    "SELECT set_config('client_connection_check_interval', '200ms', false)"
    " WHERE current_setting('client_connection_check_interval', true) = '0'"
)


class MysqlSessionRef(NamedTuple):
    """Identifies a session on a MySQL server, so that another connection or process can end it."""

    # The driver's module, and what to connect with.
    driver: str
    arguments: dict[str, Any]
    id: int
    # The server's host name and port.
    server: tuple[Any, ...]
    # By `time.monotonic`, which all the processes of a machine share.
    opened_at: float


class OpenConnections:
    """Tracks the connections that steps have open in this process, to cancel their queries."""

    def __init__(self) -> None:
        self._cancellers: dict[int, Callable[[], object]] = {}
        self._report: Callable[[MysqlSessionRef], None] | None = None
        self._interruption: BaseException | None = None
        self._aborts_sqlite = False
        # Whether a query could go on after this process is killed, as one on Oracle does.
        self.may_outlive_a_kill = False

    def begin_step(self, report: Callable[[MysqlSessionRef], None]) -> None:
        """Start tracking for a new step. Only a process that runs steps calls this; others track nothing."""
        self._report, self._interruption, self._aborts_sqlite = report, None, False
        self.may_outlive_a_kill = False

    def track(self, engine: "Engine") -> "Engine":
        from sqlalchemy import event

        if self._report:
            event.listen(engine, "connect", partial(self._opened, engine))
            event.listen(engine, "close", lambda connection, _: self._cancellers.pop(id(connection), None))
            if engine.dialect.name == "sqlite":
                event.listen(engine, "handle_error", self._raise_interruption)
        return engine

    def cancel_queries(self, interruption: BaseException | None = None) -> None:
        """Cancel every running query. A signal handler passes the exception that it is about to raise, if any."""
        self._interruption, self._aborts_sqlite = interruption, interruption is None
        for cancel in list(self._cancellers.values()):
            with suppress(Exception):
                cancel()

    def _opened(self, engine: "Engine", connection: Any, _: Any) -> None:
        if engine.dialect.name == "sqlite":
            # Python runs a signal handler during a query only if SQLite calls back.
            with suppress(AttributeError):
                connection.set_progress_handler(lambda: self._aborts_sqlite, _SQLITE_STEPS_BETWEEN_CHECKS)
        elif engine.dialect.name in ("mysql", "mariadb"):
            session = _mysql_session(engine, connection)
            self._cancellers[id(connection)] = partial(_kill, "QUERY", [session])
            if self._report:
                self._report(session)
        elif hasattr(connection, "cancel_safe"):
            self._cancellers[id(connection)] = partial(connection.cancel_safe, timeout=_TIMEOUT_SECONDS)
        elif hasattr(connection, "cancel"):
            self._cancellers[id(connection)] = connection.cancel
            self.may_outlive_a_kill = True
        if engine.dialect.name == "postgresql":
            # A server on Windows refuses the setting.
            with suppress(engine.dialect.loaded_dbapi.Error), closing(connection.cursor()) as cursor:
                cursor.execute(_CHECK_FOR_CLIENT)
            connection.commit()

    def _raise_interruption(self, context: Any) -> None:
        """Raise the exception that sqlite3 swallowed in a callback, instead of its own error."""
        if self._interruption and str(context.original_exception) == "interrupted":
            raise self._interruption


open_connections = OpenConnections()


def end_sessions(sessions: Iterable[MysqlSessionRef]) -> None:
    """End the sessions that still exist. A server that cannot be reached is ignored."""
    by_login: dict[str, list[MysqlSessionRef]] = {}
    for session in sessions:
        by_login.setdefault(repr(session.arguments), []).append(session)
    for group in by_login.values():
        with suppress(Exception):
            _kill("CONNECTION", group)


def _mysql_session(engine: "Engine", connection: Any) -> MysqlSessionRef:
    with closing(connection.cursor()) as cursor:
        cursor.execute("SELECT CONNECTION_ID(), @@hostname, @@port")
        number, *server = cursor.fetchall()[0]
    arguments = dict(engine.dialect.create_connect_args(engine.url)[1])
    driver = engine.dialect.loaded_dbapi.__name__
    return MysqlSessionRef(driver, arguments, int(number), tuple(server), time.monotonic())


def _kill(what: str, sessions: list[MysqlSessionRef]) -> None:
    with _cursor_on_same_server(sessions[0]) as cursor:
        cursor.execute("SELECT @@hostname, @@port")
        server = tuple(cursor.fetchall()[0])
        now = time.monotonic()
        cursor.execute("SHOW GLOBAL STATUS LIKE 'Uptime'")
        started_by = now - int(cursor.fetchall()[0][1]) - 1
        for session in sessions:
            # After a restart or a failover, the same id is someone else's.
            if session.server == server and started_by <= session.opened_at:
                with suppress(Exception):
                    cursor.execute(f"KILL {what} {session.id:d}")


@contextmanager
def _cursor_on_same_server(session: MysqlSessionRef) -> Iterator[Any]:
    limits = {"connect_timeout": _TIMEOUT_SECONDS, "read_timeout": _TIMEOUT_SECONDS}
    connection = importlib.import_module(session.driver).connect(**session.arguments | limits)
    with closing(connection), closing(connection.cursor()) as cursor:
        yield cursor
