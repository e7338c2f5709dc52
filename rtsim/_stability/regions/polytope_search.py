"""Grow a hull until sampled images lie a margin inside it, and then try to prove it."""

import numpy as np
import scipy

from ..._algebras.interval import Range
from ..._engine.tape import evaluate
from ..._validation import Floats, Integers
from ..proofs.skeleton import Obstacle
from .frames import Frame
from .polytope import Polytope
from .system import Plant

_FIRST_MARGIN, _LEAST_MARGIN = 0.03, 0.0005
_MOST_FACETS, _FARTHEST, _MOST_ROUNDS, _CALM_ROUNDS = 3000, 6, 1500, 4
# A gain in width, in tolerances, below which a smaller margin is not tried.
_WORTHWHILE = 15
# Roughly in nanoseconds.
_PIECE, _PAIR, _FACET = 3000, 0.4, 8000


def _hull(points: Floats) -> tuple[Floats, Integers, Floats, Floats]:
    """The vertices, the facets, their unit normals and their distances from zero."""
    if points.shape[1] == 1:
        ends = np.array([[points.min()], [points.max()]])
        return ends, np.array([[0], [1]]), np.array([[-1.0], [1.0]]), ends[:, 0] * [-1, 1]
    found = scipy.spatial.ConvexHull(points, qhull_options="QJ")
    used, facets = np.unique(found.simplices, return_inverse=True)
    return (
        points[used],
        facets.reshape(found.simplices.shape),
        found.equations[:, :-1],
        -found.equations[:, -1],
    )


class _Growth:
    def __init__(self, plant: Plant, x0: Floats, reached: Floats, budget: float) -> None:
        self.plant, self.x0, self.left, self.rng = plant, x0, budget, np.random.default_rng(0)
        self.frame = Frame.round(reached)
        self.reached = self.frame.of(reached).mid
        lure, n = plant.lure, plant.dim
        # Lengths count as the first nonlinearities see them.
        seen = np.vstack([lure.operands.mid, 0.05 * lure.results.mid])[:, : lure.first_w - 1]
        of_states = np.linalg.qr(seen[:, :n] @ np.linalg.inv(self.frame.M)).R.T
        self.metric = scipy.linalg.block_diag(
            of_states, np.diag(np.linalg.norm(seen[:, n:], axis=0))
        )

    def _inputs(self, count: int) -> Floats:
        shares = np.clip(self.rng.uniform(-2, 3, (count, self.plant.corners.shape[1])), 0, 1)
        return np.asarray(self.plant.corners[0] + shares * np.ptp(self.plant.corners, axis=0))

    def _images(self, points: Floats, u: Floats) -> Floats:
        return (self.plant.at(self.frame.states(points), u) - self.frame.centre) @ self.frame.M.T

    def _pushed(self, points: Floats, normals: Floats, offsets: Floats, margin: float) -> Floats:
        """For each facet that any point comes too near, the nearest one moved outwards."""
        self.left -= _PAIR * len(points) * len(normals)
        planes, facets, heights = np.c_[normals, -offsets].T.astype(np.float32), [], []
        for part in np.array_split(
            np.c_[points, np.ones(len(points))].astype(np.float32), 1 + len(points) // 256
        ):
            facets.append((above := part @ planes).argmax(axis=1))
            heights.append(above[np.arange(len(part)), facets[-1]])
        nearest, height = np.concatenate(facets), np.concatenate(heights)
        order = np.argsort(-height)[: np.count_nonzero(height > -0.4 * margin)]
        chosen = order[np.sort(np.unique(nearest[order], return_index=True)[1])]
        moved, kept = points[chosen] + margin * normals[nearest[chosen]], np.ones(len(chosen), bool)
        # Of those that lie close together, the farthest out may cover the others.
        for first, second in sorted(scipy.spatial.KDTree(moved).query_pairs(2 * margin**0.5)):
            kept[second] &= not kept[first]
        return np.asarray(moved[kept])

    def grown(self, margin: float, points: Floats) -> tuple[Floats, Integers, Floats, Floats]:
        calm = 0
        for _ in range(_MOST_ROUNDS):
            hull = vertices, facets, normals, offsets = _hull(points)
            self.left -= _FACET * len(facets)
            if (
                len(facets) > _MOST_FACETS
                or not np.abs(vertices).max() < _FARTHEST
                or self.left < 0
            ):
                break
            weights = self.rng.dirichlet(np.full(facets.shape[1], 0.4), len(facets))
            between = np.einsum("fk,fkn->fn", weights, vertices[facets])
            between[::4] *= self.rng.uniform(0.3, 1, (len(between[::4]), 1))
            tried = np.vstack([*[vertices] * 4, between])
            u = self._inputs(len(tried))
            if not np.isfinite(images := self._images(tried, u)).all():
                break
            images = np.vstack([images, self.reached[:1]])
            moved = self._pushed(images, normals, offsets, margin)
            if (calm := 0 if len(moved) else calm + 1) == _CALM_ROUNDS:
                return hull
            points = np.vstack([vertices, moved])
        raise Obstacle("no polytope round its paths closed within the budget")

    def proved(self, margin: float, tolerance: Floats) -> tuple[Polytope, Range]:
        n = self.plant.dim
        directions = self.rng.standard_normal((8 * 2**n, n))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        points = self.reached[(self.reached @ directions.T).argmax(axis=0)] + margin * directions
        while True:
            vertices, facets, normals, offsets = self.grown(margin, points)
            cost = _PIECE * n + 8 * _PAIR * len(facets) + len(self.plant.steps.program.sources)
            parts = (
                vertices * (1 + 1e-6),
                facets,
                normals / offsets[:, None],
                self.metric,
                tolerance,
            )
            found = Polytope(self.frame, *parts, int(self.left / cost))
            outputs, outside, pieces = found.verified(self.plant, self.x0)
            self.left -= cost * pieces
            if outputs is not None:
                return found, outputs
            if not len(outside):
                raise Obstacle("its polytope needs more simplices than the budget allows")
            points = np.vstack([vertices, self._pushed(outside, normals, offsets, margin)])


@np.errstate(all="ignore")
def invariant_polytope(
    plant: Plant, x0: Floats, reached: Floats, budget: float
) -> tuple[Polytope, Range]:
    """With its outputs' range. The margin is halved while the `budget`, in about ns, lasts."""
    growth, best, margin = _Growth(plant, x0, reached, budget), None, _FIRST_MARGIN
    y = evaluate(plant.readout, reached, growth._inputs(len(reached)))
    tolerance, narrowest = 0.002 * np.ptp(y, axis=0) + 1e-6 * np.abs(y).max() + 1e-100, np.inf
    while margin >= _LEAST_MARGIN:
        before = growth.left
        try:
            found, outputs = growth.proved(margin, tolerance)
        except (Obstacle, scipy.spatial.QhullError) as error:
            if best is None and (growth.left < budget / 2 or margin < _FIRST_MARGIN / 6):
                raise Obstacle(getattr(error, "cause", "its hull is degenerate")) from None
            if best is not None:
                break
        else:
            width = ((outputs.high - outputs.low) / tolerance).max()
            gain, best, narrowest = (
                narrowest - width,
                (found, outputs) if width < narrowest else best,
                min(width, narrowest),
            )
            if gain < _WORTHWHILE or growth.left < 2.5 * (before - growth.left):
                break
        margin /= 2
    if best is None:
        raise Obstacle("no polytope round its paths closed within the budget")
    return best
