"""Read the `vars` of a workspace, and fill them into a chain's templates as the chain is read.

From then on a template needs nothing from the settings, wherever and whenever it is rendered.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from chainflow import templates
from chainflow.protocols.errors import TextError, suggest

ENVIRONMENT_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


class VarError(TextError):
    """A template uses a var that has no value."""

    code = "missing-var"


@dataclass(frozen=True)
class Vars:
    """These are the vars that have a value and, for the others that the settings name, why they have none."""

    values: Mapping[str, str] = field(default_factory=dict)
    missing: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, texts: Mapping[str, str], elsewhere: Mapping[str, str]) -> "Vars":
        """Fill in the environment. `elsewhere` gives a profile for each var that other profiles set."""
        values = {}
        missing = {
            name: f"the var '{name}' is set only in other profiles, such as {profile}. Choose one with"
            " --profile, or give it a value under 'vars' in chainflow.yaml."
            for name, profile in elsewhere.items()
            if name not in texts
        }
        for name, text in texts.items():
            required = (found[1] for found in ENVIRONMENT_REFERENCE.finditer(text) if found[2] is None)
            if unset := next((variable for variable in required if variable not in os.environ), None):
                missing[name] = (
                    f"the var '{name}' reads the environment variable {unset}, which is not set. Set it, or"
                    f" give it a fallback in chainflow.yaml, like ${{{unset}:-value}}."
                )
            else:
                values[name] = ENVIRONMENT_REFERENCE.sub(lambda f: os.environ.get(f[1]) or f[2] or "", text)
        return cls(values, missing)


class VarFiller:
    """A filler serves one reading of one chain, and notes the vars that the chain uses."""

    def __init__(self, available: Vars) -> None:
        self._available = available
        self.used: dict[str, str] = {}

    def fill(self, text: str) -> str:
        """Return the template with values in the place of vars. Raises VarError."""
        if "vars" not in text or "vars" not in templates.names_used(text):
            return text
        return templates.with_constants(text, "vars", lambda name: self._look_up(name, text))

    def _look_up(self, name: str | None, text: str) -> str | Mapping[str, str]:
        values = self._available.values
        if name is None:
            self.used |= values
            return values
        if name not in values:
            advice = suggest(name, values, "vars") if values else "Declare it there, under 'vars'."
            message = self._available.missing.get(name) or f"chainflow.yaml has no var '{name}'. {advice}"
            raise VarError(message, text.find(name, text.find("vars") + len("vars")), len(name))
        self.used[name] = values[name]
        return values[name]
