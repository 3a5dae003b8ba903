"""Place the boxes of a graph, by scaling its grid to their sizes."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from chainflow.drawing.grid import Grid, grid_of

_BETWEEN_LAYERS = 36
_BETWEEN_NEIGHBOURS = 14
_MAX_SIDEWAYS_WIDTH = 1100

# A page that follows a run draws the same grid again and again.
_cached_grid = lru_cache(maxsize=32)(grid_of)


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


def lay_out(sizes: Sequence[tuple[float, float]], links: Sequence[tuple[int, int]]) -> GraphLayout:
    """Place boxes, known by their index in `sizes`, flowing right unless that is too wide and down is not."""
    grid = _cached_grid(len(sizes), tuple(links))
    sideways = _scaled(grid, sizes, links, sideways=True)
    if sideways.width <= _MAX_SIDEWAYS_WIDTH:
        return sideways
    return min(sideways, _scaled(grid, sizes, links, sideways=False), key=lambda layout: layout.width)


def _scaled(
    grid: Grid, sizes: Sequence[tuple[float, float]], links: Sequence[tuple[int, int]], *, sideways: bool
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
