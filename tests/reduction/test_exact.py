import json

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import rtsim as rt
from tests.support import (
    TIGHT,
    load_cases,
    padded_cells,
    padded_rnn,
    random_cells,
    random_lstm,
    random_rnn,
    realization_model,
    scipy_states,
)

CASES = load_cases("realization")
TIMES = np.linspace(0, 2, 5)
SIGNAL = rt.Signal([0, 0.7, 1.1], [[1, -0.5], [0.3, 2], [-1, 0]])


def assert_same_outputs(net, found):
    """Against SciPy's integration of the larger network."""
    states, run = (
        scipy_states(net, TIMES, SIGNAL, net.x0),
        rt.simulate(found.model, TIMES, SIGNAL, **TIGHT),
    )
    assert_allclose(run.y, states @ net.C.T + getattr(net, "offset", 0), rtol=1e-9, atol=1e-9)
    assert not found.state_map.any() or np.allclose(run.x, states @ found.state_map.T, 1e-9, 1e-9)
    assert found.exact
    assert found.verification.ok
    assert len(found.removed) * getattr(net, "_PARTS", 1) == net.dim - found.dim


@pytest.mark.parametrize("name", CASES)
def test_cases_keep_their_output(name):
    case, model = CASES[name], realization_model(CASES[name])
    plan, truth = case["simulation"], case["truth"]
    u = rt.Signal([0, *plan["switch_times"]], np.array(case["alphabet"])[plan["word"]])
    found = [rt.reduce(model, case["alphabet"], seed=0)]
    assert found[0].dim == truth.get("reduced_dim", found[0].dim) >= truth["lie_rank"]
    if "embedding_dim" in truth and not name.startswith("saturation"):
        found.append(rt.reduce(rt.embed(model, case["alphabet"]), seed=0))
        assert found[1].dim <= max(
            1, min(truth["embedding_affine_dim"], truth["embedding_lumped_dim"])
        )
    for own in found:
        assert_allclose(
            rt.simulate(own.model, [0, plan["T"]], u, **TIGHT).y[-1], plan["y"], atol=1e-9
        )
        assert rt.reduce(own.model, case["alphabet"], seed=1).dim == own.dim


@given(
    st.integers(1, 4),
    st.integers(3, 14),
    st.integers(0, 1000),
    st.sampled_from(["tanh", "identity"]),
)
def test_padding_is_removed(n, extra, seed, activation):
    net = padded_rnn(random_rnn(n, activation=activation, seed=seed), n + extra, seed)
    found = rt.reduce(net, seed=0)
    assert found.dim == n
    assert_same_outputs(net, found)


@given(
    st.integers(0, 10**6), st.sampled_from(["tanh", "sigmoid", "softplus", "relu", "one", "zero"])
)
def test_coincidences_in_small_weights_never_change_the_output(seed, activation):
    rng = np.random.default_rng(seed)

    def sparse(*shape):
        return rng.choice([-1, 0, 1], shape, p=[0.1, 0.8, 0.1])

    def for_cells():
        return rng.choice([activation, "tanh", "sigmoid", "identity"])

    gated = [
        kind(
            sparse(kind._GATES, 3, 3) * 0.3,
            sparse(kind._GATES, 1, 2) * rng.choice([-1, 1], (3, 1)),
            None,
            sparse(2, 3 * kind._PARTS),
            x0=sparse(3 * kind._PARTS),
        )
        for kind in (rt.GRUODE, rt.LEM)
    ]
    lem, activations = gated[1], [str(for_cells()) for _ in range(5)]
    for net in (
        rt.ODERNN(
            sparse(5, 5),
            sparse(5, 2),
            sparse(2, 5),
            leak=abs(sparse(5)),
            x0=sparse(5),
            activation=activation,
        ),
        rt.ODELSTM(
            -np.eye(3), lem.U / 4, lem.W / 4, None, lem.C, x0=lem.x0, activations=activations
        ),
        *gated,
    ):
        assert_same_outputs(net, rt.reduce(net, seed=0))


@pytest.mark.parametrize(
    "net", [random_lstm(), random_cells(rt.GRUODE), random_cells(rt.LEM)], ids=repr
)
def test_gated_cells_merge(net):
    padded = padded_cells(net, [2, 0, 1, 0, 2])
    found = rt.reduce(padded, seed=0)
    assert (found.dim, [own.index for own in found.removed]) == (net.dim, [3, 4])
    assert_same_outputs(padded, found)
    assert rt.analyze(padded, seed=0).minimal is False


def test_a_mirrored_lstm_cell_merges():
    net = padded_cells(random_lstm(2), [0, 1, 1])
    mirror, gates = np.array([1, 1, -1]), np.ones((4, 3))
    gates[0] = mirror
    states = np.r_[mirror, np.ones(3)]
    net = net.replace(
        U0=mirror[:, None] * net.U0 * mirror,
        U=gates[..., None] * net.U * mirror,
        W=gates[..., None] * net.W,
        b=gates * net.b,
        C=net.C * states,
        x0=net.x0 * states,
    )
    found = rt.reduce(net, seed=0)
    assert [own.kind for own in found.removed] == ["sign flip"]
    assert_same_outputs(net, found)


def test_a_sigmoid_flips_where_a_leak_stops_its_clock():
    net = rt.ODERNN(
        np.zeros((2, 2)), [[1, 2], [-1, -2]], leak=2, x0=[0.125, 0.375], activation="sigmoid"
    )
    assert rt.reduce(net).dim == 1
    assert_same_outputs(net, rt.reduce(net))
    assert rt.reduce(net.replace(leak=0)).dim == 2


def test_an_alphabet_allows_more():
    net = rt.ODERNN(-np.eye(2), np.eye(2), [1, 2]).with_units(u=([0, 0], [1, 2]))
    assert (rt.reduce(net).dim, rt.reduce(net, [[0, 0], [1, 2]]).dim) == (2, 1)
    assert rt.reduce(net).model is net


def test_kalmans_decomposition_keeps_the_transfer_function():
    rng, s = np.random.default_rng(0), 0.3 + 1j
    block = rng.standard_normal((4, 4)) - 3 * np.eye(4)
    net = rt.ODERNN(np.kron(np.eye(3), block), *rng.standard_normal((2, 12)), activation="identity")
    small = rt.reduce(net, seed=0).model
    gains = [own.C @ np.linalg.solve(s * np.eye(own.dim) - own.A, own.B) for own in (net, small)]
    assert small.dim == 4
    assert_allclose(*gains, rtol=1e-12)


def test_example_4_3_gives_the_papers_system():
    case = CASES["example_4_3"]
    found = rt.reduce(rt.embed(realization_model(case), case["alphabet"]))
    fields, (v0, v1, x, z), output = found.model.to_sympy()
    for own, v in zip(fields, (v0, v1), strict=True):
        rate = v * x * z + v * z + v * x
        printed = [rate * v0 * (1 - v0), rate * v1 * (1 - v1), v * x + v, v]
        assert not any(sympy.expand(a - b) for a, b in zip(own, printed, strict=True))
    assert sympy.expand(output[0] - z) == 0
    assert sorted(own.kind for own in found.removed) == ["constant"] * 2 + ["repeated"] * 5


def test_a_polynomial_system_is_lumped():
    x, y, z = sympy.symbols("x y z")
    total = x + 0.1 * y
    fields = [-(total**0) * x + z, -y, -z * z]
    system = rt.PolynomialSystem.from_sympy(fields, [x, y, z], output=total, x0=[1, 2, 3])
    found = rt.reduce(system)
    assert found.state_map.tolist() == [[1, 0.1, 0], [0, 0, 1]]
    assert_allclose(*(rt.simulate(own, TIMES, **TIGHT).y for own in (system, found.model)))


@pytest.mark.parametrize("is_embedded", [False, True])
def test_the_result_keeps_its_units_and_saves(is_embedded, tmp_path):
    net = padded_rnn(random_rnn(2), 8).with_units(([1, 2], [3, 4]), (5, 6), 0.5)
    found = rt.reduce(rt.embed(net, SIGNAL.alphabet) if is_embedded else net, seed=0)
    rt.save(found.model, tmp_path / "small")
    outputs = (
        rt.simulate(own, TIMES, SIGNAL, **TIGHT).y for own in (net, rt.load(tmp_path / "small"))
    )
    assert_allclose(*outputs, rtol=1e-8)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["dim"] == found.dim < 9
    assert "exact for" in repr(found)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "identity"])
def test_a_constant_output_leaves_one_idle_state(activation):
    net = random_rnn(activation=activation).replace(C=np.zeros((2, 5)))
    assert rt.reduce(net).dim == 1
    assert_same_outputs(net, rt.reduce(net))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (rt.MLP([[[1]]]), {}, "net must be"),
        (rt.discretize(rt.embed(random_rnn(), SIGNAL.alphabet), 1), {}, "polynomial system"),
        (random_rnn(), {"u": SIGNAL}, "without tol"),
        (random_rnn(), {"tol": 0.1}, "tol needs u"),
        (random_rnn(), {"tol": -1, "u": SIGNAL}, "tol must be positive"),
        (random_rnn(), {"tol": 0.1, "u": [1, 2, 3]}, "u must have shape"),
        (random_rnn(), {"budget": 1e-9}, "time budget"),
        (rt.embed(random_rnn(), SIGNAL.alphabet), {"tol": 0.1}, "tol applies to networks"),
        (rt.ODERNN(np.full((2, 2), 1e308), C=[1, 1], bias=1), {}, "overflow"),
        (rt.ODERNN([[1]], [1], activation="exp"), {"tol": 1, "u": [1]}, "blows up"),
    ],
)
def test_bad_input(model, options, message):
    with pytest.raises(rt.InputError, match=message):
        rt.reduce(model, **options)
