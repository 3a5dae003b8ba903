"""These colours can be told apart on white and on near-black. No meaning is shown by colour alone."""

from chainflow.drawing.graph import EdgeKind, GraphNode, NodeKind
from chainflow.protocols.states import ACTIVE, StepState

GREY, GREEN, RED, AMBER, BLUE = "#7d8590", "#2da44e", "#e5534b", "#c69026", "#3b8eea"
PATH = "#a371f7"

EDGE_COLOURS = {EdgeKind.FAILURE: RED, EdgeKind.STOP: AMBER}
_NODE_COLOURS: dict[object, str] = {
    NodeKind.END: GREEN,
    NodeKind.FAILED_END: RED,
    StepState.SUCCEEDED: GREEN,
    **dict.fromkeys((StepState.FAILED, "DEAD"), RED),
    **dict.fromkeys((StepState.STOPPED, StepState.PAUSED, StepState.STALLED), AMBER),
    **dict.fromkeys(ACTIVE, BLUE),
    # The states of a chain on one date.
    "done": GREEN,
    **dict.fromkeys(("failed", "missing", "invalid"), RED),
    **dict.fromkeys(("stale", "late", "abandoned"), AMBER),
    **dict.fromkeys(("running", "waiting"), BLUE),
}


def colour_of(node: GraphNode) -> str | None:
    return _NODE_COLOURS.get(node.state or node.kind) or (PATH if node.on_path else None)
