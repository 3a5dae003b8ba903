"""Find instances that wait for one another, and those that wait for ever later ones."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from chainflow.analysis.findings import Severity
from chainflow.definitions.chain import Chain
from chainflow.needs.chain_graph import ChainDependency
from chainflow.needs.proof.findings import (
    NeedEdit,
    NeedFinding,
    dates_of,
    hop_lines,
    more_dates,
    other_chains_line,
    run_name,
)
from chainflow.needs.proof.instance_graph import Hop, InstanceGraph, Node, by_date, instance_of
from chainflow.needs.proof.ordering import GroupOrder

_MOST_EDITS_TRIED = 3
_MOST_NAMED = 6


@dataclass
class _Tangle:
    """A tangle is the circles of all dates that have links in common, and so have one cause."""

    links: set[ChainDependency]
    nodes: set[Node]


def cycles(graph: InstanceGraph, order: GroupOrder, scope: Collection[Chain]) -> Iterator[NeedFinding]:
    """Yield the findings of one group. Each begins with a chain of `scope`, if it can."""
    tangles = _tangles(graph, order)
    for tangle in tangles:
        start = min(tangle.nodes, key=lambda node: (node[0] not in scope, by_date(node)))
        hops = graph.shortest_path(start, [start], tangle.nodes)
        waits_for = "itself" if len(hops) == 1 else "runs that wait for it"
        message = f"{run_name(start)} will wait for ever, because it needs {waits_for}: {_arrows(hops)}."
        yield _finding(graph, tangle, hops, message, "The circle:", edits=_edits(hops))
    ends = [node for node in graph.endless if node[0] in order.inner_links]
    if ends and not any(graph.endless[node] in tangle.links for tangle in tangles for node in ends):
        yield _endless(graph, order, ends)


def _tangles(graph: InstanceGraph, order: GroupOrder) -> list[_Tangle]:
    tangles: list[_Tangle] = []
    for circle in map(set, order.circles):
        links = {
            link
            for chain, key in circle
            for link in order.inner_links[chain]
            if any((link.other, target) in circle for target in graph.matches[link].targets.get(key, ()))
        }
        first, *others = [each for each in tangles if each.links & links] or [_Tangle(set(), set())]
        for each in [_Tangle(links, circle), *others]:
            first.links |= each.links
            first.nodes |= each.nodes
        tangles = [first, *(each for each in tangles if not each.links & first.links)]
    return tangles


def _endless(graph: InstanceGraph, order: GroupOrder, ends: list[Node]) -> NeedFinding:
    nodes = set(graph.waiting_behind(ends, lambda node: node[0] in order.inner_links))
    # The blame goes to a need that leads forward.
    any_way = graph.shortest_path(min(nodes, key=by_date), set(ends), nodes)
    chain = next(filter(_leads_forward, any_way[::-1]), any_way[-1]).link.chain
    start = min((node for node in nodes if node[0] is chain), key=by_date)
    way = graph.shortest_path(start, set(ends), nodes)
    before_return = takewhile(lambda hop: hop.target[0] is not chain or hop.target[1] <= start[1], way)
    hops = way[: len(list(before_return)) + 1]
    message = (
        f"{run_name(start)} will wait for ever, because each run that it needs waits for a later one:"
        f" {_arrows(hops)}, and so on without end."
    )
    within = {node for node in nodes if node[1][0] <= graph.horizon.last} | {start}
    title = f"The first turn of the circle, which was followed up to {way[-1].target[1][0]}:"
    return _finding(
        graph,
        _Tangle({hop.link for hop in way}, within),
        hops,
        message,
        title,
        edits=_edits(list(filter(_leads_forward, hops))),
    )


def _finding(
    graph: InstanceGraph,
    tangle: _Tangle,
    hops: Sequence[Hop],
    message: str,
    title: str,
    edits: list[NeedEdit],
) -> NeedFinding:
    link = hops[0].link
    dates = dates_of(key for chain, key in tangle.nodes if chain is link.chain)
    nodes = sorted(tangle.nodes, key=by_date)
    named = {hop.link.chain for hop in hops}
    return NeedFinding(
        code="need-cycle",
        severity=Severity.ERROR,
        chain=link.chain,
        position=link.position,
        message=f"{message} {more_dates(dates)}",
        dates=dates,
        story=[
            title,
            *hop_lines(hops),
            *other_chains_line("Waiting behind it", _and_behind(graph, nodes), named),
            "To break it, remove one of these needs, or give it an earlier date.",
        ],
        links=list(dict.fromkeys(hop.link for hop in hops)),
        blamed=frozenset(each.id for each in tangle.links),
        fixes=edits[:_MOST_EDITS_TRIED],
    )


def _leads_forward(hop: Hop) -> bool:
    return instance_of(hop.target).date > instance_of(hop.source).date


def _and_behind(graph: InstanceGraph, nodes: Sequence[Node]) -> Iterator[Node]:
    yield from nodes
    yield from graph.waiting_behind(nodes)


def _arrows(hops: Sequence[Hop]) -> str:
    names = [str(instance_of(node)) for node in (hops[0].source, *(hop.target for hop in hops))]
    kept = _MOST_NAMED // 2
    return " -> ".join([*names[:kept], "...", *names[-kept:]] if names[_MOST_NAMED + 1 :] else names)


def _edits(hops: Sequence[Hop]) -> list[NeedEdit]:
    """Return the edits that may break the circle. Those of needs for a single date change least, and come first."""
    edits = []
    for link in dict.fromkeys(hop.link for hop in hops):
        if link.is_serial:
            edits.append(
                NeedEdit(link, "serial", "false", f"{link.chain.name} then takes its dates in any order")
            )
        elif link.bound.need.date != "previous":
            effect = f"{link.chain.name} then needs the date of {link.other.name} before its own"
            edits.append(NeedEdit(link, "date", "previous", effect))
    return sorted(
        edits, key=lambda edit: (not edit.link.is_serial, edit.link.bound.need.date not in ("same", "latest"))
    )
