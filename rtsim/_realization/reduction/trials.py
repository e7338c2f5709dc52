"""Judge smaller equations by the original's outputs on the same records."""

import numpy as np

from ..._validation import Floats
from .equations import Equations
from .paths import Effort, outputs_of, states_of
from .records import Records

# Every judged input stays this far within the tolerance, so that others like it stay within it.
MARGIN = 0.8
# The response to the same noise may be off by this share of its size, where that is above `tol`.
_NOISE_SHARE = 1 / 3
# From runs without noise, with it and with its negative: the first, and the even and odd parts.
_PARTS = np.array([[1, 0, 0], [0, 0.5, 0.5], [0, 0.5, -0.5]])


def rms(values: Floats, axis: int | tuple[int, ...] | None = None) -> Floats:
    """Infinite where a value is missing."""
    found = np.sqrt(np.mean(values**2, axis=axis))
    return np.where(np.isnan(found), np.inf, found)


class Trial:
    """`tol` has an entry for each output, in the model's own units.

    With noise, the even part of a gap bounds the error of the mean, and the odd part that of the
    spread.
    """

    def __init__(
        self,
        original: Equations,
        records: Records,
        tol: Floats,
        effort: Effort,
        rng: np.random.Generator,
    ) -> None:
        if deviates := original.noise.size:
            records = records.with_opposite_noise(deviates, rng)
        self.records, self._effort = records, effort
        self._mixing = _PARTS if deviates else np.eye(1)
        self.y = self.outputs(original)
        self._allowed = np.tile(tol, (len(self._mixing), 1, 1, 1))
        if deviates:
            self._allowed[2] = np.maximum(tol, _NOISE_SHARE * self.spread(self.y))

    def outputs(self, equations: Equations) -> Floats:
        records = self.records
        return outputs_of(equations, records, states_of(equations, records, self._effort))

    def _parts(self, y: Floats) -> Floats:
        runs = y.reshape(len(self._mixing), -1, *y.shape[1:])
        return np.tensordot(self._mixing, runs, 1) if len(runs) > 1 else runs

    def spread(self, y: Floats) -> Floats:
        """Of each output, by the noise alone."""
        return rms(self._parts(y)[2], (0, 1))

    def gaps(self, y: Floats) -> Floats:
        """``(parts, inputs, rows, outputs)``, as shares of what is allowed."""
        return self._parts(y - self.y) / self._allowed

    def pulled_back(self, by_gaps: Floats) -> Floats:
        """From a gradient by the gaps to one by the outputs."""
        scaled = by_gaps / self._allowed
        runs = np.tensordot(self._mixing.T, scaled, 1) if len(scaled) > 1 else scaled
        return runs.reshape(self.y.shape)

    def loss(self, equations: Equations) -> float:
        return float(rms(self.gaps(self.outputs(equations))))

    def excess(self, equations: Equations) -> float:
        """At most 1 if they pass: on each input, on all from the start, and with noise."""
        gaps = self.gaps(self.outputs(equations))
        early = gaps[0, :, : max(self.records.steps // 4, 1)]
        pooled = [rms(part, (0, 1)).max() for part in (early, *gaps[1:])]
        return float(max(rms(gaps[0], 1).max() / MARGIN, *pooled))
