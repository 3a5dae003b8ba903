"""Arrange a directed graph in layers, by Sugiyama's method: choose the layers, order each, then straighten the links.

The libraries for this lack wheels for some of the systems that chainflow runs on, or are under the GPL.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from math import inf
from typing import TYPE_CHECKING, NamedTuple

import networkx as nx

if TYPE_CHECKING:
    _Graph = nx.DiGraph[int]

# How much of a box's room a link takes where it passes through a layer.
_BEND_SHARE = 0.25
# A large graph gets fewer sweeps, so that they visit about this many nodes together.
_MOST_SWEEPS, _MOST_VISITS = 12, 100_000

# A node is a box, or a bend: the point at which a link passes through a layer. Bends have negative numbers.
_Layers = list[list[int]]
_Neighbours = defaultdict[int, list[int]]


class Grid(NamedTuple):
    """A grid places boxes whatever their sizes."""

    # The layer of each node, and its place across that layer, in boxes.
    places: dict[int, tuple[int, float]]
    # The nodes that each link visits.
    routes: dict[tuple[int, int], list[int]]


def grid_of(count: int, links: Sequence[tuple[int, int]]) -> Grid:
    """Place boxes numbered from 0. Where it costs no crossing, they keep the order of their numbers."""
    graph = _without_cycles(count, links)
    layer_of = _assign_layers(graph)
    grid, offset = Grid({}, {}), 0.0
    before: _Neighbours = defaultdict(list)
    after: _Neighbours = defaultdict(list)
    for source, target in graph.edges:
        route = [source]
        for layer in range(layer_of[source] + 1, layer_of[target]):
            route.append(-len(layer_of))
            layer_of[route[-1]] = layer
        route.append(target)
        grid.routes[source, target], grid.routes[target, source] = route, route[::-1]
        for earlier, later in pairwise(route):
            after[earlier].append(later)
            before[later].append(earlier)
    for component in nx.weakly_connected_components(graph):
        layers = _untangled(_depth_first(sorted(component), after, layer_of), before, after)
        places = _places(layers, before, after)
        grid.places.update((node, (layer_of[node], offset + place)) for node, place in places.items())
        offset += max(places.values()) + 1
    return grid


def _without_cycles(count: int, links: Sequence[tuple[int, int]]) -> "_Graph":
    """Turn round each link that leads back, as seen from the first box."""
    graph: _Graph = nx.DiGraph()
    graph.add_nodes_from(range(count))
    graph.add_edges_from(links)
    finished = {box: index for index, box in enumerate(nx.dfs_postorder_nodes(graph))}
    graph.clear_edges()
    graph.add_edges_from((a, b) if finished[a] > finished[b] else (b, a) for a, b in links)
    return graph


def _assign_layers(graph: "_Graph") -> dict[int, int]:
    """Put each box as early as it can be, unless a later layer shortens more links than it lengthens."""
    layer_of = {box: layer for layer, boxes in enumerate(nx.topological_generations(graph)) for box in boxes}
    for box in reversed(layer_of):
        if len(graph.succ[box]) > len(graph.pred[box]):
            layer_of[box] = min(layer_of[later] for later in graph.succ[box]) - 1
    return layer_of


def _depth_first(boxes: list[int], after: _Neighbours, layer_of: dict[int, int]) -> _Layers:
    """Fill the layers in the order of a depth-first search, in which a tree has no crossing."""
    layers: defaultdict[int, list[int]] = defaultdict(list)
    seen, waiting = set(), sorted(boxes, key=layer_of.__getitem__)[::-1]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            layers[layer_of[node]].append(node)
            waiting += reversed(after[node])
    return [layers[layer] for layer in sorted(layers)]


def _untangled(layers: _Layers, before: _Neighbours, after: _Neighbours) -> _Layers:
    """Sweep back and forth through the layers, and return the order that had the fewest crossings."""
    best, fewest = layers, _crossings(layers, after)
    for sweep in range(min(_MOST_SWEEPS, _MOST_VISITS // sum(map(len, layers)))):
        if not fewest:
            break
        layers = _swept(layers, before) if sweep % 2 else _swept(layers[::-1], after)[::-1]
        if (crossings := _crossings(layers, after)) < fewest:
            best, fewest = layers, crossings
    return best


def _swept(layers: _Layers, neighbours: _Neighbours) -> _Layers:
    """Sort each layer by the mean position of its neighbours in the last. A node that has none stays put."""
    swept = layers[:1]
    for layer in layers[1:]:
        position = _positions(swept[-1])
        means = {
            node: sum(map(position.__getitem__, near)) / len(near)
            for node in layer
            if (near := neighbours[node])
        }
        moved = iter(sorted(means, key=means.__getitem__))
        swept.append([next(moved) if node in means else node for node in layer])
    return swept


def _crossings(layers: _Layers, after: _Neighbours) -> int:
    crossings = 0
    for layer, following in pairwise(layers):
        position = _positions(following)
        ends: list[int] = []
        for node in layer:
            for end in sorted(map(position.__getitem__, after[node])):
                crossings += len(ends) - bisect_right(ends, end)
                insort(ends, end)
    return crossings


def _places(layers: _Layers, before: _Neighbours, after: _Neighbours) -> dict[int, float]:
    """Place each node across its layer, from 0, after Brandes and Köpf: balance a packing into each corner."""
    packings = []
    for ordered, neighbours in (layers, before), (layers[::-1], after):
        for side in 1, -1:
            mirrored = [layer[::side] for layer in ordered]
            packings.append((side, _packed(mirrored, _lines(mirrored, neighbours))))
    breadth = min(max(packing.values()) for _, packing in packings)
    places = {}
    for node in packings[0][1]:
        _, low, high, _ = sorted(each[node] if side > 0 else breadth - each[node] for side, each in packings)
        places[node] = (low + high) / 2
    origin = min(places.values())
    return {node: place - origin for node, place in places.items()}


def _lines(layers: _Layers, neighbours: _Neighbours) -> dict[int, int]:
    """Line each node up with a middle neighbour, so that no two lines cross. Return the first node of its line."""
    first = {node: node for layer in layers for node in layer}
    for previous, layer in pairwise(layers):
        position, taken = _positions(previous), -1
        # A link between two bends goes before any that crosses it, which keeps long links straight.
        reserved = {node: position[near] for node in layer if node < 0 and (near := neighbours[node][0]) < 0}
        ahead = [inf, *reversed(reserved.values())]
        for node in layer:
            if node in reserved:
                ahead.pop()
            choices = sorted(map(position.__getitem__, neighbours[node]))
            for middle in choices[(len(choices) - 1) // 2 : len(choices) // 2 + 1]:
                if taken < middle < ahead[-1]:
                    first[node], taken = first[previous[middle]], middle
                    break
    return first


def _packed(layers: _Layers, line_of: dict[int, int]) -> dict[int, float]:
    """Push the lines towards 0, then let each close up to the lines beyond it."""
    gaps: dict[int, dict[int, float]] = {line: {} for line in line_of.values()}
    for layer in layers:
        for one, other in pairwise(layer):
            beyond, line = gaps[line_of[one]], line_of[other]
            beyond[line] = max(beyond.get(line, 0), (_room(one) + _room(other)) / 2)
    far_to_near = list(TopologicalSorter(gaps).static_order())
    place = dict.fromkeys(gaps, 0.0)
    for line in reversed(far_to_near):
        for other, gap in gaps[line].items():
            place[other] = max(place[other], place[line] + gap)
    for line in far_to_near:
        place[line] = min((place[other] - gap for other, gap in gaps[line].items()), default=place[line])
    return {node: place[line] for node, line in line_of.items()}


def _room(node: int) -> float:
    return _BEND_SHARE if node < 0 else 1


def _positions(layer: list[int]) -> dict[int, int]:
    return {node: position for position, node in enumerate(layer)}
