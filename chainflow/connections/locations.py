"""Work out where a connection's URL leads, and whether two lead to the same database."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sqlalchemy import URL, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from chainflow.connections.secrets import expand_url, resolve
from chainflow.protocols.errors import BadInput
from chainflow.protocols.secrets import REFERENCE, MissingSecret

CONNECT_SECONDS = 10
DEFAULT_PORTS = {"postgresql": 5432, "mysql": 3306, "mariadb": 3306, "mssql": 1433, "oracle": 1521}
# Where a URL's query may name the database.
_NAME_OPTIONS = ("dbname", "database", "service_name", "sid", "service", "dsn", "odbc_connect")
_SERVER_IDENTITY = "SELECT current_database(), extract(epoch FROM pg_postmaster_start_time())"


def read_url(text: str, root: Path) -> URL:
    """Parse a URL with its secrets filled in. Raises BadInput."""
    try:
        return make_url(expand_url(text, root))
    except (ArgumentError, ValueError):
        raise BadInput("it is not a URL like postgresql://user@host/db.") from None


def read_partial_url(text: str, root: Path) -> URL | None:
    """Parse a URL without the secrets that are missing here. The rest may still say where it leads."""
    for reference in REFERENCE.finditer(text):
        try:
            resolve(reference, root)
        except MissingSecret:
            text = text.replace(reference[0], "")
    try:
        return read_url(text, root)
    except BadInput:
        return None


def sqlite_file(url: URL, root: Path) -> Path | None:
    """Return the file of a SQLite URL, or None for a database in memory."""
    name = url.database or ""
    if "uri" in url.query and name.startswith("file:"):
        name = unquote(urlsplit(name).path)
    return None if name in ("", ":memory:") or url.query.get("mode") == "memory" else root / name


def is_same_database(one: URL, other: URL, root: Path) -> bool:
    """Tell whether two URLs reach one database, whatever the user, the driver, or the host's or path's spelling."""
    if one.get_backend_name() != other.get_backend_name():
        return False
    if one.get_backend_name() == "sqlite":
        first, second = sqlite_file(one, root), sqlite_file(other, root)
        return bool(first and second and _is_same_file(first, second))
    if _name(one) and _name(other) and _name(one) != _name(other):
        return False
    if _name(one) == _name(other) and _port(one) == _port(other) and _addresses(one) & _addresses(other):
        return True
    # A socket, a tunnel or a proxy hides the address, so the servers are asked.
    answer = _server_identity(one) if one.get_backend_name() == "postgresql" else None
    return answer is not None and answer == _server_identity(other)


def _is_same_file(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def _name(url: URL) -> str:
    names = (url.query[key] for key in _NAME_OPTIONS if key in url.query)
    return str(next(names, url.database or "")).casefold()


def _port(url: URL) -> str:
    return str(url.query.get("port") or url.port or DEFAULT_PORTS.get(url.get_backend_name()))


def _addresses(url: URL) -> set[object]:
    host = str(url.query.get("host") or url.host or "localhost").casefold()
    with suppress(OSError, UnicodeError):
        return {host, *(found[4][0] for found in socket.getaddrinfo(host, None))}
    return {host}


def _server_identity(url: URL) -> tuple[object, ...] | None:
    with suppress(DBAPIError, ImportError):
        options = {"connect_timeout": CONNECT_SECONDS}
        with create_engine(url, poolclass=NullPool, connect_args=options).connect() as connection:
            return tuple(connection.exec_driver_sql(_SERVER_IDENTITY).one())
    return None
