"""Prove a piecewise-quadratic Lyapunov function on boxes that cover the faces of a cube."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._algebras.balls import TINY, Ball, is_positive_definite, round_up
from ..._validation import Floats, Integers
from .drift import Envelope, Lyapunov
from .enclosure import program_of, sides_of, values_at
from .expansion import bounds
from .ridges import Ridges
from .skeleton import Skeleton

_CHUNK, _BATCH = 256, 2048
_NARROWEST = 2.0**-30
# A gate is split reluctantly, since a smaller box may decide it.
_GATE_WEIGHT = 0.5


class Covering(NamedTuple):
    """How a search ended. `floor` bounds V from below on the cube, and is None on failure."""

    floor: float | None
    boxes: int
    unsettled: Floats  # centres of the boxes that were left, those with the least margin first


class _Boxes(NamedTuple):
    centre: Floats
    half: Floats
    excess: Floats  # at the centre of the box that each was split from

    def take(self, index: Integers | slice) -> "_Boxes":
        return _Boxes(*(part[index] for part in self))


class _Claim(NamedTuple):
    skeleton: Skeleton
    V: Ridges
    basis: Floats
    rate: float
    influence: Floats | None  # only where the skeleton has a unit

    @property
    def any_sign(self) -> bool:
        return self.rate >= 1 or self.skeleton.has_unit

    def settle(self, boxes: _Boxes) -> tuple[float, _Boxes]:
        """A lower bound on V over the boxes where the claim holds, and the halves of the rest."""
        centre, half, _ = boxes
        enclosure = program_of(self.skeleton).enclose(self.basis, centre, half)
        found = bounds(self.V, enclosure.forms, self.rate, self.skeleton.noise_grows)
        positive = found.least_value > np.abs(found.value) / 4
        settled = (found.most_excess < 0) & (positive | self.any_sign)
        left, sides = enclosure.needed & ~settled, np.arange(half.shape[1])
        gains = found.effects * np.where(sides < self.skeleton.dim, 1, _GATE_WEIGHT)
        if self.influence is not None:
            # An input may move the results little, and yet blur every kink on the way.
            blurs = np.square(half) * self.influence
            shares = blurs / (blurs.sum(axis=1, keepdims=True) + TINY)
            gains += shares * (found.most_excess - found.excess)[:, None]
        shift = (half / 2 * (sides == np.where(half > 0, gains, -1).argmax(axis=1)[:, None]))[left]
        excess = np.where((found.value > 0) | self.any_sign, found.excess, np.inf)[left]
        centres = np.vstack([centre[left] - shift, centre[left] + shift])
        halves = _Boxes(centres, np.tile(half[left] - shift, (2, 1)), np.tile(excess, 2))
        return found.least_value[settled].min(initial=np.inf), halves

    def fails_at(self, points: Floats) -> bool:
        samples = values_at(self.skeleton, self.basis, points, widening=2)
        x = samples[:, -self.skeleton.dim :]
        is_positive = self.any_sign or (self.V.expected(x, 0 * x) > 0).all()
        return not (is_positive and (self.V.margins(samples, self.rate) > 0).all())


def _influence(skeleton: Skeleton, basis: Floats) -> Floats:
    """For each side, the sum of the squares of its slopes in the kinks' arguments."""
    centre = np.random.default_rng(0).uniform(-1, 1, (16, sides_of(skeleton)))
    forms = program_of(skeleton).before_kinks().enclose(basis, centre, 1e-3 + 0 * centre).forms
    return np.asarray(np.square(forms[..., 2:]).sum(axis=(0, 1)))


def _faces(skeleton: Skeleton) -> _Boxes:
    unit = np.eye(skeleton.dim, sides_of(skeleton))
    centre = np.vstack([unit, -unit[: len(unit) - skeleton.has_unit]])
    half = 1 - np.abs(centre)
    if skeleton.has_unit:
        half[:, len(unit) - 1] /= 2
        centre[:, len(unit) - 1] += half[:, len(unit) - 1]
    return _Boxes(centre, half, np.zeros(len(centre)))


def cover(skeleton: Skeleton, V: Ridges, basis: Floats, rate: float, most_boxes: int) -> Covering:
    """Show ``E V(x⁺) < rate V``, and also V > 0 if the rate is below 1 and there is no unit.

    The boxes with the least margin go first, so that a false claim fails early.
    """
    influence = _influence(skeleton, basis) if skeleton.has_unit else None
    claim = _Claim(skeleton, V, basis, rate, influence)
    waiting, floor, count = _faces(skeleton), np.inf, 0
    while size := min(len(waiting.centre), _BATCH):
        batch, count = waiting.take(slice(size)), count + size
        is_stuck = batch.half[batch.half > 0].min(initial=1) < _NARROWEST
        doubtful = batch.centre[~(batch.excess < 0)][:_CHUNK]
        if count > most_boxes or is_stuck or claim.fails_at(doubtful):
            return Covering(None, count, waiting.centre)
        least, halves = claim.settle(batch)
        floor = min(floor, least)
        waiting = _Boxes(
            *map(np.concatenate, zip(waiting.take(slice(size, None)), halves, strict=True))
        )
        waiting = waiting.take(np.argsort(-waiting.excess, kind="stable"))
    return Covering(floor, count, waiting.centre)


@dataclass(frozen=True, eq=False)
class Piecewise(Lyapunov):
    V: Ridges
    basis: Floats  # the cube is ``x = basis ξ`` with ``‖ξ‖∞ = 1``
    boxes: int
    lowest: Floats  # the sampled x with the least V

    def verify(self, skeleton: Skeleton) -> Envelope | None:
        # The room lets another machine's rounding finish too.
        found = cover(skeleton, self.V, self.basis, self.rate, 2 * self.boxes + _BATCH)
        return None if found.floor is None else self.envelope(found.floor)

    def envelope(self, floor: float) -> Envelope | None:
        """From a lower bound on V over the cube."""
        V, basis = self.V, Ball.of(self.basis)
        lengths = [
            round_up(np.hypot.reduce((Ball.of(a) @ basis).size, 1)) for _, a, _ in V.families
        ]
        # Where ‖ξ‖₂ = 1, each |a · x| is at most 1.1, and so each |ψ'| / 2 is too.
        if max(part.max(initial=0) for part in lengths) > 1.1 or not V.is_homogeneous:
            return None
        steepest = round_up((basis.T @ Ball.of(V.P) @ basis).size.sum() + 1.3 * V.total_weight)
        root = Ball.of(np.linalg.inv(self.basis) * np.sqrt(1.01 * steepest))
        metric = root.T @ root
        on_cube = basis.T @ metric @ basis
        is_steep_enough = is_positive_definite(on_cube - Ball.of(steepest * np.eye(len(V.P))))
        if not (is_steep_enough and np.array_equal(V.P, V.P.T)):
            return None
        return Envelope(metric, float(floor / round_up(on_cube.size.sum())), is_smooth=False)

    def is_negative_somewhere(self) -> bool:
        point = np.tile(self.lowest, 3)
        found = bounds(self.V, np.column_stack([0 * point, point])[None], 1)
        return bool(2 * found.value[0] < found.least_value[0])
