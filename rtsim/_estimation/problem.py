"""What a fit is asked, and what either kind of fit finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._simulate.compare import Fit, free_run
from .._validation import Floats, Integers, Mask
from .descent import Descent
from .objective import Budget, Objective
from .predictors import Predictor
from .records import Record, measurement_counts, output_spreads
from .search import Search
from .unknowns import Unknowns


@dataclass(frozen=True, eq=False)
class Problem:
    """`sensors` are the known standard deviations of the measurements, in the model's units."""

    unknowns: Unknowns
    records: list[Record]
    sensors: Floats | None
    search: Search
    threads: int | None
    seed: int

    @property
    def model(self) -> Any:
        return self.unknowns.model

    @cached_property
    def spreads(self) -> Floats:
        return output_spreads(self.records)

    @cached_property
    def counts(self) -> Integers:
        return measurement_counts(self.records)

    def guess(self) -> Floats:
        starts = [self.model.x0] * len(self.records) * self.unknowns.has_start
        return np.concatenate([self.unknowns.guess, *starts])

    def objective(self, predictor: Predictor, held_out: Sequence[Mask] | None = None) -> Objective:
        start, budget = None if self.unknowns.has_start else self.model.x0, Budget(self.threads)
        return Objective(predictor, self.records, self.model.dim, start, budget, held_out)

    def with_signs_of_guess(self, vector: Floats, objective: Objective) -> Floats:
        """A parameter that acts by its square, as a deviation does, keeps the sign that it had."""
        if self.search.is_network:
            return vector
        loss, guess = objective.loss(vector), self.unknowns.guess
        for place in np.flatnonzero(guess * vector[: len(guess)] < 0):
            mirrored = vector.copy()
            mirrored[place] *= -1
            vector = (
                mirrored if abs(objective.loss(mirrored) - loss) <= 1e-12 * abs(loss) else vector
            )
        return vector

    def runs(self, vector: Floats, objective: Objective, noise: Floats | None = None) -> list[Fit]:
        """By the same code as `compare`, with bands if the sensors' `noise` is given."""
        starts = objective.starts(vector)
        model = self.unknowns.fitted(vector, starts[0])
        return [
            free_run(model, record.u, record.y, start, noise, self.seed)
            for record, start in zip(self.records, starts, strict=True)
        ]


class Solved(NamedTuple):
    objective: Objective
    descent: Descent
    history: Floats
    runs: list[Fit]
    sensors: Floats | None
