"""The verb that asks for a proof."""

import numpy as np

from .._algebras.balls import EPSILON
from .._algebras.interval import Range
from .._models.base import Discrete
from .._models.distributions import Box
from .._models.signal import Signal
from .._simulate.arguments import require_discrete, whole_input
from .._validation import ArrayLike, Floats
from .proofs.boxed_model import BoxedModel
from .proofs.certificate import Certificate
from .proofs.prove import prove


def certify_within(dmm: Discrete, corners: Floats, convex: bool = False) -> Certificate:
    """For inputs between two corners, which a change of units may have rounded."""
    rounding = 4 * EPSILON * np.abs(corners).sum(axis=0)
    return prove(BoxedModel(dmm, Range(corners[0] - rounding, corners[1] + rounding)), convex)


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
    return certify_within(dmm, whole_input(dmm, u).corners)
