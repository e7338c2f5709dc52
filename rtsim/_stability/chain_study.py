"""The study of a deep Markov model."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._errors import quietly, warn
from .._models.base import Discrete
from .._models.markov import DMM
from .._results import Estimate
from .._simulate.arguments import SteppedInput, random_start, stepped_input, steps_or_default
from .._simulate.ensemble import Ensemble
from .._simulate.sample import ensemble_from, require_size
from .._simulate.sampling_job import SamplingJob
from .._simulate.threads import progress_between, progress_to, thread_count
from .._validation import Floats, as_array, as_count, as_seed
from .certify import certify_within
from .conditions import conditions_within
from .equilibria import MOST_STATES, equilibria_under
from .estimates.far_growth import FarGrowth
from .estimates.inputs import Inputs
from .growth import growth_from_start, held_inputs, noise_floor
from .intervals import exactly, share
from .lyapunov import lyapunov_of_chain
from .proofs.boxed_model import BoxedModel
from .proofs.certificate import Certificate
from .proofs.far_field import FarField
from .proofs.skeleton import Obstacle
from .settling import Scope
from .study_result import LEVELS, Study, typical_radius
from .verdict import CLEAR_GROWTH, IF_UNSTABLE_FAR, judge

_RANGE_PATHS, _HELD_PATHS, _LEAST_HELD_STEPS = 256, 64, 500


def _output_range(job: SamplingJob, steps: int, paths: int = _RANGE_PATHS) -> Floats:
    model, members = job.model, max(len(job.start), len(job.drive.values))
    members = min(members, _RANGE_PATHS) if members > 1 else paths
    few = replace(job, start=job.start[:members])
    (low, high), _ = few.quantiles(steps, members, np.array([0.0, 1.0]))
    reached = np.array([np.fmin.reduce(low), np.fmax.reduce(high)])
    return model._units.users_output(reached[:, -model._outputs :])


def _held_output_range(job: SamplingJob, steps: int) -> Floats | None:
    if job.model._reads_time or len(drives := held_inputs(job.drive)) == 1:
        return None
    steps = max(steps, _LEAST_HELD_STEPS)
    low, high = np.stack(
        [_output_range(replace(job, drive=d), steps, _HELD_PATHS) for d in drives], 1
    )
    return np.array([np.fmin.reduce(low), np.fmax.reduce(high)])


def _has_heavy_tails(second: Estimate, fourth: Estimate, runs: Ensemble) -> bool:
    """Whether E‖x‖⁴ / (E‖x‖²)², the samples needed for one digit, outgrows the sample."""
    rate = fourth.low - 2 * second.high
    return bool(rate > CLEAR_GROWTH and rate * (len(runs.t) - 1) > np.log(runs.samples))


def _has_sublinear_noise(boxed: BoxedModel) -> bool:
    if np.isfinite(boxed.ranges[boxed.mean_and_scale[1]].size).all():
        return True
    try:
        return not boxed.derived(FarField).skeleton().noise_grows
    except Obstacle:
        return False


def _moments_from_start(
    job: SamplingJob, certificate: Certificate, runs: Ensemble, rng: np.random.Generator
) -> tuple[Estimate, bool]:
    """The growth of E‖x‖², and whether its tails are heavy. A proof may settle both."""
    if certificate._explodes:
        return exactly(np.inf), False
    is_level = certificate.holds and noise_floor(job) > 0
    second = exactly(0) if is_level else growth_from_start(job, rng)
    # Unless the noise grows in proportion to x, what bounds the second moment bounds all others.
    if is_level and _has_sublinear_noise(certificate._boxed):
        return second, False
    return second, _has_heavy_tails(second, growth_from_start(job, rng, power=2), runs)


def _paths_decay(job: SamplingJob, runs: Ensemble) -> bool:
    first, last = np.abs(runs.quantiles[:, [0, -1]]).max(axis=(0, 2))
    return bool(not noise_floor(job) and last <= 1e-3 * first)


def _inputs(model: Discrete, drive: SteppedInput) -> Inputs:
    if model._reads_time:
        return Inputs(drive.corners).over_long_times()
    if model._letters is None:
        return Inputs(drive.corners)
    letters = np.unique(drive.values)
    return Inputs(drive.corners, letters[:, None], model._letters[letters.astype(int)])


def study_chain(
    model: Discrete,
    u: Any,
    x0: Any,
    steps: int | None,
    samples: int,
    seed: int | None,
    threads: int | None,
    device: str,
) -> Study:
    steps = as_count(steps_or_default(steps, model, u), "steps", 0)
    require_size(model, steps, samples := as_count(samples, "samples", 1), 0, len(LEVELS))
    drive, start = stepped_input(model, u, steps, whole=True), random_start(model, x0)
    job = SamplingJob(model, drive, *start, as_seed(seed), "float64", thread_count(threads))
    with progress_between(0, 0.9):
        runs = ensemble_from(
            replace(job, device=device), steps, samples, as_array(LEVELS, "quantiles")
        )
    rng = np.random.default_rng(job.seed)
    with quietly(), progress_to(None), np.errstate(all="ignore"):
        certificate = certify_within(model, drive.corners)
        inputs = _inputs(model, drive)
        far = FarGrowth(
            model, inputs, certificate, typical_radius(runs), job.threads, rng
        ).finding()
        far_field = exactly(np.inf) if certificate._explodes else far.growth
        from_start, heavy = _moments_from_start(job, certificate, runs, rng)
        verdict = judge(certificate, far, from_start, runs.diverged)
        grows_here = runs.diverged or (runs._is_growing and from_start.low > CLEAR_GROWTH)
        is_remote = verdict.verdict == "unstable" and not grows_here
        beyond = far.onset(max(np.sqrt(runs.second_moment[-1]), 1e-9)) if is_remote else None
        found = Study(
            *(verdict._replace(advice=IF_UNSTABLE_FAR) if beyond else verdict),
            _proof=certificate,
            lyapunov=lyapunov_of_chain(job, rng),
            moment_lyapunov=from_start,
            far_field=far_field,
            _scope=Scope.of(model, u, inputs, start, job.threads),
            _sampled_range=_output_range(job, steps),
            held_output_range=_held_output_range(job, steps),
            equilibria=equilibria_under(model, inputs.middle, runs.quantiles[:, -1])
            if model.dim <= MOST_STATES and not model._reads_time
            else None,
            second_moment=runs._final_second_moment,
            diverged_share=share(runs.diverged, runs.samples),
            ensemble=runs,
            witness=far.lead.witness(model, inputs) if verdict.verdict == "unstable" else None,
            unstable_beyond=beyond,
            paths_decay=_paths_decay(job, runs),
            heavy_tails=heavy,
            conditions=conditions_within(model, drive.corners) if isinstance(model, DMM) else None,
        )
    if heavy:
        warn(
            "The paths have heavy tails: rare ones carry the moments, so the sample's variance "
            "means nothing. Use the quantiles and .moment_lyapunov."
        )
    return found
