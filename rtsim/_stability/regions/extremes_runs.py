"""Run a model without its noise under many inputs, and pull an output's slope back to them.

Both directions run in the kernels, the costate as a model of its own that reads the path. Inputs
are in the user's units and shaped (members, rows, m), with one row for each of the `times`.
"""

from functools import cached_property

import numpy as np

from ..._engine.tape import evaluate, tape_of
from ..._graph import nodes
from ..._graph.autodiff import jacobian, vjp
from ..._graph.graph import Graph
from ..._models.base import Continuous, Discrete, Dynamical
from ..._models.derived import DerivedDMM, DerivedODE
from ..._models.embedding import Embedding
from ..._simulate.arguments import SteppedInput, SwitchedInput, require_continuous
from ..._simulate.integrate import Options, integrate
from ..._simulate.sampling_job import SamplingJob
from ..._simulate.simulate import ATOL, RTOL
from ..._validation import Floats

# A path is cut off beyond this, well before its square overflows.
FAR = 1e100
_FIRST_ROWS, _MOST_ROWS = 32, 2**22
# The angle through which the quickest mode that matters may turn while an ODE's input is held.
_TURN = 0.3
# A mode matters until it has decayed by so many factors of e.
_DECAYS = 12.0
_MOST_STATES_FOR_MODES, _POINTS_FOR_MODES = 100, 8
_STEPS_PER_ROW = 50


class Runs:
    """What maps and ODEs share."""

    # Roughly, the nanoseconds that one row of one member takes, there and back.
    cost: float

    def __init__(self, model: Dynamical, dynamics: Graph, x0: Floats) -> None:
        self.model, self.x0, self._dynamics = model, x0, dynamics
        self.step = model._units.time or 1.0
        n, inputs = model.dim, dynamics.input.size
        # The path's row (x, u) is the input of the costate's equations.
        self._row = nodes.argument(n + inputs, "input")
        self._by_state, self._by_input = self._pulled_back(dynamics)

    def _pulled_back(self, graph: Graph) -> tuple[Graph, Graph | None]:
        """From weights on its results and a row (x, u), to their slopes by x and by any u."""
        n, weights = self.model.dim, nodes.argument(graph.result.size, "direction")
        costate = nodes.argument(weights.size)
        given = {"direction": costate, "state": self._row[:n]}
        given |= {"input": self._row[n:]} if graph.input.size else {}
        by_x, by_u = vjp(graph.result, weights, [graph.state, graph.input])

        def of_row(slope: nodes.Node) -> Graph:
            made = Graph([*graph.arguments.values(), weights], slope=slope)(**given)
            return Graph([costate, self._row], slope=made)

        return of_row(by_x), of_row(by_u) if by_u.size else None

    def _read(self, times: Floats, u: Floats) -> Floats:
        """The input as the graphs read it."""
        own = self.model._graph_input(u)
        if not self.model._reads_time:
            return own
        clock = np.broadcast_to(times[:, None] / self.step, (*u.shape[:2], 1))
        return np.concatenate([own, clock], axis=2)

    def _states(self, times: Floats, u: Floats, is_final: bool) -> Floats:
        raise NotImplementedError

    def _costates(self, times: Floats, rows: Floats, last: Floats) -> tuple[Floats, Floats]:
        """At each time, from `last` at the last; and the slopes by every input but the last."""
        raise NotImplementedError

    def earlier_times(self, span: float, x: Floats, u: Floats) -> Floats:
        """Times from 0 that go before a `span`, and double it. Paths pass through x under u."""
        raise NotImplementedError

    def first_rows(self, u: Floats) -> Floats:
        """The start under each of the inputs (members, m)."""
        starts = np.tile(self.x0, (len(u), 1, 1))
        return np.concatenate([starts, self._read(np.zeros(1), u[:, None])], axis=2)

    def run(self, times: Floats, u: Floats, is_final: bool = False) -> tuple[Floats, Floats]:
        """The rows (x, u) as the graphs read them, and the outputs, which are NaN once far out."""
        x, own = self._states(times, u, is_final), self._read(times, u)
        y = self.model._output_of(x, own)
        if not np.abs(x).max() < FAR or not np.abs(y).max() < FAR:
            is_near = (np.abs(x) < FAR).all(axis=2) & (np.abs(y) < FAR).all(axis=2)
            y = np.where(np.logical_and.accumulate(is_near, axis=1)[..., None], y, np.nan)
        return np.concatenate([x, own], axis=2), y

    def slopes(self, times: Floats, rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Of ``weights · y`` at the last time: by each input, and how far back it remembers.

        The second is the costate's size at the start, as a share of its size at the end.
        """
        m, last = self.model._inputs, weights
        found = np.zeros((*rows.shape[:2], m))
        if self.model._readout is not None:
            by_state, by_input = self._of_readout
            last = evaluate(by_state, weights, rows[:, -1])
            if by_input is not None:
                found[:, -1] = evaluate(by_input, weights, rows[:, -1])[:, :m]
        costates, by_inputs = self._costates(times, rows, last)
        found[:, :-1] = by_inputs[..., :m]
        return found, np.abs(costates[:, 0]).max(axis=1) / np.abs(last).max(axis=1)

    @cached_property
    def _of_readout(self) -> tuple[Graph, Graph | None]:
        assert self.model._readout is not None
        return self._pulled_back(self.model._readout)

    def _input_slopes(self, costates: Floats, rows: Floats) -> Floats:
        return rows[..., :0] if self._by_input is None else evaluate(self._by_input, costates, rows)


def _iterated(model: Discrete, starts: Floats, inputs: Floats, steps: int) -> Floats:
    drive = SteppedInput(np.ascontiguousarray(inputs), None, 0, 1)
    job = SamplingJob(model, drive, np.ascontiguousarray(starts), None, 0, "float64", 1)
    job.fill(paths := np.empty((len(inputs), steps + 1, model.dim)))
    return paths


def _quiet(step: Graph) -> DerivedDMM:
    return DerivedDMM(step.giving(mean=step.result, std=step.result.like(0)))


class MapRuns(Runs):
    def __init__(self, model: Discrete, x0: Floats) -> None:
        transition = model._noise_free_transition
        step = transition.giving(next=transition.results["mean"])
        super().__init__(model, step, x0)
        self._forward, self._backward = DerivedDMM(transition), _quiet(self._by_state)
        self.cost = 0.5 * tape_of(transition, "float64").cost + 40 * (model.dim + 2 * model._inputs)

    def _states(self, times: Floats, u: Floats, is_final: bool) -> Floats:
        return _iterated(self._forward, self.x0[None], self._read(times, u), len(times) - 1)

    def _costates(self, times: Floats, rows: Floats, last: Floats) -> tuple[Floats, Floats]:
        costates = _iterated(self._backward, last, rows[:, -2::-1], len(times) - 1)[:, ::-1]
        return costates, self._input_slopes(costates[:, 1:], rows[:, :-1])

    def earlier_times(self, span: float, x: Floats, u: Floats) -> Floats:
        return self.step * np.arange((round(span / self.step) or _FIRST_ROWS) + 1, dtype=float)


class FlowRuns(Runs):
    model: Continuous

    def __init__(self, model: Continuous, x0: Floats) -> None:
        super().__init__(model, model._field, x0)
        self._backward = DerivedODE(self._by_state, model._units.time)
        self.cost = 5 * tape_of(model._field, "float64").cost + 200 * (model.dim + 4)

    def _states(self, times: Floats, u: Floats, is_final: bool) -> Floats:
        drive = SwitchedInput(times[None], self.model._graph_input(u), True).read_by(self.model)
        rough = Options(1e-6, 1e-9, max_steps=_STEPS_PER_ROW * (len(times) + 20), threads=1)
        options = Options(RTOL, ATOL, threads=1) if is_final else rough
        return np.asarray(integrate(self.model, times, drive, self.x0, options).x)

    def _costates(self, times: Floats, rows: Floats, last: Floats) -> tuple[Floats, Floats]:
        """The path is held at the middle of each interval, which is right to second order."""
        n, middles = self.model.dim, rows[:, :-1].copy()
        middles[..., :n] = (rows[:, :-1, :n] + rows[:, 1:, :n]) / 2
        middles[~np.isfinite(middles)] = 0
        to_go = times[-1] - times[::-1]
        drive = SwitchedInput(to_go[None, :-1], np.ascontiguousarray(middles[:, ::-1]), True)
        options = Options(1e-3, 1e-12, max_steps=_STEPS_PER_ROW * (len(times) + 20), threads=1)
        costates = integrate(self._backward, to_go, drive, np.nan_to_num(last), options).x[:, ::-1]
        return costates, self._input_slopes((costates[:, 1:] + costates[:, :-1]) / 2, middles)

    def _modes(self, x: Floats, u: Floats) -> Floats:
        """The Jacobian's eigenvalues at some of the points, in the user's time."""
        n, chosen = self.model.dim, np.flatnonzero(np.isfinite(x).all(axis=1))
        if n > _MOST_STATES_FOR_MODES or not len(chosen):
            return np.empty(0)
        chosen = np.unique(chosen[np.linspace(0, len(chosen) - 1, _POINTS_FOR_MODES).astype(int)])
        matrices = evaluate(self._jacobian, x[chosen], u[chosen]).reshape(-1, n, n)
        matrices = matrices[np.isfinite(matrices).all(axis=(1, 2))]
        return np.asarray(np.linalg.eigvals(matrices).ravel() / self.step)

    @cached_property
    def _jacobian(self) -> Graph:
        return jacobian(self._dynamics)

    def earlier_times(self, span: float, x: Floats, u: Floats) -> Floats:
        modes = self._modes(x, u)
        rate = np.abs(modes[modes.real * span > -_DECAYS]).max(initial=0)
        if not span:
            # The modes at the start alone may be much slower than those nearby.
            return _TURN / max(rate, 1 / self.step) * np.arange(_FIRST_ROWS + 1, dtype=float)
        rows = np.clip(np.ceil(span * rate / _TURN), _FIRST_ROWS, _MOST_ROWS)
        return np.linspace(0, span, int(rows) + 1, dtype=float)


def runs_of(model: Dynamical, x0: Floats) -> Runs:
    if isinstance(model, Embedding):
        return FlowRuns(model.network, x0[-model.network.dim :])
    if isinstance(model, Discrete):
        return MapRuns(model, x0)
    return FlowRuns(require_continuous(model), x0)
