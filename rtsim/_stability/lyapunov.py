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
from .intervals import long_run_mean

_STEPS, _WORK = 1024, 1e9
# A log growth² below this means that the tangent has become zero.
_VANISHED = -400


def _tangent_chain(model: Discrete) -> DerivedDMM:
    """Its state is (log growth², x, v). A tangent that has vanished starts again from the noise."""
    n, step = model.dim, model._step
    state, noise = nodes.argument(1 + 2 * n), step.arguments["noise"]
    x, v = nodes.split([state[1:]], 2)
    moved = jvp(following := step(state=x), {x: v})
    square = nodes.dot(moved, moved)
    unit = nodes.spread(square.map("sqrt").map("reciprocal"), n) * moved
    growth = square.map("maximum", np.finfo(float).tiny).map("log")
    result = nodes.concatenate(growth, following, nodes.spread(square, n).map("where", unit, noise))
    return DerivedDMM(Graph([state, step.input, noise], next=result))


def lyapunov_of_chain(job: SamplingJob, rng: np.random.Generator) -> Estimate:
    """The mean log growth per step of a tangent; minus infinity if the network can flatten it."""
    n = job.model.dim
    steps = max(_STEPS, 4 * n)
    members = int(np.clip(_WORK / (steps * job.cost), 32, 512))
    x = job.start[rng.integers(len(job.start), size=members)]
    start = np.hstack([np.zeros((members, 1)), x, np.zeros((members, n))])
    std = np.r_[0, np.zeros(n) if job.start_std is None else job.start_std, np.ones(n)]
    growth, model = np.empty((members, steps + 1, 1)), _tangent_chain(job.model)
    drive = job.drive.repeated(steps)
    replace(job, model=model, drive=drive, start=start, start_std=std).fill(growth)
    series = growth[:, 2:, 0]
    vanished = (series[:, steps // 4 - 1 :] < _VANISHED).any(axis=1)
    if not vanished.any():
        return long_run_mean(series / 2)
    high = -np.inf if vanished.all() else long_run_mean(series[~vanished] / 2).high
    return Estimate(-np.inf, -np.inf, high)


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
