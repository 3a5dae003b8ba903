"""Find the strongly connected components of a graph, by Tarjan's method.

networkx would need the graph built first, and that of a workspace's instances can have millions of edges.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from math import inf
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)


def strong_components(
    nodes: Iterable[_Node], successors: Callable[[_Node], Iterable[_Node]]
) -> Iterator[list[_Node]]:
    """Yield each largest set of nodes that all lead to one another, after the sets that it leads to."""
    stack: list[_Node] = []
    # For a node on the stack, the lowest place on it that the node is known to lead to.
    lowest: dict[_Node, float] = {}

    def enter(node: _Node) -> tuple[_Node, int, Iterator[_Node]]:
        lowest[node] = place = len(stack)
        stack.append(node)
        return node, place, iter(successors(node))

    for root in nodes:
        path = [] if root in lowest else [enter(root)]
        while path:
            node, place, rest = path[-1]
            for other in rest:
                if (reached := lowest.get(other)) is None:
                    path.append(enter(other))
                    break
                if reached < lowest[node]:
                    lowest[node] = reached
            else:
                path.pop()
                if lowest[node] < place:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                    continue
                component, stack[place:] = stack[place:], []
                lowest.update(dict.fromkeys(component, inf))
                yield component


def reachable(nodes: Iterable[_Node], successors: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    """Return these nodes and all that they lead to."""
    return {node for component in strong_components(nodes, successors) for node in component}
