"""The verb that proves how far each output can go."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from ..._algebras.interval import Range
from ..._models.base import Dynamical
from ..._models.distributions import Box
from ..._models.signal import Signal
from ..._results import Result, brief
from ..._simulate.arguments import box_corners, checked_presence, require_dynamical
from ..._validation import ArrayLike, Floats, as_vector
from ...plot._bounds import outwards
from ..proofs.skeleton import Obstacle
from .dual import narrowed, narrowing_slopes
from .extremes import search_extremes
from .impulse import Impulse, impulse_bounds
from .invariant_box import InvariantBox, invariant_box
from .polytope_search import invariant_polytope
from .reached import reached_states
from .system import Plant

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_FEW_STATES, _POLYTOPE_BUDGET = 4, 13e9
# No other method is tried once the bounds are within this factor of what is attained.
_NARROW = 1.02
_LAST_RESORT = "an invariant box"


class _Proof(Protocol):
    def proved(self, plant: Plant, x0: Floats) -> Range | None:
        """The outputs' range, in the model's own units."""


# A proof, and what it gives. To verify a polytope a second time would take seconds.
_Found = tuple[_Proof, Range | None]


class _Narrowed(NamedTuple):
    first: Impulse | InvariantBox
    rounds: tuple[Floats, ...] = ()

    def proved(self, plant: Plant, x0: Floats) -> Range | None:
        if (known := self.first.proved(plant, x0)) is None or (self.rounds and plant.is_flow):
            return None
        for slopes in self.rounds:
            known = narrowed(plant, x0, known, slopes)
        return known[-plant.model._outputs :]


def _limits(plant: Plant, x0: Floats, proofs: list[_Proof]) -> Range | None:
    """What all the proofs give together, in the user's units; None if one of them fails."""
    found = Range.between(-np.inf, np.inf, plant.model._outputs)
    for proof in proofs:
        if (own := proof.proved(plant, x0)) is None:
            return None
        found = found & plant.users_outputs(own)
    return found


@dataclass(frozen=True, repr=False, eq=False)
class OutputBounds(Result):
    """Limits on each output, without noise, for all time and any input signal in a box.

    Attributes
    ----------
    holds : bool
        Whether finite limits are proved. False says nothing about the model.
    low, high : ndarray, shape (p,)
        The proved limits, in the user's units; infinite without a proof.
    attained : (low, high)
        The extremes that a search reached. The true ones lie between these and the limits.
    witnesses : tuple of Signal
        The inputs that reach them from `x0`: one for each low, and then one for each high.
    reason : str
        The methods that gave the limits, or what stopped each.
    x0 : ndarray, shape (n,)
    """

    holds: bool
    low: Floats
    high: Floats
    attained: tuple[Floats, Floats]
    witnesses: tuple[Signal, ...]
    reason: str
    x0: Floats
    _plant: Plant
    _proofs: list[_Proof]

    @property
    def model(self) -> Dynamical:
        return self._plant.model

    def _public(self) -> dict[str, Any]:
        signals = [{"t": signal.t, "values": signal.values} for signal in self.witnesses]
        return super()._public() | {"witnesses": signals}

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each output."""
        import pandas as pd

        attained = dict(zip(("attained_low", "attained_high"), self.attained, strict=True))
        return pd.DataFrame(
            {"output": range(len(self.low)), "low": self.low, "high": self.high} | attained
        )

    def check(self) -> bool:
        """Verify the stored proofs again, with no search, optimiser or simulation."""
        try:
            found = _limits(self._plant, self.x0, self._proofs) if self.holds else None
        except (Obstacle, ValueError, IndexError):
            return False
        return found is not None and bool(
            ((self.low <= found.low) & (found.high <= self.high)).all()
        )

    def plot(self, ax: "Axes | None" = None, **options: Any) -> Any:
        """See `rt.plot.output_bounds`."""
        from ... import plot

        return plot.output_bounds(self, ax, **options)

    def __repr__(self) -> str:
        low, high = (brief(outwards(*end)) for end in ((self.low, -1), (self.high, 1)))
        proved = f"{low} to {high} (proof)" if self.holds else "none"
        return (
            f"Output bounds, for all time from x0 = {brief(self.x0)}\n"
            f"  proved    {proved}\n"
            f"  attained  {brief(self.attained[0])} to {brief(self.attained[1])} (.witnesses)\n"
            f"  {self.reason}"
        )


def _attempts(plant: Plant, x0: Floats, reached: Floats) -> dict[str, Callable[[], _Found]]:
    def narrow(first: Impulse | InvariantBox) -> _Found:
        known = None if plant.is_flow else first.proved(plant, x0)
        proof = _Narrowed(first, () if known is None else narrowing_slopes(plant, x0, known))
        return proof, proof.proved(plant, x0)

    attempts: dict[str, Callable[[], _Found]] = {
        "impulse responses": lambda: narrow(impulse_bounds(plant, x0, reached)),
    }
    if not plant.is_flow and plant.dim <= _FEW_STATES:
        attempts["an invariant polytope"] = partial(
            invariant_polytope, plant, x0, reached, _POLYTOPE_BUDGET
        )
    return attempts | {_LAST_RESORT: lambda: narrow(invariant_box(plant, reached))}


def output_bounds(
    model: Dynamical, u: Box | ArrayLike | None, x0: ArrayLike | None = None
) -> OutputBounds:
    """Prove limits on each output, without noise, for all time and any input signal in a box.

    Parameters
    ----------
    model : any model with a state
    u : Box
        The input may switch within it however fast. A vector is held, and None is no input.
    x0 : array_like, shape (n,), optional

    Notes
    -----
    Budgets count work, not seconds, and nothing is random, so the answer is repeatable.
    """
    require_dynamical(model)
    model._require_time_invariance("its output has no bounds for all time here")
    if not isinstance(u := checked_presence(model, u), Box | None):
        u = Box(*[as_vector(u, "u", model._inputs)] * 2)
    corners = np.empty((2, 0)) if u is None else box_corners(model, u)
    start = np.array(model.x0 if x0 is None else as_vector(x0, "x0", model.dim))
    plant, extremes = Plant(model, model._graph_input(corners)), search_extremes(model, u, start)

    limits, proofs, lines = Range.between(-np.inf, np.inf, model._outputs), {}, []
    reached = reached_states(plant, start, extremes.witnesses)
    for name, attempt in {} if reached is None else _attempts(plant, start, reached).items():
        enough = 2 * _NARROW if name == _LAST_RESORT else _NARROW
        if ((limits.high - limits.low) <= enough * (extremes.high - extremes.low)).all():
            break
        try:
            proof, own = attempt()
        except Obstacle as obstacle:
            lines.append(f"{name}: {obstacle.cause}")
        except np.linalg.LinAlgError:
            lines.append(f"{name}: its numbers are too badly scaled")
        else:
            found = own and plant.users_outputs(own)
            if found and ((found.low > limits.low) | (found.high < limits.high)).any():
                limits, proofs[name] = limits & found, proof
    holds = bool(np.isfinite([limits.low, limits.high]).all())
    reason = (
        f"By {' and '.join(proofs)}." if holds else "\n  ".join(["No method gave a proof.", *lines])
    )
    reason = (
        "A path that was tried runs away, or could not be followed." if reached is None else reason
    )
    # Another processor may round differently in `check`.
    room = 1e-9 * limits.size
    attained = extremes.low, extremes.high
    parts = attained, extremes.witnesses, reason, start, plant, list(proofs.values())
    return OutputBounds(holds, limits.low - room, limits.high + room, *parts)
