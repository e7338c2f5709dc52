"""How fast E‖x‖² grows: from the start, and from very far out."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice, product

import numpy as np

from .._engine.tape import evaluate
from .._graph import nodes
from .._graph.graph import Graph
from .._models.derived import DerivedDMM
from .._results import Estimate
from .._simulate.arguments import SteppedInput
from .._simulate.sampling_job import SamplingJob
from .._validation import Floats
from .cloning import BLOCK, Cloning, population
from .intervals import exactly
from .proofs.certificate import Certificate
from .proofs.far_field import FarField
from .proofs.fit import unit_rows
from .proofs.skeleton import Obstacle

_MOST_CORNERS = 8
_MARGIN_FROM_START, _MARGIN_FAR = 0.02, 0.006
# Far enough that biases vanish, near enough that differences of large values keep some digits.
_FAR = 1e8
_SUPERLINEAR_GROWTH = 10
_SMALLEST_RADIUS, _LARGEST_RADIUS = 1e-9, 1e50
_FREE_STEPS, _SCOUT_STEPS, _SCOUT_WORK = 32, 48, 5e8


def held_inputs(drive: SteppedInput) -> list[SteppedInput]:
    """Inputs that stay at a corner of the drive's box: the lowest, the highest, and a few more."""
    low, high = drive.corners
    choices = [np.unique(pair) for pair in zip(low, high, strict=True)]
    corners = np.unique([low, high, *islice(product(*choices), _MOST_CORNERS - 1)], axis=0)
    return [replace(drive, values=corner[None, None], width=None) for corner in corners]


def _next_moments(job: SamplingJob, x: Floats) -> list[Floats]:
    """``concat(mean, std)`` under each held input."""
    return [evaluate(job.model._transition, x, held.values[0]) for held in held_inputs(job.drive)]


def noise_floor(job: SamplingJob) -> float:
    """E‖x‖² one step from the origin; zero if a path that gets there stays."""
    mean, std = np.hsplit(np.vstack(_next_moments(job, np.zeros((1, job.model.dim)))), 2)
    return float(np.nan_to_num((mean**2 + std**2).sum(axis=1).max(), nan=1, posinf=1))


def growth_from_start(job: SamplingJob, rng: np.random.Generator, power: int = 1) -> Estimate:
    """The log growth per step of ``E ‖x‖^(2 power)``."""
    starts = job.start
    if job.start_std is not None:
        starts = starts + job.start_std * rng.standard_normal((16 * BLOCK, starts.shape[1]))
    floor = noise_floor(job)
    radii = (0 if floor else _SMALLEST_RADIUS, _LARGEST_RADIUS * max(1, floor) ** 0.5)
    return Cloning(job, radii, floor, power).growth(
        population(starts), rng, _MARGIN_FROM_START if power == 1 else np.inf
    )


def _far_radius(graph: Graph, inputs: Floats) -> float:
    biases = [node.bias for node in graph.nodes if isinstance(node, nodes.Affine)]
    constants = [node.values for node in graph.nodes if isinstance(node, nodes.Constant)]
    sizes = np.abs(np.hstack([1, inputs.ravel(), *biases, *constants]))
    return _FAR * min(sizes[sizes < np.inf].max(), 1e100)


class FarGrowth:
    """The growth from the worst distant start, and whatever limits what that shows."""

    def __init__(
        self, job: SamplingJob, certificate: Certificate, rng: np.random.Generator
    ) -> None:
        self._job, self._rng = job, rng
        self._radius = _far_radius(job.model._transition, job.drive.corners)
        # Why the growth would not show boundedness, were it negative.
        self.doubt: str | None = None
        self._is_superlinear = False
        n = job.model.dim
        count = BLOCK * int(np.clip(_SCOUT_WORK / (BLOCK * _SCOUT_STEPS * job.cost), 4, 128))
        suspects = np.vstack([np.empty((0, n)), *certificate._suspects])
        known = np.vstack([suspects, np.eye(n), -np.eye(n)])[: count // 2]
        directions = unit_rows(np.vstack([known, rng.standard_normal((count - len(known), n))]))
        found = [self._scouted(c, directions) for c in self._clonings(certificate, directions)]
        self.estimate, self._leaders = max(found, key=lambda pair: pair[0].value)

    @property
    def may_be_artefact(self) -> bool:
        """Scaling states back to one radius can itself feed a term that is not linear."""
        return self._is_superlinear and self.estimate.value < _SUPERLINEAR_GROWTH

    def _clonings(self, certificate: Certificate, directions: Floats) -> list[Cloning]:
        """The skeleton if that is exact, and otherwise the model itself at a huge radius."""
        boxed, job = certificate._boxed, self._job
        far = FarField(boxed)
        try:
            for node in boxed.mean_and_scale:
                far.of(node)
        except Obstacle as obstacle:
            self.doubt, self._is_superlinear = obstacle.cause, True
        with suppress(Obstacle):
            if not (skeleton := far.skeleton()).blends:
                still = replace(job.drive, values=np.empty((1, 1, 0)), width=None)
                exact = replace(job, model=DerivedDMM(skeleton.graph), drive=still)
                return [Cloning(exact, (1, 1))]
        drives = [job.drive]
        steps = _next_moments(job, self._radius * directions[-4 * BLOCK :])
        if not self.doubt and np.ptp(steps, axis=0).max() > 1e-5 * self._radius:
            self.doubt = "the rate depends on the input, and some switching may make it grow"
            drives += held_inputs(job.drive)
        return [Cloning(replace(job, drive=drive), (self._radius,) * 2) for drive in drives]

    def _scouted(self, cloning: Cloning, directions: Floats) -> tuple[Estimate, Floats]:
        """Two large populations first find the directions that grow most.

        One is not selected at first, which would lose a narrow cone that grows only later. The
        other is, or it would leak out of a region that grows.
        """
        pair, alive = [population(cloning.radii[1] * directions) for _ in range(2)], []
        for scouts, free_steps in zip(pair, (_FREE_STEPS, 0), strict=True):
            factors = cloning.advance([scouts], 0, _SCOUT_STEPS, free_steps)
            alive += [scouts] * bool(factors[0, -1] and scouts[:, -1].any())
            if np.isnan(factors).any():
                self.doubt = self.doubt or "the model gives NaN there, as a negative variance does"
        if not alive:
            return exactly(np.nan if self.doubt else -np.inf), directions
        scouts = np.vstack(alive)
        cloning.advance([scouts], _SCOUT_STEPS, _FREE_STEPS)
        scouts = scouts if scouts[:, -1].any() else np.vstack(alive)
        return cloning.growth(scouts, self._rng, _MARGIN_FAR), unit_rows(scouts[:, :-1])

    def _grows_at(self, radius: float) -> bool:
        members = radius * self._leaders[self._rng.integers(len(self._leaders), size=4 * BLOCK)]
        factors = Cloning(self._job, (radius, radius)).advance([population(members)], 0, 32)
        return bool(np.log(factors[:, 8:]).mean() > 0)

    def onset(self, nearest: float) -> float | None:
        """The ‖x‖ beyond which E‖x‖² grows, if that is beyond `nearest`."""
        radius = self._radius
        while radius > nearest and self._grows_at(radius):
            radius /= 2
        if radius == self._radius or radius <= nearest:
            return None
        for ratio in 2 ** (0.5 ** np.arange(1, 8)):
            radius *= 1 if self._grows_at(radius * ratio) else ratio
        return float(radius)
