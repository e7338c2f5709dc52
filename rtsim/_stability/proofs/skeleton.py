"""A transition without its biases, inputs and smooth parts, and how far that is from the model.

Every proof works on a skeleton. It has affine maps without bias, sums, gathers, the activations
relu, leaky_relu and abs, and blends. So scaling x by c > 0 scales the result by c.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._algebras.balls import bound_product, round_up
from ..._errors import Error
from ..._graph import nodes
from ..._graph.graph import Graph
from ..._graph.nodes import Argument, Node
from ..._validation import Floats

KINK_SLOPES = {"relu": (0.0, 1.0), "leaky_relu": (0.01, 1.0), "abs": (-1.0, 1.0)}


class Obstacle(Error):
    """Why a method did not succeed; no cause is given where it is not meant for the model."""

    def __init__(self, cause: str = "", suspects: Floats | None = None) -> None:
        super().__init__(cause)
        self.cause, self.suspects = cause, suspects


@dataclass(frozen=True, eq=False)
class Blend(Node):
    """``a + γ (b - a)`` from the sources ``(a, b, z)``, for any γ from `low` to `high`.

    But γ is `high` where ``z > zone ‖x‖∞``, and `low` where ``z < -zone ‖x‖∞``.
    """

    low: Floats
    high: Floats
    zone: Floats
    rule = "blend"


def kink_slopes(node: Node) -> tuple[float, float]:
    if node.name not in KINK_SLOPES:
        raise Obstacle(f"{node.name} has no place in a skeleton")
    return KINK_SLOPES[node.name]


@dataclass(frozen=True, eq=False)
class Skeleton:
    """The model's mean is within `mean_gap` of f, where the graph gives ``concat(f, s)``.

    Its standard deviation differs from s by e, with ``e² <= noise_gap + noise_slope ‖x‖∞``.
    """

    graph: Graph
    mean_gap: Floats
    noise_gap: Floats
    noise_slope: Floats
    # Bounds the graph's results, as multiples of ‖x‖∞.
    growth: Floats
    # Whether f is a velocity.
    is_flow: bool
    # Whether the last state stands for the constant 1, and so is never negative.
    has_unit: bool = False

    @property
    def dim(self) -> int:
        return self.graph.state.size

    @property
    def noise_grows(self) -> bool:
        return bool(self.growth[self.dim :].any())

    @cached_property
    def blends(self) -> list[Blend]:
        return [node for node in self.graph.nodes if isinstance(node, Blend)]

    @cached_property
    def neurons(self) -> int:
        """The values that are not linear in earlier ones."""
        return sum(node.size for node in [*self.graph.maps, *self.blends])

    @property
    def side(self) -> int:
        """The side of its matrix inequality."""
        return self.dim + self.neurons


class Part(NamedTuple):
    """What stands for one of the model's nodes, with ``|node| <= growth ‖x‖∞``."""

    node: Node
    growth: Floats

    @staticmethod
    def zero(size: int) -> "Part":
        return Part(nodes.constant(np.zeros(size)), np.zeros(size))

    @staticmethod
    def of(node: Node, growth: Floats) -> "Part":
        return Part(node, growth) if growth.any() else Part.zero(node.size)

    def mapped(self, weight: Floats) -> "Part":
        weight = weight * (self.growth != 0)
        return Part.of(nodes.affine(self.node, weight), bound_product(weight, self.growth))

    def scaled(self, factors: Floats | float) -> "Part":
        if np.all(factors == 1) or not self.growth.any():
            return self
        return self.mapped(np.diag(np.broadcast_to(factors, self.node.size)))


def round_up_nonzero(growth: Floats) -> Floats:
    return np.where(growth != 0, round_up(growth), 0)


def blend(a: Part, b: Part, low: Floats, high: Floats, z: Part, zone: Floats) -> Part:
    node = Blend(a.node.size, (a.node, b.node, z.node), low, high, zone)
    return Part.of(
        node, round_up_nonzero(a.growth + np.maximum(-low, high) * (a.growth + b.growth))
    )


def either(a: Part, b: Part) -> Part:
    """Anything between the two, entry by entry."""
    nothing = Part.zero(a.node.size)
    return blend(a, b, nothing.growth, nothing.growth + 1, nothing, nothing.growth)


def linear_part(node: Node, sources: list[Part]) -> Part | None:
    """What stands for a node that is affine in its sources."""
    match node:
        case nodes.Affine():
            return sources[0].mapped(node.weight)
        case nodes.Map(name="multiply", sources=(nodes.Constant(values=factors), _)):
            return sources[1].scaled(factors)
        case nodes.Map(name="add" | "subtract"):
            growth = round_up_nonzero(sources[0].growth + sources[1].growth)
        case nodes.Gather():
            growth = np.concatenate([source.growth for source in sources])[node.indices]
        case _:
            return None
    return Part.of(nodes.with_sources(node, [source.node for source in sources]), growth)


def combined(name: str, a: Part, b: Part) -> Part:
    """The sum or the difference of two parts."""
    if not b.growth.any():
        return a
    return Part(a.node.map(name, b.node), round_up_nonzero(a.growth + b.growth))


def assemble(
    state: Argument,
    parts: tuple[Part, Part],
    gaps: tuple[Floats, Floats],
    is_variance: bool,
    is_flow: bool = False,
) -> Skeleton:
    """From the parts for the mean and the scale, and the model's distances from them."""
    (mean, scale), (mean_gap, scale_gap) = parts, gaps
    slope = np.zeros(state.size)
    if is_variance:
        scale, slope = Part.zero(state.size), scale.growth
    graph = Graph([state], mean=mean.node, std=scale.node)
    noise_gap = scale_gap if is_variance else round_up_nonzero(scale_gap) ** 2
    growth = np.concatenate([mean.growth, scale.growth])
    if not np.isfinite([*growth, *slope, *mean_gap, *noise_gap]).all():
        raise Obstacle("bounds on the model's values overflow")
    return Skeleton(graph, mean_gap, noise_gap, slope, growth, is_flow)
