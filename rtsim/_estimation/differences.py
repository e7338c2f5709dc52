"""An ODE's path by the integrators of `simulate`, and its sensitivities by differences.

Explicit steps crawl through a stiff field or along a jump, and their derivatives miss when a jump
is crossed. These integrators have no such trouble, and few unknowns fit in a few tiles of members.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._errors import quietly
from .._models.by_member import by_member
from .._simulate.arguments import SwitchedInput
from .._simulate.gradients.recursion import Gradients
from .._simulate.integrate import Options, integrate
from .._validation import Floats
from .unknowns import Unknowns

# The differences are then good to about a millionth.
_RTOL, _NUDGE = 1e-10, 1e-4


class Differences:
    """Stands in for a `Recursion`. A row of w holds the inputs, any slopes, and its length."""

    def __init__(self, unknowns: Unknowns, state_size: float) -> None:
        self._unknowns, self._atol = unknowns, 1e-2 * _RTOL * state_size
        self.least_sizes = 1e-2 * np.where(unknowns.guess, np.abs(unknowns.guess), 1)

    def paths(self, thetas: Floats, starts: Floats, w: Floats, threads: int | None) -> Floats:
        """Of one record, for each row of `thetas` and `starts`."""
        unknowns, unit = self._unknowns, self._unknowns.model._units.time or 1
        if not (np.isfinite(thetas).all() and np.isfinite(starts).all()):
            return np.full((len(starts), len(w) + 1, starts.shape[1]), np.nan)
        rows = list(map(unknowns.by_name, thetas))
        values = {name: np.array([row[name] for row in rows]) for name in unknowns.arguments}
        model, constants = by_member(unknowns.model, values)
        t, channels = unit * np.append(0, np.cumsum(w[:, -1])), unknowns.equations.input.size
        slopes = w[None, :, channels:-1] / unit
        held = np.ascontiguousarray(w[None, :, :channels])
        drive = SwitchedInput(t[None, :-1], held, False, slopes if slopes.size else None)
        options = Options(_RTOL, self._atol, max_steps=10**5 + 300 * len(w), threads=threads)
        with quietly():
            return np.asarray(integrate(model, t, drive, starts, options, constants=constants).x)

    def run(
        self, theta: Floats, x0: Floats, w: Floats, *, threads: int | None, max_steps: int
    ) -> "DifferencedRun":
        return DifferencedRun(self, theta, x0, w, threads)


@dataclass(frozen=True, eq=False)
class DifferencedRun:
    _differences: Differences
    _theta: Floats
    _starts: Floats
    _w: Floats
    _threads: int | None

    @cached_property
    def x(self) -> Floats:
        paths, records = self._differences.paths, zip(self._starts, self._w, strict=True)
        return np.array([paths(self._theta[None], x0[None], w, 1)[0] for x0, w in records])

    @property
    def fault(self) -> str | None:
        if (is_finite := np.isfinite(self.x).all(axis=(0, 2))).all():
            return None
        return f"The path diverges in row {is_finite.argmin() - 1}, or leaves the field's domain."

    def _of_record(self, x: Floats, w: Floats) -> Floats:
        """Central differences, or one-sided ones at the edge of a domain."""
        count, reaches = len(self._theta), np.abs(x).max(axis=0)
        sizes = np.maximum(np.abs(self._theta), self._differences.least_sizes)
        of_start = np.where(reaches, np.maximum(np.abs(x[0]), 1e-2 * reaches), 1)
        nudges = _NUDGE * np.append(sizes, of_start)
        points = np.append(self._theta, x[0]) + np.vstack([np.diag(nudges), -np.diag(nudges)])
        paths = self._differences.paths(points[:, :count], points[:, count:], w, self._threads)
        is_whole = np.asarray(np.isfinite(paths).all(axis=(1, 2)))
        above, below = np.split(np.where(is_whole[:, None, None], paths, x), 2)
        widths = nudges * np.maximum(is_whole.reshape(2, -1).sum(axis=0), 1)
        return np.asarray(np.moveaxis(above - below, 0, -1) / widths)

    @cached_property
    def _sensitivities(self) -> Floats:
        return np.array(list(map(self._of_record, self.x, self._w)))

    def sensitivities(self) -> Floats:
        return self._sensitivities

    def pull_back(self, cotangent: Floats) -> Gradients:
        found, count = np.einsum("bkn,bknp->bp", cotangent, self._sensitivities), len(self._theta)
        return Gradients(found[:, :count].sum(axis=0), found[:, count:], None)
