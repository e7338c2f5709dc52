import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._cli import main
from tests.support import TIGHT, padded_rnn
from tests.tanks import REAL, TABLE, needs_real, reference, tank_model, tank_model_in_volts

pytestmark = needs_real
ODES, DMMS = ["tanks_odernn", "tanks_odelstm"], ["tanks_dmm", "tanks_gated_dmm"]


@pytest.mark.parametrize("name", ODES)
def test_ode_output_matches_its_reference(name, isa):
    known = reference(name)
    run = rt.simulate(tank_model(name), known["t"], rt.Signal(known["t"], known["u"]), rtol=1e-10)
    assert_allclose(run.y.ravel(), known["y"].ravel(), rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", DMMS)
def test_transition_matches_its_reference(name, isa):
    known = reference(name)
    mean, std = tank_model(name).transition(known["probe_x"], known["probe_u"])
    assert_allclose(mean, known["probe_mean"], rtol=0, atol=1e-12)
    assert_allclose(std, known["probe_scale"], rtol=0, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", DMMS)
def test_moments_are_within_sampling_error(name, dtype):
    known, samples = reference(name), 100_000
    runs = rt.sample(tank_model(name), 200, samples, known["u"][:200], seed=1, dtype=dtype)
    share = 1 / samples + 1 / known["mc_samples"]
    for of, mean, var in (("x", runs.mean, runs.var), ("y", runs.y_mean, runs.y_var)):
        true_mean, true_var, m4 = (known[f"mc_{of}_{key}"][1:] for key in ("mean", "var", "m4"))
        assert (abs(mean[1:] - true_mean) < 5 * np.sqrt(true_var * share)).all()
        assert (abs(var[1:] - true_var) < 5 * np.sqrt((m4 - true_var**2) * share)).all()


@pytest.mark.parametrize("name", ODES)
def test_embedding_reproduces_the_network_on_eight_letters(name):
    net, u = tank_model_in_volts(name), rt.read_signal(TABLE, "uVal", dt=4).quantize(8)
    system = rt.embed(net, u.alphabet)
    assert len(system.alphabet) == 8
    assert rt.verify(system, seed=0).ok
    for accuracy in ({}, {"rtol": 1e-10, "atol": 1e-12}):
        found, expected = (rt.simulate(model, u.t, u, **accuracy).y for model in (system, net))
        assert_allclose(found, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "rmse"), list(zip(DMMS + ODES, [0.550, 0.322, 0.615, 0.714], strict=True))
)
def test_command_line_gives_the_published_rmse(name, rmse, tmp_path, capsys):
    rt.save(tank_model_in_volts(name), tmp_path / "model")
    table = ["--input", str(TABLE), "--columns", "uVal", "--measured", "yVal", "--dt", "4"]
    with pytest.raises(SystemExit, match="0"):
        main(["compare", str(tmp_path / "model"), *table, "--json"])
    (found,) = json.loads(capsys.readouterr().out)["rmse"]
    assert round(found, 3) == rmse
    assert found == pytest.approx(reference(name)["rmse"].item(), abs=1e-6)


def test_reactor_table_reads_without_a_header():
    path = REAL / "data" / "cstr.dat"
    signal, expected = rt.read_signal(path, [1, 3], time=0), np.loadtxt(path)
    assert np.array_equal(np.column_stack([signal.t, signal.values]), expected[:, [0, 1, 3]])


def test_the_tank_dmm_is_proved_bounded_but_not_plausible():
    found = rt.study(tank_model_in_volts("tanks_dmm"), rt.Box(0, 10), samples=500, seed=0)
    assert (found.verdict, found.basis) == ("stable", "proof")
    assert found.certificate.check()
    assert np.exp(found.far_field.value) == pytest.approx(0.93, abs=0.01)
    assert 37 < found.held_output_range[1, 0] < 41


def test_the_gated_tank_dmm_is_stable():
    u = rt.read_signal(TABLE, "uVal", dt=4)
    found = rt.study(tank_model_in_volts("tanks_gated_dmm"), u, samples=100, seed=0)
    assert found.verdict == "stable"
    assert found.certificate.check() is found.certificate.holds
    assert np.exp(found.far_field.value) == pytest.approx(0.74, abs=0.02)


def test_an_overflow_agrees_with_plain_sampling():
    model = tank_model_in_volts("tanks_dmm")
    found = rt.escape_probability(model, 60, rt.Exceeds(8.0, [1], of="output"), [3.2], seed=0)
    paths = rt.sample(model, 60, 100_000, [3.2], seed=0, keep=100_000, dtype="float32").paths
    known = reference("tanks_dmm")
    volts = model.emission(paths[:, 1:]) * known["y_std"] + known["y_mean"]
    share = (volts.max(axis=(1, 2)) > 8.0).mean()
    assert 1e-4 < share < 0.05
    assert found.value == pytest.approx(
        share, abs=found.high - found.low + 3 * (share / 1e5) ** 0.5
    )


@pytest.mark.parametrize(("name", "degree"), [("tanks_odernn", 9), ("tanks_odelstm", 16)])
def test_the_tank_odes_are_minimal(name, degree):
    found = rt.analyze(tank_model_in_volts(name), [1, 3, 6], seed=0)
    assert (found.lie_rank, found.trdeg_io, found.minimal) == (8, degree, True)
    assert 0 < found.gramians.observability_margin < 0.1
    assert found.embedding.accessible is False


def test_the_padded_tank_rnn_comes_back():
    net, u = tank_model_in_volts("tanks_odernn"), rt.read_signal(TABLE, "uVal", dt=4)
    padded = padded_rnn(net, 32)
    found = rt.reduce(padded, seed=0)
    assert (found.dim, rt.analyze(padded, seed=0).minimal) == (8, False)
    assert {own.kind for own in found.removed} == {"duplicate", "sign flip", "dead", "unobserved"}
    assert_allclose(*(rt.simulate(own, u.t, u, **TIGHT).y for own in (net, found.model)), atol=1e-8)


def test_half_the_tank_rnn_is_enough_for_a_tolerance():
    net = tank_model_in_volts("tanks_odernn")
    fitted, unseen = (rt.read_signal(TABLE, column, dt=4) for column in ("uEst", "uVal"))
    found = rt.reduce(net, tol=0.3, u=fitted, seed=0)
    gap = rt.simulate(net, unseen.t, unseen).y - rt.simulate(found.model, unseen.t, unseen).y
    assert found.dim <= 4
    assert max(found.error, np.sqrt(np.mean(gap**2))) < 0.3


@pytest.mark.parametrize("index", range(4))
def test_the_drift_of_a_residual_network_decides(index):
    model = rt.load(REAL / "models" / f"tanks_residual_{index}.safetensors")
    found = rt.study(model, rt.Box(0.4, 6.5), samples=100, seed=0)
    assert found.verdict == ("unstable" if index in (0, 3) else "stable")
    if found.witness:
        x0, u = found.witness
        radii = rt.sample(model, 40_000, 8, u, x0=x0, seed=0).second_moment[::10_000] ** 0.5
        assert np.diff(radii).min() > np.diff(radii).max() / 2 > 0
