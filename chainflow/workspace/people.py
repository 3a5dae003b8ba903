"""Read who may do what from `chainflow.yaml` as it is at this moment, and never from a last good copy."""

from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from chainflow.protocols.errors import InvalidDefinition
from chainflow.protocols.people import Person
from chainflow.workspace.folder import Folder
from chainflow.workspace.text import read_text

if TYPE_CHECKING:
    from chainflow.definitions.settings import SettingsFile


def current_settings(folder: Folder) -> "SettingsFile":
    """Return the settings, past any cache of a server. Raises InvalidDefinition."""
    return _validated(_settings_text(folder), folder.profile)


def identify_account(folder: Folder, account: str) -> tuple[str, Person | None]:
    """Return the name under which an account on the machine acts, and its person if it has one."""
    # A slip in the file must not keep anybody from looking at a run, or stopping it.
    with suppress(InvalidDefinition):
        # Most workspaces name nobody, and their commands need not load the models.
        if "people" in _settings_text(folder):
            from chainflow.definitions.people import name_of_account

            people = current_settings(folder).people
            if name := name_of_account(people, account):
                return name, people[name].person(name)
    return account, None


def _settings_text(folder: Folder) -> str:
    file = folder.settings_file
    return read_text(file, file.name) if file.exists() else ""


@lru_cache(maxsize=4)
def _validated(text: str, profile: str | None) -> "SettingsFile":
    from chainflow.definitions.settings import read_settings_without_calendars

    return read_settings_without_calendars(text, profile=profile).spec
