"""Connect to the server that a URL names, with the settings that the workspace has for it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from chainflow.connections import secrets
from chainflow.connections.file_servers import pool
from chainflow.connections.file_servers.base import FileServer, FileServerError, ServerUnreachable
from chainflow.connections.file_servers.overlay import OverlaidServer
from chainflow.protocols.errors import BadInput, needs_extra
from chainflow.protocols.file_urls import FileUrl, read_file_url
from chainflow.protocols.secrets import REFERENCE, masker

if TYPE_CHECKING:
    from chainflow.definitions.settings import SettingsFile

# For each scheme: its class, and the modules that the extra of the same name brings.
_KINDS = {"s3": ("s3:S3Server", ("s3fs",)), "sftp": ("sftp:SftpServer", ("fsspec", "paramiko"))}
_SECRET_KEYS = ("access_key", "secret_key", "session_token", "password", "passphrase")


def missing_extra(scheme: str) -> str | None:
    """Say what to install for a scheme, if anything is missing. Nothing is imported to find out."""
    if all(map(find_spec, _KINDS[scheme][1])):
        return None
    return needs_extra(f"{scheme}://", scheme)


class FileServers(NamedTuple):
    """A workspace's `file_servers`, with their references to secrets still unread."""

    settings: Mapping[str, Mapping[str, str]] = {}
    root: Path = Path()
    # In a rehearsal, the folder that takes every write in the servers' place.
    overlay: Path | None = None

    @classmethod
    def of(cls, settings: "SettingsFile", root: Path) -> "FileServers":
        entries = settings.file_servers.items()
        return cls({name: entry.model_dump(exclude_none=True) for name, entry in entries}, root)

    def secret_texts(self) -> list[tuple[str, str]]:
        """List the values that must be masked, each after words that say where it is written."""
        entries = ((name, *entry) for name, options in self.settings.items() for entry in options.items())
        return [(f"the file server {name}", text) for name, key, text in entries if key in _SECRET_KEYS]

    def settings_for(self, url: FileUrl) -> Mapping[str, str]:
        """Return the entry for this server and user or, failing that, the one that names no user."""
        named = ((read_file_url(name), options) for name, options in self.settings.items())
        by_user = {each.user: options for each, options in named if each and each.address == url.address}
        return by_user.get(url.user, by_user.get(None, {}))

    @contextmanager
    def connect(self, url: FileUrl, verb: str) -> Iterator[FileServer]:
        """Lend a connection. Any trouble is raised as a FileServerError that begins "cannot VERB URL"."""
        try:
            options = {key: self._resolved(text) for key, text in self.settings_for(url).items()}
            # Steps share a process, and each may have its own AWS_* variables.
            variables = sorted(item for item in os.environ.items() if item[0].startswith(("AWS_", "HOME")))
            key = url.server, self.root, self.overlay, *options.items(), *variables
            server = pool.take(key) or self._new_server(url, options)
        except BadInput as error:
            raise FileServerError(f"cannot {verb} {url}: {error}") from None
        try:
            server.connect()
            yield server
        except BaseException as error:
            found = error if isinstance(error, FileServerError) else server.explain(error)
            server.close()
            if found is None:
                raise
            mask = masker(secrets.secrets_in((text for _, text in self.secret_texts()), self.root))
            failure = type(found)(mask(f"cannot {verb} {url}: {found}"))
            if isinstance(failure, ServerUnreachable):
                failure.has_answered = server.has_answered
            raise failure from None
        pool.give_back(key, server)

    def _resolved(self, text: str) -> str:
        return REFERENCE.sub(lambda reference: secrets.resolve(reference, self.root), text)

    def _new_server(self, url: FileUrl, options: Mapping[str, str]) -> FileServer:
        if advice := missing_extra(url.scheme):
            raise BadInput(advice)
        server: FileServer = resolve_name(f"{__package__}.{_KINDS[url.scheme][0]}")(url, options, self.root)
        if self.overlay is None:
            return server
        return OverlaidServer(server, self.overlay / url.scheme / url.server.partition("://")[2])
