"""Merge the linear steps that follow one another, so that a projection costs no layer."""

from functools import reduce

import numpy as np

from ..._engine.tape import apply
from ..._graph import nodes
from ..._graph.entries import pruned
from ..._graph.graph import Graph
from ..._graph.nodes import Constant, Node
from ..._io.importing.linear_combinations import LinearCombination, LinearCombinations
from ..._validation import Floats

# A projection's two matrices undo each other only so closely, and a skip connection should stay.
_ROUNDING = 1e-13


class Merged(LinearCombinations):
    """These span any number of layers, and leave out what has no weight."""

    def _of(self, node: Node) -> LinearCombination:
        form = super()._of(node)
        if isinstance(node, nodes.Affine) and (source := node.sources[0]) in self._known:
            inner = self(source)
            weights = {base: node.weight @ weight for base, weight in inner.weights.items()}
            form = LinearCombination(weights, node.weight @ inner.bias + node.bias)
        return form._replace(weights={base: w for base, w in form.weights.items() if w.any()})


def _picked(base: Node, weight: Floats) -> Node | None:
    """``weight @ base`` without a matrix, if it only picks entries and scales them."""
    if weight.shape == (base.size,) * 2 and abs(weight - np.eye(base.size)).max() < _ROUNDING:
        return base
    used, factors = weight != 0, weight.sum(axis=1)
    is_plain = np.isin(factors, (0, 1)).all()
    is_noise = isinstance(base, nodes.Argument) and base.role == "noise"
    # A single column or row counts as a layer, so that a fit may change it.
    is_scaling = is_noise or (min(weight.shape) > 1 and used.sum(axis=0).max() == 1)
    if used.sum(axis=1).max() > 1 or not (is_plain or is_scaling):
        return None
    places = np.where(used.any(axis=1), used.argmax(axis=1), base.size)
    if places.max() == base.size:
        base = nodes.gather([base, nodes.constant(np.zeros(1))], places)
    elif not np.array_equal(places, np.arange(base.size)):
        base = base[places]
    return base if is_plain else factors * base


def _read(base: Node, weight: Floats) -> tuple[Node, Floats]:
    """Without the neurons that have no weight, so that they can be pruned."""
    is_read = weight.any(axis=0)
    if isinstance(base, nodes.Argument) or is_read.all():
        return base, weight
    return base[np.flatnonzero(is_read)], weight[:, is_read]


def _node_of(form: LinearCombination, graph: Graph) -> Node:
    """At most one layer, which reads the state before the input, and what needs no layer."""
    sums: dict[bytes, tuple[Node, Floats]] = {}
    for base in sorted(form.weights, key=lambda base: base is not graph.state):
        weight = form.weights[base]
        # Terms with the same weights are added first, which keeps a gate's blend whole.
        key = weight.tobytes() + getattr(base, "key", "").encode()
        sums[key] = sums[key][0] + base if key in sums else base, weight
    picked = [_picked(*term) for term in sums.values()]
    dense = [_read(*term) for term, found in zip(sums.values(), picked, strict=True) if not found]
    terms = list(filter(None, picked))
    if dense:
        bases, weights = zip(*dense, strict=True)
        joined = nodes.concatenate(*bases) if bases[1:] else bases[0]
        terms.append(nodes.affine(joined, np.hstack(weights), form.bias))
    elif form.bias.any() or not terms:
        terms.append(nodes.constant(form.bias))
    return reduce(Node.__add__, terms)


def _merged(graph: Graph) -> Graph:
    forms = Merged()

    def rule(node: Node, sources: list[Node]) -> Node:
        if not node.sources or not node.size:
            return node
        if node.name == "identity":
            return sources[0]
        known = [source.values for source in sources if isinstance(source, Constant)]
        if isinstance(node, nodes.Map) and len(known) == len(sources):
            return nodes.constant(apply(node.function.activation, *known))
        if isinstance(node, nodes.Gather):
            sources = [source for source in sources if source.size]
        elif node.name == "multiply" and isinstance(sources[1], Constant):
            sources = sources[::-1]
        form = forms(made := nodes.with_sources(node, sources))
        is_touched = graph.state in form.weights or not form.weights or node is graph.result
        if is_touched and made not in form.weights:
            return _node_of(form, graph)
        if isinstance(made, nodes.Affine) and isinstance(sources[0], nodes.Map):
            return nodes.affine(*_read(sources[0], made.weight), made.bias)
        return made

    return graph.rewritten(rule)


def folded(graph: Graph) -> Graph:
    """With one layer between the state and each function, and one before the only result.

    The entries that the result no longer needs go, as a dropped cell's gates do.
    """
    return _merged(pruned(_merged(graph)))
