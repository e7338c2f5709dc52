"""The growth from the worst distant start, by the kind of far field that the model has."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._engine.tape import evaluate
from ..._graph.graph import Graph
from ..._models.base import Dynamical
from ..._results import Estimate
from ..._validation import Floats
from ..cloning import BLOCK
from ..intervals import UNKNOWN
from ..proofs.boxed_model import BoxedModel
from ..proofs.certificate import Certificate
from ..proofs.far_field import FarField
from ..proofs.fit import unit_rows
from ..proofs.skeleton import Obstacle, Skeleton
from ..scales import fastest_rate, largest_constant, leading_terms
from . import spectrum
from .chain import Chain
from .dependence import depends_on_input
from .finding import Finding, Lead
from .inputs import NO_INPUTS, Inputs
from .marginal import Drift, is_marginal
from .moments import onset
from .search import Search
from .superlinear import Ladder

# Far enough that biases vanish, near enough that differences of large values keep some digits.
_FAR = 1e8
# Room in which a model that is not homogeneous runs as it is, without being scaled back.
_HEADROOM, _FARTHEST_SCALE = 1e60, 1e70
_SCOUT_WORK, _MOST_SCOUTS = 1e7, 128
_SWITCHING = "the rate depends on the input, and some switching may make it grow"
_UNDEFINED = "the model gives NaN there, as a negative variance does"


@dataclass(frozen=True, eq=False)
class FarGrowth:
    model: Dynamical
    inputs: Inputs
    certificate: Certificate
    # The ‖x‖ that the sampled paths reach.
    typical: float
    threads: int
    rng: np.random.Generator
    least_scale: float = 1

    @cached_property
    def _boxed(self) -> BoxedModel:
        return self.certificate._boxed.for_estimates()

    @cached_property
    def _chain(self) -> Chain:
        model: Any = self.model
        if (tick := self._boxed.tick) is None:
            return Chain.of(model, self.threads)
        return Chain(model._field, self.threads, tick)

    @cached_property
    def _scale(self) -> float:
        return max(largest_constant(self._chain.equations, self.inputs.corners), self.least_scale)

    @cached_property
    def _directions(self) -> Floats:
        """Random ones; but every third is an axis, or one in which a proof had trouble."""
        n = self.model.dim
        most = int(np.clip(3 * n, 8, _MOST_SCOUTS // 4)) if self.certificate.holds else _MOST_SCOUTS
        count = BLOCK * int(np.clip(_SCOUT_WORK / (BLOCK * self._chain.cost), 8, most))
        axes = np.stack([sign * np.eye(min(n, count), n) for sign in (1, -1)], axis=1).reshape(
            -1, n
        )
        suspects = (found[..., :n] for found in self.certificate._suspects)
        known = np.vstack([axes[:32], *suspects, axes[32:]])
        known = known[np.isfinite(known).all(axis=1) & known.any(axis=1)][: count // 3]
        directions = self.rng.standard_normal((count, n))
        directions[: 3 * len(known) : 3] = known
        return unit_rows(directions)

    def _per_time(self, growth: Estimate, dt: float | None) -> Estimate:
        length = 1 if dt is None else dt * (self.model._units.time or 1)
        return Estimate(growth.value / length, growth.low / length, growth.high / length)

    @property
    def _proved_growth(self) -> float:
        return float(np.log(self.certificate.rate)) if self.certificate.holds else np.inf

    def _within_proof(self, growth: Estimate) -> Estimate:
        """One that still lies above the proved rate is a transient's, and tells nothing."""
        most = self._proved_growth
        if growth.value > most + 1e-3:
            return Estimate(most, -np.inf, most)
        return Estimate(*np.minimum([growth.value, growth.low, growth.high], most).tolist())

    def finding(self) -> Finding:
        """The searches set the time as freely as an input. So growth may need one that never is."""
        found = self._finding()
        if not self.model._reads_time or found.verdict != "unstable":
            return found
        with suppress(Obstacle):
            if found.growth.low > 0 and not self._boxed.derived(FarField).skeleton().blends:
                return found
        reason = "It grows far out at some times, but the model reads the time, which moves on."
        return found._replace(growth=UNKNOWN, verdict="inconclusive", reason=reason)

    def _finding(self) -> Finding:
        boxed = self._boxed
        far = boxed.derived(FarField)
        try:
            for node in boxed.mean_and_scale:
                far.of(node)
        except Obstacle as obstacle:
            return self._by_leading_terms(obstacle.cause)
        try:
            skeleton = far.skeleton()
        except Obstacle as obstacle:
            return self._by_paths(None, obstacle.cause)
        is_linear = not (skeleton.neurons or skeleton.noise_grows)
        if is_linear and skeleton.dim <= spectrum.MOST_STATES:
            with suppress(np.linalg.LinAlgError):
                if (finding := self._by_spectrum(skeleton)) is not None:
                    return finding
        return self._by_paths(skeleton, None)

    def _by_leading_terms(self, cause: str) -> Finding:
        x, is_defined = self._directions, self._boxed.is_defined
        leading = leading_terms(self._chain.equations, x[-32:], self.inputs.drawn(32, self.rng))
        is_in_reach = leading.settled_radius < _FARTHEST_SCALE
        if leading.highest_power < 1 + 1e-6 and is_in_reach:
            found = replace(self, least_scale=leading.settled_radius)._by_paths(None, None)
            if found.verdict != "inconclusive":
                return found

        def from_radius(unit: float) -> Finding:
            ladder = Ladder(self.model, self._chain, self.inputs, x, unit, is_defined, self.rng)
            return ladder.finding(cause)

        found = from_radius(unit := max(leading.radius, self.typical))
        # A polynomial's lower terms are gone by then, but not those of x + x^1.1.
        if found.verdict != "stable" or leading.settled_radius < 1e6 * unit:
            return found
        if is_in_reach:
            return from_radius(leading.settled_radius)
        reason = "No verdict follows from the growth far out: it settles on no power of |x|."
        return found._replace(verdict="inconclusive", reason=reason)

    def _by_spectrum(self, skeleton: Skeleton) -> Finding | None:
        A = evaluate(skeleton.graph, np.eye(skeleton.dim))[:, : skeleton.dim].T
        growth = spectrum.linear_growth(A, skeleton.is_flow)
        shrinks = growth.high < 0 or self.certificate.holds
        direction = (
            self._directions[0] if shrinks else spectrum.leading_direction(A, skeleton.is_flow)
        )
        lead = Lead(_FAR * self._scale * direction, self.inputs.middle[None])
        found = partial(Finding, self._per_time(growth, self._chain.dt), lead=lead, is_exact=True)
        if shrinks:
            return found("stable", "Far out the model is linear, and every eigenvalue shrinks it.")
        if growth.low > 0:
            reason = "Far out the model is linear, and an eigenvalue makes it grow."
            return found("unstable", reason, onset=self._onset(direction[None], lead.cycle))
        if growth.high - growth.low > 1e-3:
            return None
        reason = "Far out the model is linear, with an eigenvalue on the boundary of stability."
        return self._by_drift(found("inconclusive", reason, is_exact=False), skeleton, True)

    def _by_drift(self, undecided: Finding, skeleton: Skeleton | None, is_sure: bool) -> Finding:
        # Noise that grows with x, even as its root, can outweigh any bounded drift.
        is_calm = skeleton is not None and not (skeleton.noise_grows or skeleton.noise_slope.any())
        is_calm &= not (self._boxed.bounds_noise and skeleton and skeleton.blends)
        drift = Drift(self._chain, self.inputs, self._directions, self.rng)
        return drift.finding(undecided, max(self._scale, self.typical), is_calm and is_sure)

    def _onset(self, directions: Floats, cycle: Floats) -> partial[float | None]:
        return partial(onset, self._chain, directions, cycle, _FAR * self._scale, self.rng)

    def _search(self, skeleton: Skeleton | None) -> Search:
        """On the skeleton if that is exact, and otherwise on the model itself at a huge radius."""
        x, tick, rng = self._directions, self._chain.dt, self.rng
        if skeleton is None or skeleton.blends:
            radius, chain, boxed = _FAR * self._scale, self._chain, self._boxed
            is_switched = depends_on_input(boxed, chain, self.inputs, radius * x[: 4 * BLOCK], rng)
            return Search(chain, self.inputs, (radius, _HEADROOM * radius), x, is_switched, rng)
        graph = skeleton.graph
        if tick is not None:
            graph = Graph([graph.state, graph.input], velocity=1 / tick * graph.results["mean"])
            rate = fastest_rate(graph, x[:32], NO_INPUTS.corners)
            tick = 0.25 / rate if rate else tick
        return Search(Chain(graph, self.threads, tick), NO_INPUTS, (1, 1), x, False, rng)

    def _by_paths(self, skeleton: Skeleton | None, doubt: str | None) -> Finding:
        search, is_open = self._search(skeleton), not self.certificate.holds
        found, dt = search.fastest(settle=is_open, climb=is_open), search.chain.dt
        # A rate above the proved one is a transient.
        if self._per_time(found.growth, dt).value > self._proved_growth + 1e-3:
            found = search.fastest(settle=True, climb=False)
        growth, trend, leaders = found.growth, found.trend, np.nan_to_num(unit_rows(found.leaders))
        cycle = found.cycle if search.inputs is self.inputs else self.inputs.middle[None]
        lead = Lead(_FAR * self._scale * leaders[0], cycle, dt or 1)
        finding = partial(Finding, self._within_proof(self._per_time(growth, dt)), lead=lead)
        if trend > 0 and growth.low > 0:
            reason = "E|x|^2 grows from a distant start, for longer than a transient does."
            return finding("unstable", reason, onset=self._onset(leaders, cycle))
        doubt = doubt or _UNDEFINED * found.met_nan or _SWITCHING * search.is_switched
        if doubt:
            reason = f"No verdict follows from the growth far out: {doubt}."
        elif trend < 0 and growth.high < 0:
            return finding("stable", "E|x|^2 shrinks from every distant start that was found.")
        elif growth.low <= 0 <= growth.high:
            reason = "The interval on the growth far out contains zero, the boundary of stability."
        else:
            reason = "The growth far out is too slow to be told from a transient."
        undecided = finding("inconclusive", reason, onset=self._onset(leaders, cycle))
        if is_open and is_marginal(growth):
            return self._by_drift(undecided, skeleton, not doubt)
        return undecided
