"""Say who is asking: a named person, with a role that may be limited to some chains."""

from dataclasses import dataclass
from enum import StrEnum


class Role(StrEnum):
    """A viewer can look, and an operator can also act."""

    VIEWER = "viewer"
    OPERATOR = "operator"

    @property
    def variable(self) -> str:
        """Return the environment variable that can give this role's shared token."""
        return f"CHAINFLOW_WEB_{self.name}_TOKEN"


@dataclass(frozen=True)
class ChainLimits:
    """Limits a role to the chains that have one of these owners or one of these tags. It is false if there are none."""

    owners: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.owners or self.tags)


@dataclass(frozen=True)
class Person:
    """Someone whom the settings or the provider's claims name. A shared token is never one."""

    name: str
    role: Role
    groups: tuple[str, ...] = ()
    limits: ChainLimits = ChainLimits()

    def is_named(self, name: str) -> bool:
        return name_key(name) == name_key(self.name)

    def is_in(self, group: str) -> bool:
        return name_key(group) in map(name_key, self.groups)


def name_key(name: str) -> str:
    """Return what the names of people and groups are compared by, which disregards letter case and nothing else."""
    # `casefold` and `lower` would also make an address with the Kelvin sign the same as one with a K.
    return "".join(each.lower() if each.lower().upper() == each else each for each in name)
