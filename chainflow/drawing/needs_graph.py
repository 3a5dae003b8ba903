"""Turn the needs between chains into nodes and edges, before any format or layout."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from chainflow.definitions.chain import Chain
from chainflow.definitions.need_checks import need_position
from chainflow.definitions.needs import DateRange, Need
from chainflow.drawing.graph import EdgeKind, Graph, GraphEdge, GraphNode, NodeKind
from chainflow.needs.chain_graph import LinkId
from chainflow.needs.components import reachable, strong_components

# The state of a chain that is needed, but cannot be read or does not exist.
INVALID = "invalid"


def graph_of_needs(
    chains: Iterable[Chain],
    around: str | None = None,
    states: Mapping[str, str] | None = None,
    marked: Collection[LinkId] = (),
    *,
    only: Collection[str] | None = None,
) -> Graph:
    """Return the chains that have needs or are needed, with an edge from each needed chain to the one that waits.

    With `around`, there is only that chain, all that it needs and all that need it. `states` colours chains by name,
    and the `marked` needs are drawn as a path. `only` names the chains to draw instead, in lower case.
    """
    by_name = {chain.name.casefold(): chain for chain in chains}
    needs = {name: chain.spec.needs for name, chain in by_name.items()}
    names = upstream_first(_shown(needs, around) if only is None else only, needs)
    ids = {name: f"n{number}" for number, name in enumerate(names)}
    edges = [
        _edge(by_name[name], number, ids, marked)
        for name in names
        for number, need in enumerate(needs.get(name, ()))
        if need.chain.casefold() in ids
    ]
    on_path = {end for edge in edges if edge.on_path for end in (edge.source, edge.target)}
    as_written = {need.chain.casefold(): need.chain for each in needs.values() for need in each}

    def node(name: str) -> GraphNode:
        label = by_name[name].name if name in by_name else as_written.get(name, name)
        state = (states or {}).get(label) if name in by_name else INVALID
        return GraphNode(ids[name], NodeKind.CHAIN, label, state, on_path=ids[name] in on_path)

    return Graph(around or "needs", tuple(map(node, names)), tuple(edges))


def _shown(needs: Mapping[str, Iterable[Need]], around: str | None) -> set[str]:
    above, below = defaultdict(list), defaultdict(list)
    for name, each in needs.items():
        for need in each:
            above[name].append(need.chain.casefold())
            below[need.chain.casefold()].append(name)
    if around is None:
        return {*above, *below}
    return reachable([around.casefold()], above.__getitem__) | reachable(
        [around.casefold()], below.__getitem__
    )


def upstream_first(names: Collection[str], needs: Mapping[str, Iterable[Need]]) -> list[str]:
    """Put each chain after those that it needs, so that an edge for a previous date is the one that leads back."""

    def needed(name: str) -> list[str]:
        found = (need.chain.casefold() for need in needs.get(name, ()) if need.date != "previous")
        return [each for each in found if each in names]

    return [name for group in strong_components(sorted(names), needed) for name in group]


def _edge(chain: Chain, number: int, ids: Mapping[str, str], marked: Collection[LinkId]) -> GraphEdge:
    need = chain.spec.needs[number]
    return GraphEdge(
        source=ids[need.chain.casefold()],
        target=ids[chain.name.casefold()],
        kind=EdgeKind.OPTIONAL if need.if_unplanned == "skip" else EdgeKind.NORMAL,
        label=need_label(need),
        line=need_position(chain, number).line,
        on_path=LinkId(chain.file, number) in marked,
    )


def need_label(need: Need) -> str:
    """Return the need's date and parameters. The usual date, `same`, is left out."""
    when = need.date
    dates = f"{_bare(when.first)} to {_bare(when.last)}" if isinstance(when, DateRange) else _bare(when)
    params = [f"{name}={_bare(text)}" for name, text in need.params.items()]
    return ", ".join(params if when == "same" else [dates, *params])


def _bare(text: str) -> str:
    """Return a template that is one tag without its braces."""
    return text[2:-2].strip() if text.startswith("{{") and text.find("}}") == len(text) - 2 else text
