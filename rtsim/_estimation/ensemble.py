"""The likelihood of each row under the mean and the variance of many free runs, with noise held.

It ignores how the rows depend on each other, so it learns less than a filter. But its cost grows
only as the model's own does, and it calibrates the very bands that `compare` draws.
"""

from typing import Any, NamedTuple

import numpy as np

from .._graph import nodes
from .._graph.noise import drawing, with_noise_in_input
from .._simulate.gradients.recursion import Gradients, Pointwise, Recursion
from .._validation import Floats, require_memory
from .likelihood import Gaussians
from .records import Record
from .unknowns import Unknowns

# Half of them mirror the noise of the others.
_MEMBERS = 32


class _Paths(NamedTuple):
    """A record's members side by side, as one state."""

    run: Any
    x: Floats
    fault: str | None

    def pull_back(self, cotangent: Floats) -> Gradients:
        records, rows, _ = cotangent.shape
        by_member = cotangent.reshape(records, rows, _MEMBERS, -1).swapaxes(1, 2)
        found = self.run.pull_back(by_member.reshape(self.run.x.shape))
        return Gradients(found.parameters, found.start.reshape(records, _MEMBERS, -1).sum(1), None)


class _Members:
    """Stands in for a `Recursion`."""

    def __init__(self, unknowns: Unknowns, arguments: list[nodes.Argument]) -> None:
        step = drawing(unknowns.equations)
        self.noises, self._dim = step.arguments["noise"].size, step.state.size
        self._recursion = Recursion(with_noise_in_input(step), arguments)

    def run(self, theta: Floats, x0: Floats, w: Floats, **limits: Any) -> _Paths:
        starts = np.repeat(x0[:, : self._dim], _MEMBERS, axis=0)
        run = self._recursion.run(theta, starts, w.reshape(-1, *w.shape[2:]), **limits)
        x = run.x.reshape(len(x0), _MEMBERS, -1, self._dim).swapaxes(1, 2)
        return _Paths(run, x.reshape(*x.shape[:2], -1), run.fault)


class _Moments:
    """Stands in for a `Pointwise`. A row of w holds the input, and then the least variances."""

    def __init__(self, unknowns: Unknowns, arguments: list[nodes.Argument], sensors: Any) -> None:
        graph, self._dim = unknowns.readout, unknowns.model.dim
        both = nodes.concatenate(graph.result, sensors * sensors)
        self._readout, self._outputs = Pointwise(graph.giving(output=both), arguments), sensors.size

    def _rows(self, x: Floats, w: Floats) -> tuple[Floats, Floats]:
        return x.reshape(-1, self._dim), np.repeat(w, _MEMBERS, axis=0)

    def _spread(self, theta: Floats, x: Floats, w: Floats) -> tuple[Floats, Floats, Floats]:
        """The mean, each member's distance from it, and the variance."""
        found = self._readout.values(theta, *self._rows(x, w)).reshape(len(x), _MEMBERS, 2, -1)
        mean = found[:, :, 0].mean(axis=1)
        distances = found[:, :, 0] - mean[:, None]
        return (
            mean,
            distances,
            (distances**2).mean(axis=1) + found[:, 0, 1] + w[:, -self._outputs :],
        )

    def values(self, theta: Floats, x: Floats, w: Floats) -> Floats:
        mean, _, variance = self._spread(theta, x, w)
        return np.hstack([mean, np.log(variance)])

    def pull_back(self, theta: Floats, x: Floats, w: Floats, cotangent: Floats) -> Gradients:
        _, distances, variance = self._spread(theta, x, w)
        by_mean, by_log = np.hsplit(cotangent / _MEMBERS, 2)
        by_variance = np.broadcast_to((by_log / variance)[:, None], distances.shape)
        by_member = np.dstack([by_mean[:, None] + 2 * by_variance * distances, by_variance])
        slopes = by_member.reshape(-1, 2 * self._outputs)
        found = self._readout.pull_back(theta, *self._rows(x, w), slopes)
        return Gradients(found.parameters, found.start.reshape(x.shape), None)


class Ensemble(Gaussians):
    has_jacobian = False

    def __init__(
        self, unknowns: Unknowns, sensors: Floats | None, spreads: Floats, seed: int
    ) -> None:
        super().__init__(unknowns, sensors, spreads)
        self.size, self._rng = _MEMBERS * unknowns.model.dim, np.random.default_rng(seed)
        self.recursion = _Members(unknowns, self.arguments)
        self.readout: Any = _Moments(unknowns, self.arguments, self.sensors)

    def columns(self, record: Record) -> tuple[Floats, Floats]:
        require_memory(64 * self.size * record.steps, "The ensemble", "fit a shorter record")
        half = self._rng.standard_normal((_MEMBERS // 2, record.steps, self.recursion.noises))
        noise = np.concatenate([half, -half])
        held = np.broadcast_to(record.inputs[:-1], (_MEMBERS, *record.inputs[:-1].shape))
        return np.dstack([held, noise]), np.hstack([record.inputs, self.least_variances(record)])
