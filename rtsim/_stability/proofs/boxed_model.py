"""A model under a box of inputs, as the proofs see it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from ..._algebras.interval import INTERVALS, Range
from ..._engine.tape import evaluate
from ..._graph import nodes
from ..._graph.graph import Graph
from ..._graph.jets import expanded
from ..._graph.nodes import Node
from ..._graph.noise import additive_deviates, additive_if_possible, with_noise_in_input
from ..._models.base import Discrete, Dynamical
from .skeleton import Obstacle

T = TypeVar("T")
# Beyond all that the random stream gives.
_LARGEST_DEVIATE = 7


def _holds_root(std: Node) -> bool:
    return std.name == "sqrt" or (std.name == "gather" and any(map(_holds_root, std.sources)))


def _variance(std: Node) -> Node:
    """In a loop, only some states may have one of their own."""
    if std.name == "gather":
        return nodes.with_sources(std, list(map(_variance, std.sources)))
    return std.sources[0] if std.name == "sqrt" else std * std


@dataclass(frozen=True, eq=False)
class BoxedModel:
    model: Dynamical
    inputs: Range  # as the graph reads them
    # For a flow, the unit of time in which the proofs count: a power of two, in the model's time.
    tick: float | None = None
    # Noise that is not additive joins the state, as a proof needs; or, for estimates, the input.
    bounds_noise: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return BoxedModel, (self.model, self.inputs, self.tick, self.bounds_noise)

    def for_estimates(self) -> "BoxedModel":
        if not (count := getattr(self.model, "_noises", 0)):
            return self
        low, high = (
            np.append(end, np.full(count, side * _LARGEST_DEVIATE))
            for end, side in ((self.inputs.low, -1), (self.inputs.high, 1))
        )
        return replace(self, inputs=Range(low, high), bounds_noise=True)

    @property
    def dim(self) -> int:
        return self.graph.state.size

    @property
    def moment_of_noise(self) -> float:
        """What the deviates among the states add to E‖x‖²."""
        added = self.dim - self.model.dim
        return added * self._noise_unit**2 if added else 0

    @cached_property
    def _noise_unit(self) -> float:
        """A power of two near the noise's effect, so that the deviates do not swamp a bound."""
        step = cast(Discrete, self.model)._transition
        count, u = step.arguments["noise"].size, np.clip(0, self.inputs.low, self.inputs.high)
        moved = evaluate(step, np.zeros(self.model.dim), u, np.eye(count + 1, count))
        size = np.abs(moved - moved[-1]).max()
        return float(2.0 ** np.round(np.log2(size))) if 1e-100 < size < 1e100 else 1.0

    def _additive(self, step: Graph) -> Graph:
        """With its other deviates as further states, all of the next step's noise is additive."""
        if (noise := step.arguments.get("noise")) is None:
            return step
        if self.bounds_noise:
            step = with_noise_in_input(step)
            return step.giving(mean=step.result, std=step.result.like(0))
        n, unit, plain = step.state.size, self._noise_unit, additive_deviates(step)
        others = np.setdiff1d(np.arange(noise.size), plain)
        state, drawn = nodes.argument(n + len(others)), nodes.argument(len(plain), "noise")
        deviates = nodes.gather([drawn, 1 / unit * state[n:]], np.argsort(np.r_[plain, others]))
        following = Graph([state, step.input, drawn], next=step(state=state[:n], noise=deviates))
        mean, std = additive_if_possible(following).results.values()
        rest = nodes.constant(np.ones(len(others)))
        mean, std = nodes.concatenate(mean, rest.like(0)), nodes.concatenate(std, rest.like(unit))
        return Graph([state, step.input], mean=mean, std=std)

    @cached_property
    def _derived(self) -> dict[Any, Any]:
        return {}

    def derived(self, make: Callable[["BoxedModel"], T]) -> T:
        """What `make` gives or raises for this model; it is called only once."""
        if make not in self._derived:
            try:
                self._derived[make] = make(self)
            except Obstacle as obstacle:
                self._derived[make] = obstacle
        if isinstance(found := self._derived[make], Obstacle):
            raise found
        return cast(T, found)

    def _plain(self, node: Node, sources: list[Node]) -> Node:
        if node.name in ("identity", "divide"):
            return sources[0] if node.name == "identity" else expanded(node, sources)
        if isinstance(node, nodes.Polynomial) and node.factors.shape[1] < 2:
            (letter, x), ends = sources, np.round([self.inputs.low[0], self.inputs.high[0]])
            variables = node.factors.min(axis=1, initial=x.size)
            monomials = nodes.gather([x, nodes.constant(np.ones(1))], variables)
            matrices = node.coefficients[int(ends[0]) : int(ends[1]) + 1]
            options = [nodes.affine(monomials, matrix.toarray()) for matrix in matrices]
            chosen = nodes.select(letter - ends[0], options)
            return chosen.decomposed or chosen
        return nodes.with_sources(node, sources)

    @property
    def is_flow(self) -> bool:
        return self.tick is not None

    @cached_property
    def graph(self) -> Graph:
        """The "mean" and "std", with quotients as products and linear polynomials as affine maps.

        A flow's mean is its velocity per tick.
        """
        model: Any = self.model
        if self.tick is None:
            step = self._additive(model._transition).rewritten(self._plain)
            mean, std = step.results.values()
            is_mixed = std.name != "sqrt" and _holds_root(std)
            return step.giving(mean=mean, std=_variance(std).map("sqrt")) if is_mixed else step
        field: Graph = model._field.rewritten(self._plain)
        return field.giving(mean=self.tick * field.result, std=field.result.like(0))

    def users_rate(self, rate: float) -> float:
        """A flow's claim is ``dV/dt <= (rate - 1) V`` per tick; users count their own time."""
        if self.tick is None or rate >= 1:
            return rate
        exponent = (rate - 1) / self.tick / (self.model._units.time or 1)
        return min(float(np.nextafter(np.exp(exponent * (1 - 1e-14)), 1) * (1 + 2**-51)), 1.0)

    @property
    def has_variance(self) -> bool:
        """Whether the standard deviation is a root. What is under it may grow twice as fast."""
        return self.graph.results["std"].name == "sqrt"

    @property
    def mean_and_scale(self) -> tuple[Node, Node]:
        """The scale is the variance where there is one."""
        mean, std = self.graph.results.values()
        return mean, std.sources[0] if self.has_variance else std

    def ranges_within(self, radius: Any) -> dict[Node, Range]:
        """The range of each node, while ``|x| <= radius``, entry by entry."""
        state = Range.between(-radius, radius, self.dim)
        return self.graph.values(INTERVALS, state=state, input=self.inputs)

    @cached_property
    def ranges(self) -> dict[Node, Range]:
        return self.ranges_within(np.inf)

    @cached_property
    def ranges_at_zero(self) -> dict[Node, Range]:
        return self.ranges_within(0)

    def require_defined(self) -> None:
        if self.has_variance and (self.ranges[self.mean_and_scale[1]].low < 0).any():
            raise Obstacle("the variance may be negative; end the scale network in softplus")
        for node in self.graph.maps:
            function, operands = node.function, map(self.ranges.__getitem__, node.sources)
            if function.domain is not None and not function.domain(*operands).all():
                raise Obstacle(f"{node.name} may meet an argument at which it is not defined")
            if function.custom and len(function.P) > 2 and np.isinf(self.ranges[node].size).any():
                raise Obstacle(f"{node.name} may have a pole")

    @property
    def is_defined(self) -> bool:
        try:
            self.require_defined()
        except Obstacle:
            return False
        return True
