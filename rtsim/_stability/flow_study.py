"""The study of a continuous model, over random starts and switching inputs."""

from typing import Any

import numpy as np

from .._engine.tape import evaluate
from .._errors import InputError, quietly
from .._models.base import Continuous
from .._models.distributions import Box, Gaussian
from .._models.embedding import Embedding
from .._models.signal import Signal
from .._models.units import as_box
from .._results import Estimate
from .._simulate.arguments import (
    DEFAULT_STEPS,
    SteppedInput,
    SwitchedInput,
    box_corners,
    random_start,
    switched_input,
    view_starts,
)
from .._simulate.ensemble import ensemble_of
from .._simulate.integrate import Options, integrate
from .._simulate.schedule import as_times
from .._simulate.threads import progress_to, thread_count
from .._validation import Floats, as_count, as_seed, require_memory
from .certify import certify_within
from .equilibria import MOST_STATES, equilibria_under
from .growth import held_inputs
from .intervals import UNKNOWN, around, exactly, late_averages, long_run_mean, share
from .lyapunov import lyapunov_of_flow
from .proofs.fit import unit_rows
from .study_result import LEVELS, Study
from .verdict import judge

_MEMBERS, _FEW = 256, 32
_GROUPS = 8
_RTOL, _ATOL = 1e-6, 1e-9
_FAR_RADII, _FAR_ROUNDS, _FAR_STEPS = 8.0 ** np.arange(1, 8), 32, 3000
_BLOWN_UP = ("step_underflow", "non_finite")


def _times(model: Continuous, u: Any, steps: int | None) -> Floats:
    """A signal's own times, or steps of one unit of model time."""
    given = (
        np.atleast_2d(u.t)[np.argmax(np.atleast_2d(u.t)[:, 0])] if isinstance(u, Signal) else [0]
    )
    default = len(given) if len(given) > 1 else DEFAULT_STEPS
    steps = default if steps is None else as_count(steps, "steps", 1, 10**7)
    length = given[-1] - given[-2] if len(given) > 1 else model._units.time or 1
    return as_times(np.append(given, given[-1] + length * np.arange(1, steps + 1))[: steps + 1])[0]


def _switching(
    model: Continuous,
    letters: Floats | None,
    box: Floats | None,
    u: Any,
    t: Floats,
    count: int,
    rng: Any,
) -> Any:
    """For a box, or for no input where there are letters, a new draw at every step."""
    if letters is not None and model._inputs and (u is None or isinstance(u, Box)):
        if u is not None:
            ends = as_box(u, "u", model._inputs)
            letters = letters[((ends.low <= letters) & (letters <= ends.high)).all(axis=1)]
        if not len(letters):
            raise InputError(f"u must hold a letter of the model's alphabet, got {u!r}.")
        return Signal(t, rng.choice(letters, (count, len(t))))
    return u if box is None else Signal(t, rng.uniform(*box, (count, len(t), model._inputs)))


def _growth_from_start(x: Floats, t: Floats) -> Estimate:
    groups = np.array_split(np.square(x).sum(axis=2), min(_GROUPS, len(x)))
    moments = np.array([group.mean(axis=0) for group in groups])
    # Below this, a path is the integrator's error.
    logs = np.log(np.where((moments > 1e4 * _ATOL**2) & (moments < np.inf), moments, np.nan))
    return long_run_mean(np.diff(logs) / np.diff(t))


def _growth_at(model: Continuous, radius: float, u: Floats, directions: Floats) -> Estimate:
    """The worst member's growth, while all are scaled back to the radius at each unit of time."""
    span, logs = np.array([0.0, model._units.time or 1]), []
    drive, options = SwitchedInput.held(u, 0), Options(1e-5, 1e-9, max_steps=_FAR_STEPS, threads=1)
    for _ in range(_FAR_ROUNDS):
        x = radius * directions
        run = integrate(model, span, drive, x, options)
        if not run.ok:
            leaves = ~((evaluate(model._field, x, u) * x).sum(axis=1) <= 0)
            return exactly(np.inf) if (np.isin(run.status, _BLOWN_UP) & leaves).any() else UNKNOWN
        sizes = np.hypot.reduce(np.abs(run.x[:, -1]), axis=1) + 1e-9
        logs.append(2 * np.log(sizes / radius) / span[1])
        directions = run.x[:, -1] / sizes[:, None]
    late, early = late_averages(np.transpose(logs))
    return around(late.max(), 1.5 * abs(late.max() - early.max()) + 1e-4 / span[1])


def _far_growth(model: Continuous, scale: float, u: Floats, rng: np.random.Generator) -> Estimate:
    """At ever larger radii, until the integrator gives up; the last two show the bias."""
    directions, found = unit_rows(rng.standard_normal((2 * _FEW, model.dim))), []
    for radius in scale * _FAR_RADII:
        growth = _growth_at(model, radius, u, directions)
        if growth.value == np.inf:
            return growth
        if np.isnan(growth.value):
            break
        found.append(growth)
    if len(found) < 2:
        return UNKNOWN
    before, last = found[-2:]
    return around(last.value, last.high - last.value + abs(last.value - before.value))


def _range(y: Floats) -> Floats:
    rows = y.reshape(-1, y.shape[-1])
    return np.array([np.fmin.reduce(rows), np.fmax.reduce(rows)])


def study_flow(
    model: Continuous,
    u: Any,
    x0: Any,
    steps: int | None,
    samples: int | None,
    seed: int | None,
    threads: int | None,
) -> Study:
    letters, seed, threads = model._letters, as_seed(seed), thread_count(threads)
    if isinstance(model, Embedding):
        if x0 is not None and not isinstance(x0, Gaussian):
            x0 = view_starts(x0, model.network.dim, model.dim)[..., -model.network.dim :]
        model = model.network
    t, rng = _times(model, u, steps), np.random.default_rng(seed)
    starts, std = random_start(model, Gaussian(model.x0, 1) if x0 is None else x0)
    batch = (
        max(len(starts), *u.t.shape[:-1], *u.values.shape[:-2], 1)
        if isinstance(u, Signal)
        else len(starts)
    )
    samples = as_count(
        (_MEMBERS if batch == 1 else batch) if samples is None else samples, "samples", 1
    )
    if batch not in (1, samples) or len(starts) not in (1, samples):
        raise InputError(f"x0 or u has a batch of {batch}, but samples is {samples}.")
    size = 32 * samples * len(t) * (model.dim + model._inputs + model._outputs)
    require_memory(size, f"{samples:,} paths at {len(t):,} times", "lower samples or steps")
    starts = starts + (0 if std is None else std) * rng.standard_normal((samples, model.dim))
    box = box_corners(model, u) if isinstance(u, Box) and letters is None else None
    switched = switched_input(model, _switching(model, letters, box, u, t, samples, rng), t)
    run = integrate(model, t, switched, starts, options := Options(_RTOL, _ATOL, threads=threads))
    blown_up = int(np.isin(run.status, _BLOWN_UP).sum())

    with quietly(), progress_to(None), np.errstate(all="ignore"):
        values = switched.values if box is None else model._graph_input(box[None])
        drive = SteppedInput(values, None, t[0], 1)
        if model._letters is None:
            held = [corner.values[0, 0] for corner in held_inputs(drive)]
        else:
            held = list(np.unique(values)[:, None])
        certificate, runs = certify_within(model, drive.corners), ensemble_of(run, LEVELS, seed)
        typical = np.sqrt(np.clip(np.fmax.reduce(runs.second_moment), 1, 1e12))
        far = max(
            (_far_growth(model, typical, level, rng) for level in held[:1] + held[1:][-1:]),
            key=float,
        )
        from_start = exactly(np.inf) if blown_up else _growth_from_start(run.x, t)
        far = exactly(np.inf) if blown_up and not certificate.holds else far
        verdict = judge(certificate, far, from_start, blown_up)
        steady = (SwitchedInput.held(level, t[0]) for level in held)
        ends = [integrate(model, t, level, starts[:_FEW], options).y for level in steady]
        middle = drive.corners.mean(axis=0) if model._letters is None else values[0, 0]
        few = switched.first(_FEW)
        return Study(
            *verdict,
            certificate=certificate,
            lyapunov=lyapunov_of_flow(model, t, few, starts[:_FEW], threads, seed),
            moment_lyapunov=from_start,
            far_field=far,
            output_range=_range(run.y),
            held_output_range=_range(np.array(ends)) if len(held) > 1 else None,
            equilibria=equilibria_under(model, middle, run.x[:_GROUPS, -1])
            if model.dim <= MOST_STATES
            else None,
            second_moment=runs._final_second_moment,
            diverged_share=share(blown_up, samples),
            ensemble=runs,
            paths_decay=bool(runs.second_moment[-1] <= 1e-9 * runs.second_moment[0]),
        )
