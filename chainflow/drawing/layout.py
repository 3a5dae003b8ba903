"""Place the boxes of a graph. fast-sugiyama orders and spaces them; this scales its grid to their sizes."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from statistics import covariance
from typing import NamedTuple

import fast_sugiyama
import networkx as nx

_SPACING = 100
_BETWEEN_LAYERS = 36
_BETWEEN_NEIGHBOURS = 14
# How much of a box's room an edge takes where it passes through a layer.
_BEND_SHARE = 0.25
_MAX_SIDEWAYS_WIDTH = 1100


class Box(NamedTuple):
    """A box is a rectangle, placed by its centre."""

    x: float
    y: float
    width: float
    height: float


class GraphLayout(NamedTuple):
    """A layout places every box and every link. It flows to the right if `sideways`, and else down."""

    boxes: list[Box]
    # For each link, a flat box across each layer that it touches. It crosses no box if it turns only between them.
    lanes: list[list[Box]]
    sideways: bool
    width: float
    height: float


class _Grid(NamedTuple):
    # The layer of each box and bend, and its place across that layer, in boxes.
    places: dict[int, tuple[int, float]]
    # The boxes and bends that each link visits.
    routes: dict[tuple[int, int], list[int]]


def lay_out(sizes: Sequence[tuple[float, float]], links: Sequence[tuple[int, int]]) -> GraphLayout:
    """Place boxes, known by their index in `sizes`, flowing right unless that is too wide and down is not."""
    grid = _grid(len(sizes), tuple(links))
    sideways = _scaled(grid, sizes, links, sideways=True)
    if sideways.width <= _MAX_SIDEWAYS_WIDTH:
        return sideways
    return min(sideways, _scaled(grid, sizes, links, sideways=False), key=lambda layout: layout.width)


# A page that follows a run draws the same grid again and again.
@lru_cache(maxsize=32)
def _grid(count: int, links: tuple[tuple[int, int], ...]) -> _Grid:
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(count))
    graph.add_edges_from(links)
    # Left to break cycles itself, the library may put the start of the chain in the middle.
    finished = {box: index for index, box in enumerate(nx.dfs_postorder_nodes(graph))}
    graph.clear_edges()
    graph.add_edges_from((a, b) if finished[a] > finished[b] else (b, a) for a, b in links)
    grid, offset = _Grid({}, {}), 0.0
    # Given several components at once, the library confuses the bends of one with the boxes of another.
    for component in nx.weakly_connected_components(graph):
        boxes = sorted(component)
        places, segments = _component(boxes, list(graph.edges(boxes)), first_bend=count + len(grid.places))
        grid.places.update((box, (layer, offset + place)) for box, (layer, place) in places.items())
        grid.routes.update(_routes(segments, count))
        offset += max(place for _, place in places.values()) + 1
    return grid


def _component(
    boxes: list[int], links: list[tuple[int, int]], first_bend: int
) -> tuple[dict[int, tuple[int, float]], list[tuple[int, int]]]:
    """Return the places of the boxes and of new bends, and the segments that join them."""
    if not links:
        return {boxes[0]: (0, 0)}, []
    # The library numbers its bends on from the boxes, so those must be numbered from 0.
    index = {box: number for number, box in enumerate(boxes)}
    ((positions, _, _, segments),) = fast_sugiyama.from_edges(
        [(index[a], index[b]) for a, b in links],
        vertex_spacing=_SPACING,
        dummy_vertices=True,
        dummy_size=_BEND_SHARE,
    )
    numbers, points = zip(*sorted(positions), strict=True)
    xs, ys = zip(*points, strict=True)
    names = dict(
        zip(numbers, [*boxes, *range(first_bend, first_bend + len(numbers) - len(boxes))], strict=True)
    )
    layers = {y: layer for layer, y in enumerate(sorted(set(ys), reverse=True))}
    # Of the two mirror images, take the one that is nearer to the order of the file.
    origin = max(xs) if covariance(boxes, xs[: len(boxes)]) < 0 else min(xs)
    places = {names[number]: (layers[y], abs(x - origin) / _SPACING) for number, (x, y) in positions}
    return places, [(names[a], names[b]) for a, b in segments]


def _routes(segments: list[tuple[int, int]], count: int) -> dict[tuple[int, int], list[int]]:
    onward = {bend: target for bend, target in segments if bend >= count}
    routes = {}
    for source, target in segments:
        if source < count:
            route = [source, target]
            while route[-1] >= count:
                route.append(onward[route[-1]])
            routes[source, route[-1]], routes[route[-1], source] = route, route[::-1]
    return routes


def _scaled(
    grid: _Grid, sizes: Sequence[tuple[float, float]], links: Sequence[tuple[int, int]], *, sideways: bool
) -> GraphLayout:
    along, across = (0, 1) if sideways else (1, 0)
    pitch = max(size[across] for size in sizes) + _BETWEEN_NEIGHBOURS
    thickness: defaultdict[int, float] = defaultdict(float)
    for box, size in enumerate(sizes):
        layer = grid.places[box][0]
        thickness[layer] = max(thickness[layer], size[along])
    # Edges that fan out far need more room in which to turn.
    spread: defaultdict[int, float] = defaultdict(float)
    for link in links:
        route = [grid.places[box] for box in grid.routes[link]]
        for (layer, place), (other_layer, other_place) in pairwise(route):
            later = max(layer, other_layer)
            spread[later] = max(spread[later], abs(place - other_place) * pitch)
    centres, length = [], 0.0
    for layer in range(1 + max(layer for layer, _ in grid.places.values())):
        length += _BETWEEN_LAYERS + min(spread[layer] / 12, 3 * _BETWEEN_LAYERS) if layer else 0
        centres.append(length + thickness[layer] / 2)
        length += thickness[layer]

    def placed(box: int, size: tuple[float, float] | None = None) -> Box:
        layer, place = grid.places[box]
        x, y, depth = centres[layer], (place + 0.5) * pitch, thickness[layer]
        return Box(x, y, *size or (depth, 0)) if sideways else Box(y, x, *size or (0, depth))

    breadth = (max(place for _, place in grid.places.values()) + 1) * pitch
    boxes = [placed(box, size) for box, size in enumerate(sizes)]
    lanes = [list(map(placed, grid.routes[link])) for link in links]
    return GraphLayout(boxes, lanes, sideways, *((length, breadth) if sideways else (breadth, length)))
