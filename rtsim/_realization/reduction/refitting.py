"""Fit every layer of smaller equations, and their start, to the original's outputs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from ..._graph import nodes
from ..._graph.graph import Graph
from ..._models.system import bound
from ..._simulate.gradients.recursion import Pointwise, Recursion
from ..._validation import Floats
from .equations import Equations
from .paths import MOST_STEPS_PER_ROW, STAGES, Effort, rows_of, step_of
from .trials import Trial, rms

PullBack = Callable[[Floats], Floats]
_PROBES, _MEMORY, _DAMPING = 6, 30, 0.3
# A loss above any that the line search accepts, since it cannot step back from an infinite one.
_DIVERGED = 10.0
# The share of the tolerance by which a quicker run may be off.
_ROUGHNESS = 0.03


def _freed(graph: Graph) -> tuple[Graph, dict[nodes.Argument, Floats]]:
    """With parameters for its weights and biases, and their values."""
    values: dict[nodes.Argument, Floats] = {}

    def parameter(array: Floats) -> nodes.Node:
        values[node := nodes.argument(array.size, "parameter", str(len(values)))] = array.ravel()
        return node

    def rule(node: nodes.Node, sources: list[nodes.Node]) -> nodes.Node:
        if isinstance(node, nodes.Affine):
            return nodes.matvec(parameter(node.weight), sources[0], parameter(node.bias))
        return nodes.with_sources(node, sources)

    return graph.rewritten(rule), values


class Refit:
    """`theta` holds the motion's parameters, the read-out's, and the start."""

    def __init__(self, equations: Equations, trial: Trial, effort: Effort) -> None:
        self._first, self._effort = equations, effort
        self._graphs = [_freed(graph) for graph in (equations.motion, equations.readout)]
        (motion, of_motion), (readout, of_readout) = self._graphs
        self._readout = Pointwise(readout, list(of_readout))
        arrays = [*of_motion.values(), *of_readout.values(), equations.x0]
        self._theta = np.concatenate(arrays)
        self._ends = np.cumsum([sum(node.size for node in free) for _, free in self._graphs])
        self._sizes = np.concatenate([abs(a) + (np.mean(abs(a)) or 1) for a in arrays])
        exact = trial.gaps(trial.outputs(equations))
        for is_rough in (True, False):
            step = step_of(motion, equations.is_discrete, trial.records, is_rough)
            self._recursion = Recursion(step, list(of_motion))
            self._dtype = "float32" if is_rough else "float64"
            found = self._gaps(self._theta, trial, rows_of(trial.records))
            if found and rms(found[0] - exact) < _ROUGHNESS:
                break

    @property
    def equations(self) -> Equations:
        *parts, x0 = np.split(self._theta, self._ends)
        graphs = []
        for (graph, free), part in zip(self._graphs, parts, strict=True):
            arrays = np.split(part, np.cumsum([node.size for node in free], dtype=int))
            graphs.append(bound(graph, {n.key: a for n, a in zip(free, arrays, strict=False)}))
        return replace(self._first, motion=graphs[0], readout=graphs[1], x0=x0)

    def _gaps(self, theta: Floats, trial: Trial, rows: Floats) -> tuple[Floats, PullBack] | None:
        """Also a function from weights to the gradient of ``weights · gaps``."""
        of_motion, of_readout, x0 = np.split(theta, self._ends)
        starts = np.tile(x0, (len(rows), 1))
        run = self._recursion.run(
            of_motion,
            starts,
            rows,
            dtype=self._dtype,
            max_steps=MOST_STEPS_PER_ROW,
            for_gradient=True,
        )
        steps = int(run.steps.sum()) * (1 if self._first.is_discrete else STAGES)
        self._effort.spend(self._first, steps * (4 if self._dtype == "float64" else 2))
        if run.fault:
            return None
        x = np.asarray(run.x, float).reshape(-1, len(x0))
        u = trial.records.u.reshape(len(x), -1)

        def pull_back(weights: Floats) -> Floats:
            by_outputs = trial.pulled_back(weights).reshape(len(x), -1)
            shown = self._readout.pull_back(of_readout, x, u, by_outputs)
            moved = run.pull_back(shown.start.reshape(run.x.shape))
            return np.concatenate([moved.parameters, shown.parameters, moved.start.sum(axis=0)])

        return trial.gaps(self._readout.values(of_readout, x, u).reshape(trial.y.shape)), pull_back

    def improve(self, trial: Trial, iterations: int, rng: np.random.Generator) -> bool:
        """By L-BFGS on the logarithm of the squared gaps. False if it finds nothing better."""
        start, rows = self._theta, rows_of(trial.records).astype(self._dtype)
        if (found := self._gaps(start, trial, rows)) is None:
            return False
        (gaps, pull_back), least = found, 0.0
        first = np.sum(gaps**2)
        # Random weights estimate Gauss-Newton's diagonal, which gives each parameter its scale.
        probes = [pull_back(rng.standard_normal(gaps.shape)) for _ in range(_PROBES)]
        scales = (np.mean(np.square(probes), axis=0) / first + _DAMPING / self._sizes**2) ** -0.5
        if not np.isfinite(scales).all():
            return False

        def loss(moves: Floats) -> tuple[float, Floats]:
            nonlocal least
            if found := self._gaps(theta := start + scales * moves, trial, rows):
                squares = np.sum(found[0] ** 2)
                value, slopes = np.log(squares / first), 2 * scales * found[1](found[0]) / squares
                if np.isfinite(value) and np.isfinite(slopes).all():
                    if value < least:
                        least, self._theta = value, theta
                    return value, slopes
            return _DIVERGED, np.zeros_like(moves)

        def stop_if_spent(_: Floats) -> None:
            if self._effort.is_spent:
                raise StopIteration

        minimize: Any = scipy.optimize.minimize
        minimize(
            loss,
            np.zeros_like(start),
            jac=True,
            method="L-BFGS-B",
            callback=stop_if_spent,
            options={"maxiter": iterations, "maxfun": 2 * iterations, "maxcor": _MEMORY},
        )
        return least < 0
