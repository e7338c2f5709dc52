"""Gather the spaces whose dimensions are the ranks, from ever longer random paths."""

from collections.abc import Mapping

import numpy as np

from ..._algebras.modular import Residues, zeros
from ..._graph.nodes import Node
from .budget import Budget, Overrun
from .flow import Flow
from .model_on_alphabet import ModelOnAlphabet
from .spans import Span

_FIRST_ORDERS, MOST_PATIENT_ORDERS = 6, 512


class Search:
    """Three spaces at one point; each only ever holds vectors of the true one.

    "observed" is spanned by the gradients of y's Lie derivatives, taken along `directions`.
    "reached" is spanned by the fields and their brackets, and "moved" by the paths' displacements.
    """

    def __init__(
        self,
        exact_model: ModelOnAlphabet,
        point: Residues,
        rng: np.random.Generator,
        directions: Residues | None = None,
        shifts: Mapping[Node, Residues] | None = None,
    ) -> None:
        self._exact_model, self._point, self._rng, self._shifts = (
            exact_model,
            point,
            rng,
            shifts or {},
        )
        self._directions, self._orders = directions, _FIRST_ORDERS
        width = exact_model.dim if directions is None else directions.shape[1]
        sizes = {"observed": width, "reached": exact_model.dim, "moved": exact_model.dim}
        self.spans = {name: Span(exact_model.tower.field, size) for name, size in sizes.items()}

    def short_of(self, goals: Mapping[str, int]) -> dict[str, int]:
        return {name: goal for name, goal in goals.items() if self.spans[name].rank < goal}

    def settle(self, goals: Mapping[str, int], budget: Budget) -> "Search":
        """Grow each space to its goal, or until a path longer than any before adds nothing to it.

        At a generic point of an invariant set, "observed" and "reached" are then complete.
        """
        while goals := self.short_of(goals):
            gains = self._follow(goals, budget)
            goals = {name: goal for name, goal in goals.items() if gains[name]}
        return self

    def insist(self, goals: Mapping[str, int], budget: Budget) -> None:
        """At a special point, a rank may pause for many orders before it grows again."""
        while goals := self.short_of(goals):
            if self._orders > MOST_PATIENT_ORDERS + 2 * self._exact_model.dim:
                raise Overrun(f"series of {MOST_PATIENT_ORDERS} orders did not close the gap")
            self._follow(goals, budget)

    def _flow(self, unseen: Residues, budget: Budget) -> Flow:
        """With a tangent for each row of `unseen`, which combines the directions."""
        exact_model, field = self._exact_model, self._exact_model.tower.field
        directions = unseen.T
        if self._directions is not None:
            directions = field.matmul(self._directions, directions)
        shifts = {node: field.matmul(shift, unseen.T) for node, shift in self._shifts.items()}
        system, tower, orders = exact_model.system, exact_model.tower, self._orders
        return Flow(system, tower, self._point, directions, orders, self._rng, budget, shifts)

    def _follow(self, goals: Mapping[str, int], budget: Budget) -> dict[str, int]:
        """Returns what one more path adds to each rank."""
        exact_model, orders, spans = self._exact_model, self._orders, self.spans
        system, field, n = exact_model.system, exact_model.tower.field, exact_model.dim
        budget.check(size=8 * n * n * orders * (goals.keys() != {"moved"}))
        # Brackets need every tangent. A new gradient is fixed by what it does to the unseen ones.
        known = Span(field, n) if "reached" in goals else spans["observed"]
        unseen, free = known.kernel(), known.free
        flow = self._flow(unseen[:0] if goals.keys() == {"moved"} else unseen, budget)
        before = {name: spans[name].rank for name in goals}
        transposed = zeros(orders * ("reached" in goals), n, n)
        pulled = zeros(len(system.fields), orders, n)
        for k in range(orders):
            flow.advance()
            if not (wanted := self.short_of(goals)):
                break
            if "observed" in wanted:
                gradients = zeros(system.output.size, spans["observed"].size)
                gradients[:, free] = flow.tangent(system.output)
                spans["observed"].add(gradients)
            if "moved" in wanted:
                spans["moved"].add(flow.velocities)
            if "reached" in wanted:
                # With Φ the path's Jacobian, the series Φ⁻¹ f_r holds the brackets.
                transposed[k] = flow.tangent(system.state).T
                earlier = pulled[:, :k][:, ::-1].reshape(len(pulled), k * n)
                carried = field.matmul(earlier, transposed[1 : k + 1].reshape(k * n, n))
                pulled[:, k] = field.subtract(flow.velocities, carried)
                spans["reached"].add(pulled[:, k])
        gains = {name: spans[name].rank - before[name] for name in goals}
        # Many short paths cost less than one long one, for as long as they add anything much.
        is_fruitful = min(filter(None, gains.values()), default=0) >= orders / 2
        self._orders = orders + 1 if is_fruitful else orders * 3 // 2
        return gains
