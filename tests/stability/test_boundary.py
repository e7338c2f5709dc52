import json
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._models.variations import with_activation, with_noise
from rtsim._results import Estimate
from rtsim._stability import boundary
from tests.support import every_model, linear_dmm, two_slopes

MODELS = every_model()


@pytest.mark.parametrize(
    ("over", "exact"), [("gain", np.sqrt(1 - 0.6**2) / 0.5), ("noise", np.sqrt(1 - 0.5**2) / 0.6)]
)
def test_a_linear_model(over, exact):
    found = rt.stability_boundary(linear_dmm([[0.5]], [[0.6]]), over, seed=0)
    assert 0.99 * exact <= found.proved <= exact <= found.proved_unstable <= 1.01 * exact
    assert found.estimated.low <= exact <= found.estimated.high
    assert float(found.estimated) == pytest.approx(exact, rel=0.01)
    assert f"stable at {found.proved:.4g}" in repr(found)
    assert found.to_pandas()[over].tolist() == json.loads(json.dumps(found.to_dict()))["levels"]


def test_a_function_of_the_level():
    def build(level):
        return rt.DMM(two_slopes(-3, level / 100), rt.MLP([[[0]]], [[1]]))

    found = rt.stability_boundary(build, "slope", low=20, high=300, rtol=0.05, seed=0)
    assert 90 < found.proved <= found.estimated.low < 100 < found.estimated.high < 110


def test_an_ode():
    net = rt.ODERNN([[0.4]], leak=1, activation="identity")
    found = rt.stability_boundary(net, rtol=0.1, seed=0).estimated
    assert 2.2 < found.low <= 2.5 <= found.high < 2.8


def test_no_boundary_in_reach():
    found = rt.stability_boundary(linear_dmm([[0.5]]), "noise", high=8, seed=0)
    assert (found.proved, found.proved_unstable, found.estimated.high) == (8, None, np.inf)
    found = rt.stability_boundary(linear_dmm([[2]]), "noise", seed=0)
    assert (found.proved, found.proved_unstable, found.estimated.low) == (None, 0, -np.inf)
    assert "unstable even at 0" in repr(found)


@pytest.mark.parametrize("name", ["dmm", "gated", "general_dmm", "discretized"])
@pytest.mark.parametrize("level", [0, 3])
def test_noise_multiplies_the_standard_deviation(name, level):
    model = MODELS[name]
    point = np.ones(model.dim), np.ones(model._inputs)
    (mean, std), found = model.transition(*point), with_noise(model, level).transition(*point)
    assert_allclose(found, [mean, level * std])


def scripted(monkeypatch, verdict_at):
    """Studies whose verdict is a given function of the level."""

    def study(level, *_, **__):
        verdict = verdict_at(level)
        proof = SimpleNamespace(holds=verdict == "stable", unbounded=verdict == "unstable")
        rate = Estimate(np.nan, np.nan, np.nan)
        return SimpleNamespace(verdict=verdict, basis="proof", _proof=proof, far_field=rate)

    monkeypatch.setattr(boundary, "study", study)
    return rt.stability_boundary(lambda level: level)


@pytest.mark.parametrize("doubtful", [(0, 0.3), (0.9, 1.1), (0, 1.5), (1.9, 2.6)])
def test_inconclusive_is_not_unstable(monkeypatch, doubtful):
    def verdict_at(level):
        known = "stable" if level < 3 else "unstable"
        return "inconclusive" if doubtful[0] <= level <= doubtful[1] else known

    found = scripted(monkeypatch, verdict_at)
    assert 2.95 < found.proved == found.estimated.low < 3 <= found.estimated.high < 3.05


def test_a_boundary_that_no_verdict_locates(monkeypatch):
    found = scripted(monkeypatch, lambda level: "inconclusive")
    assert (found.estimated.low, found.estimated.high) == (-np.inf, np.inf)
    assert "inconclusive from 0 to 64" in repr(found)
    found = scripted(monkeypatch, lambda level: "inconclusive" if level < 2 else "unstable")
    assert "unstable at 2, and inconclusive below" in repr(found)


def test_what_has_no_such_level_is_refused():
    assert with_activation(MODELS["gated"], "elu").proposal.activation == "elu"
    for call, message in [
        (lambda: with_activation(MODELS["lstm"], "elu"), "no one activation"),
        (lambda: rt.stability_boundary(MODELS["bare_rnn"], "noise"), "has no noise"),
        (lambda: rt.stability_boundary(MODELS["dense_polynomial"], high=0.5), "has no gain"),
        (lambda: rt.stability_boundary(MODELS["dmm"], "bias"), "over must be"),
        (lambda: rt.stability_boundary(MODELS["dmm"], low=2, high=1), "below high"),
    ]:
        with pytest.raises(rt.InputError, match=message):
            call()
