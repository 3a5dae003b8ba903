"""Turn a chain into a graph. This needs no store."""

from collections.abc import Sequence

from chainflow.analysis.verdict import prove
from chainflow.api.context import Context
from chainflow.drawing.graph import Graph, graph_of, graph_of_stall
from chainflow.engine.launch.budget import countdown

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
