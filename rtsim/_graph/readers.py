"""Find the layers that read the state, apart from the leaks, skips and gates that carry it."""

from functools import partial, reduce
from typing import Any

import numpy as np

from .._errors import InputError
from .._validation import Integers
from . import nodes
from .functions import ACTIVATIONS
from .graph import Graph, fill_in, in_order
from .nodes import Affine, Node

# How an entry depends on the state: through layers only, through none, or as a sum of both.
_LAYERED, _BARE, _MIXED = 1, 2, 3


def _terms(result: Node) -> set[Node]:
    """The nodes that reach the result through no layer and no function."""
    found = {result}
    for node in reversed(in_order([result])):
        if node in found and node.name in ("add", "subtract", "multiply", "gather"):
            found.update(node.sources)
    return found


def _is_total(node: Affine) -> bool:
    """A sum or a mean is stored as a layer, with a row for each place where it is used."""
    count, first = node.weight.shape[1], node.weight[0, 0]
    is_even = count > 1 and (node.weight == first).all()
    return bool(is_even and abs(first) in (1, 1 / count, 1 / (count - 1)))


def _layers(result: Node) -> set[Affine]:
    """Equal weights still make a layer, if they lead from the arguments straight to neurons."""
    every = in_order([result])
    fed = [node.sources[0] for node in every if node.name in ACTIVATIONS]
    fed += [term for node in fed if node.name == "add" for term in node.sources]

    def is_first(node: Affine) -> bool:
        return node in fed and all(n.name in ("argument", "gather") for n in in_order(node.sources))

    affine = [node for node in every if isinstance(node, Affine)]
    return {node for node in affine if not _is_total(node) or is_first(node)}


def _dependence(layers: set[Affine], node: Node, of_sources: list[Integers]) -> Integers:
    if isinstance(node, nodes.Gather):
        return np.concatenate(of_sources)[node.indices]
    if isinstance(node, nodes.Map):
        # A gate times the state is still the state.
        is_product = node.name in ("multiply", "divide")
        return reduce(np.maximum if is_product else np.bitwise_or, of_sources)
    read = np.concatenate([np.zeros(0, int), *of_sources])
    joint = np.bitwise_or.reduce(read)
    return np.full(node.size, min(joint, _LAYERED) if node in layers else joint)


def _dependences(graph: Graph, result: Node) -> dict[Node, Integers]:
    known: dict[Node, Integers] = {graph.state: np.full(graph.state.size, _BARE)}
    return fill_in(known, in_order([result]), partial(_dependence, _layers(result)))


def bypasses_layers(graph: Graph, result: Node, leak_allowed: bool) -> bool:
    """Whether the state reaches a function, a later layer or the result without a layer."""
    kinds = _dependences(graph, result)
    reached = [node for node in kinds if node.rule == "function"] + [result] * (not leak_allowed)
    later = [node.sources[0] for node in kinds if isinstance(node, Affine)]
    return any((kinds[node] >= _BARE).any() for node in reached) or any(
        (kinds[node] == _MIXED).any() for node in later
    )


def _are_proportional(a: Any, b: Any) -> bool:
    """Importing folds a step's length into the weights."""
    return a.shape == b.shape and np.allclose(abs(a) * abs(b).max(), abs(b) * abs(a).max(), atol=0)


def _is_diagonal(weight: Any) -> bool:
    return len(weight) > 1 and np.array_equal(weight, np.diag(weight.diagonal()))


def _readers(graph: Graph, result: Node) -> dict[Affine, Any]:
    """Each layer that reads the state, and the columns with which it does."""
    kinds = _dependences(graph, result)
    layers = {layer: kinds[layer.sources[0]] for layer in _layers(result)}
    first = [layer for layer, kind in layers.items() if kind.max() == _BARE]
    if not first:
        raise InputError("no layer of weights reads its state")
    for layer, kind in layers.items():
        # The stages of a Runge-Kutta step read such sums, but all with the same weights.
        if kind.max() == _MIXED and not any(
            _are_proportional(layer.weight, other.weight) for other in first
        ):
            raise InputError("a layer reads the sum of its state and of another layer's output")
    terms = _terms(result) if len(first) > 1 else set()
    for layer in first:
        if layer in terms and _is_diagonal(layer.weight[:, layers[layer] == _BARE]):
            raise InputError("a diagonal layer on its state may be a leak or a skip connection")
    return {layer: kind >= _BARE for layer, kind in layers.items() if kind.max() >= _BARE}


def with_scaled_readers(graph: Graph, result: Node, gain: float) -> Node:
    """`result`, with the weights that read the state multiplied. It raises if they are in doubt."""
    readers = _readers(graph, result)

    def rule(node: Node, sources: list[Node]) -> Node:
        if isinstance(node, Affine) and node in readers:
            factors = np.where(readers[node], gain, 1)
            return nodes.affine(sources[0], node.weight * factors, node.bias)
        return nodes.with_sources(node, sources)

    return fill_in({}, in_order([result]), rule)[result]
