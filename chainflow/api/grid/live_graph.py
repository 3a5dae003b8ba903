"""Read the graph of needs with each chain's state on one date, a readable number of chains at a time."""

from dataclasses import replace
from datetime import date
from typing import NamedTuple

from chainflow.api.chains.graph import first_need_error
from chainflow.api.chains.need_index import ChainRelations, NeedIndex, get_need_index
from chainflow.api.context import Context
from chainflow.api.date_span import Day, read_day
from chainflow.api.grid.attention import GridIssue
from chainflow.api.grid.read import open_grid
from chainflow.api.numbered_pages import PagePosition, take_page
from chainflow.api.selection import Selection
from chainflow.drawing.graph import Graph
from chainflow.drawing.needs_graph import graph_of_needs
from chainflow.needs.chain_graph import LinkId

CHAINS_PER_PAGE = 40


class LiveGraph(NamedTuple):
    """Holds a page of the graph of needs on a date."""

    date: date
    # The chain whose surroundings these are.
    around: str | None
    # It has no nodes if no chain is linked.
    graph: Graph
    # By the label of each node. They include the chains that are not drawn.
    relations: dict[str, ChainRelations]
    position: PagePosition
    # The needs that join a chain that is drawn to one that is not.
    needs_left_out: int
    issues: list[GridIssue]
    warnings: list[str]


def get_live_graph(
    context: Context, day: Day | None, around: str | None, selection: Selection, page: int = 1
) -> LiveGraph:
    """Read the chains that are linked by needs or, `around` one, those above and below it. Raises BadInput."""
    given = read_day(day) if day else None
    with open_grid(context) as source:
        index, wanted = get_need_index(context), given or source.today
        around = source.chain_named(around, wanted) if around else None
        keys = index.around(around) if around else index.linked
        if selection or context.permissions.is_limited:
            allowed = {name.casefold() for name in source.selected([], selection)}
            keys = [key for key in keys if key in allowed]
        shown, position = take_page(keys, page, CHAINS_PER_PAGE)
        chains = [index.chains[key] for key in shown if key in index.chains]
        rows = source.rows([chain.name for chain in chains if chain.date_param], [wanted])
        grid = source.grid(rows, [wanted])
    is_whole = position.pages == 1 and not (selection or context.permissions.is_limited)
    error, marked = _first_error(context, index, tuple(shown), source.today) if is_whole else ("", set())
    states = {row.chain: row.cells[0].state.value for row in rows}
    graph = replace(graph_of_needs(chains, around, states, marked, only=shown), caption=error)
    relations = {node.label: index.relations(node.label) for node in graph.nodes}
    ends = (each.chain.casefold() for needs, users in relations.values() for each in (*needs, *users))
    left_out = sum(key not in shown for key in ends)
    warnings = list(filter(None, [grid.warning, index.unread]))
    return LiveGraph(wanted, around, graph, relations, position, left_out, grid.issues, warnings)


def _first_error(
    context: Context, index: NeedIndex, keys: tuple[str, ...], today: date
) -> tuple[str, set[LinkId]]:
    """Return what `graph --needs` marks. Its proof begins with today, and is too slow for every refresh."""

    def find() -> tuple[str, set[LinkId]]:
        workspace, names = context.workspace, (index.chains[key].name for key in keys if key in index.chains)
        error = first_need_error(workspace, list(map(workspace.chain_named, names)))
        return (error.message, {link.id for link in error.links}) if error else ("", set())

    return context.folder.cached(("first need error", keys, today), find)
