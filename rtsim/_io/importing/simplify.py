"""Build nodes in the shapes that recognition and the proofs look for."""

import numpy as np

from ..._engine.tape import apply
from ..._graph import nodes
from ..._graph.nodes import Affine, Constant, Node
from ..._validation import Floats
from .linear_combinations import LinearCombinations

# Above this, softplus is its argument to within 3e-7.
LEAST_THRESHOLD = 15


def _factor_pairs(node: Node) -> list[tuple[Node, ...]]:
    return [node.sources, node.sources[::-1]] if node.name == "multiply" else []


def _blend_in(a: Node, b: Node, sign: int) -> tuple[Node, Node, Node] | None:
    """The many ways to write a gate's blend become one, which the proofs know."""
    for first, second in [(a, b), (b, a)][: 1 + (sign > 0)]:
        for gate, other in _factor_pairs(second):
            ends = other.sources[::sign] if other.name == "subtract" else ()
            rest = nodes.complement_of(gate)
            if ends and ends[1] is first:
                return (ends[0], first, rest) if rest else (first, ends[0], gate)
            for its_gate, gated in _factor_pairs(first) if sign > 0 else ():
                if its_gate is rest:
                    return other, gated, its_gate
    return None


def _sum(sign: int, a: Node, b: Node) -> Node:
    match a, b:
        case _, Constant() if not b.values.any():
            return a
        case Affine(), Constant() if np.isfinite(b.values).all():
            return nodes.affine(a.sources[0], a.weight, a.bias + sign * b.values)
        case nodes.Map(name="multiply", sources=(Constant(values=factors), negated)), Constant():
            if (factors == -1).all():
                return sign * b.values - negated
        case Constant(), _ if sign > 0:
            return _sum(sign, b, a)
    blended = _blend_in(a, b, sign)
    return nodes.blend(*blended) if blended else a + b if sign > 0 else a - b


def _scaled(factors: Floats, x: Node) -> Node:
    if (factors == 1).all():
        return x
    if isinstance(x, Affine):
        return nodes.affine(x.sources[0], factors[:, None] * x.weight, factors * x.bias)
    return x * factors


class Simplifier:
    """A rule for rewriting graphs, whose `mapped` also serves while one is traced."""

    def __init__(self) -> None:
        self.linear = LinearCombinations()

    def __call__(self, node: Node, sources: list[Node]) -> Node:
        match node, sources:
            case nodes.Map(), _:
                return self.mapped(node.name, *sources)
            case nodes.Gather(indices=rows), [Affine() as layer]:
                return nodes.affine(layer.sources[0], layer.weight[rows], layer.bias[rows])
        return nodes.with_sources(node, sources)

    def mapped(self, function: str, a: Node, *others: Node) -> Node:
        known = [node.values for node in (a, *others) if isinstance(node, Constant)]
        match function, *others:
            case _ if len(known) > len(others):
                return nodes.constant(apply(function, *known))
            case "add" | "subtract", Node() as b:
                return _sum(1 if function == "add" else -1, a, b)
            case "multiply", Node() as b:
                return self._product(a, b)
            case "divide", Constant(values=divisors) if (abs(np.frexp(divisors)[1]) < 1000).all():
                if divisors.all() and np.isfinite(divisors).all():
                    return _scaled(1 / divisors, a)
            case "maximum", Node() as b if known and not known[0].any():
                if self.linear(layer := b if isinstance(a, Constant) else a).has_layer:
                    return layer.map("relu")
            case "where", Node() as one, Node() as other:
                return self._choice(a, one, other)
        return a.map(function, *others)

    def _product(self, a: Node, b: Node) -> Node:
        for one, other in ((a, b), (b, a)):
            if isinstance(one, Constant):
                return _scaled(one.values, other)
        # ONNX spells SiLU, and often GELU, as a product of a gate and its own argument.
        for one, other in ((a, b), (b, a)):
            if gated := self.linear(one).as_scaled("sigmoid", "normal_cdf"):
                gate, factors = gated
                if (ratio := self.linear(other).ratio_to(self.linear(gate.sources[0]))) is not None:
                    name = "silu" if gate.name == "sigmoid" else "gelu"
                    return _scaled(factors * ratio, gate.sources[0].map(name))
            if (gelu := self._gelu_by_erf(one, other)) is not None:
                return gelu
        return a * b

    def _gelu_by_erf(self, gate: Node, other: Node) -> Node | None:
        """From ``k (1 + erf(z))`` and a multiple of z."""
        form = self.linear(gate)
        found = form._replace(bias=np.zeros(gate.size)).as_scaled("erf")
        if found is None or not np.array_equal(found[1], form.bias):
            return None
        argument, root = found[0].sources[0], np.full(gate.size, np.sqrt(2))
        if (ratio := self.linear(other).ratio_to(self.linear(argument))) is None:
            return None
        return _scaled(root * form.bias * ratio, _scaled(root, argument).map("gelu"))

    @np.errstate(invalid="ignore")
    def _choice(self, condition: Node, one: Node, other: Node) -> Node:
        """Branches that meet where it switches make a maximum or a minimum, which cannot jump."""
        if one is other or nodes.as_blend(one) == (nodes.as_blend(other) or ()):
            return one
        test, linear = condition, self.linear
        places = np.arange(test.size)
        if isinstance(condition, nodes.Gather) and len(condition.sources) == 1:
            test, places = condition.sources[0], condition.indices
        if test.name in ("greater", "greater_equal"):
            margin = linear(test.sources[0]).plus(linear(test.sources[1]), -1).rows(places)
            ratio = linear(one).plus(linear(other), -1).ratio_to(margin)
            if ratio is not None and ((ratio > 0).all() or (ratio < 0).all()):
                return self.mapped("maximum" if ratio[0] > 0 else "minimum", one, other)
            # torch's softplus is its own argument above a threshold.
            if smooth := linear(other).as_scaled("softplus"):
                argument, zeros = linear(smooth[0].sources[0]), np.zeros(one.size)
                scale = argument._replace(bias=zeros).ratio_to(margin._replace(bias=zeros))
                factors = linear(one).ratio_to(argument)
                if scale is not None and factors is not None and np.allclose(factors, smooth[1]):
                    threshold = argument.bias - scale * margin.bias
                    if (scale >= 0).all() and (threshold >= LEAST_THRESHOLD)[scale > 0].all():
                        return other
        return condition.map("where", one, other)
