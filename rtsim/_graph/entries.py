"""Follow single entries back through a graph, to see which are needed."""

import numpy as np

from .._validation import Mask
from . import nodes
from .graph import Graph
from .nodes import Node


def _needs(node: Node, wanted: Mask, by_weights: bool) -> list[Mask]:
    """The entries of each source on which these entries of the node depend."""
    match node:
        case nodes.Map():
            return [wanted] * len(node.sources)
        case nodes.Gather():
            sizes = [source.size for source in node.sources]
            taken = np.bincount(node.indices[wanted], minlength=sum(sizes)) > 0
            return np.split(taken, np.cumsum(sizes)[:-1])
        case nodes.Affine() if by_weights:
            return [abs(node.weight).T @ wanted > 0]
        case nodes.MatVec(sources=(_, x, _)):
            return [np.repeat(wanted, x.size), np.ones(x.size, bool), wanted]
    return [np.ones(source.size, bool) for source in node.sources]


def needed_entries(graph: Graph, by_weights: bool = False) -> dict[Node, Mask]:
    """With `by_weights`, a weight of zero reads nothing."""
    needed = {node: np.zeros(node.size, bool) for node in (*graph.nodes, *graph.arguments.values())}
    needed[graph.result][:] = True
    for node in reversed(graph.nodes):
        if needed[node].any():
            for source, mask in zip(
                node.sources, _needs(node, needed[node], by_weights), strict=True
            ):
                needed[source] |= mask
    return needed


def pruned(graph: Graph) -> Graph:
    """Without the entries that no result needs, as those of an ensemble's other networks."""
    needed = needed_entries(graph)
    if all(mask.all() or not node.sources for node, mask in needed.items()):
        return graph
    # What stands for each node, and which of the node's entries that holds.
    made: dict[Node, tuple[Node, Mask]] = {}
    parts: dict[tuple[Node, bytes], Node] = {}

    def part(source: Node, wanted: Mask) -> Node:
        new, held = made[source]
        if wanted[held].all():
            return new
        if isinstance(new, nodes.Constant):
            return nodes.constant(new.values[wanted[held]])
        return parts.setdefault((source, wanted.tobytes()), new[np.flatnonzero(wanted[held])])

    def gathered(node: nodes.Gather, wanted: Mask) -> Node:
        used = [needs.any() for needs in _needs(node, wanted, False)]
        pairs = zip(node.sources, used, strict=True)
        held = [made[s][1] if is_used else np.zeros(s.size, bool) for s, is_used in pairs]
        sources = [made[s][0] for s, is_used in zip(node.sources, used, strict=True) if is_used]
        places = (np.cumsum(np.concatenate(held), dtype=np.int64) - 1)[node.indices[wanted]]
        is_whole = len(sources) == 1 and np.array_equal(places, np.arange(sources[0].size))
        return sources[0] if is_whole else nodes.gather(sources, places)

    for node in graph.nodes:
        wanted, whole = needed[node], np.ones(node.size, bool)
        is_intact = wanted.all() and all(made.get(s, [None])[0] is s for s in node.sources)
        if is_intact or not node.sources:
            made[node] = node, whole
        elif wanted.any() and isinstance(node, nodes.Gather):
            made[node] = gathered(node, wanted), wanted
        elif wanted.any():
            sources = list(map(part, node.sources, _needs(node, wanted, False)))
            if isinstance(node, nodes.Affine):
                made[node] = (
                    nodes.affine(sources[0], node.weight[wanted], node.bias[wanted]),
                    wanted,
                )
            elif isinstance(node, nodes.Map):
                made[node] = nodes.Map(sources[0].size, tuple(sources), node.function), wanted
            elif isinstance(node, nodes.MatVec):
                made[node] = nodes.matvec(*sources), wanted
            else:
                made[node] = nodes.with_sources(node, sources), whole
    return graph.giving(**{name: made[node][0] for name, node in graph.results.items()})
