"""Lock each kink and jump of a graph to one side, so that a step sees a smooth field."""

from typing import NamedTuple

from . import nodes
from .graph import Graph
from .nodes import Map, Node


class Locked(NamedTuple):
    """The `graph` has a last argument more, with a threshold for each of the `boundaries`.

    A function takes its upper branch where its boundary exceeds the threshold. So zeros give the
    original graph, and an infinite threshold keeps a function to one branch.
    """

    graph: Graph
    boundaries: list[Node]
    has_jumps: bool


def branching(graph: Graph) -> list[Map]:
    """The functions that may change their branch as the state moves."""
    moving = graph.depending_on(graph.state)
    return [node for node in graph.maps if node.function.branches and node in moving]


def locked(graph: Graph) -> Locked:
    if not (functions := set(branching(graph))):
        return Locked(graph, [], False)
    thresholds = nodes.argument(sum(node.size for node in functions), "input", "thresholds")
    boundaries: list[Node] = []

    def is_positive(boundary: Node) -> Node:
        first = sum(earlier.size for earlier in boundaries)
        boundaries.append(boundary)
        return boundary.map("greater", thresholds[first : first + boundary.size])

    def rule(node: Node, sources: list[Node]) -> Node:
        if isinstance(node, Map) and node in functions and node.function.branches:
            by_branches: Node = node.function.branches(is_positive, *sources)
            return by_branches
        return nodes.with_sources(node, sources)

    results = graph.rewritten(rule).results
    # An equality has no branches, but jumps at the kink of a clamp that it compares.
    moving = graph.depending_on(graph.state)
    has_jumps = any(node.function.is_jump and node in moving for node in graph.maps)
    return Locked(Graph([*graph.arguments.values(), thresholds], **results), boundaries, has_jumps)
