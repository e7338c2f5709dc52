"""What `study` returns, and its summary in plain words."""

import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._models.signal import Signal
from .._results import Estimate, Result, brief, counted
from .._simulate.ensemble import Ensemble
from .._validation import Floats
from .conditions import NormConditions
from .equilibria import Equilibrium
from .estimates.finding import Witness
from .proofs.certificate import Certificate
from .proofs.prove import sharpened
from .regions.extremes import Extremes, search_extremes
from .settling import Scope, Settling, settling_of, span

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_LABEL_WIDTH, _PAGE_WIDTH = 20, 100


def typical_radius(runs: Ensemble) -> float:
    """The ‖x‖ that the middle half of the paths reach if they settle, and at least 1."""
    if runs._is_growing or runs.diverged:
        return 1
    return float(
        np.fmax.reduce(np.linalg.norm(runs.quantiles[1:-1], axis=2), None, initial=1).clip(1, 1e6)
    )


class Verdict(NamedTuple):
    verdict: str
    basis: str
    reason: str
    advice: str


@dataclass(frozen=True, repr=False, eq=False)
class Study(Result):
    """Whether a model's E‖x‖² stays bounded from every start, and what else its paths do.

    Attributes
    ----------
    verdict : {"stable", "unstable", "inconclusive"}
    basis : {"proof", "estimate"}
    reason, advice : str
        What was shown, and what to try next.
    certificate : Certificate
        The proof of boundedness, or why there is none. Its bound is minimised on first use.
    lyapunov, moment_lyapunov, far_field : Estimate
        The log growth of a tangent, of E‖x‖² from the start, and of E‖x‖² from very far out. They
        are per step, or per unit of time for an ODE, and NaN where they could not be found.
    witness : Witness or None
        For an unstable model, the start `.x0` and the input `.u` under which it grows.
    unstable_beyond : float or None
        Where a model grows only far from its start, the ‖x‖ at which that sets in.
    paths_decay : bool
        Whether the sampled paths went to zero. That says nothing about E‖x‖².
    heavy_tails : bool
        Whether rare paths carry the fourth moment, so that sample variances mean nothing.
    output_range : ndarray, shape (2, p)
        The least and the greatest outputs that were reached under `u`. Under a `Box`, that includes
        `held_output_range` and the search of `output_bounds`, which runs on first use.
    held_output_range : ndarray of shape (2, p), or None
        The same on some paths with the input held at corners of its box, unless it is constant.
    equilibria : tuple of Equilibrium
        Under an input held at the middle of its box; None if the model is too large to search.
    conditions : NormConditions or None
        The paper's conditions, for a `DMM`.
    second_moment, diverged_share : Estimate
        The sample's E‖x‖² at the last step, and the probability that a path overflows.
    ensemble : Ensemble
        The statistics at every step, with the 5%, 25%, 50%, 75% and 95% quantiles.
    """

    verdict: str
    basis: str
    reason: str
    advice: str
    _proof: Certificate
    lyapunov: Estimate
    moment_lyapunov: Estimate
    far_field: Estimate
    _scope: Scope
    _sampled_range: Floats
    held_output_range: Floats | None
    equilibria: tuple[Equilibrium, ...] | None
    second_moment: Estimate
    diverged_share: Estimate
    ensemble: Ensemble
    witness: Witness | None = None
    unstable_beyond: float | None = None
    paths_decay: bool = False
    heavy_tails: bool = False
    conditions: NormConditions | None = None

    @cached_property
    def certificate(self) -> Certificate:
        """As `certify` gives it. The verdict needs only a proof, so its bound is lowered now."""
        return sharpened(self._proof)

    @cached_property
    def _extremes(self) -> Extremes | None:
        scope = self._scope
        return None if scope.box is None else search_extremes(scope.model, scope.box, scope.x0)

    @cached_property
    def output_range(self) -> Floats:
        """Attained by sampled paths, or under a `Box` by a search without noise; not a bound."""
        if (found := self._extremes) is None:
            return self._sampled_range
        ranges = [self._sampled_range, np.array([found.low, found.high]), self.held_output_range]
        low, high = np.stack([reached for reached in ranges if reached is not None], axis=1)
        return np.array([np.fmin.reduce(low), np.fmax.reduce(high)])

    @cached_property
    def _settling(self) -> Settling:
        return settling_of(self._scope, self.ensemble)

    def plot(self, ax: "Axes | None" = None, *, measured: Any = None) -> "Axes":
        """Draw the outputs' mean within their quantiles, under any measured values."""
        return self.ensemble.plot(ax, measured=measured)

    def _public(self) -> dict[str, Any]:
        fields = super()._public() | {"certificate": self.certificate}
        fields["output_range"] = self.output_range
        if self.witness is not None:
            x0, u = self.witness
            u = {"t": u.t, "values": u.values} if isinstance(u, Signal) else u  # type: ignore[assignment]
            fields["witness"] = {"x0": x0, "u": u}
        return fields

    def _distance(self) -> str | None:
        if self.unstable_beyond is None:
            return None
        return (
            f"growth sets in at about |x| = {self.unstable_beyond:.3g}; sampled paths stay near "
            f"|x| = {np.sqrt(self.second_moment.value):.3g}"
        )

    def _memory(self) -> str:
        if (rate := self.certificate.contraction_rate) is not None:
            return f"yes, proved: the mean square gap of two paths has a rate of at most {rate:.4g}"
        if self.verdict == "unstable":
            return "no"
        if self.lyapunov.high < 0:
            return "not proved: nearby paths merge, but distant ones may stay apart"
        return "no: nearby paths separate" if self.lyapunov.low > 0 else "undecided"

    def _decay(self) -> str:
        if not self.paths_decay:
            return "no"
        rare = ", yet rare ones make E|x|^2 grow" if self.moment_lyapunov.low > 0 else ""
        return f"almost every sampled path decays to 0{rare}"

    def _equilibria(self) -> str:
        if self.equilibria is None:
            return "not sought: the model is too large"
        attracting = sum(found.attracts is True for found in self.equilibria)
        levels = self._scope.levels
        is_boxed = len(levels) > 1 and not self._scope.has_letters
        held = f", with u held at {brief(levels[len(levels) // 2])}" * is_boxed
        return f"{len(self.equilibria)} found, {attracting} attracting{held}"

    def _boundedness(self) -> str:
        how, inputs = "proved" if self.basis == "proof" else "by an estimate", self._scope.inputs()
        if self.verdict == "unstable":
            return f"no, {how}: E|x|^2 grows without bound from some start"
        answer = f"yes, {how}:" if self.verdict == "stable" else "undecided"
        return f"{answer} in mean square, from every start{inputs}"

    def _reach(self) -> str:
        scope, steps = self._scope, counted(len(self.ensemble.t) - 1, "step")
        reached, sampled = span(*self.output_range), f"sampled from {scope.starts}"
        if (found := self._extremes) is None or np.isnan(found.low).all():
            given = " of the given u" * bool(scope.model._inputs)
            return f"{reached}\n(no bound: {sampled}, over {steps}{given})"
        if (searched := span(found.low, found.high)) == reached:
            return f"{reached}\n(no bound: by a search of the inputs, from x0 and without noise)"
        search = f"a search of the inputs, from x0 and without noise, attains {searched}"
        return f"{reached}\n(no bound: {sampled}; {search})"

    def _answers(self) -> dict[str, str | None]:
        """Whether it is bounded, where it settles, and how far its output goes."""
        return {
            "bounded": self._boundedness(),
            "grows from": self.witness and str(self.witness),
            "how far out": self._distance(),
            "in the long run": "\n".join(self._settling.lines),
            "outputs reached": self._reach(),
        }

    def _findings(self) -> dict[str, str | None]:
        runs, held, certificate = self.ensemble, self.held_output_range, self.certificate
        spread = f"variance {brief(runs.y_var[-1])}"
        return {
            "what was shown": self.reason,
            "proved bounds": (
                f"rate {certificate.rate:.6g}, lim sup E|x|^2 {certificate.moment_bound:.3g}"
                if certificate.holds
                else None
            ),
            "forgets its start": self._memory(),
            "paths decay": self._decay(),
            "log growth far out": repr(self.far_field),
            "  from the start": repr(self.moment_lyapunov),
            "  of a tangent": repr(self.lyapunov),
            "equilibria": self._equilibria(),
            "x0": brief(self._scope.x0),
            "sampled": f"{counted(runs.samples, 'path')} over {counted(len(runs.t) - 1, 'step')}, "
            f"seed {runs.seed}",
            "  with u held": None
            if held is None
            else f"y = {span(*held)}, on some paths with u at corners of its box",
            "final output": f"mean {brief(runs.y_mean[-1])}, {spread}",
            "final E|x|^2": f"{self.second_moment!r}{', and still growing' * runs._is_growing}",
            "heavy tails": "the sample's variance means nothing" * self.heavy_tails,
            "share diverged": repr(self.diverged_share) if runs.diverged else None,
        }

    def _attempts(self) -> dict[str, str | None]:
        """The methods that did not decide."""
        return {
            "paper's conditions": self.conditions._outcomes() if self.conditions else None,
            "no proof": None if self.basis == "proof" else "; ".join(self.certificate._obstacles),
        }

    def __repr__(self) -> str:
        def wrapped(key: str, text: str) -> str:
            indent = " " * (2 + _LABEL_WIDTH)
            parts = (textwrap.wrap(part, _PAGE_WIDTH - len(indent)) for part in text.split("\n"))
            lines = (line for part in parts for line in part)
            return f"  {key:{_LABEL_WIDTH}}" + f"\n{indent}".join(lines)

        blocks = self._answers(), self._findings() | {"next": self.advice}, self._attempts()
        texts = ("\n".join(wrapped(k, text) for k, text in rows.items() if text) for rows in blocks)
        return f"Study: {self.verdict} ({self.basis})\n" + "\n\n".join(filter(None, texts))
