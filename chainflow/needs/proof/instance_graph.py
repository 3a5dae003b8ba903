"""Unroll the links between chains into links between their instances."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from chainflow.definitions.chain import Chain
from chainflow.needs.chain_graph import ChainDependency, ChainGraph
from chainflow.needs.instances import InstanceRef
from chainflow.needs.proof.horizon import MAX_YEARS, Horizon, first_open_dates
from chainflow.needs.proof.matching import Key, Keys, Match, Matcher
from chainflow.protocols.errors import BadInput

# A circle that has led this far forward is taken to have no end. A yearly gap would have broken it.
_ENDLESS = timedelta(days=400)
# No need is followed further than this past the horizon.
_FURTHEST = timedelta(days=366 * MAX_YEARS)

Node = tuple[Chain, Key]


class Hop(NamedTuple):
    """A hop leads from an instance to one that it waits for."""

    link: ChainDependency
    source: Node
    target: Node


def instance_of(node: Node) -> InstanceRef:
    return InstanceRef(node[0].name, *node[1])


def by_date(node: Node) -> tuple[date, str, Key]:
    return node[1][0], node[0].name, node[1]


class InstanceGraph:
    """Holds the instances of some chains within the horizon, and all that those wait for, even beyond it."""

    def __init__(
        self, chains: ChainGraph, scope: Collection[Chain], horizon: Horizon, matcher: Matcher
    ) -> None:
        """Each chain of `scope` begins with its planned instances or, if those are unknown, with every date."""
        self.chains, self.planner, self.horizon = chains, chains.planner, horizon
        self.instances: dict[Chain, set[Key]] = {chain: set() for chain in chains.links}
        self.matches: dict[ChainDependency, Match] = {}
        # Where a circle that runs forward was left, with the link that led there.
        self.endless: dict[Node, ChainDependency] = {}
        # The links that could not be followed on every date, with the reason.
        self.unfollowed: dict[ChainDependency, str] = {}
        self._matcher, self._first_open = matcher, first_open_dates(chains, horizon)
        self._pending: defaultdict[Chain, list[Keys]] = defaultdict(list)
        self._needed_by: dict[Node, Node] = {}
        for chain in scope:
            self._begin(chain)
        for group in reversed(chains.groups):
            self._unroll(group)

    def hops_from(self, node: Node, links: Iterable[ChainDependency] | None = None) -> Iterator[Hop]:
        for link in self.chains.links[node[0]] if links is None else links:
            for target in self.matches[link].targets.get(node[1], ()):
                yield Hop(link, node, (link.other, target))

    def waiting_behind(
        self, nodes: Sequence[Node], accepts: Callable[[Node], bool] | None = None
    ) -> Iterator[Node]:
        """Yield the instances that wait for these, nearest first. The search stops at any that it does not accept."""
        seen, queue = set(nodes), deque(nodes)
        while queue:
            chain, key = queue.popleft()
            for link in self.chains.links_to[chain]:
                for waiting in self.matches[link].waiting_for.get(key, ()):
                    if (node := (link.chain, waiting)) not in seen and (accepts is None or accepts(node)):
                        seen.add(node)
                        queue.append(node)
                        yield node

    def shortest_path(self, start: Node, goals: Collection[Node], among: Collection[Node]) -> list[Hop]:
        """Return the fewest hops, but at least one, that lead to a goal. There must be a way `among` these nodes."""
        reached_by: dict[Node, Hop] = {}
        queue = deque([start])
        while True:
            for hop in self.hops_from(queue.popleft()):
                if hop.target in goals:
                    path = [hop]
                    while path[-1].source != start:
                        path.append(reached_by[path[-1].source])
                    return path[::-1]
                if hop.target in among and reached_by.setdefault(hop.target, hop) is hop:
                    queue.append(hop.target)

    def _begin(self, chain: Chain) -> None:
        try:
            keys = self._matcher.instances(self.planner, chain, self._first_open[chain], self.horizon.last)
        except BadInput as error:
            self.unfollowed |= dict.fromkeys(self.chains.links[chain][:1], str(error))
        else:
            self.instances[chain].update(keys)
            self._pending[chain] += [keys] if keys else []

    def _unroll(self, group: Sequence[Chain]) -> None:
        """Match the links of a group for all of its instances, which those links may add to."""
        parts: dict[ChainDependency, list[Match]] = {
            link: [] for chain in group for link in self.chains.links[chain]
        }
        queue = deque(group)
        while queue:
            chain = queue.popleft()
            for keys in self._pending.pop(chain, ()):
                for link in self.chains.links[chain]:
                    try:
                        match = self._matcher.match(
                            self.planner, link.bound, keys, self._first_open[link.other]
                        )
                    except BadInput as error:
                        self.unfollowed[link] = str(error)
                        continue
                    parts[link].append(match)
                    if self._add_targets(link, match) and self.chains.is_inner(link):
                        queue.append(link.other)
        self.matches |= {link: self._matcher.merged(each) for link, each in parts.items()}

    def _add_targets(self, link: ChainDependency, match: Match) -> bool:
        """Add the instances that are new, and tell whether there are any."""
        if not (new := sorted(match.needed - self.instances[link.other])):
            return False
        self.instances[link.other].update(new)
        if self.chains.is_inner(link):
            self._needed_by |= {(link.other, key): (link.chain, match.waiting_for[key][0]) for key in new}
        followed = [key for key in new if self._may_follow(link, key)]
        if followed:
            # Instances that are needed later get a batch of their own, so that the first stays like other chains'.
            pending = self._pending[link.other]
            pending.append(tuple(sorted([*(pending.pop() if pending[1:] else ()), *followed])))
        return True

    def _may_follow(self, link: ChainDependency, key: Key) -> bool:
        beyond = key[0] - self.horizon.last
        if beyond > _ENDLESS and self._has_circled_forward((link.other, key)):
            self.endless[link.other, key] = link
            return False
        if beyond > _FURTHEST:
            reason = f"it leads to {instance_of((link.other, key))}, over {MAX_YEARS} years past the horizon."
            self.unfollowed.setdefault(link, reason)
            return False
        return True

    def _has_circled_forward(self, node: Node) -> bool:
        """Tell whether the way to an instance has passed earlier dates of its chain, twice and from far back."""
        chain, (day, _) = node
        earlier = set()
        while node in self._needed_by:
            node = self._needed_by[node]
            if node[0] is chain and node[1][0] < day:
                earlier.add(node[1][0])
        return len(earlier) >= 2 and day - min(earlier) > _ENDLESS
