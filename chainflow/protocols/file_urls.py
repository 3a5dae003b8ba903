"""Read the URL of a file on a server. Its path is plain text: nothing in it is decoded, and ? starts no query."""

import re
from typing import NamedTuple

from chainflow.protocols.errors import BadInput

SCHEMES = ("s3", "sftp")
SFTP_PORT = 22

_SCHEME = re.compile(r"([a-z][\w+.-]*(?:::[\w+.-]+)*)://", re.IGNORECASE)
_CHAINED = re.compile(r"::\w+://")
_PASSWORD = re.compile(r"(?i)\b(?:s3|sftp|ftps?|https?)://[^/:\[\s]*:(?!\d*/)([^/]*|\S*)@")
_SECRET_SETTING = re.compile(r"\b(?:password|passphrase|secret_key|session_token): +(?![\"']?\$\{| )(.+)")
_SERVERS = {
    "s3": re.compile(r"(?P<host>\w[\w.-]*)"),
    "sftp": re.compile(r"(?:(?P<user>[^:]+)@)?(?P<host>\w[\w.-]*|\[[\da-fA-F:.]+\])(?::(?P<port>\d{1,5}))?"),
}
_EXAMPLES = {"s3": "s3://bucket/in/sales.csv", "sftp": "sftp://user@host:22/in/sales.csv"}


class FileUrl(NamedTuple):
    scheme: str
    # The scheme and the server as they were written, like sftp://user@host.
    server: str
    user: str | None
    # For S3, the bucket.
    host: str
    port: int | None
    # From the server's top, with no slash before it.
    path: str

    def __str__(self) -> str:
        return f"{self.server}/{self.path}"

    @property
    def address(self) -> tuple[str, str, int]:
        """Return what is the same for every spelling of the server, whoever logs in."""
        return self.scheme, self.host.lower(), self.port or SFTP_PORT


def is_url(name: str) -> bool:
    """Tell whether a file's name begins with a scheme, supported or not."""
    return _SCHEME.match(name) is not None


def scheme_of(name: str) -> str | None:
    """Return the scheme of a name that may still hold templates. Raises BadInput for a password or another scheme."""
    found = _SCHEME.match(name)
    if found and (found[1].lower() not in SCHEMES or _CHAINED.search(name)):
        what = "URLs chained with ::" if "::" in found[1] or _CHAINED.search(name) else f"{found[1]}:// URLs"
        raise BadInput(
            f"{what} are not supported. Name a file by its path, or by an s3:// or sftp:// URL."
            " To use another kind of server, move the file with a 'run' step."
        )
    if _PASSWORD.search(name):
        raise BadInput(
            "a file's URL is stored and shown, so it cannot hold a password. Take that out, and give it in"
            " chainflow.yaml, under 'file_servers', as a reference like ${PARTNER_PASSWORD}."
        )
    return found[1].lower() if found else None


def read_file_url(name: str) -> FileUrl | None:
    """Return the URL that a file's name is, or None for a path. Raises BadInput."""
    if (scheme := scheme_of(name)) is None:
        return None
    start, _, rest = name.partition("://")
    server, _, path = rest.partition("/")
    parts = found.groupdict() if (found := _SERVERS[scheme].fullmatch(server)) else {}
    port = int(parts["port"]) if parts.get("port") else None
    if not parts or (port is not None and not 0 < port < 2**16):
        raise BadInput(f"this URL does not name a server. Write it like {_EXAMPLES[scheme]}.")
    return FileUrl(scheme, f"{start}://{server}", parts.get("user"), parts["host"].strip("[]"), port, path)


def checked_file_name(name: str) -> str:
    """Return a path as it is, and a URL only if it can be used, stored and shown. Raises BadInput."""
    read_file_url(name)
    return name


def with_password_starred(line: str) -> str:
    """Hide a password that a line of YAML gives a file server, and leave the rest in its columns."""

    def starred(found: re.Match[str]) -> str:
        return (
            found[0][: found.start(1) - found.start()]
            + "*" * len(found[1])
            + found[0][found.end(1) - found.start() :]
        )

    return _SECRET_SETTING.sub(starred, _PASSWORD.sub(starred, line))
