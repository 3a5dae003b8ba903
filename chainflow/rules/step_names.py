"""Find the declared step that a rule means, whatever the case it is typed in."""

import fnmatch
import re
import unicodedata
from collections.abc import Iterable

from chainflow.protocols.errors import suggest

# Looking for the nearest name reads every name, so a file full of mistakes gets only so many suggestions.
_MAX_SUGGESTIONS = 50


def fold_case(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class StepNames:
    """This looks up a chain's declared steps by name or by pattern, ignoring case."""

    def __init__(self, declared: Iterable[str]) -> None:
        self._declared = {fold_case(name): name for name in declared}
        self._matches: dict[str, list[str]] = {}
        self._suggestions = 0

    def find(self, name: str) -> str | None:
        return self._declared.get(fold_case(name))

    def matching(self, pattern: str) -> list[str]:
        if pattern not in self._matches:
            matches = re.compile(fnmatch.translate(fold_case(pattern))).match
            self._matches[pattern] = [name for key, name in self._declared.items() if matches(key)]
        return self._matches[pattern]

    def unknown_message(self, name: str) -> str:
        self._suggestions += 1
        if self._suggestions > _MAX_SUGGESTIONS:
            return f"there is no step '{name}'."
        return f"there is no step '{name}'. {suggest(name, self._declared.values(), 'steps')}"
