"""Create engines for the connections that a workspace names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, NullPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from chainflow.connections.cancellation import open_connections
from chainflow.connections.secrets import expand_url
from chainflow.protocols.errors import BadInput, suggest

SQLITE_BUSY_SECONDS = 300
_DRIVER_ADVICE = {
    "pymysql": "Install chainflow's extra 'mysql'.",
    **dict.fromkeys(
        ("MySQLdb", "mariadb"),
        "Or install chainflow's extra 'mysql', and begin the URL with mysql+pymysql://",
    ),
}


def engine_for(name: str, urls: Mapping[str, str], root: Path) -> Engine:
    """Create an unpooled engine, which leaves no connection open. Its queries end when the step is stopped."""
    if name not in urls:
        raise BadInput(f"chainflow.yaml has no connection '{name}'. {suggest(name, urls, 'connections')}")
    try:
        url = make_url(expand_url(urls[name], root))
        if url.get_backend_name() != "sqlite":
            return open_connections.track(create_engine(url, poolclass=NullPool))
    except (ArgumentError, ValueError) as error:
        raise BadInput(f"connection '{name}' is not a URL like postgresql://user@host/db: {error}") from None
    except ImportError as error:
        advice = _DRIVER_ADVICE.get(str(error.name), "Install it beside chainflow.")
        raise BadInput(f"connection '{name}' needs the driver '{error.name}'. {advice}") from None
    if url.database and url.database != ":memory:" and "uri" not in url.query:
        file = root / url.database
        file.parent.mkdir(parents=True, exist_ok=True)
        url = url.set(database=str(file))
    options = {} if "timeout" in url.query else {"timeout": SQLITE_BUSY_SECONDS}
    engine = create_engine(url, poolclass=NullPool, connect_args=options)
    event.listen(engine, "connect", _disable_implicit_begin)
    event.listen(engine, "begin", _begin)
    return open_connections.track(engine)


def _disable_implicit_begin(connection: Any, _: Any) -> None:
    # Left alone, Python's driver begins only before an INSERT, UPDATE or DELETE, so DDL would not roll back.
    connection.isolation_level = None


def _begin(connection: Connection) -> None:
    options = connection.get_execution_options()
    if options.get("isolation_level") != "AUTOCOMMIT":
        # With IMMEDIATE, parallel steps wait for one another instead of failing on the lock.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if options.get("writes") else "BEGIN")
