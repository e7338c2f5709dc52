"""Keep a graph's numbers apart from its structure, so that new numbers cost no new lowering."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .._graph import nodes
from .._graph.graph import Graph
from .._validation import Floats, Integers, is_sparse


def take_apart(graph: Graph) -> tuple[Hashable, list[Any]]:
    """All that lowering depends on, and the arrays of numbers, on which it does not."""
    places: dict[nodes.Node, int] = {node: i for i, node in enumerate(graph.arguments.values())}
    structure: list[Hashable] = [(name, node.size) for name, node in graph.arguments.items()]
    arrays: dict[int, tuple[int, Any]] = {}
    for node in graph.nodes:
        numbers: list[Any] = []
        settings: list[Any] = []
        match node:
            case nodes.Constant():
                numbers = [node.values]
            case nodes.Affine():
                numbers = [node.weight, node.bias]
            case nodes.Gather():
                settings = [node.indices.tobytes()]
            case nodes.PolynomialSlope():
                settings = [node.P]
            case nodes.Polynomial():
                numbers = [matrix.data for matrix in node.coefficients]
                patterns: list[Any] = [
                    a for matrix in node.coefficients for a in (matrix.indptr, matrix.indices)
                ]
                settings = [node.factors.shape, *(a.tobytes() for a in (node.factors, *patterns))]
        shared = [arrays.setdefault(id(array), (len(arrays), array))[0] for array in numbers]
        sources = [places[source] for source in node.sources]
        place = places.setdefault(node, len(places))
        structure.append((place, node.name, node.size, *sources, None, *shared, *settings))
    return tuple(structure), [array for _, array in arrays.values()]


class Slots:
    """Numbers places in one vector: a zero, a graph's arrays, and then whatever lowering adds.

    Instructions hold these numbers in place of values.
    """

    def __init__(self, arrays: list[Any]) -> None:
        self._size, self._recipes = 1, list[Callable[[Floats], Floats]]()
        self._firsts = {id(array): self._reserve(np.prod(array.shape)) for array in arrays}

    def _reserve(self, count: Any) -> int:
        self._size += int(count)
        return self._size - int(count)

    def of(self, array: Any) -> Integers:
        """An array that is not the graph's is the same for every graph of this structure."""
        if (first := self._firsts.get(id(array))) is None:
            return self.derived(array.size, lambda: array.ravel()).reshape(array.shape)
        return np.arange(first, first + np.prod(array.shape)).reshape(array.shape)

    def derived(self, size: int, function: Callable[..., Any], *operands: Integers) -> Integers:
        self._recipes.append(lambda values: function(*(values[slots] for slots in operands)))
        return self._reserve(size) + np.arange(size)

    def filled(self, arrays: list[Any]) -> Floats:
        values, end = np.zeros(self._size), 1
        for part in [*arrays, *self._recipes]:
            numbers = (
                part(values) if callable(part) else part.toarray() if is_sparse(part) else part
            )
            values[end : (end := end + numbers.size)] = numbers.ravel()
        return values
