"""The loss over all records, with its gradient and its Jacobian."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from .._validation import Floats, Integers, Mask
from .predictors import FreeRun, Predictor, Score
from .records import Record

# The most numbers in one run's sensitivities.
_MOST_SENSITIVITIES = 2**25
_MOST_PIECES = 256


class _Batch(NamedTuple):
    """Records of one length. `rows` marks the states that have a measurement."""

    members: Integers
    steps_read: Floats
    rows: Mask
    rows_read: Floats
    measured: Floats
    is_held_out: Mask


class _Outcome(NamedTuple):
    run: Any
    states: Floats
    predictions: Floats
    score: Score


class Linearised(NamedTuple):
    """A record's least-squares form: `jacobian` is (rows, channels, unknowns at `places`)."""

    places: Integers
    residuals: Floats
    jacobian: Floats


@dataclass
class Budget:
    """Limits on each run."""

    threads: int | None
    max_steps: int = 1000


class Objective:
    """Its unknowns are the predictor's arguments, and then the starts, unless `start` holds them.

    Rows that are `held_out` count in `held_out_loss` alone.
    """

    def __init__(
        self,
        predictor: Predictor,
        records: Sequence[Record],
        dim: int,
        start: Floats | None,
        budget: Budget,
        held_out: Sequence[Mask] | None = None,
    ) -> None:
        self.predictor, self.records, self.budget = predictor, records, budget
        self._dim, self._start = dim, start
        self.shared = sum(node.size for node in predictor.arguments)
        self.size = self.shared + (dim * len(records) if start is None else 0)
        self.steps = max(record.steps for record in records)
        self._per_step = predictor.size * (self.shared + predictor.size)
        self._batches = list(self._batched(held_out))
        # Of the measurements in the loss.
        self.count = sum(int(np.isfinite(b.measured[~b.is_held_out]).sum()) for b in self._batches)
        self.has_held_out = held_out is not None
        # Added to the loss of each row that is held out.
        self.surcharge: Callable[[Floats], float] = lambda _: 0.0
        self.fault: str | None = None
        self._at, self._outcomes = b"", list[_Outcome]()

    def _batched(self, held_out: Sequence[Mask] | None) -> Iterator[_Batch]:
        by_length = defaultdict(list)
        for index, record in enumerate(self.records):
            if record.is_measured.any():
                by_length[record.steps].append(index)
        for steps, indices in by_length.items():
            most = max(_MOST_SENSITIVITIES // (self._per_step * (steps + 1)), 16)
            for members in np.array_split(indices, -(-len(indices) // most)):
                records = [self.records[i] for i in members]
                columns = zip(*map(self.predictor.columns, records), strict=True)
                steps_read, rows_read = map(np.array, columns)
                measured = np.array([record.measured for record in records])
                rows = ~np.isnan(measured).all(axis=2)
                masks = np.zeros_like(rows) if held_out is None else [held_out[i] for i in members]
                read = rows_read[rows], measured[rows], np.asarray(masks)[rows]
                yield _Batch(members, steps_read, rows, *read)

    def until(self, steps: int) -> "Objective":
        """The same over the records' beginnings."""
        records = [record.between(0, steps) for record in self.records]
        return Objective(self.predictor, records, self._dim, self._start, self.budget)

    def in_pieces(self, steps: int) -> "Objective | None":
        """Over pieces that begin at a measurement of the whole state, which is then their start."""
        found = []
        for record in self.records:
            firsts = np.flatnonzero(record.is_measured[:-steps].all(axis=1))
            firsts = firsts[np.unique(firsts // steps, return_index=True)[1]]
            found += [(record, first) for first in firsts.tolist()]
        chosen = found[:: 1 + len(found) // _MOST_PIECES]
        if not (pieces := [record.between(first, first + steps) for record, first in chosen]):
            return None
        starts = np.array([piece.measured[0] for piece in pieces])
        return Objective(self.predictor, pieces, self._dim, starts, self.budget)

    @property
    def has_jacobian(self) -> bool:
        most = max((batch.rows.size for batch in self._batches), default=0) * self._per_step
        return self.predictor.has_jacobian and most < 4 * _MOST_SENSITIVITIES

    def starts(self, vector: Floats) -> Floats:
        if self._start is None:
            return vector[self.shared :].reshape(-1, self._dim)
        return np.broadcast_to(self._start, (len(self.records), self._dim))

    def _outcome(self, batch: _Batch, theta: Floats, starts: Floats) -> _Outcome:
        lifted = np.zeros((len(batch.members), self.predictor.size))
        lifted[:, : self._dim] = starts[batch.members]
        run = self.predictor.recursion.run(theta, lifted, batch.steps_read, **vars(self.budget))
        self.fault = self.fault or run.fault
        states = run.x[batch.rows]
        predictions = self.predictor.readout.values(theta, states, batch.rows_read)
        return _Outcome(run, states, predictions, self.predictor.score(predictions, batch.measured))

    def _evaluated(self, vector: Floats) -> Iterator[tuple[_Batch, _Outcome]]:
        if (key := vector.tobytes()) != self._at or not self._outcomes:
            theta, starts, self.fault = vector[: self.shared].copy(), self.starts(vector), None
            self._outcomes = [self._outcome(batch, theta, starts) for batch in self._batches]
            self._at = key
        return zip(self._batches, self._outcomes, strict=True)

    def weigh(self, deviations: Floats) -> None:
        """Give a free run's outputs new weights."""
        cast(FreeRun, self.predictor).deviations, self._outcomes = deviations, []

    def loss(self, vector: Floats) -> float:
        """Infinite where a path diverges; `fault` may then say why."""
        total = sum(o.score.losses[~b.is_held_out].sum() for b, o in self._evaluated(vector))
        return float(total) if np.isfinite(total) and not self.fault else np.inf

    def held_out_loss(self, vector: Floats) -> float:
        losses = np.concatenate([o.score.losses[b.is_held_out] for b, o in self._evaluated(vector)])
        return float((losses + self.surcharge(vector)).sum())

    def losses_by_step(self, vector: Floats) -> Floats:
        found = np.zeros(self.steps + 1)
        for batch, outcome in self._evaluated(vector):
            losses = np.nan_to_num(outcome.score.losses, nan=np.inf, posinf=np.inf)
            found += np.bincount(batch.rows.nonzero()[1], losses, len(found))
        return found

    def predictions(self, vector: Floats) -> list[Floats]:
        """For each record, with a row for each state, and NaN where nothing was measured."""
        found: dict[int, Floats] = {}
        for batch, outcome in self._evaluated(vector):
            full = np.full((*batch.rows.shape, outcome.predictions.shape[1]), np.nan)
            full[batch.rows] = outcome.predictions
            found.update(zip(batch.members.tolist(), full, strict=True))
        return [found[index] for index in sorted(found)]

    def runs(self, vector: Floats) -> list[Any]:
        return [outcome.run for _, outcome in self._evaluated(vector)]

    def _pulled_back(self, vector: Floats, cotangents: Sequence[Floats]) -> Floats:
        theta, found = vector[: self.shared].copy(), np.zeros(self.size)
        for (batch, outcome), slopes in zip(self._evaluated(vector), cotangents, strict=True):
            direct = self.predictor.readout.pull_back(
                theta, outcome.states, batch.rows_read, slopes
            )
            by_state = np.zeros(outcome.run.x.shape)
            by_state[batch.rows] = direct.start
            carried = outcome.run.pull_back(by_state)
            found[: self.shared] += direct.parameters + carried.parameters
            if self._start is None:
                self.starts(found)[batch.members] = carried.start[:, : self._dim]
        return found

    def gradient(self, vector: Floats) -> Floats:
        pairs = self._evaluated(vector)
        return self._pulled_back(
            vector, [o.score.slopes * ~b.is_held_out[:, None] for b, o in pairs]
        )

    def effects(self, vector: Floats, probes: int = 4) -> Floats:
        """Roughly, the norm of each column of the Jacobian, from a few random projections."""
        rng = np.random.default_rng(0)
        roots = [np.sqrt(outcome.score.curvatures) for _, outcome in self._evaluated(vector)]
        found = [
            self._pulled_back(vector, [root * rng.standard_normal(root.shape) for root in roots])
            for _ in range(probes)
        ]
        return np.asarray(np.hypot.reduce(np.abs(found)) / np.sqrt(probes))

    def linearised(self, vector: Floats, by_record: bool = False) -> Iterator[Linearised]:
        theta, own = vector[: self.shared].copy(), self._dim * (self._start is None)
        for batch, (run, states, _, score) in self._evaluated(vector):
            by_state, by_theta = self.predictor.readout.jacobians(theta, states, batch.rows_read)
            paths = run.sensitivities()
            paths = paths.reshape(-1, *paths.shape[2:]) if batch.rows.all() else paths[batch.rows]
            roots = np.sqrt(score.curvatures) * ~batch.is_held_out[:, None]
            jacobian = (roots[..., None] * by_state) @ paths[..., : self.shared + own]
            jacobian[..., : self.shared] += roots[..., None] * by_theta
            residuals = np.divide(score.slopes, roots, np.zeros_like(roots), where=roots > 0)
            if not own and not by_record:
                yield Linearised(np.arange(self.shared), residuals, jacobian)
                continue
            ends = np.cumsum(batch.rows.sum(axis=1)).tolist()
            for member, first, end in zip(batch.members, [0, *ends], ends, strict=False):
                places = np.arange(self.shared + own)
                places[self.shared :] += own * member
                yield Linearised(places, residuals[first:end], jacobian[first:end])
