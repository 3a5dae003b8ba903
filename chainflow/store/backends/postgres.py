"""This backend keeps the store in a PostgreSQL schema. It is imported only for a postgresql:// URL."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import psycopg
from psycopg import errors
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.types.string import StrDumperUnknown
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError, IntegrityError, StatementError

from chainflow.protocols.errors import ChainflowError, Refused, StoreError
from chainflow.protocols.text import escape, unescape
from chainflow.store.backends.base import (
    BUSY_SECONDS,
    UNSENDABLE,
    StoreOutage,
    ValueRefused,
    json_text,
    transaction,
    wrap_driver_error,
)

# With these a server that has vanished is noticed in seconds, not in hours. The URL may say otherwise.
_CONNECTION_DEFAULTS = {
    "application_name": "chainflow",
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}
# With the schema's hash, the key of the lock that writers take.
_LOCK_CLASS = int.from_bytes(b"chfl")


class Postgres:
    """The PostgreSQL backend lets many machines share a store."""

    file = None
    begin_read_sql = "BEGIN ISOLATION LEVEL REPEATABLE READ"

    def __init__(self, url: URL) -> None:
        self.label = url.set(drivername="postgresql", query={}).render_as_string()
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg", query=_CONNECTION_DEFAULTS | dict(url.query)),
            isolation_level="AUTOCOMMIT",  # We say BEGIN ourselves.
            pool_pre_ping=True,
            hide_parameters=True,
            json_serializer=json_text,
        )
        event.listen(self.engine, "connect", _configure)
        event.listen(self.engine, "do_executemany", _send_as_one)
        event.listen(self.engine, "handle_error", wrap_driver_error)

    def write_transaction(self, hold_seconds: float) -> AbstractContextManager[Connection]:
        """Open a transaction under an advisory lock. The server ends it if we are idle for `hold_seconds`."""
        hold = max(1, round(hold_seconds * 1000))
        begin = f"""
            BEGIN ISOLATION LEVEL READ COMMITTED;
            SET LOCAL idle_in_transaction_session_timeout = {hold};
            SET LOCAL tcp_user_timeout = {hold};
            SET LOCAL lock_timeout = '{BUSY_SECONDS}s';
            SELECT pg_advisory_xact_lock({_LOCK_CLASS}, hashtext(coalesce(current_schema(), '')))"""
        return transaction(self.engine, begin)

    def identity(self) -> str:
        with self.engine.connect() as connection:
            driver: Any = connection.connection.driver_connection
            schema = connection.exec_driver_sql("SELECT current_schema()").scalar()
            return f"{driver.info.host}:{driver.info.port}/{driver.info.dbname}/{schema}"

    def stop_waiting(self) -> None:
        """Do nothing, since the server has been told how long to wait."""

    def close(self) -> None:
        self.engine.dispose()

    def create_location(self) -> None:
        """Do nothing, since an administrator creates the database."""

    def prepare_for_migration(self) -> None:
        pass

    def translate_error(self, error: StatementError) -> ChainflowError | None:
        cause = str(error.orig).strip().partition("\n")[0].rstrip(".")
        if _is_refused_value(error.orig):
            return ValueRefused(self.label, cause)
        if isinstance(error, IntegrityError) or not isinstance(error, DBAPIError):
            return None
        if isinstance(error.orig, errors.DiskFull | errors.OutOfMemory):
            return StoreOutage(f"cannot use the store {self.label}: {cause}. Make room on the server.")
        if isinstance(error.orig, errors.InsufficientPrivilege):
            return Refused(
                f"the store {self.label} does not let this user do that: {cause}."
                " For the roles and their rights, see: chainflow db grants"
            )
        if isinstance(error.orig, errors.LockNotAvailable):
            return StoreOutage(f"another program has held the store {self.label} for {BUSY_SECONDS} seconds.")
        if isinstance(error.orig, errors.IdleInTransactionSessionTimeout):
            return StoreOutage(
                f"the store {self.label} cut off a transaction in which this process had fallen silent."
                " If that recurs, lengthen 'lease' in chainflow.yaml."
            )
        # After a failover, the old address may lead to a standby for a while.
        is_transient = isinstance(error.orig, psycopg.OperationalError | errors.ReadOnlySqlTransaction)
        if is_transient or error.connection_invalidated:
            return StoreOutage(f"cannot reach the store {self.label}: {cause}. Check the URL and the server.")
        return StoreError(f"cannot use the store {self.label}: {cause}.")


def _is_refused_value(error: BaseException | None) -> bool:
    # psycopg counts class 54, "program limit exceeded", among the errors of a connection.
    is_past_a_limit = (getattr(error, "sqlstate", None) or "").startswith("54")
    # This one comes from libpq, and so has no SQLSTATE.
    has_too_many = isinstance(error, psycopg.OperationalError) and "number of parameters" in str(error)
    return is_past_a_limit or has_too_many or isinstance(error, (psycopg.DataError, *UNSENDABLE))


class _EscapingDumper(StrDumperUnknown):
    """This dumper escapes NUL and surrogates, which PostgreSQL's text cannot hold."""

    def dump(self, text: str) -> Buffer | None:
        return super().dump(escape(text))


class _UnescapingLoader(Loader):
    def load(self, data: Buffer) -> str:
        return unescape(str(data, "utf-8"))


def _configure(connection: psycopg.Connection[Any], _: Any) -> None:
    connection.adapters.register_dumper(str, _EscapingDumper)
    connection.adapters.register_loader("text", _UnescapingLoader)


def _send_as_one(cursor: psycopg.Cursor[Any], statement: str, rows: Sequence[Any], _: Any) -> bool:
    """Send an `executemany` as one string of statements. The row count is that of the first alone.

    psycopg would use a pipeline, in which no timeout of the server cuts off a client that has frozen.
    """
    with psycopg.ClientCursor(cursor.connection) as quoting:
        cursor.execute(";".join(quoting.mogrify(statement, row) for row in rows).encode(), prepare=False)
    return True
