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
    output_range, held_output_range : ndarray, shape (2, p)
        The least and the greatest outputs on some paths: under `u`, and with the input held at
        corners of its box. The second is None if the input is constant.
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
    output_range: Floats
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

    def plot(self, ax: "Axes | None" = None, *, measured: Any = None) -> "Axes":
        """Draw the outputs' mean within their quantiles, under any measured values."""
        return self.ensemble.plot(ax, measured=measured)

    def _public(self) -> dict[str, Any]:
        fields = super()._public() | {"certificate": self.certificate}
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
        return f"{len(self.equilibria)} found, {attracting} attracting"

    def _rows(self) -> dict[str, str | None]:
        runs, held, certificate = self.ensemble, self.held_output_range, self.certificate
        spread = f"variance {brief(runs.y_var[-1])}"
        return {
            "grows from": self.witness and str(self.witness),
            "how far out": self._distance(),
            "proved bounds": (
                f"rate {certificate.rate:.6g}, lim sup E|x|^2 {certificate.moment_bound:.3g}"
                if certificate.holds
                else None
            ),
            "no proof": None if self.basis == "proof" else "; ".join(certificate._obstacles),
            "forgets its start": self._memory(),
            "paths decay": self._decay(),
            "log growth far out": repr(self.far_field),
            "  from the start": repr(self.moment_lyapunov),
            "  of a tangent": repr(self.lyapunov),
            "outputs reached": "{} to {}".format(*map(brief, self.output_range)),
            "  input held": None if held is None else "{} to {}".format(*map(brief, held)),
            "equilibria": self._equilibria(),
            "paper's conditions": self.conditions._outcomes() if self.conditions else None,
            "sampled": f"{counted(runs.samples, 'path')} over {counted(len(runs.t) - 1, 'step')}, "
            f"seed {runs.seed}",
            "final output": f"mean {brief(runs.y_mean[-1])}, {spread}",
            "final E|x|^2": f"{self.second_moment!r}{', and still growing' * runs._is_growing}",
            "heavy tails": "the sample's variance means nothing" * self.heavy_tails,
            "share diverged": repr(self.diverged_share) if runs.diverged else None,
            "next": self.advice,
        }

    def __repr__(self) -> str:
        def wrapped(text: str, start: str) -> str:
            rest = " " * len(start)
            return textwrap.fill(text, _PAGE_WIDTH, initial_indent=start, subsequent_indent=rest)

        rows = [
            wrapped(text, f"  {key:{_LABEL_WIDTH}}") for key, text in self._rows().items() if text
        ]
        return "\n".join(
            [f"Study: {self.verdict} ({self.basis})", wrapped(self.reason, "  "), *rows]
        )
