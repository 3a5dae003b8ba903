"""Write a graph in the text formats that other tools draw: Mermaid and DOT."""

import re
from collections.abc import Iterator

from chainflow.drawing.colours import EDGE_COLOURS, PATH, colour_of
from chainflow.drawing.graph import EdgeKind, Graph, GraphEdge, GraphNode, NodeKind

_MERMAID_SHAPES = {
    **dict.fromkeys((NodeKind.STEP, NodeKind.CHAIN), '["{}"]'),
    NodeKind.JOIN: '(("{}"))',
    NodeKind.NOTE: '{{{{"{}"}}}}',
    **dict.fromkeys((NodeKind.START, NodeKind.END, NodeKind.FAILED_END), '(["{}"])'),
}
_MERMAID_ARROWS = {
    EdgeKind.NORMAL: "-->",
    EdgeKind.FAILURE: "-.->",
    EdgeKind.STOP: "-.-x",
    EdgeKind.OPTIONAL: "-.->",
}
_DOT_SHAPES = {NodeKind.STEP: "box", NodeKind.CHAIN: "box", NodeKind.JOIN: "circle", NodeKind.NOTE: "note"}
_DOT_LINES = {
    EdgeKind.NORMAL: "solid",
    EdgeKind.FAILURE: "dashed",
    EdgeKind.STOP: "dotted",
    EdgeKind.OPTIONAL: "dashed",
}


def as_mermaid(graph: Graph) -> str:
    return "\n  ".join(["flowchart TD", *_mermaid_lines(graph)])


def as_dot(graph: Graph) -> str:
    return "\n  ".join([f"digraph {_dot_text(graph.name)} {{", *_dot_lines(graph)]) + "\n}"


def _mermaid_lines(graph: Graph) -> Iterator[str]:
    if graph.caption:
        yield f"%% {_mermaid_text(graph.caption)}"
    for node in graph.nodes:
        yield node.id + _MERMAID_SHAPES[node.kind].format("<br>".join(map(_mermaid_text, _lines_of(node))))
    for edge in graph.edges:
        label = f'|"{_mermaid_text(edge.label)}"|' if edge.label else ""
        yield f"{edge.source} {_MERMAID_ARROWS[edge.kind]}{label} {edge.target}"
    for node in graph.nodes:
        if colour := colour_of(node):
            yield f"style {node.id} stroke:{colour},stroke-width:{3 if node.on_path else 2}px"
    for number, edge in enumerate(graph.edges):
        if colour := _edge_colour(edge):
            yield f"linkStyle {number} stroke:{colour},stroke-width:{3 if edge.on_path else 1}px"


def _dot_lines(graph: Graph) -> Iterator[str]:
    if graph.caption:
        yield f"label={_dot_text(graph.caption)};"
    yield 'node [fontname="sans-serif"];'
    yield 'edge [fontname="sans-serif", fontsize=10];'
    for node in graph.nodes:
        shape = _DOT_SHAPES.get(node.kind, "oval")
        label, width = "\n".join(_lines_of(node)), "3" if node.on_path else None
        yield node.id + _dot_attributes(label=label, shape=shape, color=colour_of(node), penwidth=width)
    for edge in graph.edges:
        yield f"{edge.source} -> {edge.target}" + _dot_attributes(
            label=edge.label,
            style=_DOT_LINES[edge.kind],
            color=_edge_colour(edge),
            arrowhead="tee" if edge.kind is EdgeKind.STOP else None,
            penwidth="3" if edge.on_path else None,
        )


def _lines_of(node: GraphNode) -> list[str]:
    return [node.label, str(node.state)] if node.state else [node.label]


def _edge_colour(edge: GraphEdge) -> str | None:
    return PATH if edge.on_path else EDGE_COLOURS.get(edge.kind)


def _mermaid_text(text: str) -> str:
    return re.sub(r"[^\w .,'()=!-]", lambda found: f"#{ord(found[0])};", text)


def _dot_text(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n")
    return f'"{escaped}"'


def _dot_attributes(**attributes: str | None) -> str:
    return " [" + ", ".join(f"{key}={_dot_text(value)}" for key, value in attributes.items() if value) + "];"
