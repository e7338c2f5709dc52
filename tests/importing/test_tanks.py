import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rtsim as rt
from tests.support import TIGHT
from tests.tanks import REAL, needs_real, reference, tank_model, tank_module

pytestmark = needs_real
DMMS = ["tanks_dmm", "tanks_gated_dmm"]


def assert_like_the_reference(dmm, name):
    known, by_hand = reference(name), tank_model(name)
    mean, std = dmm.transition(known["probe_x"], known["probe_u"])
    assert_allclose(mean, known["probe_mean"], rtol=1e-12, atol=1e-12)
    assert_allclose(std, known["probe_scale"], atol=2.1e-9)
    assert_allclose(rt.compare(dmm, known["u"], known["y"], seed=0).rmse, 0, atol=1e-10)
    assert type(dmm) is type(by_hand)
    runs = (rt.sample(own, 20, 50, [0.5], seed=0) for own in (dmm, by_hand))
    assert np.array_equal(*(run.y_mean for run in runs))


@pytest.mark.parametrize("name", DMMS)
def test_the_dmms_modules(name):
    module = tank_module(name)
    start = module.x0 if name == "tanks_dmm" else module.z_0
    dmm = rt.from_torch(module, inputs=1, emission=module.emission, x0=start)
    assert_like_the_reference(dmm, name)


@pytest.mark.parametrize("name", DMMS)
def test_the_onnx_files(name):
    by_hand = tank_model(name)
    dmm = rt.load(REAL / "models" / f"{name}.onnx")
    assert_like_the_reference(dmm.replace(emission=by_hand.emission, x0=by_hand.x0), name)


@pytest.mark.parametrize("name", ["tanks_odernn", "tanks_odelstm"])
def test_the_odes_modules(name):
    module, known = tank_module(name), reference(name)
    start = torch.cat([module.x0, module.z0]) if "lstm" in name else module.x0
    net = rt.from_torch(module, states=8, inputs=1, kind="ode", emission=module.C, x0=start)
    assert type(net) is type(tank_model(name))
    run = rt.simulate(net, known["t"], rt.Signal(known["t"], known["u"]), **TIGHT)
    assert_allclose(run.y, known["y"], atol=1e-8)
