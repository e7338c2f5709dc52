"""A model's own graph in affine arithmetic, over many zonotopes at once.

A batch of forms has the shape (zonotopes, size, 2 + symbols), as in `AffineEnclosure`.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from .._engine import _enclosures, targets
from .._errors import InputError
from .._graph import nodes
from .._graph.functions import FUNCTIONS, KERNELS, SELU_ALPHA, SELU_SCALE, Bounds
from .._graph.graph import Graph
from .._validation import Floats, Integers, is_sparse
from .affine import AffineEnclosure, Program, ProgramWriter
from .interval import Range

_LEFT_SLOPES = {"relu": 0.0, "leaky_relu": 0.01, "abs": -1.0}


def _is_whole(node: nodes.Node) -> bool:
    """Whether it is made of comparisons so that its values are whole numbers."""
    if isinstance(node, nodes.Constant):
        return not (node.values % 1).any()
    if isinstance(node, nodes.Affine) and not is_sparse(node.weight):
        return not (np.c_[node.weight, node.bias] % 1).any() and _is_whole(node.sources[0])
    if node.name in ("gather", "add", "subtract", "multiply", "maximum", "minimum"):
        return all(map(_is_whole, node.sources))
    return node.name in ("step", "greater", "greater_equal", "equal")


class _ModelWriter(ProgramWriter):
    """The arguments are x, u and the number 1."""

    def __init__(self, states: int, inputs: int) -> None:
        super().__init__(0, states + inputs + 1)
        self.x, self.u, self._one = map(self.coordinates, (states, inputs, 1))
        self._is_constant: set[int] = {self.zero}

    def _mixed(self, *terms: tuple[float | Floats, Integers]) -> Integers:
        columns = np.broadcast_arrays(*(part for term in terms for part in term))
        weights, sources = np.column_stack(columns[::2]), np.column_stack(columns[1::2])
        return self._sums(sources, weights.astype(float))

    def _nonlinear(self, kind: int, numbers: list[float], *operands: Integers) -> Integers:
        sources = np.column_stack(operands * (len(numbers) // len(operands)))
        return self._steps(kind, sources, np.array(numbers, float), np.array(True))

    def constant(self, node: nodes.Constant) -> Integers:
        places = self._sums(self._one, node.values[:, None])
        self._is_constant.update(places.tolist())
        return places

    def affine(self, node: nodes.Affine, x: Integers) -> Integers:
        weight = node.weight.toarray() if is_sparse(node.weight) else node.weight
        return self._sums(np.r_[x, self._one], np.column_stack([weight, node.bias]))

    def multiply(self, node: nodes.Node, a: Integers, b: Integers) -> Integers:  # type: ignore[override]
        for factor, other in zip(node.sources, (b, a), strict=True):
            if isinstance(factor, nodes.Constant):
                return self._mixed((factor.values, other))
        return self._product(a, b)

    def _product(self, a: Integers, b: Integers) -> Integers:
        return self._nonlinear(_enclosures.PRODUCT, [0, 0], a, b)

    def _curve(self, name: str, z: Integers) -> Integers:
        row = FUNCTIONS[name]
        assert row.curvature is not None
        numbers = [KERNELS[name], row.curvature, *(row.bounds or Bounds()).values]
        return self._nonlinear(_enclosures.CURVE, numbers, z)

    def _above(self, a: Integers, b: Integers) -> Integers:
        return self._nonlinear(_enclosures.JUMP, [0], self._mixed((1, a), (-1, b)))

    def _differ(self, a: Integers, b: Integers) -> Integers:
        return self._mixed((1, self._above(a, b)), (1, self._above(b, a)))

    def _extreme(self, sign: int, a: Integers, b: Integers) -> Integers:
        """From the constant if there is one, so that a clamp's radius is counted once."""
        a, b = (b, a) if self._is_constant.issuperset(a.tolist()) else (a, b)
        return self._mixed((1, b), (sign, self.kinked(self._mixed((sign, a), (-sign, b)), 0)))

    def function(self, node: nodes.Map, a: Integers, *others: Integers) -> Integers:
        b, zero = others[0] if others else a, np.full_like(a, self.zero)
        match name := node.name:
            case "identity" | "zero" | "one":
                return {"identity": a, "zero": zero, "one": self._one.repeat(len(a))}[name]
            case "relu" | "leaky_relu" | "abs":
                return self.kinked(a, _LEFT_SLOPES[name])
            case "selu":
                parts = self._curve("elu", a), self.kinked(a, 0)
                weights = SELU_SCALE * SELU_ALPHA, SELU_SCALE * (1 - SELU_ALPHA)
                return self._mixed(*zip(weights, parts, strict=True))
            case "maximum" | "minimum":
                return self._extreme(1 if name == "maximum" else -1, a, b)
            case "step" | "greater" | "greater_equal":
                return self._above(a, b if others else zero)
            case "equal":
                return self._mixed((1, self._one), (-1, self._differ(a, b)))
            case "where":
                # A form is never exactly zero, so only a gap above zero shows that it is false.
                gap = self._mixed((0.5 * _is_whole(node.sources[0]) + 0.0 * a, self._one))
                flag = self._above(self.kinked(a, -1), gap)
                change = self._product(flag, self._mixed((1, b), (-1, others[1])))
                return self._mixed((1, others[1]), (1, change))
            case "masked_multiply":
                return self._product(a, b)
            case "divide":
                return self._product(a, self._curve("reciprocal", b))
            case "tan":
                inverse = self._curve("reciprocal", self._curve("cos", a))
                return self._product(self._curve("sin", a), inverse)
            case "power":
                return self._curve("exp", self._product(b, self._curve("log", a)))
        if node.function.curvature is None:
            raise InputError(f"The function {name} has no enclosure in {self.description}.")
        return self._curve(name, a)


class Zonotopes(NamedTuple):
    """Carries forms of the state through a graph, whose input lies in a box."""

    program: Program
    inputs: Range

    @staticmethod
    def of(graph: Graph, inputs: Range) -> "Zonotopes":
        writer = _ModelWriter(graph.state.size, graph.input.size)
        results = graph.interpret(writer, state=writer.x, input=writer.u)
        return Zonotopes(writer.program(results), inputs)

    def _run(self, forms: Floats, steps: range, groups: int, spare: int, h: float) -> Floats:
        (count, given, length), program = forms.shape, self.program
        arguments = np.zeros((count, program.sides, length + spare))
        arguments[:, -1 - len(self.inputs.low) : -1, :2] = boxes(self.inputs)[0]
        arguments[:, :given, :length], arguments[:, -1, 1] = forms, 1
        results = np.empty((count, len(program.results), length + spare))
        journey = steps.start, steps.stop, groups, spare, h
        _enclosures.carry(targets.isa, *program[2:], *journey, arguments, results)
        return results

    def images(self, forms: Floats, spare: int = 0) -> Floats:
        """The forms may go on with those of inputs. Nonlinearities get `spare` new symbols."""
        return self._run(forms, range(1), 0, spare, 0)

    def carried(self, forms: Floats, steps: range, h: float, groups: int) -> Floats:
        """Through a map, or with `h` a flow; csrc/enclosures/enclosures.h describes the symbols."""
        n = len(self.program.results)
        if forms.shape[1:] != (n, 3 + n * (1 + groups)) or not steps or groups < 1:
            raise ValueError("The forms do not fit the steps.")
        return self._run(forms, steps, groups, 0, h)

    def over(self, states: Range) -> Range:
        """The results over one box."""
        both = Range(np.r_[states.low, self.inputs.low], np.r_[states.high, self.inputs.high])
        return hull(self.images(boxes(both, len(both.low))))[0]


@np.errstate(all="ignore")
def boxes(ranges: Range, symbols: int = 0) -> Floats:
    """Forms that hold them. With `symbols`, each side has the one of its place."""
    low, high = np.atleast_2d(ranges.low, ranges.high)
    forms = np.zeros((*low.shape, 2 + symbols))
    forms[..., 1] = centre = low / 2 + high / 2
    sides = np.arange(low.shape[1])
    half = np.maximum(high - centre, centre - low)
    forms[:, sides, 2 + sides if symbols else 0] = np.where(half > 0, np.nextafter(half, inf), half)
    return forms


@np.errstate(all="ignore")
def hull(forms: Floats) -> Range:
    """The boxes round them; NaN where they hold nothing that is known."""
    found = AffineEnclosure(forms, np.empty(0, bool))
    centre, spread = found.centre, found.spread
    return Range(np.nextafter(centre - spread, -inf), np.nextafter(centre + spread, inf))
