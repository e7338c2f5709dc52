"""The norm conditions of Drgoňa et al. They are reported, and never decide a verdict."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._algebras.interval import bounds_of
from .._errors import InputError
from .._graph.functions import function_of
from .._models.distributions import Box
from .._models.markov import DMM
from .._models.mlp import MLP
from .._models.signal import Signal
from .._results import Result, brief, counted
from .._simulate.arguments import view_starts, whole_input
from .._validation import ArrayLike, Floats, as_array, as_number, describe
from .affine_form import AffineForm, affine_form, as_norm

_WORK = 1e8


@dataclass(frozen=True, repr=False, eq=False)
class NormConditions(Result):
    """Theorem 3 and Corollary 5 of Drgoňa et al., as reconstructed from their supplement.

    Attributes
    ----------
    theorem_3 : bool
        Whether ``mean_gain < 1`` and ``noise_gain < K``. Only some points were tried.
    mean_gain, noise_gain : float
        The largest ‖A_f‖ₚ, and the largest ``‖A_g‖ₚ + ‖b_g‖ₚ / ‖x‖ₚ``, at those `points`.
    corollary_5 : bool
        Whether every weight norm is below 1 and every activation is 1-Lipschitz.
    mean_weight_norms, scale_weight_norms : ndarray
        A norm for each layer, without the columns that read the input.
    applies : bool
        Whether the scale network gives a variance. If not, neither condition implies anything.
    """

    theorem_3: bool
    mean_gain: float
    noise_gain: float
    corollary_5: bool
    mean_weight_norms: Floats
    scale_weight_norms: Floats
    applies: bool
    p: float
    K: float
    points: int

    def _outcomes(self) -> str:
        theorem, corollary = (
            "met" if met else "not met" for met in (self.theorem_3, self.corollary_5)
        )
        scope = "" if self.applies else "; they assume a variance, so they do not apply"
        return f"Theorem 3 {theorem} at sampled points, Corollary 5 {corollary}{scope}"

    def __repr__(self) -> str:
        return (
            f"Norm conditions (reconstructed, p = {self.p:g}): {self._outcomes()}\n"
            f"  over {counted(self.points, 'point')}, |A_f| reaches {self.mean_gain:.4g} and "
            f"|A_g| + |b_g|/|x| reaches {self.noise_gain:.4g}\n"
            f"  weight norms  mean {brief(self.mean_weight_norms)}, "
            f"scale {brief(self.scale_weight_norms)}"
        )


def weight_norms(mlp: MLP, n: int, p: float) -> Floats:
    return np.array([np.linalg.norm(w, p) for w in (mlp.weights[0][:, :n], *mlp.weights[1:])])


def _largest_gain(form: AffineForm, added: Floats, p: float) -> float:
    """Of ``‖A‖ₚ + added``. A 2-norm is dear, so Frobenius norms first rule out most points."""

    def largest(points: Any) -> Any:
        return np.max(
            AffineForm(form.A[points], form.b[points]).norms(p)[0] + added[points], initial=0
        )

    if p != 2:
        return float(largest(slice(None)))
    ceilings = np.sqrt(np.square(form.A).sum(axis=(1, 2))) + added
    found = largest(np.argsort(ceilings)[-8:])
    return float(np.maximum(found, largest(~(ceilings <= found))))


def _default_points(dmm: DMM, rng: np.random.Generator) -> Floats:
    """The origin, and random directions at sizes from 10⁻³ to 10³."""
    work = dmm.dim * sum(weight.size for weight in dmm.mean.weights + dmm.scale.weights)
    count = int(np.clip(_WORK / work, 8, 1024))
    sizes = np.r_[0, np.geomspace(1e-3, 1e3, count - 1)]
    return rng.normal(0, sizes[:, None], (count, dmm.dim))


@np.errstate(all="ignore")
def conditions_within(
    dmm: DMM, corners: Floats, x: Floats | None = None, p: float = 2, K: float = np.inf
) -> NormConditions:
    rng = np.random.default_rng(0)
    x = _default_points(dmm, rng) if x is None else x
    u = rng.uniform(corners[0], corners[1], (len(x), dmm._inputs))
    of_mean, of_scale = (affine_form(f, np.hstack([x, u]))._given(u) for f in (dmm.mean, dmm.scale))
    offsets = np.linalg.norm(of_scale.b, p, axis=1)
    mean = _largest_gain(of_mean, np.zeros(len(x)), p)
    noise = _largest_gain(
        of_scale, np.where(offsets == 0, 0, offsets / np.linalg.norm(x, p, axis=1)), p
    )
    norms = [weight_norms(network, dmm.dim, p) for network in (dmm.mean, dmm.scale)]
    slopes = [
        bounds_of(function_of(layer[2])).slopes for layer in dmm.mean._layers + dmm.scale._layers
    ]
    return NormConditions(
        theorem_3=mean < 1 and noise < K,
        mean_gain=mean,
        noise_gain=noise,
        corollary_5=bool(np.hstack(norms).max() < 1 and np.abs(slopes).max() <= 1),
        mean_weight_norms=norms[0],
        scale_weight_norms=norms[1],
        applies=dmm.noise == "variance",
        p=p,
        K=K,
        points=len(x),
    )


def norm_conditions(
    dmm: DMM,
    u: ArrayLike | Signal | Box | None = None,
    x: ArrayLike | None = None,
    *,
    p: float = 2,
    K: float | None = None,
) -> NormConditions:
    """Evaluate the conditions of Theorem 3 and Corollary 5 of Drgoňa et al.

    Parameters
    ----------
    dmm : DMM
    u : array_like, Signal or Box, optional
        Each point gets an input from the box around these values.
    x : array_like, shape (n,) or (points, n), optional
        By default the origin, and up to 1,023 fixed points of sizes from 10⁻³ to 10³.
    p : {1, 2, math.inf}
    K : float, optional
        The limit on the noise's gain; by default any finite one will do.
    """
    if not isinstance(dmm, DMM):
        raise InputError(f"dmm must be an rt.DMM, whose parts are two MLPs; got {describe(dmm)}.")
    points = None if x is None else np.atleast_2d(as_array(view_starts(x, dmm.dim, name="x"), "x"))
    limit = np.inf if K is None else as_number(K, "K")
    return conditions_within(dmm, whole_input(dmm, u).corners, points, as_norm(p), limit)
