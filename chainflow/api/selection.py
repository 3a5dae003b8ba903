"""Select chains by their owners and tags, alike for every command that takes `--owner` and `--tag`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from chainflow.protocols.errors import BadInput, suggest
from chainflow.protocols.records import Attribution

_Key = TypeVar("_Key")


@dataclass(frozen=True)
class Selection:
    """Selects the chains that have one of these owners and one of these tags. With none given, any will do."""

    owners: Sequence[str] = ()
    tags: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.owners or self.tags)

    def among(self, chains: Mapping[_Key, Attribution]) -> set[_Key]:
        """Return the chains that are selected. Raises BadInput for an owner or a tag that none of them has."""
        _check_known("owner", self.owners, {each.owner for each in chains.values() if each.owner})
        _check_known("tag", self.tags, {tag for each in chains.values() for tag in each.tags})
        return {
            key
            for key, each in chains.items()
            if _has_any(self.owners, [each.owner or ""]) and _has_any(self.tags, each.tags)
        }


EVERY_CHAIN = Selection()


def _has_any(wanted: Sequence[str], found: Iterable[str]) -> bool:
    return not wanted or not {word.casefold() for word in wanted}.isdisjoint(map(str.casefold, found))


def _check_known(kind: str, wanted: Sequence[str], known: set[str]) -> None:
    # Otherwise a slip would look like a team that has no trouble.
    for word in wanted:
        if not _has_any([word], known):
            raise BadInput(f"no chain has the {kind} '{word}'. {suggest(word, sorted(known), f'{kind}s')}")
