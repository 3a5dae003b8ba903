"""Log in to an SSH server whose host key is known, with what the settings and ~/.ssh provide."""

import getpass
import logging
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from chainflow.connections.file_servers import base
from chainflow.connections.file_servers.base import FileServerError
from chainflow.protocols.file_urls import SFTP_PORT, FileUrl

_USUAL_KNOWN_HOSTS = "~/.ssh/known_hosts /etc/ssh/ssh_known_hosts"
# paramiko logs a traceback for each error that it also raises.
_SILENT_LOG = logging.getLogger("paramiko.chainflow")
_SILENT_LOG.addHandler(logging.NullHandler())
_SILENT_LOG.propagate = False


def log_in(client: paramiko.SSHClient, url: FileUrl, options: Mapping[str, str], root: Path) -> None:
    """Connect the client. Raises FileServerError if the server is not the known one, or refuses the login."""
    config = _ssh_config(url.host)
    host, port = config["hostname"], url.port or int(config.get("port", SFTP_PORT))
    user = url.user or options.get("user") or config.get("user") or getpass.getuser()
    files = config.get("userknownhostsfile", _USUAL_KNOWN_HOSTS).split()
    files = [options["known_hosts"]] if "known_hosts" in options else files
    for key in _known_keys(_host_name(host, port), [root / os.path.expanduser(file) for file in files]):
        client.get_host_keys().add(_host_name(host, port), key.get_name(), key)
    client.set_missing_host_key_policy(_RefuseUnknownHost(f"ssh-keyscan -p {port} {host}", files[0]))
    client.set_log_channel(_SILENT_LOG.name)
    credentials = _credentials(options, config, root)
    timeouts = dict.fromkeys(("timeout", "banner_timeout", "auth_timeout"), base.TIMEOUT_SECONDS)
    try:
        client.connect(host, port, user, sock=_socket(host, port), **timeouts, **credentials)
    except paramiko.BadHostKeyException as error:
        raise FileServerError(
            f"the server's host key is {error.key.fingerprint}, which is not the one in {files[0]}. It may be an"
            " impostor. Replace the key there only if the server's owner confirms the new one."
        ) from None
    except (paramiko.SSHException, ValueError) as error:
        transport = client.get_transport()
        if transport and transport.is_active() and transport.initial_kex_done and "timeout" not in str(error):
            raise FileServerError(
                f"the server does not let {user} in. Check the user, and the password or key_file and passphrase,"
                " under 'file_servers' in chainflow.yaml."
            ) from None
        raise


class _RefuseUnknownHost:
    """This is paramiko's policy for a host that has no known key."""

    def __init__(self, scan: str, file: str) -> None:
        self._scan, self._file = scan, file

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        raise FileServerError(
            f"the server's host key is not in {self._file}. If its owner confirms {key.fingerprint},"
            f" add it: {self._scan} >> {self._file}"
        )


def _ssh_config(host: str) -> Mapping[str, Any]:
    file = Path("~/.ssh/config").expanduser()
    config = paramiko.SSHConfig.from_path(file) if file.is_file() else paramiko.SSHConfig()
    found: Mapping[str, Any] = config.lookup(host)
    return found


def _credentials(options: Mapping[str, str], config: Mapping[str, Any], root: Path) -> dict[str, Any]:
    """Offer only what the settings give, if they give anything: a server allows few tries."""
    if "key_file" in options:
        keys = [str(root / os.path.expanduser(options["key_file"]))]
        if not os.access(keys[0], os.R_OK):
            raise FileServerError(f"its key_file {options['key_file']} is not there, or cannot be read.")
    else:
        keys = [] if "password" in options else list(filter(os.path.isfile, config.get("identityfile", ())))
    may_search = options.keys().isdisjoint(("key_file", "password"))
    given = {key: options.get(key) for key in ("password", "passphrase")}
    return given | {"key_filename": keys, "look_for_keys": may_search, "allow_agent": may_search}


def _socket(host: str, port: int) -> socket.socket:
    connection = socket.create_connection((host, port), base.TIMEOUT_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if option := getattr(socket, "TCP_USER_TIMEOUT", None):
        # paramiko would go on for ever sending to a server that has stopped reading.
        connection.setsockopt(socket.IPPROTO_TCP, option, int(3000 * base.TIMEOUT_SECONDS))
    return connection


def _host_name(host: str, port: int) -> str:
    return host if port == SFTP_PORT else f"[{host}]:{port}"


def _known_keys(host: str, files: list[Path]) -> list[paramiko.PKey]:
    """Return the host's keys that are not revoked. paramiko's own reader fails at a line with a marker."""
    lines = [line.strip() for file in files for line in _lines(file)]
    revoked = {word for line in lines if line.startswith("@revoked") for word in line.split()}
    keys = []
    for line in lines:
        with suppress(InvalidHostKey, paramiko.SSHException, ValueError, AssertionError):
            if line and any(_is_host(name, host) for name in line.split()[0].split(",")):
                keys.append(HostKeyEntry.from_line(line))
    return [entry.key for entry in keys if entry and entry.key.get_base64() not in revoked]


def _is_host(name: str, host: str) -> bool:
    is_hashed = name.startswith("|1|")
    return bool(
        paramiko.HostKeys.hash_host(host.lower(), name) == name if is_hashed else name.lower() == host.lower()
    )


def _lines(file: Path) -> Iterator[str]:
    with suppress(FileNotFoundError):
        yield from file.read_text(errors="replace").splitlines()
