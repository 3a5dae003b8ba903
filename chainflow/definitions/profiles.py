"""A profile overrides some of a workspace's settings, for one environment such as `prod`."""

import re
from collections.abc import Iterator
from typing import Any

from chainflow.definitions.document import Document
from chainflow.definitions.layers import Insertion, Keys, LayeredDocument
from chainflow.protocols.errors import BadInput, suggest

# It names a folder, and stands in commands without quotes.
PROFILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def profiles_of(document: Document) -> dict[str, Any]:
    """Return the profiles of settings that have not been validated."""
    found = document.data.get("profiles") if isinstance(document.data, dict) else None
    return found if isinstance(found, dict) else {}


def with_profile(document: Document, profile: str | None) -> Document:
    """Return the settings as they stand under a profile. Raises BadInput if they have none of that name."""
    if profile is None:
        return document
    if profile not in (profiles := profiles_of(document)):
        raise BadInput(unknown_profile_message(document, profile))
    overrides = profiles[profile] if isinstance(profiles[profile], dict) else {}
    settings = {key: value for key, value in overrides.items() if key not in ("db", "profiles")}
    insertions = (
        Insertion(path, value, document, ("profiles", profile, *path))
        for path, value in _overrides((), document.data, settings)
    )
    return LayeredDocument(document, insertions)


def unknown_profile_message(document: Document, profile: str) -> str:
    known = profiles_of(document)
    advice = suggest(profile, known, "profiles") if known else "Declare it there, under 'profiles'."
    return f"{document.file} has no profile '{profile}'. {advice}"


def _overrides(path: Keys, base: Any, given: Any) -> Iterator[tuple[Keys, Any]]:
    """Go down where both sides are mappings, so that a profile says only what differs."""
    if isinstance(base, dict) and isinstance(given, dict) and not _is_replaced_whole(path, base, given):
        for key, value in given.items():
            yield from _overrides((*path, key), base.get(key), value)
    elif not (given is None and isinstance(base, dict)):  # An empty section overrides nothing.
        yield path, given


def _is_replaced_whole(path: Keys, base: dict[str, Any], given: dict[str, Any]) -> bool:
    """Tell whether the mapping holds one of several alternatives, which would clash if they were merged."""
    if len(path) == 2 and path[0] == "programs":
        from chainflow.definitions.steps import KINDS, has_kind

        return has_kind(base) and any(key in KINDS and key not in base for key in given)
    return (len(path) == 2 and path[0] == "calendars") or (len(path) > 2 and path[-1] == "deadline")
