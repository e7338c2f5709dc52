"""A model's field under each letter, and its output, as one graph of few kinds of operation."""

from functools import cached_property, reduce

import numpy as np
import scipy

from ..._graph import nodes
from ..._graph.activations import Activation, with_polynomial
from ..._graph.nodes import Graph, Node
from ..._graph.slopes import companion_slopes
from ..._validation import Floats


def _filled(value: float, size: int) -> Node:
    return nodes.constant(np.full(size, float(value)))


def _horner(P: tuple[float, ...], v: Node) -> Node:
    total = _filled(P[-1], v.size)
    for coefficient in reversed(P[:-1]):
        total = nodes.multiply(total, v)
        total = nodes.add(total, _filled(coefficient, v.size)) if coefficient else total
    return total


def _activated(node: nodes.Activate, a: Node) -> Node:
    """An activation that is affine is spelt out, and one with a P goes by that."""
    known = with_polynomial(node.activation)
    if known is None or len(known.P) > 1:
        return nodes.activate(a, known or node.activation)
    start = _filled(known.value_at_zero, a.size)
    return nodes.add(nodes.scale(known.P[0], a), start) if known.P[0] else start


def _monomials(node: nodes.Polynomial, x: Node) -> tuple[Node, np.ndarray]:
    """Those that some letter uses, and their numbers."""
    used = np.unique(np.concatenate([matrix.indices for matrix in node.coefficients]))
    columns = [column for column in node.factors[used].T if (column < x.size).any()]
    factors = [nodes.gather([x, _filled(1, 1)], column) for column in columns]
    return reduce(nodes.multiply, factors or [_filled(1, len(used))]), used


class _Rewriter:
    """Whatever does not depend on the letter is made once."""

    def __init__(self) -> None:
        self._made: dict[tuple[Node, ...], Node] = {}
        self._slopes: dict[tuple[Node, tuple[float, ...]], Node] = {}
        self._monomials: dict[Node, tuple[Node, np.ndarray]] = {}

    def __call__(self, node: Node, sources: list[Node]) -> Node:
        if (key := (node, *sources)) not in self._made:
            self._made[key] = self._rewritten(node, sources)
        return self._made[key]

    def _rewritten(self, node: Node, sources: list[Node]) -> Node:
        match node, sources:
            case nodes.Activate(), [a]:
                return _activated(node, a)
            case nodes.Select(), [nodes.Constant(values=letter), *options]:
                return options[int(letter[0])]
            case nodes.Chain(), [value, rate]:
                slope = self._slopes.setdefault((value, node.slope), _horner(node.slope, value))
                return nodes.multiply(slope, rate)
            case nodes.Polynomial(), [nodes.Constant(values=letter), x]:
                if not node.coefficients[int(letter[0])].nnz:
                    return _filled(0, node.size)
                if node not in self._monomials:
                    self._monomials[node] = _monomials(node, x)
                monomials, used = self._monomials[node]
                weight = scipy.sparse.csr_array(node.coefficients[int(letter[0])][:, used])
                return nodes.Affine(node.size, (monomials,), weight, np.zeros(node.size))  # type: ignore[arg-type]
        return nodes.with_sources(node, sources)


class System:
    """It has constants, affine maps, which may be sparse, sums, products, gathers and activations.

    With None for `letters`, there is one field, and it reads any `input`.
    """

    def __init__(self, field: Graph, readout: Graph | None, letters: Floats | None) -> None:
        rewrite, self.dim = _Rewriter(), field.state.size
        self.state = nodes.argument(self.dim)
        self.input = nodes.argument(field.input.size if letters is None else 0)
        inputs = [self.input] if letters is None else map(nodes.constant, letters)
        self.fields = [field.interpret(rewrite, self.state, input) for input in inputs]
        self.output = readout.interpret(rewrite, self.state, self.input) if readout else self.state
        self.graph = Graph(self.state, self.input, nodes.concatenate(*self.fields, self.output))

    @cached_property
    def slopes(self) -> dict[Node, Node]:
        """σ' for every activation, of the graph or of a slope."""
        slopes = companion_slopes(self.graph.nodes)
        for node in self._with(slopes).nodes:
            if isinstance(node, nodes.Activate) and (known := with_polynomial(node.activation)):
                slopes[node] = _horner(known.P, node)
        return slopes

    def _with(self, slopes: dict[Node, Node]) -> Graph:
        return Graph(self.state, self.input, nodes.concatenate(self.graph.result, *slopes.values()))

    @cached_property
    def with_slopes(self) -> Graph:
        return self._with(self.slopes)

    @cached_property
    def activations(self) -> dict[Node, Activation | str]:
        found = (node for node in self.with_slopes.nodes if isinstance(node, nodes.Activate))
        return {node: with_polynomial(node.activation) or node.activation for node in found}

    def is_affine(self, result: Node) -> bool:
        """Whether, by its form, a node is affine in the state, with slopes that are constant."""
        graph = Graph(self.state, self.input, result)
        varying, moving = graph.depending_on(self.state), graph.depending_on(self.state, self.input)
        return not any(
            isinstance(node, nodes.Activate | nodes.Product) and moving.issuperset(node.sources)
            for node in varying
        )
