"""Branch and bound on the model itself, for a bound on E‖x‖² that is near the truth.

It finds a piecewise-quadratic W of (x, 1), with ``E W(x⁺) <= rate W(x)`` and
``W >= weight (‖x‖² - bound)``. So lim sup E W is at most 0, and lim sup E‖x‖² at most the bound.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from ..._algebras.balls import round_up
from ..._graph.graph import Graph
from ..._validation import Floats
from .boxed_model import BoxedModel
from .cover import Piecewise, cover
from .enclosure import program_of, sides_of
from .fit import Fit
from .homogeneous import homogeneous
from .profiles import Profile
from .ridges import Ridges
from .sampling import Critic, Sampling
from .skeleton import Obstacle, Skeleton

# The cube's half width, as multiples of the size that paths reach. A wide one needs fewer boxes.
_WIDTHS = (5, 25, 250)
# The boxes allowed, for each that the far field needed and in all.
_BOXES_PER_FAR_BOX, _MOST_BOXES = 100, 150_000
_PATHS, _STEPS = 32, 200
_ROUNDS, _OFFSET_RIDGES = 5, 8
_SAMPLES, _ROOM, _FLOOR_TRIALS = 2000, 1.1, 4
# By the count of states: a W that bends more, beside its margin, would need too many boxes.
_MOST_CURVATURE = {1: 1e5, 2: 1e4, 3: 1e3, 4: 300, 5: 100, 6: 100}


def _is_above(W: Ridges, basis: Floats, weight: float, depth: float, skeleton: Skeleton) -> bool:
    """Whether ``W(x, t) > weight ‖x‖² - depth t²``: the difference falls in a step to zero."""
    P = W.P.copy()
    shifted = np.diag(P) + np.r_[np.full(len(P) - 1, -weight), depth]
    np.fill_diagonal(P, np.nextafter(shifted, -np.inf))
    state = skeleton.graph.state
    to_zero = replace(skeleton, graph=Graph([state], mean=state.like(0), std=state.like(0)))
    return cover(to_zero, replace(W, P=P), basis, 1, _MOST_BOXES // 4).floor is not None


@dataclass(frozen=True, eq=False)
class Sublevel:
    rate: float
    W: Ridges
    basis: Floats  # of (x, t), and it leaves t alone
    boxes: int
    weight: float
    depth: float

    @property
    def bound(self) -> float:
        return float(round_up(self.depth / self.weight))

    def moment_bound(self, boxed: BoxedModel) -> float:
        skeleton, W, basis = homogeneous(boxed), self.W, self.basis
        holds = (
            0 <= self.rate < 1
            and self.weight > 0
            and np.array_equal(W.P, W.P.T)
            and all(family.profile == Profile.RECTIFIED for family in W.families)
            # A triangle with no zero on its diagonal is invertible, so the cube meets every ray.
            and np.array_equal(basis, np.triu(basis))
            and np.diag(basis).all()
            and basis[-1, -1] == 1
            and _is_above(W, basis, self.weight, self.depth, skeleton)
            # The room lets another machine's rounding finish too.
            and cover(skeleton, W, basis, self.rate, 2 * self.boxes + 2048).floor is not None
        )
        return self.bound if holds else np.inf


def _reached(skeleton: Skeleton) -> float:
    """Roughly, the largest root mean square of x with the free values held at their ends."""
    rng, n = np.random.default_rng(0), skeleton.dim
    points, squares = np.sign(rng.standard_normal((_PATHS, sides_of(skeleton)))), np.zeros(_PATHS)
    points[:, : n - 1], points[:, n - 1] = 0, 1
    for _ in range(_STEPS):
        f, s, _ = np.hsplit(program_of(skeleton).enclose(np.eye(n), points, None).centre, 3)
        points[:, :n] = f + s * rng.standard_normal(s.shape)
        squares += np.square(points[:, : n - 1]).sum(axis=1)
    return float(np.sqrt(squares.max() / _STEPS))


def _decreasing(
    sampling: Sampling, fit: Fit, rate: float, budget: int
) -> tuple[Ridges | None, int]:
    """A W that is proved to decrease, if one is found; and the boxes used."""
    critic, used = Critic(sampling, fit), 0
    for _ in range(_ROUNDS):
        W, least = fit.solve(), fit.margins.min()
        if not W.total_weight < least * _MOST_CURVATURE[len(W.P) - 1]:
            break
        if critic.finds_fault(W, least):
            continue
        found = cover(sampling.skeleton, W, sampling.basis, rate, budget - used)
        used += found.boxes
        if found.floor is not None:
            return W, used
        if used >= budget:
            break
        critic.learn_from(found.unsettled)
    return None, used


def _floor(sampling: Sampling, W: Ridges) -> tuple[float, float]:
    """The weight and the depth with the least ratio on samples, with room for the proof."""
    points = sampling.draw(_SAMPLES)[:, : sampling.n]
    points[:, -1] = np.abs(points[:, -1]) * np.geomspace(1e-3, 30, _SAMPLES)
    points = points @ sampling.basis.T
    points /= points[:, -1:]
    values, squares = W.expected(points, 0 * points), np.square(points[:, :-1]).sum(axis=1)
    weights = np.geomspace(1e-4, 1, 80) * (values / squares).max()
    depths = (weights[:, None] * squares - values).max(axis=1)
    best = np.argmin(depths / weights)
    weight, depth = weights[best] / _ROOM, depths[best] * _ROOM
    for _ in range(_FLOOR_TRIALS):
        if depth > 0 and _is_above(W, sampling.basis, weight, depth, sampling.skeleton):
            return float(weight), float(depth)
        weight, depth = weight / 1.5, depth * 1.5
    raise Obstacle


def sublevel_bound(boxed: BoxedModel, far: Piecewise, to_beat: float) -> Sublevel:
    """From the far field's function come the basis, most of the ridges and the rate."""
    budget, n = _BOXES_PER_FAR_BOX * far.boxes, boxed.dim
    if budget > 2 * _MOST_BOXES:
        raise Obstacle
    skeleton, budget = homogeneous(boxed), min(max(budget, _MOST_BOXES // 10), _MOST_BOXES)
    # The far field's proof gave away seven eighths of its margin.
    rate, reached = max(1 - 5 * (1 - far.rate), 0.5), _reached(skeleton)
    for width in reached * np.array(_WIDTHS):
        if not (0 < 20 * width**2 < to_beat and budget > 0):
            break
        basis = scipy.linalg.block_diag(width / np.linalg.norm(far.basis, 2) * far.basis, [1.0])
        sampling = Sampling(skeleton, basis, rate)
        ridges = np.pad(far.V.families[0].ridges, ((0, 0), (0, 1))) @ basis
        ridges = np.vstack([ridges, sampling.rng.standard_normal((_OFFSET_RIDGES * n, n + 1))])
        W, used = _decreasing(sampling, sampling.fit_with(ridges), rate, budget)
        if W is not None:
            return Sublevel(rate, W, basis, used, *_floor(sampling, W))
        budget -= used
    raise Obstacle
