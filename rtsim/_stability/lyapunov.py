"""The largest Lyapunov exponent, from a tangent that the engine carries beside each path."""

from dataclasses import replace

import numpy as np

from .._errors import quietly
from .._graph import nodes
from .._graph.autodiff import jvp
from .._graph.graph import Graph
from .._models.base import Continuous, Discrete
from .._models.derived import DerivedDMM, DerivedODE
from .._results import Estimate
from .._simulate.arguments import SwitchedInput
from .._simulate.integrate import Options, integrate
from .._simulate.sampling_job import SamplingJob
from .._validation import Floats
from .intervals import exactly, long_run_mean

_STEPS, _WORK = 1024, 7e8
_FIRST_MEMBERS, _MOST_BATCHES = 32, 12
# A log growth below this means that the tangent has become zero.
_VANISHED = -200


def _tangent_chain(model: Discrete) -> DerivedDMM:
    """Its state is (log growth², x, v). A tangent that has vanished starts again from the noise."""
    n, step = model.dim, model._step
    state, noise = nodes.argument(1 + 2 * n), step.arguments["noise"]
    x, v = nodes.split([state[1:]], 2)
    moved = jvp(following := step(state=x), {x: v})
    square = nodes.dot(moved, moved)
    unit = nodes.spread(square.map("sqrt").map("reciprocal"), n) * moved
    growth = square.map("maximum", np.finfo(float).tiny).map("log")
    fresh = noise if noise.size == n else noise[np.arange(n) % noise.size]
    result = nodes.concatenate(growth, following, nodes.spread(square, n).map("where", unit, fresh))
    return DerivedDMM(Graph([state, step.input, noise], next=result))


def _log_growth(job: SamplingJob, members: int, rng: np.random.Generator) -> Floats:
    """For a job on the tangent chain, whose starts are still the model's; a row for each member."""
    n = job.start.shape[1]
    x = job.start[rng.integers(len(job.start), size=members)]
    start = np.hstack([np.zeros((members, 1)), x, np.zeros((members, n))])
    std = np.r_[0, np.zeros(n) if job.start_std is None else job.start_std, np.ones(n)]
    growth = np.empty((_steps_for(n) + 1, 1, members))
    seed = int(rng.integers(2**62))
    replace(job, start=start, start_std=std, seed=seed).fill(growth.transpose(2, 0, 1))
    return growth[2:, 0].T / 2


def _steps_for(states: int) -> int:
    return max(_STEPS, 4 * states)


def lyapunov_of_chain(job: SamplingJob, rng: np.random.Generator) -> Estimate:
    """The mean log growth per step of a tangent; minus infinity if the network can flatten it."""
    steps = _steps_for(job.model.dim)
    more = int(min(_WORK / (steps * job.cost * _FIRST_MEMBERS), _MOST_BATCHES - 1)) * _FIRST_MEMBERS
    job = replace(job, model=_tangent_chain(job.model), drive=job.drive.repeated(steps))
    series = _log_growth(job, _FIRST_MEMBERS, rng)
    if more and not (series[:, steps // 4 :] < _VANISHED).any():
        series = np.vstack([series, _log_growth(job, more, rng)])
    if not (vanished := (series[:, steps // 4 :] < _VANISHED).any(axis=1)).any():
        return long_run_mean(series)
    if vanished.all():
        return exactly(-np.inf)
    # Few paths may be left, so each is cut into pieces that count as independent.
    pieces = series[~vanished, -(steps // 8) * 6 :].reshape(-1, steps // 8)
    return Estimate(-np.inf, -np.inf, long_run_mean(pieces).high)


def _tangent_flow(model: Continuous) -> DerivedODE:
    """Its state is (x, v, log growth), and v turns at a constant length."""
    n, graph = model.dim, model._field
    state = nodes.argument(2 * n + 1)
    x, v = nodes.split([state[:-1]], 2)
    moved = jvp(velocity := graph(state=x), {x: v})
    growth = nodes.dot(v, moved)
    turn = nodes.spread(nodes.dot(v, v), n) * moved - nodes.spread(growth, n) * v
    field = Graph([state, graph.input], velocity=nodes.concatenate(velocity, turn, growth))
    return DerivedODE(field, model._units.time)


def lyapunov_of_flow(
    model: Continuous, t: Floats, drive: SwitchedInput, starts: Floats, threads: int, seed: int
) -> Estimate:
    """The mean log growth of a tangent per unit of the user's time."""
    v = np.random.default_rng(seed).standard_normal(starts.shape)
    x0 = np.hstack([starts, v / np.linalg.norm(v, axis=1, keepdims=True), 0 * v[:, :1]])
    with quietly():
        options = Options(1e-7, 1e-7, threads=threads)
        run = integrate(_tangent_flow(model), t, drive, x0, options)
    return long_run_mean(np.diff(run.x[:, :, -1]) / np.diff(t))
