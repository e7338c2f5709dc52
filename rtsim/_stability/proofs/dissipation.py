"""A quadratic V ⪰ ‖x‖² with ``E V(x⁺) - V <= supply - decay V``, for the model itself.

Then lim sup E‖x‖² is at most supply / decay. For a flow, dV/dt stands on the left.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._algebras.balls import Ball, is_positive_definite, round_up
from ..._validation import Floats
from .boxed_model import BoxedModel
from .relaxation import Relaxation


def _symmetric(form: Ball) -> Ball:
    return (form + form.T) * Ball.of(0.5)


@dataclass(frozen=True, eq=False)
class Dissipation:
    """V is the form P of (1, x). The multipliers weigh a relaxation's facts and pairs of signs."""

    rate: float
    supply: float
    P: Floats
    of_facts: Floats
    of_signs: Floats | None

    def _slack(self, model: Relaxation) -> Ball:
        """The form in ξ that must be positive."""
        P, unit = Ball.of(self.P), Ball.of(np.eye(model.dim + 1, len(model.sizes)))
        one, noise = unit[:1], Ball.of(np.diag(self.P)[1:, None]) * model.scale
        forms: list[Any] = [
            unit.T @ (P[:, 1:] * Ball.of(2)) @ model.change,
            unit.T @ (P * (Ball.of(1) - Ball.of(self.rate))) @ unit,
            (one[np.zeros(model.dim, int)] if model.has_variance else model.scale).T @ noise,
            model.first.T @ (Ball.of(self.of_facts[:, None]) * model.second),
            one.T @ (Ball.of(self.of_facts[None]) @ Ball.of(model.offsets[:, None])) @ one,
        ]
        if not model.is_flow:
            forms.append(model.change.T @ P[1:, 1:] @ model.change)
        if self.of_signs is not None:
            forms.append(model.signs.T @ Ball.of(self.of_signs) @ model.signs)
        return _symmetric(sum(map(Ball.__neg__, forms), one.T @ (Ball.of(self.supply) * one)))

    def bound_for(self, model: Relaxation) -> float:
        # V - ‖x‖², which must be positive.
        spare = Ball.of(self.P) - Ball.of(np.diag(np.r_[0, np.ones(model.dim)]))
        holds = (
            0 <= self.rate < 1
            and np.array_equal(self.P, self.P.T)
            and len(self.of_facts) == len(model.first.mid)
            and (self.of_facts >= 0).all()
            and (self.of_signs is None or (self.of_signs >= 0).all())
            and is_positive_definite(spare)
            and is_positive_definite(self._slack(model))
        )
        return float(round_up(self.supply / (1 - self.rate))) if holds else np.inf

    def moment_bound(self, boxed: BoxedModel) -> float:
        return self.bound_for(Relaxation(boxed))
