"""Link chains to the chains that they wait for, whatever the date."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from chainflow.definitions.chain import Chain
from chainflow.definitions.need_checks import need_position
from chainflow.definitions.needs import Need
from chainflow.needs.bound_need import BoundNeed
from chainflow.needs.components import reachable, strong_components
from chainflow.needs.instances import FurtherParams, InstanceRef
from chainflow.needs.resolver import NeedResolver
from chainflow.protocols.errors import BadInput, Position


class LinkId(NamedTuple):
    """This names a link in every version of its chain."""

    file: str
    # Of the need. None stands for `serial`.
    number: int | None


@dataclass(frozen=True, eq=False)
class ChainDependency:
    """This is one reason for a chain to wait: a need, or `serial`."""

    chain: Chain
    other: Chain
    bound: BoundNeed
    id: LinkId

    @property
    def is_serial(self) -> bool:
        return self.id.number is None

    @property
    def position(self) -> Position:
        if self.id.number is None:
            return self.chain.document.key_position(["serial"])
        return need_position(self.chain, self.id.number, ["chain"])


class BrokenLink(NamedTuple):
    """This is a need that names a chain which is missing or invalid."""

    chain: Chain
    number: int
    error: BadInput


class _SerialOrder(BoundNeed):
    """A serial chain with needs takes its dates in order, as if each needed all instances of the one before."""

    def wanted_params(self, instance: InstanceRef) -> FurtherParams:
        return ()


class ChainGraph:
    """Holds some chains and all that they need, directly or not."""

    def __init__(
        self,
        resolver: NeedResolver,
        chains: Iterable[Chain],
        follows: Callable[[ChainDependency], bool] | None = None,
    ) -> None:
        """With `follows`, only the links that it accepts are kept."""
        self.resolver, self.planner = resolver, resolver.planner
        self.links: dict[Chain, list[ChainDependency]] = {}
        self.broken: list[BrokenLink] = []

        def needed_chains(chain: Chain) -> list[Chain]:
            self.links[chain] = list(filter(follows, self._links_of(chain)))
            return [link.other for link in self.links[chain]]

        # Chains that wait for one another on some dates form a group. Each comes after the groups that it needs.
        self.groups = [tuple(group) for group in strong_components(chains, needed_chains)]
        self.group_of = {chain: group for group in self.groups for chain in group}

    @cached_property
    def links_to(self) -> defaultdict[Chain, list[ChainDependency]]:
        links = defaultdict(list)
        for chain in self.group_of:
            for link in self.links[chain]:
                links[link.other].append(link)
        return links

    def is_inner(self, link: ChainDependency) -> bool:
        """Tell whether the link stays within a group, so that it could be part of a circle."""
        return self.group_of[link.chain] is self.group_of[link.other]

    def upstream(self, chains: Iterable[Chain]) -> set[Chain]:
        """Return these chains and all that they need."""
        return reachable(chains, lambda chain: [link.other for link in self.links[chain]])

    def downstream(self, chains: Iterable[Chain]) -> set[Chain]:
        """Return these chains and all that need them."""
        return reachable(chains, lambda chain: [link.chain for link in self.links_to[chain]])

    def _links_of(self, chain: Chain) -> Iterator[ChainDependency]:
        for number in range(len(chain.spec.needs)):
            try:
                bound = self.resolver.bind(chain, number)
            except BadInput as error:
                self.broken.append(BrokenLink(chain, number, error))
            else:
                yield ChainDependency(chain, bound.other, bound, LinkId(chain.file, number))
        if chain.spec.serial and chain.spec.needs and self.planner.planned_dates(chain):
            order = _SerialOrder(self.planner, chain, Need.model_construct(chain=chain.name, date="previous"))
            yield ChainDependency(chain, chain, order, LinkId(chain.file, None))
