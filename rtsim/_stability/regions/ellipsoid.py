"""An ellipsoid round an equilibrium, in which every step brings the state nearer to it.

Each nonlinearity's secants from the equilibrium lie in a sector, and the S-procedure shows that
``‖L e‖`` falls. The equilibrium is known only to lie in a small ball, so the secants start anywhere
in that. The model then contracts the ball into itself, which proves that it holds the equilibrium.
"""

from typing import NamedTuple

import numpy as np

from ..._algebras.balls import Ball, is_positive_definite, round_up, spectral_norm
from ..._algebras.interval import Range
from ..._algebras.zonotopes import boxes, hull
from ..._validation import Floats
from .system import Plant

# The small ball's radius, in the ellipsoid's norm.
BLUR = 2.0**-14
KNOTS = 512


def _lengths(sizes: Floats) -> Floats:
    return np.asarray(round_up(np.sqrt(np.square(sizes).sum(axis=-1)), sizes.shape[-1]))


def operands_near(plant: Plant, centre: Floats, half: Floats) -> Range:
    if not plant.lure.count:
        return Range(np.empty(0), np.empty(0))
    ends = np.nextafter([centre - half, centre + half], [[-np.inf], [np.inf]])
    return plant.lure.of_operands.over(Range(*ends))


def open_loop(plant: Plant) -> tuple[Ball, Ball]:
    """The changes of the operands and of the results, from those of x and of each ``s z``."""
    lure = plant.lure
    columns = np.r_[: lure.states, lure.first_w + lure.owner]
    return lure.operands[:, columns], lure.results[:, columns]


class Ellipsoid(NamedTuple):
    """The states with ``‖L (x - centre)‖ <= 1 - BLUR``. In it, operands move by at most `reach`."""

    centre: Floats
    L: Floats
    multipliers: Floats
    reach: Floats

    @np.errstate(all="ignore")
    def contains(self, x: Floats) -> np.ndarray:
        return self.encloses(boxes(Range(x, x)))

    @np.errstate(all="ignore")
    def encloses(self, forms: Floats) -> np.ndarray:
        offsets = Ball.of(forms[..., 1]) - Ball.of(self.centre)
        middle = Ball(offsets.mid, offsets.rad + forms[..., 0]) @ Ball.of(self.L.T)
        terms = np.abs(forms[..., 2:])
        rounding = round_up(2.0**-50 * len(self.L) * terms.sum(axis=2) @ np.abs(self.L.T))
        spread = round_up(np.abs(self.L @ forms[..., 2:]).sum(axis=2) + rounding, terms.shape[2])
        return np.asarray(round_up(_lengths(middle.size) + _lengths(spread)) <= 1 - BLUR)

    def _reach_of(self, rows: Ball) -> Floats:
        """A bound on each row's product with any e in the ellipsoid."""
        inverse = Ball.of(np.linalg.inv(self.L))
        defect = spectral_norm((Ball.of(self.L) @ inverse - Ball.of(np.eye(len(self.L)))).size)
        return _lengths((rows @ inverse).size) / max(1 - round_up(defect), 0)

    @np.errstate(all="ignore")
    def is_proved(self, plant: Plant) -> bool:
        n, L = plant.dim, Ball.of(self.L)
        if not all(np.isfinite(part).all() for part in self) or (self.multipliers < 0).any():
            return False
        half = round_up(BLUR * self._reach_of(Ball.of(np.eye(n))))
        base = operands_near(plant, self.centre, half)
        slopes, radii = plant.lure.secants(base, self.reach, KNOTS)
        if not np.isfinite([slopes, radii]).all():
            return False

        # Each row reads e, and each operand's departure p from the middle of its sector.
        operands, results = open_loop(plant)
        z = operands
        for _ in range(plant.lure.depth - 1):
            z = operands + (operands[:, n:] * Ball.of(slopes)) @ z
        following = L @ (results + (results[:, n:] * Ball.of(slopes)) @ z)
        moved = self._reach_of(z[:, :n]) + z[:, n:].size @ (radii * self.reach)
        if not (round_up(moved, len(radii)) <= self.reach).all():
            return False

        image = hull(plant.steps.images(boxes(Range(self.centre, self.centre))))[0]
        change = Ball.of(image.low) - Ball.of(self.centre * (not plant.is_flow))
        miss = _lengths(
            (L @ Ball(change.mid, round_up(change.rad + (image.high - image.low)))).size
        )
        both = np.eye(n + len(radii))
        now, p = L @ Ball.of(both[:n]), Ball.of(both[n:] * self.multipliers[:, None])
        sector = z * (Ball.of(radii[:, None]) * Ball.of(self.multipliers[:, None]))
        fall = p.T @ p - sector.T @ sector - Ball.of(round_up(2 * miss / BLUR)) * (now.T @ now)
        if plant.is_flow:
            return is_positive_definite(fall - now.T @ following - following.T @ now)
        return is_positive_definite(fall + now.T @ now - following.T @ following)
