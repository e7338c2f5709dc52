"""What `reduce` returns."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..._models.base import Continuous, Discrete
from ..._results import Result, counted
from ..._validation import Floats
from ..verify import Verification

_MOST_LISTED = 12


@dataclass(frozen=True, repr=False)
class Removal(Result):
    """The `index` of a neuron, a cell or a state that went, the `kind` of cause, and a `reason`."""

    index: int
    kind: str
    reason: str

    def __repr__(self) -> str:
        return f"{self.index}: {self.reason}"


class Plan(Protocol):
    """An exact reduction, whose size is known before its model is built."""

    dim: int
    removed: tuple[Removal, ...]

    def build(self) -> tuple[Any, Floats]:
        """The smaller model, and the matrix from the larger one's state to its own."""


@dataclass(frozen=True, repr=False, eq=False)
class Reduction(Result):
    """A smaller model.

    Attributes
    ----------
    model
        It has `dim` states, where the original had `original_dim`, and keeps the units.
    state_map : ndarray, shape (dim, original_dim)
        On every path from the start, the new state is ``state_map @ x``; with `tol`, roughly.
    removed : tuple of Removal
        It lists no state that lives on within a combination of states.
    exact : bool
        True if the outputs are the same but for one rounding of each new weight.
    alphabet : ndarray or None
        The inputs for which that holds; None stands for all.
    error : float
        With `tol`, the RMS error of the outputs on held-out inputs, in the user's units. Else 0.
    verification : Verification or None
        An exact reduction against the original, under switching inputs.
    """

    model: Continuous | Discrete
    dim: int
    original_dim: int
    state_map: Floats
    removed: tuple[Removal, ...]
    exact: bool
    alphabet: Floats | None
    error: float
    verification: Verification | None
    seed: int

    def _public(self) -> dict[str, Any]:
        return super()._public() | {"model": repr(self.model)}

    def __repr__(self) -> str:
        lines = [f"Reduction: {self.original_dim:,} to {counted(self.dim, 'state')}"]
        if self.verification is None:
            lines.append(f"  approximate: RMS output error {self.error:.3g} on held-out inputs")
        else:
            scope = (
                "every input" if self.alphabet is None else counted(len(self.alphabet), "letter")
            )
            outcome = "agree within" if self.verification.ok else "FAILED to agree, by"
            lines.append(f"  exact for {scope}; paths {outcome} {self.verification.max_error:.2g}")
        if self.verification is None and not np.isin(self.state_map, (0, 1)).all():
            lines.append("  each state is a combination of the original's; see .state_map")
        if len(self.removed) > _MOST_LISTED:
            kinds = Counter(removal.kind for removal in self.removed)
            lines.append(f"  removed: {', '.join(f'{n:,} {kind}' for kind, n in kinds.items())}")
        else:
            lines += [f"  removed {removal!r}" for removal in self.removed]
        return "\n".join(lines)
