"""Turn a chain, or the needs between chains, into a graph. This needs no store."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from chainflow.analysis.verdict import prove
from chainflow.api.context import Context
from chainflow.definitions.chain import Chain
from chainflow.drawing.graph import Graph, graph_of, graph_of_stall
from chainflow.engine.launch.budget import countdown
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput
from chainflow.workspace.files import Workspace

if TYPE_CHECKING:
    from chainflow.needs.proof.findings import NeedFinding

# A picture should not keep anyone waiting. `validate` is for the proofs that take longer.
BUDGET_SECONDS = 10


def graph(
    context: Context, target: str | Sequence[str], *, name: str | None = None, plain: bool = False
) -> Graph:
    """Return the chain's graph. Unless `plain`, the path to a stall is marked, if there is one."""
    chain = context.workspace.chain_or_script(target, name)
    for finding in () if plain else prove(chain, countdown(BUDGET_SECONDS)).findings:
        if finding.run and finding.code in ("stall", "stall-if-stopped"):
            return graph_of_stall(chain.name, finding.run, finding.message)
    return graph_of(chain.name, chain.rule_set)


def needs_graph(
    context: Context,
    target: str | None = None,
    *,
    plain: bool = False,
    states: Mapping[str, str] | None = None,
) -> Graph:
    """Return the graph of the workspace's needs, or of those above and below one chain. `states` colours chains.

    Unless `plain`, the needs that lead to the earliest error of `validate` are marked, if there is one.
    """
    from chainflow.api.chains.need_index import get_need_index
    from chainflow.drawing.needs_graph import graph_of_needs

    workspace, index = context.workspace, get_need_index(context)
    around = workspace.chain(workspace.find(target)[0]) if target is not None else None
    by_name = index.chains | ({around.name.casefold(): around} if around else {})
    name = around.name if around else None
    drawn = graph_of_needs(by_name.values(), name, states)
    unread = index.unread
    if not drawn.nodes:
        raise BadInput(
            unread or "no chain has needs, so there is nothing to draw. Give one, like needs: [CHAIN]."
        )
    shown = [chain for node in drawn.nodes if (chain := by_name.get(node.label.casefold()))]
    if plain or not (error := first_need_error(workspace, shown)):
        return replace(drawn, caption=unread)
    marked = graph_of_needs(by_name.values(), name, states, {link.id for link in error.links})
    return replace(marked, caption=f"{error.message} {unread}".strip())


def first_need_error(workspace: Workspace, chains: Sequence[Chain]) -> "NeedFinding | None":
    """Return the earliest error that `validate` finds in the needs of these chains."""
    from chainflow.api.chains.need_proof import resolver_of_valid_chains
    from chainflow.needs.proof.horizon import read_horizon
    from chainflow.needs.proof.matching import Matcher
    from chainflow.needs.proof.search import NeedSearch

    horizon = read_horizon(None, utc_now().astimezone(workspace.zone()))
    valid = [chain for chain in chains if chain.spec.needs and not workspace.need_problems(chain)]
    search = NeedSearch(resolver_of_valid_chains(workspace, valid, horizon.now), valid, horizon, Matcher())
    errors = [error for error in search.errors if error.chain in chains]
    return min(errors, key=lambda error: error.dates[0], default=None)
