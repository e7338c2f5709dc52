"""The largest Lyapunov exponent, from a tangent that the engine carries beside each path."""

from dataclasses import replace

import numpy as np

from .._errors import quietly
from .._graph import nodes
from .._graph.nodes import Graph, Node, activate, add, multiply, scale
from .._graph.tangents import with_tangent
from .._models.base import Continuous, Discrete
from .._models.derived import DerivedDMM, DerivedODE
from .._results import Estimate
from .._simulate.sampling_job import SamplingJob
from .._simulate.simulate import simulate
from .._validation import ArrayLike, Floats
from .intervals import long_run_mean

_STEPS, _WORK = 1024, 1e9
# This much noise revives a tangent that has vanished, which its log growth² then shows.
_SPARK, _VANISHED = 1e-100, -400


def _spread(number: Node, size: int) -> Node:
    return nodes.gather([number], np.zeros(size, np.int64))


def _tangent_chain(model: Discrete) -> DerivedDMM:
    """Its state is (log growth², x, v, ε): noise waits there a step, so that x and v share it."""
    n, graph = model.dim, model._transition
    state = nodes.argument(1 + 3 * n)
    x, v, noise = nodes.split([nodes.gather([state], 1 + np.arange(3 * n))], 3)
    mean, std, d_mean, d_std = nodes.split(with_tangent(graph, x, v, graph.input), 4)
    if model._scale_is_variance:
        log = activate(std, "log")
        std = activate(scale(0.5, log), "exp")
        d_std = multiply(scale(0.5, d_std), activate(scale(-0.5, log), "exp"))
    moved = add(multiply(d_std, noise), d_mean)
    growth = activate(nodes.dot(moved, moved), "log")
    unit = multiply(_spread(activate(scale(-0.5, growth), "exp"), n), moved)
    scales = nodes.constant(np.repeat([0, _SPARK, 1], [1 + n, n, n]))
    quiet = nodes.constant(np.zeros(n))
    result = nodes.concatenate(growth, add(multiply(std, noise), mean), unit, quiet, scales)
    return DerivedDMM(Graph(state, graph.input, result))


def lyapunov_of_chain(job: SamplingJob, rng: np.random.Generator) -> Estimate:
    """The mean log growth per step of a tangent; minus infinity if the network can flatten it."""
    n = job.model.dim
    steps = max(_STEPS, 4 * n)
    members = int(np.clip(_WORK / (steps * job.cost), 32, 512))
    x = job.start[rng.integers(len(job.start), size=members)]
    start = np.hstack([np.zeros((members, 1)), x, np.zeros((members, 2 * n))])
    std = np.r_[0, np.zeros(n) if job.start_std is None else job.start_std, np.ones(2 * n)]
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
    x, v = nodes.split([nodes.gather([state], np.arange(2 * n))], 2)
    velocity, moved = with_tangent(graph, x, v, graph.input)
    growth = nodes.dot(v, moved)
    turn = nodes.subtract(
        multiply(_spread(nodes.dot(v, v), n), moved), multiply(_spread(growth, n), v)
    )
    return DerivedODE(model, Graph(state, graph.input, nodes.concatenate(velocity, turn, growth)))


def lyapunov_of_flow(
    model: Continuous, t: Floats, u: ArrayLike, starts: Floats, threads: int, seed: int
) -> Estimate:
    """The mean log growth of a tangent per unit of the user's time."""
    v = np.random.default_rng(seed).standard_normal(starts.shape)
    x0 = np.hstack([starts, v / np.linalg.norm(v, axis=1, keepdims=True), 0 * v[:, :1]])
    with quietly():
        flow = _tangent_flow(model)
        run = simulate(flow, t, u, x0, rtol=1e-7, atol=1e-7, method="dopri5", threads=threads)
    return long_run_mean(np.diff(run.x[:, :, -1]) / np.diff(t))
