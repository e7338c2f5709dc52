"""A model that may grow faster than linearly: follow it from where its leading terms rule.

A path that overflows need not blow up: x' = -x + xy, y' = -y rises to about exp(y), and returns.
So the ray to such a start is searched. Across the edge of a blow-up the paths' peaks jump, from
modest to endless. Towards the edge of a mere overflow they rise all the way, and come back down.
"""

from typing import NamedTuple

import numpy as np

from ..._engine.tape import evaluate
from ..._graph import nodes
from ..._graph.graph import Graph
from ..._models.base import Continuous, Dynamical
from ..._models.derived import DerivedODE
from ..._results import Estimate
from ..._simulate.arguments import SwitchedInput
from ..._simulate.integrate import Options, integrate
from ..._validation import Floats
from ..cloning import BLOCK
from ..intervals import UNKNOWN, around, exactly
from .chain import Chain
from .finding import Finding, Lead
from .inputs import Inputs

# Sizes and radii count in units of the radius at which the leading terms take over.
_MODEST, _HUGE, _ENDLESS = 1e25, 1e50, 1e100
_RETURN_RADII, _ESCAPE_RADII, _LEAST_RADIUS = (4, 12), (1, 1e2, 1e4, 1e8), 1e-9
_MEMBERS, _RAYS, _SECTIONS, _PASSES = 2 * BLOCK, 6, 16, 5
_FIRST_WINDOW, _FEW_WINDOWS, _MOST_WINDOWS, _MOST_STEPS = 64, 3, 9, 20_000


class _Window(NamedTuple):
    """Each is shaped (samples, members), but x. NaN marks what was not reached."""

    radii: Floats
    sizes: Floats
    times: Floats
    x: Floats
    overflowed: np.ndarray


class _Outcome(NamedTuple):
    escaped: np.ndarray
    ended: np.ndarray
    peaks: Floats
    # The last time at which each was beyond half of its starting radius.
    times: Floats
    windows: int


class _Edges(NamedTuple):
    """For each ray: the least radius that escaped, and the highest peak that was left again."""

    radii: Floats
    peaks: Floats
    # Whether a path from just inside was still on its way up, and far out.
    is_open: np.ndarray


class _Steps:
    def __init__(self, chain: Chain, unit: float, rng: np.random.Generator) -> None:
        self._chain, self._unit, self._rng = chain, unit, rng

    def window(self, x: Floats, u: Floats, length: int) -> _Window:
        radii, each = [], self._chain.steps_per_run(len(x))
        for first in range(0, length, each):
            paths = self._chain.paths(
                self._unit * x, u[:, None], min(each, length - first), self._rng
            )
            x = paths[-1] / self._unit
            radii.append(np.hypot.reduce(np.abs(paths[first > 0 :]), axis=2) / self._unit)
        sizes = np.vstack(radii)
        times = np.broadcast_to(np.arange(length + 1.0)[:, None], sizes.shape)
        return _Window(sizes, sizes, times, x, np.isnan(sizes[-1]))


class _Orbits:
    """An ODE's paths on a clock that slows as they speed up, so that no blow-up ends a run."""

    def __init__(self, model: Continuous, unit: float, x: Floats, u: Floats, threads: int) -> None:
        speeds = np.hypot.reduce(np.abs(evaluate(model._field, unit * x, u)), axis=1) / unit
        rate = (
            float(np.median(usable))
            if (usable := speeds[(speeds > 0) & (speeds < np.inf)]).size
            else 1
        )
        state, n = nodes.argument(model.dim + 1), model.dim
        x_node = state[:-1]
        velocity = 1 / unit / rate * model._field(state=unit * x_node)
        pace = (1 + nodes.dot(velocity, velocity) / (1 + nodes.dot(x_node, x_node))).map("sqrt")
        time = velocity[:1].like((model._units.time or 1) / rate)
        arguments = [state, model._field.input]
        slowed = nodes.concatenate(velocity, time) / nodes.spread(pace, n + 1)
        self._velocity, self._threads = Graph(arguments, velocity=velocity), threads
        self._slowed = DerivedODE(Graph(arguments, velocity=slowed), None)

    def window(self, x: Floats, u: Floats, length: int) -> _Window:
        t = np.linspace(0, length, max(32, length // 16) + 1)
        drive = SwitchedInput(np.zeros((1, 1)), np.ascontiguousarray(u[:, None]), True)
        options = Options(1e-6, 1e-12, "dopri5", _MOST_STEPS, threads=self._threads)
        run = integrate(self._slowed, t, drive, np.hstack([x, np.zeros((len(x), 1))]), options)
        states = run.x.transpose(1, 0, 2)
        radii = np.hypot.reduce(np.abs(states[..., :-1]), axis=2)
        speeds = np.hypot.reduce(np.abs(evaluate(self._velocity, states, u)), axis=2)
        sizes = radii + speeds
        # Stiffness can end a path in the same way, but not after such a rise.
        has_risen = np.fmax.reduce(sizes) > np.fmin(_HUGE * sizes[0], _ENDLESS)
        overflowed = np.isin(run.status, ("step_underflow", "non_finite")) & has_risen
        return _Window(radii, sizes, states[..., -1], states[-1, :, :-1], overflowed)


class Ladder:
    def __init__(
        self,
        model: Dynamical,
        chain: Chain,
        inputs: Inputs,
        directions: Floats,
        unit: float,
        is_defined: bool,
        rng: np.random.Generator,
    ) -> None:
        self._chain, self._inputs, self._is_defined = chain, inputs, is_defined
        self._directions = directions[:_MEMBERS]
        self._u = rng.permutation(inputs.drawn(_MEMBERS, rng))
        self._others = inputs.drawn(16, rng)[:, None]
        x, u, self._unit = self._directions[-32:], self._u[:32], unit
        self._paths = (
            _Orbits(model, self._unit, np.linspace(1, 2, len(x))[:, None] * x, u, chain.threads)
            if isinstance(model, Continuous)
            else _Steps(chain, self._unit, rng)
        )

    def _follow(self, x: Floats, u: Floats, windows: int, least: int | None = None) -> _Outcome:
        """Until each stays within half its radius; or, after `least` windows, rises no more."""
        escaped, ended = np.zeros((2, len(x)), bool)
        peaks, times, clocks = np.zeros((3, len(x)))
        before, halves = np.full(len(x), np.inf), np.linalg.norm(x, axis=1) / 2
        active, needed = np.arange(len(x)), 0
        for index in range(windows):
            seen = self._paths.window(x, u[active], _FIRST_WINDOW << index)
            # Where a pole or a root may end a path, only its own size counts.
            peak = np.fmax.reduce(seen.sizes if self._is_defined else seen.radii)
            peaks[active] = np.fmax(peaks[active], peak)
            escaped[active] = (peak > _ENDLESS) | (
                seen.overflowed & (self._is_defined | (peak > _HUGE))
            )
            needed = needed or (index + 1) * bool(escaped.any())
            stays = np.where(seen.radii[:-1] > halves[active], seen.times[1:] + clocks[active], 0)
            times[active] = np.fmax(times[active], stays.max(axis=0))
            clocks[active] += seen.times[-1]
            largest = seen.radii.max(axis=0)
            ceiling = halves[active] if least is None else 1.01 * before[active] * (index >= least)
            ended[active] = (largest <= ceiling) & ~escaped[active]
            before[active] = largest
            goes_on = ~(escaped | ended)[active] & np.isfinite(largest)
            if not (active := active[goes_on]).size:
                break
            x = seen.x[goes_on]
        return _Outcome(escaped, ended, peaks, times, needed)

    def _edges(self, rays: np.ndarray, radius: float, windows: int) -> _Edges:
        low, high = np.full(len(rays), _LEAST_RADIUS), np.full(len(rays), radius)
        peaks, is_open, rows = np.zeros(len(rays)), np.zeros(len(rays), bool), np.arange(len(rays))
        for _ in range(_PASSES):
            radii = np.geomspace(low, high, _SECTIONS + 1, axis=1)
            x = radii[:, :-1, None] * self._directions[rays, None]
            outcome = self._follow(
                x.reshape(-1, x.shape[2]),
                np.repeat(self._u[rays], _SECTIONS, axis=0),
                min(windows + 2, _MOST_WINDOWS),
                windows,
            )
            escaped, ended = (part.reshape(len(rays), -1) for part in outcome[:2])
            reached = outcome.peaks.reshape(len(rays), -1)
            peaks = np.maximum(peaks, np.where(ended, reached, 0).max(axis=1))
            first = np.hstack([escaped, np.ones((len(rays), 1), bool)]).argmax(axis=1)
            inner = np.maximum(first - 1, 0)
            is_open = ~(ended | escaped)[rows, inner] & (reached[rows, inner] > _MODEST)
            low, high = radii[rows, inner], radii[rows, first]
        return _Edges(high, peaks, is_open)

    def _escape_rates(self, x: Floats, u: Floats) -> tuple[float, float]:
        """The log growth of ‖x‖² on the way out, early and late."""
        radii, times = np.empty(0), np.zeros(1)
        for index in range(_MOST_WINDOWS):
            seen = self._paths.window(x[None], u[None], _FIRST_WINDOW << index)
            x, is_usable = seen.x[0], np.logical_and.accumulate(seen.sizes[1:, 0] < _ENDLESS)
            radii = np.r_[radii, seen.radii[1:, 0][is_usable]]
            times = np.r_[times, times[-1] + seen.times[1:, 0][is_usable]]
            if not is_usable.all():
                break
        if len(radii) < 8:
            return np.nan, np.inf
        marks = np.linspace(0, len(radii) - 1, 4).astype(int)[1:]
        early, late = 2 * np.diff(np.log(radii[marks])) / np.diff(times[1:][marks])
        return early, late

    def _blow_up(self, rays: np.ndarray, radius: float, edges: _Edges) -> Finding | None:
        """Along a ray whose peaks jump; or whose first path to leave never slows down."""
        for k in np.argsort(edges.radii):
            if edges.peaks[k] < _MODEST:
                direction, u, edge = self._directions[rays[k]], self._u[rays[k]], edges.radii[k]
                early, late = self._escape_rates(edge * direction, u)
                if not edges.is_open[k] or late > (1 - 1e-5) * early > 0:
                    break
        else:
            return None
        gap, onset = abs(late - early), float(self._unit * edge)
        # Near the edge, noise takes most paths back in.
        start = radius * self._unit * (1e4 if self._chain.is_noisy else 1) * direction
        return Finding(
            around(late, gap + 1e-5 * late) if gap < late / 2 else exactly(np.inf),
            "unstable",
            "A path from a distant start grows without bound.",
            Lead(start, u[None]),
            lambda nearest: onset if onset > nearest else None,
        )

    def _input_is_harmless(self, rates: list[float]) -> bool:
        """Only held inputs were followed. Switching must have no hold on the paths far out."""
        if not self._inputs.vary:
            return True
        x = self._unit * np.array(_RETURN_RADII)[:, None, None, None] * self._directions
        moves = evaluate(self._chain.equations, x, self._others)[..., : x.shape[-1]]
        outward = moves * x if self._chain.dt else moves * moves - x * x
        near, far = np.ptp(moves, axis=1).max(axis=(1, 2))
        return bool(
            (outward.sum(axis=3) < 0).all() or (far < 1.1 * near and rates[1] < rates[0] / 2)
        )

    def finding(self, cause: str) -> Finding:
        rates, is_clear = [], True
        lead = Lead(_RETURN_RADII[1] * self._unit * self._directions[0], self._u[:1])
        for radius in (*_RETURN_RADII, *_ESCAPE_RADII):
            windows = _MOST_WINDOWS if radius in _RETURN_RADII else _FEW_WINDOWS
            outcome = self._follow(radius * self._directions, self._u, windows)
            if (rays := np.flatnonzero(outcome.escaped)[:_RAYS]).size:
                edges = self._edges(rays, radius, outcome.windows)
                if (found := self._blow_up(rays, radius, edges)) is not None:
                    return found
                is_clear &= bool((edges.peaks > _HUGE).all())
            if radius in _RETURN_RADII and outcome.ended.all():
                rates.append(-2 * np.log(2) / outcome.times.max())
        reason = f"No verdict follows from the growth far out: {cause}."
        if len(rates) < len(_RETURN_RADII) or self._chain.is_noisy:
            return Finding(UNKNOWN, "inconclusive", reason, lead)
        gap = abs(rates[1] - rates[0])
        growth = Estimate(rates[1], rates[1] - gap, min(rates[1] + gap, 0))
        if not (is_clear and self._input_is_harmless(rates)):
            return Finding(growth, "inconclusive", reason, lead)
        reason = "Every path that was tried returns from where the leading terms rule."
        return Finding(growth, "stable", reason, lead)
