"""Smaller equations from empirical Gramians, before any fit."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy

from ..._graph import nodes
from ..._graph.graph import Graph
from ..._graph.noise import with_noise_in_input
from ..._simulate.gradients.recursion import Pointwise, Recursion
from ..._validation import Floats, Integers
from .equations import Equations
from .paths import MOST_STEPS_PER_ROW, STAGES, Effort, rows_of, states_of, step_of
from .records import Records

# Below this share of the greatest, the root of a Gramian holds only rounding.
_WEAKEST, _RIDGE = 1e-8, 1e-10
# In standard deviations of a state: what a regression misses by rounding alone.
_ROUNDING = 1e-10
# Two states whose correlation is this close to 1 are one.
_SAME = 1e-12
_NONE = np.empty(0)


def _adjoints(
    equations: Equations, records: Records, by_states: Floats, effort: Effort
) -> Floats | None:
    """The gradient by a push to each state at each step; None if the paths are too stiff."""
    motion, n, count = equations.motion, equations.dim, len(records.u)
    first = equations.noise.size
    noise = nodes.argument(first + n, "noise")
    moved = motion(noise=noise[:first]) if first else motion.result
    pushed = Graph([motion.state, motion.input, noise], value=moved + noise[first:])
    records = replace(records, noise=np.pad(records.noise, [(0, 0), (0, 0), (0, n)]))
    run = Recursion(step_of(pushed, equations.is_discrete, records), []).run(
        _NONE,
        np.tile(equations.x0, (count, 1)),
        rows_of(records),
        max_steps=MOST_STEPS_PER_ROW,
    )
    effort.spend(equations, 4 * count * records.steps * (1 if equations.is_discrete else STAGES))
    if run.fault:
        return None
    by_rows, first = run.pull_back(by_states, by_input=True).input, first + motion.input.size
    assert by_rows is not None
    return np.asarray(by_rows[..., first : first + n].reshape(-1, n) / records.length)


def _by_lyapunov(equations: Equations, x: Floats, u: Floats, shown: Floats, span: float) -> Floats:
    """The observability Gramian of the mean Jacobian, moved to where it is stable."""
    motion, few = equations.motion, slice(None, None, -(-len(x) // 32))
    field = Pointwise(with_noise_in_input(motion), [])
    A = np.nan_to_num(field.jacobians(_NONE, x[few], u[few])[0].mean(axis=0), posinf=0, neginf=0)
    A -= (max(np.linalg.eigvals(A).real.max(), 0) + 1 / span) * np.eye(len(A))
    return np.asarray(scipy.linalg.solve_continuous_lyapunov(A.T, -shown))


def _root(gramian: Floats) -> Floats:
    values, vectors = np.linalg.eigh(gramian)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))


def _rank(values: Floats) -> int:
    return int(np.sum(values > _WEAKEST * values[0]))


class Balancing:
    """The reachability Gramian is the states' covariance along the paths, noise included.

    The observability Gramian is that of the adjoints, under white noise for the outputs' gradient.
    Both are kept for states of unit variance.
    """

    def __init__(
        self,
        equations: Equations,
        records: Records,
        tol: Floats,
        effort: Effort,
        rng: np.random.Generator,
    ) -> None:
        self.equations, n = equations, equations.dim
        paths = states_of(equations, records, effort)
        x = paths.reshape(-1, n)
        u = records.u.reshape(len(x), -1)
        self._mean, stds = x.mean(axis=0), x.std(axis=0)
        self._scales = np.where(stds > 1e-12 * abs(self._mean), stds, 1 + abs(self._mean))
        scaled = (x - self._mean) / self._scales
        self._reached = scaled.T @ scaled / len(x)

        by_outputs = rng.standard_normal((len(x), len(tol))) * tol.min() / tol
        by_states = Pointwise(equations.readout, []).pull_back(_NONE, x, u, by_outputs).start
        by_states = np.nan_to_num(by_states, posinf=0, neginf=0)
        seen = by_states.T @ by_states / len(x)
        adjoints = _adjoints(equations, records, by_states.reshape(paths.shape), effort)
        if adjoints is not None and np.isfinite(later := adjoints.T @ adjoints).all():
            seen = later / len(adjoints) + (0 if equations.is_discrete else seen / 2)
        elif not equations.is_discrete:
            seen = _by_lyapunov(equations, x, u, seen, records.length * records.steps)
        seen = self._scales[:, None] * seen * self._scales
        self._seen = seen / (np.trace(seen) or 1)

    def _along(self, V: Floats, W: Floats) -> Equations:
        """From bases for the scaled states."""
        V, W = self._scales[:, None] * V, W / self._scales
        W = np.linalg.solve(W @ V, W)
        return self.equations.projected(V, self._mean, W, -W @ self._mean)

    @cached_property
    def _hankel(self) -> tuple[Floats, Floats, Floats]:
        reached, seen = _root(self._reached), _root(self._seen)
        left, values, right = np.linalg.svd(seen.T @ reached)
        return reached @ right.T, values, (seen @ left).T

    def balanced(self, order: int) -> Equations | None:
        """Balanced truncation, by the square-root method. The new states have unit variance."""
        V, values, W = self._hankel
        if not (order := min(order, _rank(values))):
            return None
        return self._along(V[:, :order], W[:order] / values[:order, None])

    @cached_property
    def _principal_axes(self) -> tuple[Floats, Floats]:
        axes, stds, _ = np.linalg.svd(self._scales[:, None] * _root(self._reached))
        return axes, stds

    def orthogonal(self, order: int) -> Equations | None:
        """On the paths' principal axes. A model that loses energy still does."""
        if not (order := min(order, _rank(self._principal_axes[1]))):
            return None
        axes, stds = (part[..., :order] for part in self._principal_axes)
        return self._along(axes * stds / self._scales[:, None], (axes / stds).T * self._scales)

    @cached_property
    def _least_missed(self) -> Integers:
        """The states in turn, by how much the output sees of what the rest do not tell of each."""
        n, order = self.equations.dim, list[int]()
        precision, seen = np.linalg.inv(self._reached + _RIDGE * np.eye(n)), self._seen.copy()
        # Of equal states the first stays. Rounding might keep an LSTM's h and c in different cells.
        is_copy = np.triu(self._reached > 1 - _SAME, 1).any(axis=0)
        for _ in range(n):
            missed = np.diag(seen) / np.maximum(np.diag(precision), 1e-3)
            missed[is_copy] = -np.inf
            missed[order] = np.inf
            order.append(state := int(missed.argmin()))
            # Its regression on the rest takes its place, in both matrices.
            shares = precision[state] / max(precision[state, state], 1e-3)
            precision -= np.outer(precision[state], shares)
            seen -= np.outer(seen[:, state], shares)
            seen -= np.outer(shares, seen[state])
        return np.array(order)

    def restricted(self, order: int) -> Equations:
        """Some of the states stay, and with them the architecture; the rest are regressed."""
        kept = np.sort(self._least_missed[-order:])
        among = self._reached[np.ix_(kept, kept)]
        V = np.linalg.lstsq(among, self._reached[kept], rcond=1e-12)[0].T
        ratios = self._scales[:, None] / self._scales[kept]
        V *= ratios
        # A copy of a state must stay an exact one, or its gates would be kept as well.
        V = np.where(abs(V - V.round()) < _ROUNDING * ratios, V.round(), V)
        shift = self._mean - V @ self._mean[kept]
        shift[abs(shift) < _ROUNDING * self._scales] = 0
        V[kept], shift[kept] = np.eye(order), 0
        return self.equations.restricted(kept, V, shift)
