"""Tell which chains an edit of the settings, or of a calendar's file, may have changed."""

from functools import cached_property

from chainflow.definitions.chain import Chain
from chainflow.definitions.defaults import find_defaults
from chainflow.definitions.model import section
from chainflow.definitions.settings import Settings


class SettingsChange:
    """This compares two readings of the settings. In doubt, it says that a chain is touched."""

    def __init__(self, before: Settings, after: Settings) -> None:
        self.before, self.after = before, after

    def touches(self, chain: Chain) -> bool:
        if self._is_nothing:
            return False
        return (
            self.before.spec.timezone != self.after.spec.timezone
            or _offered_to(chain, self.before) != _offered_to(chain, self.after)
            or self._changes_vars_of(chain)
            or _mentions(
                [chain.document.data, chain.programs, *chain.inherited.calendars], self._changed_names
            )
        )

    @cached_property
    def _is_nothing(self) -> bool:
        one, other = ((each.document.text, each.files, each.vars) for each in (self.before, self.after))
        return one == other

    def _changes_vars_of(self, chain: Chain) -> bool:
        used, before, after = chain.inherited.vars, self.before.vars.values, self.after.vars.values
        # One that has used them all may go through them, and would then see a new one.
        if used == before != after and _mentions([chain.document.data, chain.programs], {"vars"}):
            return True
        return not used.items() <= after.items()

    @cached_property
    def _changed_names(self) -> set[str]:
        """Return the names that are gone, and those of the calendars that have changed, directly or not."""
        old, new = self.before.declared or {}, self.after.declared or {}
        gone = {
            name for key in old if key != "calendars" for name in old[key] if name not in new.get(key, ())
        }
        before, after = _calendars(self.before), _calendars(self.after)
        changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
        while users := {name for name in after.keys() - changed if _mentions(after[name][0], changed)}:
            changed |= users
        return gone | changed


def _offered_to(chain: Chain, settings: Settings) -> object:
    defaults = [each[:2] for each in find_defaults(chain.document.written, settings.document)]
    programs = section(settings.document.data, "programs")
    return defaults, [programs.get(name) for name in chain.programs]


def _calendars(settings: Settings) -> dict[str, tuple[object, str | None]]:
    written = section(settings.document.data, "calendars")
    return {
        name: (written[name], settings.files.get(calendar.file or ""))
        for name, calendar in settings.spec.calendars.items()
    }


def _mentions(data: object, names: set[str]) -> bool:
    # As Python spells them, since that is how they stand in the data's text.
    text = repr(data).casefold() if names else ""
    return any(repr(name)[1:-1].casefold() in text or "'" in name for name in names)
