"""Refer to an instance by its chain, its business date and its further identifying parameters."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from chainflow.definitions.chain import Chain

# The identifying parameters besides the business date, as text, sorted by name.
FurtherParams = tuple[tuple[str, str], ...]
# A firing's job and planned time can be part of an identity, and are no parameters.
FIRING_KEYS = ("(job)", "planned")


class InstanceRef(NamedTuple):
    """This names an instance, whether or not it has ever run."""

    chain: str
    date: date
    params: FurtherParams = ()

    def __str__(self) -> str:
        further = ", ".join(f"{name}={text}" for name, text in self.params)
        return f"{self.chain} {self.date}" + (f" ({further})" if further else "")

    def matches(self, identity: Mapping[str, str]) -> bool:
        """Tell whether a stored instance of this chain and date has these parameters."""
        return all(name in identity and is_same_value(identity[name], text) for name, text in self.params)


def further_param_names(chain: "Chain") -> list[str]:
    params = chain.spec.params
    return sorted(name for name in params if params[name].identifying and name != chain.date_param)


def instance_ref(chain: "Chain", texts: Mapping[str, str]) -> InstanceRef:
    """Return the instance that a run with these parameters belongs to. The chain must have a business date."""
    further = tuple((name, texts[name]) for name in further_param_names(chain))
    return InstanceRef(chain.name, date.fromisoformat(texts[str(chain.date_param)]), further)


def are_same(one: FurtherParams, other: FurtherParams) -> bool:
    return len(one) == len(other) and all(is_same_value(a[1], b[1]) for a, b in zip(one, other, strict=True))


def is_same_value(one: str, other: str) -> bool:
    """Compare two values of a parameter. One moment can be written with several offsets."""
    if one == other or "T" not in one:
        return one == other
    try:
        return datetime.fromisoformat(one) == datetime.fromisoformat(other)
    except ValueError:
        return False
