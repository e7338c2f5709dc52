"""Monte Carlo statistics of a deep Markov model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._errors import InputError, warn
from .._models.base import Discrete
from .._models.by_member import by_member
from .._models.distributions import Box, Gaussian
from .._models.signal import Signal
from .._results import brief, counted
from .._validation import ArrayLike, Floats, as_array, as_count, as_seed, describe, require_memory
from .arguments import random_start, require_discrete, stepped_input
from .devices import as_device
from .ensemble import Ensemble
from .moment_interval import moment_interval, with_tails_of_states
from .sampling_job import SamplingJob
from .threads import progress_between, thread_count

QUANTILE_MEMBERS = 20_000
MAX_MEMBER_STEPS = 10**14


def _as_dtype(value: Any) -> str:
    for name, kind in (("float64", np.float64), ("float32", np.float32)):
        if value is kind or str(value).removeprefix("torch.") == name:
            return name
    raise InputError(f"dtype must be 'float64' or 'float32', got {describe(value)}.")


def _as_levels(value: ArrayLike) -> Floats:
    levels = np.atleast_1d(as_array(value, "quantiles"))
    if levels.ndim > 1 or ((levels < 0) | (levels > 1)).any():
        raise InputError(f"quantiles must list probabilities from 0 to 1, got {brief(levels)}.")
    return levels


def _report_gaps(count: Floats, samples: int, undefined: int) -> None:
    """One warning for all that makes statistics partial or missing."""
    causes = []
    if count[-1] < samples:
        first = int(np.argmax(count < samples))
        causes.append(
            f"{samples - int(count[-1]):,} of {counted(samples, 'member')} diverged, the first at "
            f"step {first}; statistics cover only the members alive (see .count)"
        )
    if undefined:
        causes.append(
            f"{counted(undefined, 'member')} met a negative variance or another undefined scale, "
            "so end the scale network in softplus or exp, or check its `noise`"
        )
    if not count[-1]:
        causes.append(f"from step {int(count.argmin())} none is left, and statistics are NaN")
    elif count[-1] == 1:
        alone = "samples=1" if samples == 1 else "only one is left"
        causes.append(f"{alone}, and the variance of one sample is NaN")
    if causes:
        warn("; ".join(causes) + ".")


def _statistics(records: Floats) -> tuple[Floats, Floats, Floats]:
    """The means, variances and greatest sizes of (x, y, ‖x‖²), in the records' own memory."""
    count, (means, spreads, greatest) = records[:, :1], np.split(records[:, 1:], 3, axis=1)
    # Every member counted is finite, so NaN can only come from an overflow.
    spreads[np.isnan(spreads)] = np.inf
    means[np.isnan(means[:, -1]), -1] = np.inf
    means[count[:, 0] < 1] = np.nan
    spreads /= np.where(count > 1, count - 1, np.nan)
    return means, spreads, greatest


def _noise_reads_state(dmm: Discrete) -> bool:
    step = dmm._transition
    return bool(dmm._noises) or step.results["std"] in step.depending_on(step.state)


def require_size(dmm: Discrete, steps: int, samples: int, kept_bytes: int, levels: int) -> None:
    n, job = dmm.dim, f"{counted(samples, 'sample')} over {counted(steps, 'step')}"
    per_step = (n + dmm._outputs + 4) * (10 + levels) * 8 + kept_bytes * n
    require_memory((steps + 1) * per_step, f"The results of {job}", "lower keep or steps")
    if samples * (steps + 1) > MAX_MEMBER_STEPS:
        raise InputError(
            f"{job} is a size of {samples * steps:.1e} sample-steps, and the limit is "
            f"{MAX_MEMBER_STEPS:.0e}; lower samples or steps."
        )


def ensemble_from(
    job: SamplingJob, steps: int, samples: int, levels: Floats, keep: int = 0, client: Any = None
) -> Ensemble:
    for name, rows in (("x0", job.start), ("u", job.drive.values), ("parameters", job.constants)):
        if rows is not None and len(rows) not in (1, samples):
            raise InputError(f"{name} has a batch of {len(rows)}, but samples is {samples}.")
    dmm, drive, n = job.model, job.drive, job.model.dim
    paths = np.empty((keep, steps + 1, n), job.dtype)
    ranked = min(samples, QUANTILE_MEMBERS) if len(levels) else 0
    if ranked == samples and client is None:
        records, undefined, bands = job.moments_and_quantiles(steps, samples, levels, paths)
    else:
        split = samples / (samples + ranked)
        with progress_between(0, split):
            records, undefined = job.moments(steps, samples, paths, client)
        with progress_between(split, 1):
            empty = np.empty((0, steps + 1, job.columns))
            bands = job.quantiles(steps, ranked, levels)[0] if ranked else empty

    count, units = records[:, 0], dmm._units
    _report_gaps(count, samples, undefined)
    y = slice(job.columns - dmm._outputs, job.columns)
    with np.errstate(over="ignore", invalid="ignore"):
        means, variances, greatest = _statistics(records)
        low, high = moment_interval(means[:, -1], variances[:, -1], greatest[:, -1], count, samples)
        if n > 1 and _noise_reads_state(dmm):
            high = with_tails_of_states(
                high, means[:, :n], variances[:, :n], greatest[:, :n], count
            )
        return Ensemble(
            t=drive.start_time + drive.step_length * np.arange(steps + 1),
            mean=means[:, :n],
            var=variances[:, :n],
            y_mean=units.users_output(means[:, y]),
            y_var=units.users_output_variance(variances[:, y]),
            second_moment=means[:, -1],
            second_moment_low=low,
            second_moment_high=high,
            levels=levels,
            quantiles=bands[..., :n],
            y_quantiles=units.users_output(bands[..., y]),
            quantile_members=ranked,
            paths=paths,
            count=count.astype(np.int64),
            samples=samples,
            diverged=samples - int(count[-1]),
            seed=job.seed,
        )


def sample(
    dmm: Discrete,
    steps: int,
    samples: int,
    u: ArrayLike | Signal | Box | None = None,
    x0: ArrayLike | Gaussian | None = None,
    *,
    seed: int | None = None,
    dtype: str = "float64",
    keep: int = 0,
    quantiles: ArrayLike = (),
    threads: int | None = None,
    client: Any = None,
    parameters: Mapping[str, ArrayLike] | None = None,
    device: str = "cpu",
) -> Ensemble:
    """Sample a DMM's paths, and gather their statistics at every step.

    Parameters
    ----------
    dmm : DMM or GatedDMM
    steps, samples : int
    u : array_like of shape (m,) or (steps, m), Signal, Uniform or Box, optional
        Step k reads row k, and a signal's last row holds. From a `Uniform` or a `Box`, every
        member draws afresh at every step.
    x0 : array_like of shape (n,) or (samples, n), or Gaussian, optional
        The model's own by default.
    seed : int, optional
        Member i's path depends on the seed and on i alone. By default one is drawn.
    dtype : {"float64", "float32"}
        Of the paths. Statistics are always summed in float64.
    keep : int
        How many members' whole paths to return.
    quantiles : sequence of float
        Probabilities, whose quantiles come from the first 20,000 members.
    threads : int, optional
        All available cores by default. The result does not depend on it.
    client : distributed.Client, optional
        Spreads the members over a cluster, with the same result.
    parameters : dict, optional
        For some names of the model's `parameters`, a value for each sample on the first axis.
    device : {"cpu", "cuda"}
        A GPU draws the same noise, so a path is the same to rounding.
    """
    dmm = require_discrete(dmm, "dmm")
    steps, samples = as_count(steps, "steps", 0), as_count(samples, "samples", 1)
    keep, levels, dtype = (
        as_count(keep, "keep", 0, samples),
        _as_levels(quantiles),
        _as_dtype(dtype),
    )
    require_size(dmm, steps, samples, keep * np.dtype(dtype).itemsize, len(levels))
    drive, start = stepped_input(dmm, u, steps), random_start(dmm, x0)
    if (device := as_device(device)) != "cpu" and client is not None:
        raise InputError("client spreads a job over CPUs, so it cannot go with device='cuda'.")
    dmm, constants = by_member(dmm, parameters)
    how = as_seed(seed), dtype, thread_count(threads), device
    job = SamplingJob(dmm, drive, *start, *how, constants)
    return ensemble_from(job, steps, samples, levels, keep, client)
