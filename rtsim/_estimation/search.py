"""From a poor guess to the right valley, and then to its floor.

A run over many periods has a local minimum for each way of slipping a period, but a short one has
none. So one descent takes the whole records at once, and others begin on short pieces, or on a
horizon that grows as far as the model still predicts. The best of them goes on.
"""

from collections.abc import Callable, Iterator

import numpy as np

from .._simulate.threads import progress
from .._validation import Floats
from .descent import Descent, Limits, Prior, descend, pace_of, takes_gauss_newton
from .objective import Objective
from .unknowns import Unknowns

# Beyond this many parameters a model is taken for a network, whose weights have no units.
_FEW_PARAMETERS = 20
_TRIAL_STEPS, _HORIZON_STEPS, _MOST_STEPS = 12, 6, 3000
# How many steps a fit takes unless it is still gaining fast.
_PATIENCE, _PATIENCE_OF_NETWORKS = 1000, 90
# Short horizons show few parameters, so a prior holds the rest. Its width is in units of the
# scales, beside errors in units of the outputs' spreads.
_PRIOR_WIDTH = 20
_MOST_HORIZONS = 60
_RESTARTS, _ROWS_FOR_RESTARTS = 12, 100_000


def _leaves_only_noise(objective: Objective, found: Descent) -> bool:
    """Whether the errors are tiny, or else white and small enough for the rows to show that."""
    if (unexplained := 2 * found.loss / objective.count) < 1e-6:
        return True
    pairs = zip(objective.predictions(found.vector), objective.records, strict=True)
    errors = np.nan_to_num(np.concatenate([y - record.measured for y, record in pairs]))
    chance = 3.5 / np.sqrt(np.count_nonzero(errors, axis=0))
    products = np.array([(errors[lag:] * errors[:-lag]).sum(axis=0) for lag in (1, 2, 3)])
    is_white = not (np.abs(products) > chance * (errors**2).sum(axis=0)).any()
    return bool(is_white and unexplained < max(0.05, objective.count / 1000))


class Search:
    """Counts the steps on whole records against the user's limit, and reports progress."""

    def __init__(self, unknowns: Unknowns, iterations: int | None) -> None:
        self.is_network = unknowns.size > _FEW_PARAMETERS
        self._measures_state = unknowns.model._readout is None
        usual = _PATIENCE_OF_NETWORKS if self.is_network else _PATIENCE
        self._patience = usual if iterations is None else np.inf
        self._iterations = iterations
        self._expected = min(iterations or _PATIENCE_OF_NETWORKS, _MOST_STEPS) + 2 * _TRIAL_STEPS
        self._report, self._done = progress.get(), 0.0

    def _most(self, objective: Objective) -> float:
        return self._iterations / pace_of(objective) if self._iterations else _MOST_STEPS

    def _counter(self, weight: float) -> Callable[[float], None]:
        def on_step(steps: float) -> None:
            self._done += weight * steps
            if self._report is not None:
                self._report(min(share := self._done / self._expected, 1 - 0.09 / max(share, 0.9)))

        return on_step

    def _over_growing_horizon(self, objective: Objective, guess: Floats, scales: Floats) -> Floats:
        vector, steps, prior = guess, 0, Prior(guess, _PRIOR_WIDTH * scales)
        growth = 2 if takes_gauss_newton(objective) else 1.3
        for stage in range(_MOST_HORIZONS):
            totals = np.cumsum(objective.losses_by_step(vector))
            # As far as the loss doubles, or as several rows are wholly missed.
            reach = int(totals.searchsorted(2 * totals[steps] * bool(stage) + 3))
            least = int(growth * steps) + 16 if self.is_network else steps + int(3 * 1.2**stage)
            if (steps := max(reach, least)) >= objective.steps:
                break
            if (part := objective.until(steps)).count:
                limits, counter = Limits(_HORIZON_STEPS, tolerance=0.1), self._counter(0.3)
                vector = descend(part, vector, scales, limits, counter, prior).vector
        return vector

    def trial(self, objective: Objective, origin: Floats, scales: Floats) -> Descent:
        limits = Limits(min(_TRIAL_STEPS, self._most(objective)), tolerance=0.01)
        return descend(objective, origin, scales, limits, self._counter(1))

    def _over_pieces(self, objective: Objective, guess: Floats, scales: Floats) -> Floats | None:
        """Where the state itself is measured, ever longer pieces begin at measurements."""
        theta, steps = guess[: objective.shared], 4
        while 2 * steps < objective.steps and (pieces := objective.in_pieces(steps)):
            limits = Limits(2 * _HORIZON_STEPS, tolerance=0.1)
            theta = descend(pieces, theta, scales[: len(theta)], limits, self._counter(0.3)).vector
            steps *= 4
        starts = objective.starts(guess).copy()
        for start, record in zip(starts, objective.records, strict=True):
            np.copyto(start, record.measured[0], where=record.is_measured[0])
        return None if steps == 4 else np.r_[theta, starts.ravel()][: len(guess)]

    def _origins(self, objective: Objective, guess: Floats, scales: Floats) -> Iterator[Floats]:
        """Other points to go down from, the most promising first."""
        origin = None
        if self._measures_state and objective.shared:
            origin = self._over_pieces(objective, guess, scales)
        if origin is not None:
            yield origin
        if (origin := self._over_growing_horizon(objective, guess, scales)) is not guess:
            yield origin

    def _restarts(self, objective: Objective, guess: Floats, scales: Floats) -> Iterator[Floats]:
        """From a Latin hypercube within a factor of 4 of the guess."""
        count = min(_RESTARTS, _ROWS_FOR_RESTARTS // objective.count) * bool(objective.shared)
        powers = np.tile(np.linspace(-1, 1, _RESTARTS), (objective.shared, 1))
        for column in np.random.default_rng(0).permuted(powers, axis=1).T[:count]:
            centre = guess * np.pad(4**column, (0, len(guess) - len(column)), constant_values=1)
            yield self._over_growing_horizon(objective, centre, scales)

    def valley(
        self, objective: Objective, guess: Floats, scales: Floats, restarts: bool = True
    ) -> Descent:
        best = self.trial(objective, guess, scales)
        # An equal fit far from the guess, such as an alias, is no better.
        routes = [(self._origins, 1.0), (self._restarts, np.exp(-6 / objective.count))]
        for route, share in routes[: 1 + (restarts and not self.is_network)]:
            for origin in route(objective, guess, scales):
                best = best.or_better(self.trial(objective, origin, scales), share)
                if _leaves_only_noise(objective, best):
                    return best
        return best

    def regained(self, objective: Objective, lost: Descent, scales: Floats) -> Descent:
        """After a change of the loss. A chaotic run leaves its valley at the slightest one."""
        if (loss := objective.loss(lost.vector)) > 2 * lost.loss + 3:
            origin = self._over_growing_horizon(objective, lost.vector, scales)
            if (other := self.trial(objective, origin, scales)).loss < loss:
                return Descent(other.vector, [*lost.losses, other.loss])
        return Descent(lost.vector, [*lost.losses[:-1], loss] if lost.losses[1:] else [loss])

    def floor(self, objective: Objective, so_far: Descent, scales: Floats) -> Descent:
        left = self._most(objective) - (len(so_far.losses) - 1) / pace_of(objective)
        if left <= 0:
            return so_far
        limits, counter = Limits(left, self._patience), self._counter(1)
        by_jacobian = not self.is_network
        return so_far.then(
            descend(objective, so_far.vector, scales, limits, counter, None, by_jacobian)
        )
