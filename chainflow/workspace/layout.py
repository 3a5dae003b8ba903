"""Read from `chainflow.yaml` where a workspace's files lie, even if the rest of the settings is invalid."""

import json
import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from chainflow.definitions.document import Document
from chainflow.definitions.profiles import profiles_of, unknown_profile_message, with_profile
from chainflow.protocols.errors import BadInput, InvalidDefinition
from chainflow.workspace.text import read_text


class Layout(NamedTuple):
    """This is what must be known of the settings before, or without, validating them."""

    profiles: tuple[str, ...] = ()
    # Why the chosen profile cannot be used.
    profile_error: BadInput | None = None
    db: str | None = None
    chains: tuple[str, ...] | None = None
    dates_files: tuple[str, ...] = ()
    # Those that the vars read.
    environment_variables: tuple[str, ...] = ()
    # The settings have vars or defaults.
    shapes_chains: bool = False


@lru_cache(maxsize=16)
def read_layout(file: Path, stamp: tuple[int, ...] | None, profile: str | None, last_good: Path) -> Layout:
    """Return the layout by the file or, if that has lost it, by a scheduler's last good copy.

    `stamp` is None if there is no file, and otherwise only keys the cache.
    """
    try:
        return _layout(Document(read_text(file, file.name) if stamp else "", file.name), file.parent, profile)
    except InvalidDefinition as error:
        with suppress(OSError, ValueError, KeyError, BadInput):
            text = json.loads(last_good.read_text(encoding="utf-8"))[file.name]
            return _layout(Document(text, file.name), file.parent, profile)
        text = ""
        with suppress(BadInput):
            text = read_text(file, file.name)
        # A slip in the file must not keep anybody from looking at a run, or stopping it.
        is_store_known = text and last_good.parent.is_dir() and not re.search(r"\bdb\W?:", text)
        return Layout(
            profile_error=None if is_store_known else error,
            shapes_chains=bool(re.search(r"^ *(vars|defaults):", text, re.MULTILINE)),
        )


def _layout(written: Document, root: Path, profile: str | None) -> Layout:
    profiles = profiles_of(written)
    if profile is not None and profile not in profiles:
        return Layout(tuple(profiles), BadInput(unknown_profile_message(written, profile)))
    settings = _mapping(with_profile(written, profile).data)
    chains = settings.get("chains") or []
    patterns = map(str, chains if isinstance(chains, list) else [chains])
    files = (_mapping(each).get("file") for each in _mapping(settings.get("calendars")).values())
    db = _mapping(profiles.get(profile or "")).get("db")
    return Layout(
        profiles=tuple(profiles),
        db=_anchored(db, root) if isinstance(db, str) and db else None,
        chains=tuple(each for each in patterns if not each.startswith("/") and ".." not in each.split("/"))
        or None,
        dates_files=tuple(name for name in files if isinstance(name, str)),
        environment_variables=tuple(re.findall(r"\$\{(\w+)", str(settings.get("vars")))),
        shapes_chains=bool(settings.keys() & {"vars", "defaults"}),
    )


def _anchored(db: str, root: Path) -> str:
    """Have a SQLite file's path start from the workspace, wherever the command is typed."""
    path = db.removeprefix("sqlite:///")
    return db if "://" in path else str(root / os.path.expanduser(path))


def _mapping(data: Any) -> dict[str, Any]:
    return data if isinstance(data, dict) else {}
