"""Discrete and general models, which are projected by their Gramians and fitted again."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_lyapunov

import rtsim as rt
from rtsim._cli import main
from tests.tanks import REAL, TABLE, needs_real

WHITE, BOX = rt.Uniform(-1, 1), rt.Box(-1, 1)


def fresh(channels=1, rows=400):
    return np.random.default_rng(7).uniform(-1, 1, (rows, channels))


def quiet_outputs(model, u):
    """Of a DMM without noise, or with a linear model's mean."""
    return rt.sample(model, len(u), 2, u, seed=0).y_mean


def rms(gaps):
    return np.sqrt(np.mean(gaps**2, axis=0)).max()


def linear_matrices(n):
    rng = np.random.default_rng(0)
    A = rng.standard_normal((n, n))
    return 0.8 * A / abs(np.linalg.eigvals(A)).max(), *rng.standard_normal((2, n, 1))


def linear_dmm(n, noise=0.0):
    A, B, C = linear_matrices(n)
    scale = rt.MLP([np.zeros((n, n + 1))], [np.full(n, noise)])
    return rt.DMM(rt.MLP([np.hstack([A, B])]), scale, emission=rt.MLP([C.T]))


def linear_parts(dmm):
    (A, B), stds = np.hsplit(dmm.mean.weights[0], [dmm.dim]), dmm.scale.biases[0]
    return A, B, dmm.emission.weights[0], np.diag(stds)


@pytest.mark.parametrize("order", [3, 6])
def test_a_linear_system_does_as_well_as_the_hankel_bound(order):
    (A, B, C), dmm, std = linear_matrices(16), linear_dmm(16), 3**-0.5
    gramians = solve_discrete_lyapunov(A, B @ B.T), solve_discrete_lyapunov(A.T, C @ C.T)
    hankel = np.sqrt(np.sort(abs(np.linalg.eigvals(gramians[0] @ gramians[1]))))[::-1]
    tol = 2 * hankel[order:].sum() * std
    found = rt.reduce(dmm, tol=tol, u=WHITE, seed=0)
    assert found.dim <= order
    # The RMS error under white noise is the H2 norm of the difference.
    a, b, c, _ = linear_parts(found.model)
    both = np.block([[A, np.zeros((16, len(a)))], [np.zeros((len(a), 16)), a]])
    driven, shown = np.vstack([B, b]), np.hstack([C.T, -c])
    error = std * np.sqrt(shown @ solve_discrete_lyapunov(both, driven @ driven.T) @ shown.T).item()
    assert error < tol
    assert found.error == pytest.approx(error, rel=0.15)


def test_the_noise_is_projected_too():
    dmm = linear_dmm(8, noise=0.3)
    found = rt.reduce(dmm, tol=0.3, u=WHITE, seed=0)
    assert type(found.model) is rt.DMM
    assert found.dim < 6
    spreads = [
        np.sqrt(C @ solve_discrete_lyapunov(A, G @ G.T) @ C.T).item()
        for A, _, C, G in map(linear_parts, (dmm, found.model))
    ]
    assert spreads[1] == pytest.approx(spreads[0], rel=0.1)


def test_noise_within_a_nonlinearity_keeps_the_mean_and_the_spread():
    weight = torch.tensor(np.random.default_rng(0).standard_normal((6, 7)) / 4)
    dmm = rt.from_torch(
        lambda x, u: torch.tanh(torch.cat([x, u], -1) @ weight.T + 0.2 * torch.randn_like(x)),
        states=6,
        inputs=1,
        emission=rt.MLP([np.ones((1, 6))]),
    )
    found = rt.reduce(dmm, tol=0.1, u=WHITE, seed=0)
    large, small = (rt.sample(one, 100, 4000, fresh(1, 100), seed=0) for one in (dmm, found.model))
    assert found.dim < 6
    assert rms(large.y_mean - small.y_mean) < 0.1
    assert small.y_var.mean() == pytest.approx(large.y_var.mean(), rel=0.2)


def padded_cell(kind, copies=(0, 1, 0, 1, 1), unread=3):
    """Two cells, whose copies share what is read of them, and others that only listen."""
    torch.manual_seed(0)
    n, copies = len(copies) + unread, torch.tensor(copies)
    small, large = kind(2, 2).double(), kind(2, n).double()
    gates, shares = len(small.bias_hh) // 2, 1 / torch.bincount(copies)[copies]
    for gate in range(gates):
        rows, sources = slice(gate * n, gate * n + len(copies)), 2 * gate + copies
        large.weight_hh.data[rows] = 0
        large.weight_hh.data[rows, : len(copies)] = (
            small.weight_hh.data[sources][:, copies] * shares
        )
        for name in ("weight_ih", "bias_ih", "bias_hh"):
            getattr(large, name).data[rows] = getattr(small, name).data[sources]
    C = np.zeros((1, n * (gates - 2)))
    C[0, : len(copies)] = 1
    return rt.from_torch(large, kind="map", emission=rt.MLP([C]))


@pytest.mark.parametrize("seed", [0, 4])
@pytest.mark.parametrize(("kind", "order"), [(torch.nn.GRUCell, 2), (torch.nn.LSTMCell, 4)])
def test_a_small_cell_hidden_in_a_large_one_comes_back(kind, order, seed):
    net = padded_cell(kind)
    found = rt.reduce(net, tol=1e-7, u=BOX, seed=seed)
    assert found.dim == order
    assert len(found.removed) == net.dim - order
    # Four layers of two neurons, on the state, two inputs and a bias, and then the read-out.
    assert sum(map(np.size, found.model.parameters.values())) <= 8 * (order + 3) + order + 1
    assert rms(quiet_outputs(net, fresh(2)) - quiet_outputs(found.model, fresh(2))) < 1e-7


def test_without_a_tolerance_the_cells_that_only_listen_go():
    net = padded_cell(torch.nn.GRUCell)
    found = rt.reduce(net, seed=0)
    assert [(one.index, one.kind) for one in found.removed] == [
        (i, "unobserved") for i in (5, 6, 7)
    ]
    assert found.exact
    assert found.verification.ok
    assert_allclose(quiet_outputs(found.model, fresh(2)), quiet_outputs(net, fresh(2)), atol=1e-13)


def test_a_state_that_only_noise_moves_is_not_dead():
    mean, scale = rt.MLP([np.diag([0.5, 1, 0.5])]), rt.MLP([np.zeros((3, 3))], [[2, 0, 0]])
    dmm = rt.DMM(mean, scale, emission=rt.MLP([np.ones((1, 3))]), x0=[0, 3, 0])
    found = rt.reduce(dmm, seed=0)
    assert [(one.index, one.kind) for one in found.removed] == [(1, "dead"), (2, "dead")]
    assert_allclose(found.model.transition([4]), [[2], [2]])
    assert_allclose(found.model.emission([4]), [7])


def test_a_residual_network_in_rotated_coordinates(tmp_path):
    rng = np.random.default_rng(0)
    shapes = (8, 3), (2, 8), (5, 8), (7, 7)
    first, second, others, Q = (torch.tensor(rng.standard_normal(s) / 3) for s in shapes)
    Q = torch.linalg.qr(Q)[0]

    def step(x, u):
        z = x @ Q
        seen = 0.5 * z[..., :2] + torch.tanh(torch.cat([z[..., :2], u], -1) @ first.T) @ second.T
        return torch.cat([seen, torch.tanh(torch.cat([z, u], -1) @ others.T)], -1) @ Q.T

    emission = rt.MLP([Q[:, :2].T.numpy()])
    net = rt.from_torch(step, states=7, inputs=1, kind="map", emission=emission, x0=np.ones(7))
    net, u = net.with_units(u=(5, 2), y=([1, 2], [100, 0.1]), time=3), 5 + 2 * fresh()
    found = rt.reduce(net, tol=1e-5, u=u[:150], seed=0)
    rt.save(found.model, tmp_path / "small")
    large, small = (rt.sample(one, 400, 2, u) for one in (net, rt.load(tmp_path / "small")))
    assert found.dim == 2
    assert_allclose(small.t, large.t)
    assert_allclose(small.y_mean, large.y_mean, atol=1e-7)
    assert_allclose(small.mean, large.mean @ found.state_map.T, atol=1e-6)


def test_the_fit_goes_below_the_projection_and_a_seed_repeats_it():
    torch.manual_seed(0)
    cell = torch.nn.GRUCell(2, 16)
    net = rt.from_torch(cell, kind="map", emission=torch.nn.Linear(16, 1))
    found, again = (rt.reduce(net, tol=0.005, u=WHITE, seed=1) for _ in range(2))
    error = rms(quiet_outputs(net, fresh(2, 4000)) - quiet_outputs(found.model, fresh(2, 4000)))
    assert found.dim <= 2
    assert error == pytest.approx(found.error, rel=0.15)
    assert found.error == again.error < 0.005


@pytest.mark.parametrize("options", [{"tol": 1e-9}, {"tol": 1, "budget": 1e-9}])
def test_the_original_stays_if_nothing_smaller_is_found(options):
    found = rt.reduce(dmm := linear_dmm(3), u=BOX, seed=0, **options)
    assert found.model is dmm
    assert (found.removed, found.error, found.exact) == ((), 0, False)


def test_a_model_without_an_emission_gets_one():
    dmm = linear_dmm(8).replace(emission=None)
    found = rt.reduce(dmm, tol=0.2, u=WHITE, seed=0)
    assert found.dim < 8
    assert rms(quiet_outputs(dmm, fresh()) - quiet_outputs(found.model, fresh())) < 0.2


def test_a_constant_output_leaves_one_idle_state():
    found = rt.reduce(linear_dmm(3).replace(emission=rt.MLP([np.zeros((1, 3))], [[2]])), seed=0)
    assert (found.dim, found.verification.ok) == (1, True)
    assert_allclose(quiet_outputs(found.model, fresh()), 2)


def test_a_gated_dmm_stays_one():
    rng = np.random.default_rng(0)
    weights = [rng.standard_normal((3, width)) * [1, 1, 0, 1][:width] for width in (4, 4, 4, 3)]
    outputs = "sigmoid", "tanh", "identity", "softplus"
    parts = [rt.MLP([W], output=output) for W, output in zip(weights, outputs, strict=True)]
    dmm = rt.GatedDMM(*parts, emission=rt.MLP([[[1, 1, 0]]]))
    small = rt.reduce(dmm, seed=0).model
    assert type(small) is rt.GatedDMM
    assert_allclose(small.transition([1, 2], 3), np.array(dmm.transition([1, 2, 9], 3))[:, :2])


def driven_by_time():
    weight = torch.tensor(np.random.default_rng(0).standard_normal((5, 6)) / 4)
    return rt.from_torch(
        lambda t, x, u: torch.tanh(torch.cat([x, u], -1) @ weight.T + torch.sin(t)) - 2 * x,
        states=5,
        inputs=1,
        kind="ode",
        emission=rt.MLP([np.ones((1, 6))]),
    ).with_units(time=2)


def loop():
    A = np.random.default_rng(0).standard_normal((6, 6)) / 3
    return rt.feedback(rt.ODERNN(A, np.ones(6), np.ones(6), leak=2), rt.MLP([[[-0.2, 1]]]))


def stiff_rod():
    A = 1e4 * (np.eye(8, k=1) + np.eye(8, k=-1) - 2 * np.eye(8))
    A[-1] /= 1e3
    return rt.ODERNN(A, 1e4 * np.eye(8)[0], np.ones(8), activation="identity")


@pytest.mark.parametrize("make", [driven_by_time, loop, stiff_rod])
def test_continuous_models_of_any_kind(make):
    net, t = make(), 3 + np.arange(33.0)
    found = rt.reduce(net, tol=0.05, u=rt.Signal(t, fresh(1, 33)), seed=0)
    u, times = rt.Signal(t, fresh()[-33:]), np.linspace(3.01, 35, 200)
    assert found.dim <= 3
    assert rms(rt.simulate(net, times, u).y - rt.simulate(found.model, times, u).y) < 0.05


def test_a_discrete_model_that_reads_the_time():
    dmm = rt.discretize(driven_by_time(), 0.5)
    found = rt.reduce(dmm, tol=0.05, u=WHITE, seed=0)
    assert found.dim <= 3
    assert rms(quiet_outputs(dmm, fresh()) - quiet_outputs(found.model, fresh())) < 0.05


@needs_real
def test_a_tank_network_shrinks_on_the_command_line(tmp_path):
    source, target = REAL / "models" / "tanks_residual_1.safetensors", tmp_path / "small"
    options = ["--tol", "0.3", "--columns", "uEst", "--dt", "4", "--seed", "0"]
    with pytest.raises(SystemExit, match="0"):
        main(["reduce", str(source), "--input", str(TABLE), "--out", str(target), *options])
    u = rt.read_signal(TABLE, "uVal", dt=4)
    large, small = (rt.sample(rt.load(file), 1023, 500, u, seed=0) for file in (source, target))
    assert small.mean.shape[1] == 2
    assert rms(large.y_mean - small.y_mean) < 0.3
    assert small.y_var.mean() == pytest.approx(large.y_var.mean(), rel=0.25)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: linear_dmm(3), {"tol": 1}, "tol needs u"),
        (lambda: linear_dmm(3), {"tol": 1, "u": fresh(2)}, "u must have shape"),
        (driven_by_time, {}, "give tol"),
        (
            lambda: rt.DMM(rt.MLP([[[50, 0, 1], [0, 1, 0]]]), rt.MLP([np.zeros((2, 3))])),
            {"tol": 1, "u": BOX},
            "blows up",
        ),
    ],
)
def test_bad_input(make, options, message):
    with pytest.raises(rt.InputError, match=message):
        rt.reduce(make(), **options)
