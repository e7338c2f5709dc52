"""The lowest order at which any model's outputs stay within a tolerance.

Its states are projected by the Gramians. Where that is not enough, the smaller model is fitted to
the original's outputs. Orders are tried by bisection.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._errors import InputError
from ..._models.base import Continuous, Discrete
from ..._validation import Floats, Integers
from .balancing import Balancing
from .equations import Equations
from .paths import Effort, outputs_of, states_of
from .records import FEWEST_ROWS, MOST_ROWS, Records, RecordSource
from .refitting import Refit
from .trials import Trial, rms

_JUDGED, _JUDGED_LONG, _LONGER, _HELD_OUT = 32, 8, 4, 32
_FITTED_ROWS, _FEWEST_FITTED, _MOST_SNAPSHOT_ENTRIES = 8192, 16, 2**21
_POOL, _MOST_GROWTH = 6, 10
_ITERATIONS = (30, 50, 80, 120, 120, 120, 120, 120, 120, 120)
# The judges' verdict wanders by about this factor from round to round.
_LUCK = 1.03
# A fit that is near its goal may stall once. One that is nearly there may take all that is left of
# the budget, and any other half.
_NEAR, _NEARLY_THERE = 2, 1.25
# A spread that is off by more than this share has its noise scaled.
_SPREAD_SLACK = 0.05


class Approximation(NamedTuple):
    """`kept` lists the original's states that the model has, unless it has combinations."""

    model: Any
    state_map: Floats
    kept: Integers | None
    error: float


def _neurons(equations: Equations) -> int:
    return sum(node.size for node in equations.motion.maps)


def _reach(y: Floats) -> float:
    return float(rms(y - y[:, :1]))


class OrderSearch:
    def __init__(
        self, net: Continuous | Discrete, source: RecordSource, tol: float, seed: int, budget: float
    ) -> None:
        self._net, self._source, self._original = net, source, Equations.of(net)
        self._rng, self._effort = np.random.default_rng(seed), Effort.of(budget)
        self._stds = np.ones(net._outputs) if net._units.y is None else net._units.y[1]
        self._users_tol, self._tol = tol, tol / self._stds
        given = source.given
        self._steps = self._horizon() if given is None else min(given.steps, MOST_ROWS)
        judged = [self._draw(_JUDGED, self._steps), *filter(None, [given])]
        self._judges = [self._trial(records) for records in judged]
        if not all(np.isfinite(judge.y).all() for judge in self._judges):
            raise InputError("net blows up, is undefined or is too stiff, under inputs like u.")
        # On longer runs the error must not run away, unless the original's outputs do.
        longer = self._draw(_JUDGED_LONG, _LONGER * max(self._steps, FEWEST_ROWS))
        judge = self._trial(longer, slack=_LONGER)
        if _reach(judge.y) <= _MOST_GROWTH * _reach(self._judges[0].y):
            self._judges.append(judge)

    def _draw(self, count: int, steps: int) -> Records:
        is_single = self._source.is_one_record and not self._original.noise.size
        return self._source.draw(1 if is_single else count, steps, self._rng)

    def _trial(self, records: Records, slack: float = 1) -> Trial:
        return Trial(self._original, records, slack * self._tol, self._effort, self._rng)

    def _horizon(self) -> int:
        """Four times the steps that the outputs take to forget the start, within limits."""
        quiet, records = self._original.without_noise(), self._source.draw(4, MOST_ROWS, self._rng)
        paths = states_of(quiet, records, self._effort)
        if not np.isfinite(paths).all():
            return FEWEST_ROWS
        others = states_of(quiet, records, self._effort, paths[:, -1].copy())
        gaps = outputs_of(quiet, records, paths) - outputs_of(quiet, records, others)
        sizes = rms(gaps / self._tol, (0, 2))
        memory = np.flatnonzero(sizes > 0.1 * sizes.max()).max(initial=0)
        return int(np.clip(4 * memory, FEWEST_ROWS, MOST_ROWS))

    def _for_fitting(self, equations: Equations | None = None) -> Trial:
        """Half of the records are those of many on which the equations do worst."""
        count = int(np.clip(_FITTED_ROWS // self._steps // 16 * 16, _FEWEST_FITTED, 128))
        if equations is None or self._source.is_one_record:
            return self._trial(self._draw(count, self._steps))
        pool, quiet = self._draw(_POOL * count, self._steps), equations.without_noise()
        trial = Trial(self._original.without_noise(), pool, self._tol, self._effort, self._rng)
        errors = rms(trial.gaps(trial.outputs(quiet))[0], (1, 2))
        errors[: count // 2] = np.inf
        return self._trial(self._source.among(pool, np.argsort(-errors)[:count]))

    def _excess(self, equations: Equations) -> float:
        """That of the first judge to object, or else of the last."""
        for judge in self._judges:
            if (found := judge.excess(equations)) > 1:
                break
        return found

    def _balancing(self, equations: Equations) -> Balancing:
        count = np.clip(_MOST_SNAPSHOT_ENTRIES // (self._steps * equations.dim), 4, _JUDGED)
        records = self._source.draw(int(count), self._steps, self._rng)
        if equations.noise.size:
            records = records.with_opposite_noise(equations.noise.size, self._rng)
        return Balancing(equations, records, self._tol, self._effort, self._rng)

    def _unfitted(self, balancing: Balancing, order: int) -> Equations | None:
        for project in (balancing.restricted, balancing.balanced, balancing.orthogonal):
            if (found := project(order)) and self._excess(found) <= 1:
                return found
        return None

    def _fitted(self, starts: list[Equations]) -> Equations | None:
        """From the best start, on new records in each round, until it passes or stalls."""
        trial = self._for_fitting()
        refit, reserve = Refit(min(starts, key=trial.loss), trial, self._effort), self._effort.work
        least, strikes = np.inf, 0
        for done, iterations in enumerate(_ITERATIONS, 1):
            if not refit.improve(trial, iterations, self._rng):
                return None
            excess = self._excess(found := refit.equations)
            if excess <= 1:
                return found
            # Progress slows, so the rounds that are left do no more than this one each.
            hope = (len(_ITERATIONS) - done) * np.log(_LUCK * least / excess)
            strikes = 0 if np.log(excess) < hope else strikes + 1
            is_hopeless = strikes > (excess < _NEAR) or excess == np.inf
            is_too_dear = self._effort.work < reserve / 2 and min(least, excess) > _NEARLY_THERE
            if is_hopeless or is_too_dear or self._effort.is_spent:
                return None
            trial, least = self._for_fitting(found), min(least, excess)
        return None

    def _passing(self, first: Equations) -> list[Equations]:
        """Ever smaller equations that pass the judges."""
        passed, whole = [first], self._balancing(first)
        failed = 0
        while passed[-1].dim > failed + 1 and not self._effort.is_spent:
            # The first orders tried are low, where runs are cheap and the answer mostly lies.
            order = min(3 * failed // 2 + 1, (failed + passed[-1].dim) // 2)
            if found := self._unfitted(whole, order):
                passed.append(found)
            else:
                failed = order
        failed, sources = 0, [whole]
        while passed[-1].dim > failed + 1 and not self._effort.is_spent:
            order = (failed + passed[-1].dim + 1) // 2
            ways = [way for s in sources for way in (s.restricted, s.balanced, s.orthogonal)]
            if found := self._fitted(list(filter(None, (way(order) for way in ways)))):
                passed.append(found)
                sources = [whole, self._balancing(found)] if order > failed + 1 else []
            else:
                failed = order
        best = passed[-1]
        if best.kept is None and not self._effort.is_spent:
            plain = whole.restricted(best.dim)
            if _neurons(plain) < _neurons(best) and (found := self._fitted([plain])):
                passed.append(found)
        return passed

    def _with_spread_matched(self, equations: Equations) -> Equations:
        """A tolerance above the spread says nothing of that, so the noise is scaled to keep it."""
        judge = self._judges[0]
        wanted, found = (
            rms(judge.spread(y) / self._tol) for y in (judge.y, judge.outputs(equations))
        )
        if not found or abs(wanted / found - 1) < _SPREAD_SLACK:
            return equations
        scaled = equations.with_noise_scaled(float(wanted / found))
        return scaled if self._excess(scaled) <= 1 else equations

    def _finished(self, equations: Equations) -> Approximation:
        """As a model, with its error on records that had no part in the search."""
        if equations.noise.size:
            equations = self._with_spread_matched(equations).with_diagonal_noise()
        records, original = self._draw(_HELD_OUT, self._steps), self._original.without_noise()
        x = states_of(original, records, self._effort)
        if equations.kept is None:
            z = states_of(equations.without_noise(), records, self._effort)
            state_map, offset = _regression(x, z)
            same = np.eye(equations.dim)
            equations = equations.projected(same, offset, same, -offset)
        else:
            state_map = np.eye(original.dim)[equations.kept]
        model = equations.as_model(self._net)
        built = Equations.of(model).without_noise()
        y = outputs_of(built, records, states_of(built, records, self._effort))
        gaps = self._stds * (y - outputs_of(original, records, x))
        return Approximation(model, state_map, equations.kept, float(rms(rms(gaps, 1).max(axis=1))))

    def smallest(self, first: Equations) -> Approximation | None:
        """`first` is the original, reduced exactly. None if nothing smaller is close enough."""
        for equations in reversed(self._passing(first) if first.dim > 1 else [first]):
            if equations.dim < self._net.dim:
                found = self._finished(equations)
                if found.error <= self._users_tol:
                    return found
        return None


def _regression(x: Floats, z: Floats) -> tuple[Floats, Floats]:
    """M and c in ``z ≈ M x + c``, along paths."""
    x, z = (np.nan_to_num(a.reshape(-1, a.shape[-1]), posinf=0, neginf=0) for a in (x, z))
    mean, stds = x.mean(axis=0), x.std(axis=0)
    stds[stds <= 1e-12 * abs(mean)] = np.inf
    M = np.linalg.lstsq((x - mean) / stds, z - z.mean(axis=0), rcond=1e-4)[0].T / stds
    return M, z.mean(axis=0) - M @ mean
