"""The study of a continuous model, over random starts and switching inputs."""

from typing import Any

import numpy as np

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
from .estimates.far_growth import FarGrowth
from .estimates.inputs import Inputs
from .growth import held_inputs
from .intervals import exactly, long_run_mean, share
from .lyapunov import lyapunov_of_flow
from .settling import Scope
from .study_result import LEVELS, Study, typical_radius
from .verdict import judge

_MEMBERS, _FEW = 256, 32
_GROUPS = 8
_RTOL, _ATOL = 1e-6, 1e-9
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


def _allowed_letters(model: Continuous, letters: Floats | None, u: Any) -> Floats | None:
    """Those that may follow each other freely: all that a box holds, or that a signal takes."""
    if letters is None or not model._inputs:
        return None
    if isinstance(u, Box):
        ends = as_box(u, "u", model._inputs)
        letters = letters[((ends.low <= letters) & (letters <= ends.high)).all(axis=1)]
        if not len(letters):
            raise InputError(f"u must hold a letter of the model's alphabet, got {u!r}.")
    return letters if u is None or isinstance(u, Box) else None


def _inputs(model: Continuous, letters: Floats | None, values: Floats) -> Inputs:
    """From the letters that may be drawn, or else the values that the graph reads."""
    if letters is None and model._letters is not None and model._inputs:
        letters = model._letters[np.unique(values).astype(int)]
    own = None if letters is None else model._graph_input(letters)
    corners = SteppedInput(values if own is None else own[None], None, 0, 1).corners
    return Inputs(corners, own, letters)


def _growth_from_start(x: Floats, t: Floats) -> Estimate:
    groups = np.array_split(np.square(x).sum(axis=2), min(_GROUPS, len(x)))
    moments = np.array([group.mean(axis=0) for group in groups])
    # Below this, a path is the integrator's error.
    logs = np.log(np.where((moments > 1e4 * _ATOL**2) & (moments < np.inf), moments, np.nan))
    return long_run_mean(np.diff(logs) / np.diff(t))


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
    device: str,
) -> Study:
    letters, seed, threads = model._letters, as_seed(seed), thread_count(threads)
    if isinstance(model, Embedding):
        if x0 is not None and not isinstance(x0, Gaussian):
            x0 = view_starts(x0, model.network.dim, model.dim)[..., -model.network.dim :]
        model = model.network
    t, rng = _times(model, u, steps), np.random.default_rng(seed)
    starts, std = random_start(model, Gaussian(model.x0, 1) if x0 is None else x0)
    given, start = u, (starts, std)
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
    if (letters := _allowed_letters(model, letters, u)) is not None:
        u = Signal(t, rng.choice(letters, (samples, len(t))))
    elif box is not None:
        u = Signal(t, rng.uniform(box[0], box[1], (samples, len(t), model._inputs)))
    switched = switched_input(model, u, t)
    options = Options(_RTOL, _ATOL, threads=threads)
    run = integrate(model, t, switched, starts, options._replace(device=device))
    blown_up = int(np.isin(run.status, _BLOWN_UP).sum())

    with quietly(), progress_to(None), np.errstate(all="ignore"):
        m = switched.values.shape[2] - model._reads_time
        values = switched.values[..., :m] if box is None else model._graph_input(box[None])
        inputs = _inputs(model, letters, values)
        corners = held_inputs(SteppedInput(inputs.corners[None], None, 0, 1))
        if model._reads_time:
            span = t[[0, -1], None] / (model._units.time or 1)
            inputs = Inputs(np.hstack([inputs.corners, span])).over_long_times()
        held = (
            [corner.values[0, 0] for corner in corners]
            if inputs.letters is None
            else inputs.letters
        )
        certificate, runs = certify_within(model, inputs.corners), ensemble_of(run, LEVELS, seed)
        far = FarGrowth(model, inputs, certificate, typical_radius(runs), threads, rng).finding()
        from_start = exactly(np.inf) if blown_up else _growth_from_start(run.x, t)
        verdict = judge(certificate, far, from_start, blown_up)
        is_unstable = verdict.verdict == "unstable"
        is_remote = is_unstable and not (blown_up or runs._is_growing)
        steady = (SwitchedInput.held(level, t[0]).read_by(model) for level in held)
        ends = [integrate(model, t, level, starts[:_FEW], options).y for level in steady]
        few = switched.first(_FEW)
        return Study(
            *verdict,
            _proof=certificate,
            lyapunov=lyapunov_of_flow(model, t, few, starts[:_FEW], threads, seed),
            moment_lyapunov=from_start,
            far_field=far.growth,
            _scope=Scope.of(model, given, inputs, start, threads),
            _sampled_range=_range(run.y),
            held_output_range=_range(np.array(ends)) if len(held) > 1 else None,
            equilibria=equilibria_under(model, inputs.middle, run.x[:_GROUPS, -1])
            if model.dim <= MOST_STATES and not model._reads_time
            else None,
            second_moment=runs._final_second_moment,
            diverged_share=share(blown_up, samples),
            ensemble=runs,
            witness=far.lead.witness(model, inputs) if is_unstable else None,
            unstable_beyond=far.onset(max(np.sqrt(runs.second_moment[-1]), 1))
            if is_remote
            else None,
            paths_decay=bool(runs.second_moment[-1] <= 1e-9 * runs.second_moment[0]),
        )
