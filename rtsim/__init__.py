"""Simulate, embed, study and reduce neural dynamical models."""

from . import plot
from ._errors import DeviceError, Error, InputError, Warning
from ._estimation.fit import fit
from ._graph.activations import Activation
from ._io.feedback import feedback
from ._io.importing.sympy_models import from_sympy
from ._io.importing.torch_modules import from_torch, to_torch
from ._io.loading import load
from ._io.model_files import save
from ._io.tables.read_signal import read_signal
from ._models.discretized import discretize
from ._models.distributions import Box, Gaussian, Uniform
from ._models.events import Exceeds, Leaves
from ._models.gru_ode import GRUODE
from ._models.lem import LEM
from ._models.markov import DMM, GatedDMM
from ._models.mlp import MLP
from ._models.neural_ode import NeuralODE
from ._models.odelstm import ODELSTM
from ._models.odernn import ODERNN
from ._models.polynomial import PolynomialSystem
from ._models.signal import Signal
from ._realization.analyze import analyze
from ._realization.embed import embed
from ._realization.reduction.reduce import reduce
from ._realization.verify import verify
from ._simulate.compare import compare
from ._simulate.particle_filter import particle_filter
from ._simulate.sample import sample
from ._simulate.simulate import simulate
from ._stability.affine_form import affine_form
from ._stability.boundary import stability_boundary
from ._stability.certify import certify
from ._stability.conditions import norm_conditions
from ._stability.equilibria import equilibria
from ._stability.escape import escape_probability
from ._stability.linearize import linearize
from ._stability.regions.attractors import attractors
from ._stability.regions.basin import basin
from ._stability.regions.output_bounds import output_bounds
from ._stability.study import study
from ._stability.weights import random_dmm, stable_weights
from ._sweep.sweep import sweep

__version__ = "0.2.0"

__all__ = [
    "DMM",
    "GRUODE",
    "LEM",
    "MLP",
    "ODELSTM",
    "ODERNN",
    "Activation",
    "Box",
    "DeviceError",
    "Error",
    "Exceeds",
    "GatedDMM",
    "Gaussian",
    "InputError",
    "Leaves",
    "NeuralODE",
    "PolynomialSystem",
    "Signal",
    "Uniform",
    "Warning",
    "affine_form",
    "analyze",
    "attractors",
    "basin",
    "certify",
    "compare",
    "discretize",
    "embed",
    "equilibria",
    "escape_probability",
    "feedback",
    "fit",
    "from_sympy",
    "from_torch",
    "linearize",
    "load",
    "norm_conditions",
    "output_bounds",
    "particle_filter",
    "plot",
    "random_dmm",
    "read_signal",
    "reduce",
    "sample",
    "save",
    "simulate",
    "stability_boundary",
    "stable_weights",
    "study",
    "sweep",
    "to_torch",
    "verify",
]


def __getattr__(name: str) -> object:
    """`rt.nn` loads torch, so it is imported on first use."""
    if name != "nn":
        raise AttributeError(f"module 'rtsim' has no attribute {name!r}")
    from importlib import import_module

    return import_module(".nn", __name__)
