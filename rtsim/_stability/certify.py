"""The verb that asks for a proof."""

import numpy as np

from .._algebras.balls import EPSILON
from .._algebras.interval import Range
from .._models.base import Continuous, Discrete, Dynamical
from .._models.distributions import Box
from .._models.signal import Signal
from .._simulate.arguments import require_discrete, whole_input
from .._validation import ArrayLike, Floats
from .proofs.boxed_model import BoxedModel
from .proofs.certificate import Certificate
from .proofs.prove import prove, sharpened
from .scales import fastest_rate


def _tick(model: Continuous, inputs: Floats) -> float:
    """A power of two in which the states move by about a quarter of their size, or less."""
    x = np.random.default_rng(0).standard_normal((8, model.dim))
    speed = fastest_rate(model._field, np.vstack([x, 1e6 * x]), inputs)
    return float(2.0 ** -np.ceil(np.log2(4 * np.clip(speed or 1, 1e-100, 1e100))))


@np.errstate(all="ignore")
def certify_within(model: Dynamical, corners: Floats) -> Certificate:
    """For inputs between two corners, which a change of units may have rounded.

    The time, if the model reads it, runs from its lower corner for ever. The bound is not yet
    `sharpened`.
    """
    rounding = 4 * EPSILON * np.abs(corners).sum(axis=0)
    tick = _tick(model, corners) if isinstance(model, Continuous) else None
    low, high = corners[0] - rounding, corners[1] + rounding
    if model._reads_time:
        low[-1], high[-1] = corners[0, -1], np.inf
    return prove(BoxedModel(model, Range(low, high), tick))


def certify(dmm: Discrete, u: ArrayLike | Signal | Box | None = None) -> Certificate:
    """Try to prove that E‖x‖² stays bounded from every start.

    Parameters
    ----------
    dmm : DMM, GatedDMM or what `discretize` returns
    u : array_like, Signal or Box, optional
        The proof covers every input in the box around these values, switching freely.

    Notes
    -----
    Budgets count work, not seconds, and nothing is random, so the answer is repeatable.
    """
    dmm = require_discrete(dmm, "dmm")
    return sharpened(certify_within(dmm, whole_input(dmm, u).corners))
