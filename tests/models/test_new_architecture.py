"""An architecture is one file: this one has a minimal gated unit, and every verb takes it."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import expit

import rtsim as rt
from rtsim._graph.graph import Graph
from rtsim._models.recurrent import Gated


class MinimalGatedUnit(Gated):
    # Files hold only the package's own kinds.
    __module__ = "rtsim._models.minimal_gated_unit"
    _GATES, _PARTS = 2, 1

    def _equations(self, p):
        h, u = self._graph_arguments()
        gate = self._layer(p, [0], h, u, "sigmoid")
        return Graph([h, u], velocity=gate * (self._layer(p, [1], gate * h, u, "tanh") - h))


def test_every_verb_takes_it(tmp_path):
    rng = np.random.default_rng(0)
    U, W, b = (rng.standard_normal(shape) for shape in [(2, 3, 3), (2, 3, 1), (2, 3)])
    U[:, :2, 2] = 0  # Nothing reads the last state.

    def velocity(t, h):
        gate = expit(U[0] @ h + W[0, :, 0] + b[0])
        return gate * (np.tanh(U[1] @ (gate * h) + W[1, :, 0] + b[1]) - h)

    rt.save(MinimalGatedUnit(U, W, b, [1, 0, 0]), tmp_path / "unit")
    net, end = rt.load(tmp_path / "unit"), solve_ivp(velocity, [0, 2], [0] * 3, rtol=1e-9).y[0, -1]
    system, small = rt.embed(net, [0, 1]), rt.reduce(net, seed=0).model
    for model in (net, system, small):
        assert rt.simulate(model, [0, 2], [1]).y[-1, 0] == pytest.approx(end, abs=1e-5)
    assert rt.verify(system).ok
    assert rt.analyze(net, seed=0).lie_rank == small.dim == 2
    assert rt.study(net, [1], seed=0).verdict != "unstable"
    found = rt.to_torch(net)(torch.ones(3).double(), torch.ones(1).double())
    assert_allclose(found.detach(), velocity(0, np.ones(3)))
