"""What `certify` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from ..._results import Result
from ..._validation import Floats
from .boxed_model import BoxedModel
from .differences import differences
from .drift import Lyapunov, moment_bound
from .far_field import FarField
from .skeleton import Obstacle, Skeleton

SKELETONS: dict[str, Callable[[BoxedModel], Skeleton]] = {
    "differences": differences,
    "far field": lambda boxed: FarField(boxed).skeleton(),
    "gated far field": lambda boxed: FarField(boxed, decide_gates=True).skeleton(),
}


class Proof(NamedTuple):
    skeleton: str
    function: Lyapunov
    moment_bound: float


def conclusions(proofs: list[Proof]) -> tuple[float, float, float | None]:
    """The best rate, moment bound and rate of contraction."""
    rates = [proof.function.rate for proof in proofs if proof.skeleton == "differences"]
    return (
        min((proof.function.rate for proof in proofs), default=inf),
        min((proof.moment_bound for proof in proofs), default=inf),
        min(rates, default=None),
    )


@dataclass(frozen=True, repr=False, eq=False)
class Certificate(Result):
    """A proof that E‖x‖² stays bounded from every start, or why there is none.

    Attributes
    ----------
    holds : bool
        Whether boundedness is proved. False says nothing about stability.
    method : str or None
        The first method that succeeded.
    rate : float
        A bound on the long-run factor per step of E‖x‖², far out; infinite without a proof.
    moment_bound : float
        A bound on lim sup E‖x‖², for the inputs given. It is often far above the truth.
    contraction_rate : float or None
        If it is proved that paths forget their start, the factor per step of E‖x - y‖².
    unbounded : bool
        Whether it is proved that E‖x‖² is unbounded from some start.
    reason : str
        What was proved, or what stopped each method.
    """

    holds: bool
    method: str | None
    rate: float
    moment_bound: float
    contraction_rate: float | None
    unbounded: bool
    reason: str
    _boxed: BoxedModel
    _proofs: list[Proof] = field(default_factory=list)
    _obstacles: tuple[str, ...] = ()
    _explodes: bool = False
    # Directions in which a search for a proof had trouble.
    _suspects: Floats | None = None

    @np.errstate(all="ignore")
    def check(self) -> bool:
        """Verify the stored proof again from the model's weights, in interval arithmetic.

        No solver is used. The answer is False where there is no proof of boundedness.
        """
        boxed, checked = BoxedModel(self._boxed.model, self._boxed.inputs), []
        try:
            for proof in self._proofs:
                skeleton = SKELETONS[proof.skeleton](boxed)
                envelope = proof.function.verify(skeleton)
                if envelope is None:
                    return False
                bound = moment_bound(skeleton, proof.function.rate, envelope)
                checked.append(proof._replace(moment_bound=bound))
        except Obstacle:
            return False
        rate, bound, contraction = conclusions(checked)
        contracts = self.contraction_rate is None or (
            contraction is not None and contraction <= self.contraction_rate
        )
        return self.holds and rate <= self.rate and bound <= self.moment_bound < inf and contracts

    def __repr__(self) -> str:
        if not self.holds:
            return f"Certificate: does not hold. {self.reason}"
        lines = [
            f"Certificate: E|x|^2 stays bounded, by {self.method}",
            f"  far-field rate  at most {self.rate:.6g} a step",
            f"  lim sup E|x|^2  at most {self.moment_bound:.4g}",
        ]
        if self.contraction_rate is not None:
            lines.append(f"  contraction     at most {self.contraction_rate:.6g} a step")
        return "\n".join(lines)
