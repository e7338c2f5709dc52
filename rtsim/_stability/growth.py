"""How fast the moments of ‖x‖ grow from the start."""

from dataclasses import replace
from itertools import islice, product

import numpy as np

from .._engine.tape import evaluate
from .._results import Estimate
from .._simulate.arguments import SteppedInput
from .._simulate.sampling_job import SamplingJob
from .cloning import BLOCK, Cloning, population
from .estimates.chain import Chain

_MOST_CORNERS = 8
_MARGIN_FROM_START = 0.02
_SMALLEST_RADIUS, _LARGEST_RADIUS = 1e-9, 1e50


def held_inputs(drive: SteppedInput) -> list[SteppedInput]:
    """Inputs that stay at a corner of the drive's box: the lowest, the highest, and a few more."""
    low, high = drive.corners
    choices = [np.unique(pair) for pair in zip(low, high, strict=True)]
    corners = np.unique([low, high, *islice(product(*choices), _MOST_CORNERS - 1)], axis=0)
    return [replace(drive, values=corner[None, None], width=None) for corner in corners]


def noise_floor(job: SamplingJob) -> float:
    """E‖x‖² one step from the origin, or about that; zero if a path that gets there stays."""
    moments, origin = Chain.of(job.model, 1).transition, np.zeros((1, job.model.dim))
    found = np.vstack(
        [evaluate(moments, origin, held.values[0]) for held in held_inputs(job.drive)]
    )
    mean, std = np.hsplit(found, 2)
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
