"""Torch modules, rollouts and losses for training stable models. It needs the torch extra."""

from .._errors import import_extra as _import_extra

_import_extra("torch")

from ._flows import ODELSTM, ODERNN  # noqa: E402
from ._markov import DMM, GatedDMM, StableDMM  # noqa: E402
from ._odeint import odeint  # noqa: E402
from ._penalties import affine_form, equilibrium_penalty, stability_penalty  # noqa: E402
from ._rollout import Rollout  # noqa: E402
from ._weights import SVD, Gershgorin, PerronFrobenius  # noqa: E402

__all__ = [
    "DMM",
    "ODELSTM",
    "ODERNN",
    "SVD",
    "GatedDMM",
    "Gershgorin",
    "PerronFrobenius",
    "Rollout",
    "StableDMM",
    "affine_form",
    "equilibrium_penalty",
    "odeint",
    "stability_penalty",
]
