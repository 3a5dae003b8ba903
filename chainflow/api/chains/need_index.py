"""Index the needs between all of a workspace's chains. A server keeps the index until a file changes."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from chainflow.api.context import Context
from chainflow.definitions.chain import Chain
from chainflow.drawing.needs_graph import need_label, upstream_first
from chainflow.needs.components import strong_components
from chainflow.protocols.errors import InvalidDefinition, listing
from chainflow.workspace.files import Workspace


class ChainNeed(NamedTuple):
    """Names the chain at the other end of a need. The label has its date and parameters, unless those are ours."""

    chain: str
    label: str


class ChainRelations(NamedTuple):
    """Holds what a chain needs, and what needs it."""

    needs: list[ChainNeed]
    dependents: list[ChainNeed]


class NeedIndex:
    """Knows for each chain, by its name in lower case, what it needs and what needs it."""

    def __init__(self, workspace: Workspace, only: Collection[str] | None = None) -> None:
        """With `only`, it knows of other chains just what the files of these say."""
        self.chains: dict[str, Chain] = {}
        self.invalid: list[str] = []
        for name in map(workspace.name_of, workspace.chain_files):
            if only is not None and name not in only:
                continue
            try:
                self.chains[name.casefold()] = workspace.chain_named(name)
            except InvalidDefinition:
                self.invalid.append(name)
        self._above: defaultdict[str, list[ChainNeed]] = defaultdict(list)
        self._below: defaultdict[str, list[ChainNeed]] = defaultdict(list)
        for key, chain in sorted(self.chains.items()):
            for need in chain.spec.needs:
                needed, label = self.chains.get(need.chain.casefold()), need_label(need)
                self._above[key].append(ChainNeed(needed.name if needed else need.chain, label))
                self._below[need.chain.casefold()].append(ChainNeed(chain.name, label))

    @property
    def unread(self) -> str:
        """Say whose needs are not known, if anybody's."""
        advice = f"The needs of {listing(self.invalid)} are not shown. To see why: chainflow validate"
        return advice if self.invalid else ""

    def relations(self, name: str) -> ChainRelations:
        return ChainRelations(self._above.get(name.casefold(), []), self._below.get(name.casefold(), []))

    @cached_property
    def linked(self) -> list[str]:
        """List the chains that need or are needed. Those that are connected stand together, upstream first."""
        keys = upstream_first({*self._above, *self._below}, {k: c.spec.needs for k, c in self.chains.items()})
        places = {key: place for place, key in enumerate(keys)}
        families = strong_components(keys, lambda key: [*_keys(self._above, key), *_keys(self._below, key)])
        return [key for family in families for key in sorted(family, key=places.__getitem__)]

    def has_all_above(self, name: str) -> bool:
        """Tell whether it has every chain that this one needs, directly or not."""
        return all(key in self.chains for ring in _rings(self._above, name.casefold()) for key in ring)

    def around(self, name: str) -> list[str]:
        """List a chain with all that it needs and all that need it, directly or not, the nearest first."""
        start = name.casefold()
        rings = zip_longest(_rings(self._above, start), _rings(self._below, start), fillvalue=())
        # Taken in turns, so that a crowd on one side does not push the other side out.
        nearest = (key for ring in rings for pair in zip_longest(*ring) for key in pair if key)
        return list(dict.fromkeys([start, *nearest]))


def get_need_index(context: Context) -> NeedIndex:
    """Raises InvalidDefinition if the settings are wrong, since every chain is then."""
    context.workspace.settings  # noqa: B018
    only = context.permissions.chains
    return context.folder.cached(("need index", only), lambda: NeedIndex(context.workspace, only))


def get_chain_relations(context: Context, name: str) -> ChainRelations:
    try:
        return get_need_index(context).relations(name)
    except InvalidDefinition:  # The chain's findings have the cause.
        return ChainRelations([], [])


def _keys(links: Mapping[str, Sequence[ChainNeed]], key: str) -> list[str]:
    return [each.chain.casefold() for each in links.get(key, ())]


def _rings(links: Mapping[str, Sequence[ChainNeed]], start: str) -> Iterator[Sequence[str]]:
    """Yield the chains that are one link away, then those that are two away, and so on."""
    seen, ring = {start}, [start]
    while ring := list(dict.fromkeys(new for key in ring for new in _keys(links, key) if new not in seen)):
        seen.update(ring)
        yield ring
