"""Draw a graph as SVG that needs no script and no style sheet, so that it suits the strictest page.

Text takes the page's colour, and fills are translucent, so it suits light and dark. Classes let a page restyle it.
"""

import textwrap
import unicodedata
from collections.abc import Callable
from itertools import pairwise
from xml.etree.ElementTree import Element, tostring

from chainflow.drawing.colours import EDGE_COLOURS, GREY, PATH, colour_of
from chainflow.drawing.graph import EdgeKind, Graph, GraphEdge, GraphNode, NodeKind
from chainflow.drawing.layout import Box, lay_out
from chainflow.drawing.svg_elements import add, attributes_of
from chainflow.protocols.errors import BadInput
from chainflow.protocols.states import StepState

# Past these, laying out is slow, and nobody can read the result.
MAX_NODES, MAX_EDGES = 1000, 2000

_MARGIN = 12
_FONT, _SMALL_FONT = 13, 11
# Of a monospace font, whose widths are known without measuring.
_LETTER_WIDTH = 0.61
_MAX_NAME_LENGTH = 40
_SMALL_LINE = 13
_ARROW = 7
_DASHES = {EdgeKind.FAILURE: "6 4", EdgeKind.STOP: "2 4", EdgeKind.OPTIONAL: "6 4"}
# These have a page to link to.
_NAMED = (NodeKind.STEP, NodeKind.CHAIN)

_Point = tuple[float, float]


def as_svg(graph: Graph, *, embedded: bool = False, link: Callable[[str], str] | None = None) -> str:
    """Return the graph as SVG, with a background unless `embedded` in a page. `link` gives a name's address."""
    if len(graph.nodes) > MAX_NODES or len(graph.edges) > MAX_EDGES:
        raise BadInput(
            f"{graph.name} has {len(graph.nodes):,} nodes and {len(graph.edges):,} edges. "
            f"An SVG takes {MAX_NODES:,} and {MAX_EDGES:,}; use --format dot."
        )
    sizes, routes = _boxes(graph)
    links = list(dict.fromkeys(link for route in routes for link in pairwise(route)))
    layout = lay_out(sizes, links)
    lanes = dict(zip(links, layout.lanes, strict=True))

    width = max(layout.width, min(600, _width(graph.caption, _FONT)))
    caption = textwrap.wrap(graph.caption, int(width / _FONT / _LETTER_WIDTH) + 1)
    top = _MARGIN + (len(caption) + 0.5) * 18 if caption else _MARGIN
    frame = {"width": width + 2 * _MARGIN, "height": layout.height + top + _MARGIN}
    svg = Element(
        "svg",
        attributes_of(
            xmlns="http://www.w3.org/2000/svg",
            class_="chain-graph",
            role="group",
            aria_label="The needs between chains"
            if graph.nodes[0].kind is NodeKind.CHAIN
            else f"The chain {graph.name}",
            viewBox=f"0 0 {frame['width']:.0f} {frame['height']:.0f}",
            **frame,
            font_family="ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace",
            font_size=_FONT,
            fill="currentColor",
            color=None if embedded else "#1f2328",
        ),
    )
    if not embedded:
        add(svg, "rect", width="100%", height="100%", fill="#ffffff")
    for number, line in enumerate(caption, 1):
        add(svg, "text", line, class_="caption", x=_MARGIN, y=_MARGIN + 18 * number - 5)
    canvas = add(svg, "g", transform=f"translate({_MARGIN} {top:.0f})", text_anchor="middle")
    for edge, route in sorted(zip(graph.edges, routes, strict=True), key=lambda pair: pair[0].on_path):
        legs = [[layout.boxes[a], *lanes[a, b], layout.boxes[b]] for a, b in pairwise(route)]
        _draw_edge(canvas, edge, legs, layout.sideways)
    for node, box in zip(graph.nodes, layout.boxes, strict=False):
        parent = add(canvas, "a", href=link(node.label)) if link and node.kind in _NAMED else canvas
        _draw_node(parent, node, box)
    return tostring(svg, encoding="unicode")


def _boxes(graph: Graph) -> tuple[list[tuple[float, float]], list[list[int]]]:
    """Return each box's size, and the boxes that each edge visits. A label is a box, so that nothing covers it."""
    sizes = list(map(_size, graph.nodes))
    index = {node.id: number for number, node in enumerate(graph.nodes)}
    labels: dict[tuple[str, EdgeKind, str, int], int] = {}
    routes = []
    for edge in graph.edges:
        between = []
        if edge.label or edge.source == edge.target:
            # The edges of one rule share their label.
            between = [labels.setdefault((edge.source, edge.kind, edge.label, edge.line), len(sizes))]
            if between == [len(sizes)]:
                sizes.append(_small_text_size(edge.label, padding=6))
        routes.append([index[edge.source], *between, index[edge.target]])
    return sizes, routes


def _size(node: GraphNode) -> tuple[float, float]:
    if node.kind is NodeKind.JOIN:
        return 28, 28
    if node.kind is NodeKind.NOTE:
        return _small_text_size(node.label, padding=12)
    width = _width(_shortened(node.label), _FONT)
    if not node.state:
        return width + 24, 28
    # It is as wide as any state, so that the picture keeps still while a run goes on.
    return max(width, _width(StepState.RETRY_SCHEDULED, _SMALL_FONT)) + 16, 40


def _draw_node(parent: Element, node: GraphNode, box: Box) -> None:
    state = node.state and "state-" + node.state.lower().replace("_", "-").replace(" ", "-")
    classes = ["node", node.kind, state, "on-path" if node.on_path else None]
    name = {f"data_{node.kind}": node.label} if node.kind in _NAMED else {}
    group = add(parent, "g", None, class_=" ".join(filter(None, classes)), **name)
    add(group, "title", ", ".join(node.steps) or node.label)
    colour = colour_of(node)
    add(
        group,
        "rect",
        x=box.x - box.width / 2,
        y=box.y - box.height / 2,
        width=box.width,
        height=box.height,
        rx=5 if node.kind in (*_NAMED, NodeKind.NOTE) else 14,
        fill=colour or GREY,
        fill_opacity="0.16" if colour else "0.07",
        stroke=colour or GREY,
        stroke_width=2.5 if node.on_path else 1.2,
        stroke_dasharray="3 3" if node.kind is NodeKind.NOTE else None,
    )
    if node.kind in (NodeKind.JOIN, NodeKind.NOTE):
        _draw_small_text(group, node.label, box)
    else:
        add(group, "text", _shortened(node.label), x=box.x, y=box.y - 2 if node.state else box.y + 4)
    if node.state:
        y = box.y + 13
        add(group, "text", node.state, class_="state", x=box.x, y=y, font_size=_SMALL_FONT, opacity="0.8")


def _draw_edge(parent: Element, edge: GraphEdge, legs: list[list[Box]], sideways: bool) -> None:
    colour = PATH if edge.on_path else EDGE_COLOURS.get(edge.kind, GREY)
    group = add(parent, "g", class_=f"edge {edge.kind}" + (" on-path" if edge.on_path else ""))
    add(group, "title", f"line {edge.line}: {edge.label}".removesuffix(": "))
    path = ""
    for leg in legs:
        sign = 1 if (leg[-1].x > leg[0].x if sideways else leg[-1].y > leg[0].y) else -1
        dx, dy = (sign, 0) if sideways else (0, sign)
        ahead = [(box.x + dx * box.width / 2, box.y + dy * box.height / 2) for box in leg]
        behind = [(box.x - dx * box.width / 2, box.y - dy * box.height / 2) for box in leg]
        turns = [point for turn in zip(ahead[1:-2], behind[2:-1], strict=True) for point in turn]
        tip = behind[-1]
        base = (tip[0] - dx * _ARROW, tip[1] - dy * _ARROW)
        turns[-1] = (turns[-1][0] - dx * _ARROW, turns[-1][1] - dy * _ARROW)
        path += _curve([ahead[0], *turns, base if leg is legs[-1] else tip], sideways)
    width, dashes = 2.5 if edge.on_path else 1.2, _DASHES.get(edge.kind)
    add(group, "path", d=path, fill="none", stroke=colour, stroke_width=width, stroke_dasharray=dashes)
    corners = [tip, (base[0] + dy * 4, base[1] + dx * 4), (base[0] - dy * 4, base[1] - dx * 4)]
    add(group, "polygon", points=_format_points(*corners), fill=colour)
    _draw_small_text(group, edge.label, legs[0][-1])


def _draw_small_text(parent: Element, text: str, box: Box) -> None:
    lines = _wrapped(text)
    for number, line in enumerate(lines):
        y = box.y + (number - (len(lines) - 1) / 2) * _SMALL_LINE + 3.5
        add(parent, "text", line, x=box.x, y=y, font_size=_SMALL_FONT)


def _small_text_size(text: str, padding: int) -> tuple[float, float]:
    lines = _wrapped(text) or [""]
    return max(_width(line, _SMALL_FONT) for line in lines) + padding, len(lines) * _SMALL_LINE + padding


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, 20, max_lines=3, placeholder="…")


def _curve(points: list[_Point], sideways: bool) -> str:
    """Return an SVG path that leaves and reaches each point in the direction of the flow."""
    path = f"M{_format_points(points[0])}"
    for (x1, y1), (x2, y2) in pairwise(dict.fromkeys(points)):
        x, y = (x1 + x2) / 2, (y1 + y2) / 2
        handles = [(x, y1), (x, y2)] if sideways else [(x1, y), (x2, y)]
        path += (
            f"L{_format_points((x2, y2))}"
            if x1 == x2 or y1 == y2
            else f"C{_format_points(*handles, (x2, y2))}"
        )
    return path


def _format_points(*points: _Point) -> str:
    return " ".join(f"{x:.0f},{y:.0f}" for x, y in points)


def _shortened(label: str) -> str:
    """Cut the middle out of a long name, since long names tend to differ at their ends."""
    kept = _MAX_NAME_LENGTH // 2
    return label if len(label) <= _MAX_NAME_LENGTH else f"{label[: kept - 1]}…{label[-kept:]}"


def _width(text: str, font_size: int) -> float:
    letters = sum(1.7 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
    return letters * font_size * _LETTER_WIDTH
