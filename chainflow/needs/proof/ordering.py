"""Put instances in the order in which they can start, find those that have none, and pass times along it."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from operator import itemgetter

from chainflow.definitions.chain import Chain
from chainflow.needs.chain_graph import ChainDependency
from chainflow.needs.components import strong_components
from chainflow.needs.proof.instance_graph import InstanceGraph, Node
from chainflow.needs.proof.matching import Key, Keys

# A moment for each instance, as a timestamp.
Times = dict[Chain, dict[Key, float]]


class GroupOrder:
    """Orders the instances of one group of chains."""

    def __init__(self, graph: InstanceGraph, group: tuple[Chain, ...]) -> None:
        self.group, self._graph = group, graph
        self.inner_links = {
            chain: list(filter(graph.chains.is_inner, graph.chains.links[chain])) for chain in group
        }

    @cached_property
    def circles(self) -> list[list[Node]]:
        """Return each set of instances that all wait for one another."""
        if self._chains_in_order:
            return []
        return [each for each in self._components if each[1:] or each[0] in self._successors(each[0])]

    def nodes(self) -> list[Node]:
        """Return the instances, each after those that it waits for, apart from those in its own circle."""
        if not self._chains_in_order:
            return [node for component in self._components for node in component]
        dated = [
            (key[0], (chain, key)) for chain in self._chains_in_order for key in self._graph.instances[chain]
        ]
        return [node for _, node in sorted(dated, key=itemgetter(0))]

    @cached_property
    def _chains_in_order(self) -> list[Chain]:
        """Return an order of the chains that holds within each date, if dates can simply be taken in turn.

        That is nearly always so, and saves a search through the instances.
        """
        reach = {
            link: self._graph.matches[link].reach for links in self.inner_links.values() for link in links
        }
        if any(days > 0 or (days == 0 and link.other is link.chain) for link, days in reach.items()):
            return []
        same_date = {
            chain: [each.other for each in links if reach[each] == 0]
            for chain, links in self.inner_links.items()
        }
        components = list(strong_components(self.group, same_date.__getitem__))
        return [chain for (chain,) in components] if len(components) == len(self.group) else []

    @cached_property
    def _components(self) -> list[list[Node]]:
        nodes = ((chain, key) for chain in self.group for key in sorted(self._graph.instances[chain]))
        return list(strong_components(nodes, self._successors))

    def _successors(self, node: Node) -> Iterator[Node]:
        chain, key = node
        for link in self.inner_links[chain]:
            for target in self._graph.matches[link].targets.get(key, ()):
                yield link.other, target

    def pass_on(self, times: Times, targets_of: Callable[[ChainDependency], Mapping[Key, Keys]]) -> None:
        """Raise each instance's time to the latest among its targets. Those in other groups must be final."""
        inner = {}
        for chain in self.group:
            for link in self._graph.chains.links[chain]:
                if not self._graph.chains.is_inner(link) and (targets := targets_of(link)):
                    _raise_times(times[chain], targets, times[link.other])
            inner[chain] = [(targets_of(link), times[link.other]) for link in self.inner_links[chain]]
        if not any(targets for links in inner.values() for targets, _ in links):
            return
        for chain, key in self.nodes():
            ours = times[chain]
            for targets, theirs in inner[chain]:
                for target in targets.get(key, ()):
                    if theirs[target] > ours[key]:
                        ours[key] = theirs[target]


def _raise_times(ours: dict[Key, float], targets: Mapping[Key, Keys], theirs: Mapping[Key, float]) -> None:
    previous, latest = None, 0.0
    for key, found in targets.items():
        if found is not previous:
            previous, latest = (
                found,
                theirs[found[0]] if len(found) == 1 else max(map(theirs.__getitem__, found)),
            )
        if latest > ours[key]:
            ours[key] = latest
