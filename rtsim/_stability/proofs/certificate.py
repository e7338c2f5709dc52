"""What `certify` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple, Protocol

import numpy as np

from ..._results import Result
from ..._validation import Floats
from .boxed_model import BoxedModel
from .differences import differences
from .drift import Lyapunov
from .far_field import FarField
from .skeleton import Obstacle, Skeleton

SKELETONS: dict[str, Callable[[BoxedModel], Skeleton]] = {
    "differences": differences,
    "far field": lambda boxed: boxed.derived(FarField).skeleton(),
    "gated far field": lambda boxed: FarField(boxed, decide_gates=True).skeleton(),
}


class Claim(Protocol):
    @property
    def rate(self) -> float: ...

    def moment_bound(self, boxed: BoxedModel) -> float:
        """Verify it. If that fails, the bound is infinite, or an `Obstacle` is raised."""


class OnSkeleton(NamedTuple):
    kind: str
    function: Lyapunov

    @property
    def rate(self) -> float:
        return self.function.rate

    def moment_bound(self, boxed: BoxedModel) -> float:
        return self.function.bound_on(SKELETONS[self.kind](boxed))


class Proof(NamedTuple):
    claim: Claim
    bound: float

    @property
    def contracts(self) -> bool:
        return isinstance(self.claim, OnSkeleton) and self.claim.kind == "differences"


def conclusions(
    proofs: list[Proof], boxed: BoxedModel, room: float = 0
) -> tuple[float, float, float | None]:
    """The best rate, moment bound and rate of contraction.

    The `room` lets another machine's rounding confirm the bound.
    """
    rates = [(boxed.users_rate(proof.claim.rate), proof.contracts) for proof in proofs]
    return (
        min((rate for rate, _ in rates), default=inf),
        min((proof.bound for proof in proofs), default=inf) * (1 + room) - boxed.moment_of_noise,
        min((rate for rate, contracts in rates if contracts), default=None),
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
        A bound on the long-run factor of E‖x‖² far out, per step or per unit of the user's time;
        infinite without a proof.
    moment_bound : float
        A bound on lim sup E‖x‖², for the inputs given.
    contraction_rate : float or None
        If it is proved that paths forget their start, that factor for E‖x - y‖².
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
    _suspects: list[Floats] = field(default_factory=list)
    # The places of the methods that may yet lower the bound.
    _postponed: list[int] = field(default_factory=list)

    @np.errstate(all="ignore")
    def check(self) -> bool:
        """Verify the stored proof again from the model's weights, in interval arithmetic.

        No solver is used. The answer is False where there is no proof of boundedness.
        """
        boxed = replace(self._boxed)
        try:
            checked = [Proof(claim, claim.moment_bound(boxed)) for claim, _ in self._proofs]
        except Obstacle:
            return False
        if any(
            new.bound == inf > old.bound for new, old in zip(checked, self._proofs, strict=True)
        ):
            return False
        rate, bound, contraction = conclusions(checked, boxed)
        contracts = self.contraction_rate is None or (
            contraction is not None and contraction <= self.contraction_rate
        )
        return bool(self.holds and rate <= self.rate and bound <= self.moment_bound and contracts)

    def __repr__(self) -> str:
        if not self.holds:
            return f"Certificate: does not hold. {self.reason}"
        unit = "a unit of time" if self._boxed.is_flow else "a step"
        lines = [
            f"Certificate: E|x|^2 stays bounded, by {self.method}",
            f"  far-field rate  at most {self.rate:.6g} {unit}",
            f"  lim sup E|x|^2  at most {self.moment_bound:.4g}",
        ]
        if self.contraction_rate is not None:
            lines.append(f"  contraction     at most {self.contraction_rate:.6g} {unit}")
        return "\n".join(lines)
