"""Describe where the server listens, and the names by which people reach it."""

import ipaddress
import socket
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import SplitResult, urlsplit

from chainflow.protocols.errors import BadInput


@dataclass(frozen=True)
class Address:
    """Holds the host and port that the server listens on, and its public URL."""

    host: str
    port: int
    # What people type, where a proxy or another name stands in between.
    public: SplitResult | None = None

    @property
    def url(self) -> str:
        if self.public:
            return f"{self.public.scheme}://{self.public.netloc}{self.prefix}/"
        is_any = (ip := _as_ip_address(self.host)) and ip.is_unspecified
        host = socket.gethostname() if is_any else f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}/"

    @property
    def prefix(self) -> str:
        return self.public.path.rstrip("/") if self.public else ""

    @property
    def is_loopback(self) -> bool:
        return self.host == "localhost" or bool((ip := _as_ip_address(self.host)) and ip.is_loopback)

    @property
    def is_encrypted(self) -> bool:
        return self.url.startswith("https:")

    def accepts_host(self, header: str) -> bool:
        """Return whether a Host header names this server. The port does not count, since a tunnel changes it."""
        try:
            name = urlsplit(f"//{header}").hostname or ""
        except ValueError:
            return False
        if ip := _as_ip_address(name):
            return ip.is_loopback or not self.is_loopback or name == urlsplit(self.url).hostname
        return name in ("localhost", self.host.lower(), urlsplit(self.url).hostname)


def read_url(text: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(text.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    raise BadInput(f"--url: '{text}' is not an address. Write it like https://ops.example.com/chainflow")


def _as_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None
