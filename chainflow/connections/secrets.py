"""Resolve references to secrets, `${NAME}` and `${file:PATH}`, which are read only at the moment of use."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from chainflow.protocols.secrets import MASK, REFERENCE, MissingSecret, Revealer, Secret

_NOT_SECRET = frozenset({"PATH", "HOME", "USER", "LOGNAME", "PWD", "TMPDIR", "LANG", "TZ", "PYTHONPATH"})
_CREDENTIALS = re.compile(r"(?<=://)(?:\$\{[^}]*\}|[^?$]|\$(?!\{))*(?=@)")
_PASSWORD = re.compile(r"://[^:/@]*:(.*)@|[?&;](?:password|passwd|pwd|token|secret)=([^&;]*)", re.IGNORECASE)


def is_secret(reference: re.Match[str]) -> bool:
    """Tell whether a reference's value must be masked. A file's content always must; a variable like HOME need not."""
    return reference[2] not in _NOT_SECRET


def resolve(reference: re.Match[str], root: Path) -> str:
    file, variable = reference.groups()
    if file:
        try:
            return (root / Path(file).expanduser()).read_text(encoding="utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeDecodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise MissingSecret(f"cannot read the secret in {file}: {reason}.") from None
    if variable not in os.environ:
        raise MissingSecret(f"the environment variable {variable} is not set. Set it where chainflow runs.")
    return os.environ[variable]


def expand_url(url: str, root: Path) -> str:
    """Fill in a URL's references. A user name or a password may hold any character, so those are quoted."""
    credentials = _CREDENTIALS.search(url)

    def value(reference: re.Match[str]) -> str:
        inside = credentials and credentials.start() <= reference.start() < credentials.end()
        return quote(resolve(reference, root), safe="") if inside else resolve(reference, root)

    return REFERENCE.sub(value, url)


def may_hold_secret(text: str) -> bool:
    return "${" in text or _PASSWORD.search(text) is not None


def find_secrets(texts: Iterable[tuple[str, str]], root: Path) -> set[Secret]:
    """Read the secrets of URLs and values. Each text comes after words that say where it is written."""
    found: set[Secret] = set()
    for place, text in texts:
        for reference in filter(is_secret, REFERENCE.finditer(text)):
            with suppress(MissingSecret):
                found.add(Secret(reference[0], resolve(reference, root)))
        with suppress(MissingSecret):
            for password in _PASSWORD.finditer(expand_url(text, root)):
                written = password[1] or password[2] or ""
                found |= {Secret(f"the password in {place}", value) for value in (written, unquote(written))}
    return found


def secrets_in(texts: Iterable[str], root: Path) -> frozenset[str]:
    """Return the secrets of these URLs and values, in each spelling that a log may show."""
    found = find_secrets((("a URL", text) for text in texts), root)
    return frozenset(text for secret in found for text in secret.spellings().values())


def without_password(url: str) -> str:
    return _PASSWORD.sub(lambda found: found[0].replace(found[1] or found[2] or MASK, MASK), url)


def revealer_for(root: Path, known: Callable[[], Iterable[Secret]] = tuple, salt: str = "") -> Revealer:
    """Make a revealer that reads this workspace's secrets. Passwords written in URLs are looked up in `known`."""

    def look_up(source: str) -> list[str]:
        if reference := REFERENCE.fullmatch(source):
            return [resolve(reference, root)]
        return [secret.value for secret in known() if secret.source == source]

    return Revealer(look_up, salt)
