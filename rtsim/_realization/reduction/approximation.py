"""Drop a network's cells for as long as the output stays within a tolerance.

What the others read of a dropped cell is replaced by its regression on those that stay. Where that
is not enough, all weights are fitted to the original's outputs. The budget counts work, not
seconds, so a seed fixes the result.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._engine.tape import apply
from ..._errors import InputError
from ..._models.odelstm import ODELSTM
from ..._models.odernn import ODERNN
from ..._models.recurrent import Recurrent
from ..._models.signal import Signal
from ..._simulate.arguments import switched_input
from ..._simulate.integrate import Options, integrate
from ..._simulate.solution import Solution
from ..._validation import Floats, Integers
from .cells import X, Z, arguments_of, restricted, wiring_of
from .inputs import Inputs
from .trials import MARGIN

_FITTED, _JUDGED, _HELD_OUT = 16, 32, 32
_CHOICES_TRIED, _FIT_ROUNDS, _NUDGE = 3, 40, 1e-5
_MOST_WORK, _STEP_OVERHEAD, _MOST_JACOBIAN_ENTRIES = 3e10, 400, 20_000_000


class _Trial:
    """A batch of inputs, and the original's outputs under them."""

    def __init__(self, net: Recurrent, times: Floats, u: Signal | None) -> None:
        self._times, self._drive = times, switched_input(net, u, times)
        self._options = Options(rtol=1e-7, atol=1e-9)
        original = self.run(net)
        if not original.ok:
            raise InputError("net blows up, or is too stiff to follow, under inputs like u.")
        self.y, self._steps = original.y, int(np.sum(original.steps))
        self._options = self._options._replace(max_steps=1000 + 10 * int(np.max(original.steps)))

    def run(self, net: Recurrent) -> Solution:
        return integrate(net, self._times, self._drive, net.x0, self._options)

    def work(self, net: Recurrent) -> float:
        return self._steps * (_STEP_OVERHEAD + sum(map(np.size, arguments_of(net).values())))

    def residuals(self, net: Recurrent) -> Floats:
        """A row for each input; infinite where a path fails."""
        gaps = (self.run(net).y - self.y).reshape(-1, self.y.shape[-2] * self.y.shape[-1])
        return np.where(np.isfinite(gaps), gaps, np.inf)

    def errors(self, net: Recurrent) -> Floats:
        """For each input, the RMS error of the output that is worst."""
        gaps = self.residuals(net).reshape(-1, *self.y.shape[-2:])
        return np.asarray(np.sqrt(np.mean(gaps**2, axis=1)).max(axis=1))


def _rms(values: Floats) -> float:
    return math.sqrt(np.mean(values**2))


def _regression(known: Floats, wanted: Floats, has_constant: bool) -> tuple[Floats, Floats]:
    """M and c in ``wanted ≈ M known + c``."""
    design = np.column_stack([known, np.full(len(known), float(has_constant))])
    solution = np.linalg.lstsq(design, wanted, rcond=1e-8)[0]
    return solution[:-1].T, solution[-1]


def _unexplained(values: Floats) -> Floats:
    """The variance of each column that the others do not tell."""
    spread = np.atleast_2d(np.cov(values.T))
    spread += (1e-13 * np.trace(spread) + 1e-100) * np.eye(len(spread))
    return 1 / np.diag(np.linalg.inv(spread))


def _read(net: Recurrent, states: Floats, source: int) -> Floats:
    """What a coupling reads of each cell."""
    parts = np.split(states, getattr(net, "_PARTS", 1), axis=1)
    if isinstance(net, ODELSTM) and source == X | Z:
        return parts[1] * apply(net.activations[4], parts[0])
    return parts[source == Z]


@dataclass(frozen=True)
class _Candidate:
    """`cells` are the first network's numbers for those that it has."""

    net: Any
    cells: Integers
    error: float


class _Search:
    def __init__(
        self, net: Recurrent, inputs: Inputs, tol: float, rng: np.random.Generator
    ) -> None:
        self._fitted = _Trial(net, inputs.times, inputs.draw(_FITTED, rng))
        judged = [inputs.draw(_JUDGED, rng), *filter(None, [inputs.given])]
        self._judges = [_Trial(net, inputs.times, u) for u in judged]
        self._tol, self._left = tol, _MOST_WORK

    def passes(self, net: Recurrent) -> bool:
        self._left -= sum(judge.work(net) for judge in self._judges)
        return all(judge.errors(net).max() <= MARGIN * self._tol for judge in self._judges)

    def _residuals(self, net: Recurrent) -> Floats:
        self._left -= self._fitted.work(net)
        return self._fitted.residuals(net).ravel()

    def _states(self, net: Recurrent) -> Floats:
        self._left -= self._fitted.work(net)
        return self._fitted.run(net).x.reshape(-1, net.dim)

    def smallest(self, net: Recurrent) -> _Candidate:
        best = _Candidate(net, np.arange(net.dim // getattr(net, "_PARTS", 1)), 0)
        count = len(best.cells)
        while len(best.cells) > 1 and self._left > 0:
            count, states = min(count, -(-len(best.cells) // 8)), self._states(best.net)
            if not np.isfinite(states).all():
                break
            order = self._least_missed(best.net, states)
            choices: Any = order[:_CHOICES_TRIED, None] if count == 1 else [order[:count]]
            found = min(
                (self._without(best, states, choice) for choice in choices), key=lambda c: c.error
            )
            if self.passes(found.net):
                best = found
            elif count > 1:
                count //= 2
            elif polished := self._polished(found.net):
                best = _Candidate(polished, found.cells, found.error)
            else:
                break
        return best

    def _least_missed(self, net: Recurrent, states: Floats) -> Integers:
        """The cells, by how little is read of them that the other cells do not tell."""
        arguments, parts = arguments_of(net), getattr(net, "_PARTS", 1)
        readings = [
            (c.weights(arguments), _read(net, states, c.source))
            for c in wiring_of(net, None).couplings
        ]
        readings += zip(np.split(net.C, parts, 1), np.split(states, parts, 1), strict=True)
        missed = np.zeros(net.dim // parts)
        for weights, values in readings:
            missed += np.sum(weights**2, axis=0) * _unexplained(values)
        return np.argsort(missed)

    def _without(self, larger: _Candidate, states: Floats, dropped: Integers) -> _Candidate:
        net, old = larger.net, arguments_of(larger.net)
        kept = np.setdiff1d(np.arange(len(larger.cells)), dropped)
        arguments, places = restricted(net, kept)
        for coupling in wiring_of(net, None).couplings:
            values, rows = _read(net, states, coupling.source), coupling.weights(old)[kept]
            bias = {"A": "bias", "U": "b"}.get(coupling.name)
            matrix, constant = _regression(values[:, kept], values[:, dropped], bool(bias))
            arguments[coupling.name][coupling.index] += rows[:, dropped] @ matrix
            if bias:
                arguments[bias][coupling.index] += rows[:, dropped] @ constant
        has_offset = isinstance(net, ODERNN)
        arguments["C"], constant = _regression(states[:, places], states @ net.C.T, has_offset)
        if has_offset:
            arguments["offset"] += constant
        smaller = net.replace(**arguments)
        return _Candidate(smaller, larger.cells[kept], _rms(self._residuals(smaller)))

    def _polished(self, net: Recurrent) -> Recurrent | None:
        """Levenberg and Marquardt's method, until the judges pass the network."""
        arguments = arguments_of(net)
        if isinstance(net, ODERNN) and not net.leak.any():
            del arguments["leak"]
        ends = np.cumsum([value.size for value in arguments.values()])

        def moved(change: Floats) -> Recurrent:
            pairs = zip(arguments.items(), np.split(change, ends[:-1]), strict=True)
            return net.replace(**{k: v + part.reshape(v.shape) for (k, v), part in pairs})

        change, damping, residuals = np.zeros(ends[-1]), 1e-3, self._residuals(net)
        for _ in range(_FIT_ROUNDS):
            entries = len(change) * len(residuals)
            work = len(change) * (self._fitted.work(net) + entries / 100)
            if work > self._left or entries > _MOST_JACOBIAN_ENTRIES:
                return None
            nudged = [self._residuals(moved(change + row)) for row in _NUDGE * np.eye(len(change))]
            slopes = (np.array(nudged) - residuals) / _NUDGE
            normal, gradient = slopes @ slopes.T, slopes @ residuals
            if not (np.isfinite(normal).all() and normal.any()):
                return None
            scale = np.diag(np.diag(normal) + 1e-6 * np.trace(normal) / len(normal))
            while damping < 1e6:
                step = np.linalg.solve(normal + damping * scale, gradient)
                if _rms(better := self._residuals(moved(change - step))) < _rms(residuals):
                    break
                damping *= 5
            else:
                return None
            change, residuals, damping = change - step, better, max(damping / 5, 1e-10)
            if _rms(residuals) <= self._tol and self.passes(moved(change)):
                return moved(change)
        return None


def approximate(
    net: Recurrent, exact: Recurrent, inputs: Inputs, tol: float, rng: np.random.Generator
) -> tuple[Recurrent, Integers | None, float]:
    """Shrink `exact`, which is `net` reduced exactly.

    Returns the network, the cells of `exact` that it keeps, and its error on inputs that had no
    part in the search. The cells are None if it is `net` itself.
    """
    search = _Search(net, inputs, tol, rng)
    if search.passes(exact):
        best = search.smallest(exact)
        error = _rms(_Trial(net, inputs.times, inputs.draw(_HELD_OUT, rng)).errors(best.net))
        if error <= tol:
            return best.net, best.cells, error
    return net, None, 0.0
