import json
import pickle
from itertools import product

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import rtsim as rt
from tests.support import (
    load_cases,
    padded_rnn,
    random_cells,
    random_dmm,
    random_lstm,
    random_neural_ode,
    random_rnn,
    realization_model,
    scalar_system,
)

CASES = load_cases("realization")
LETTERS = [[0, 1], [1, -1]]
RANKS = [
    "observability_rank",
    "observability_rank_x0",
    "accessibility_rank",
    "span_rank",
    "lie_rank",
]


def ranks(analysis):
    return [getattr(analysis, name) for name in RANKS]


def of_case(name, **options):
    return rt.analyze(realization_model(CASES[name]), CASES[name]["alphabet"], seed=0, **options)


@pytest.mark.parametrize("name", CASES)
def test_every_figure(name):
    found = of_case(name)
    for key, value in CASES[name]["truth"].items():
        if key not in ("embedding_degree", "embedding_monomials", "reduced_dim"):
            owner = found.embedding if key.startswith("embedding_") else found
            assert getattr(owner, key.removeprefix("embedding_")) == value, key


def whole_numbers(*shape):
    return arrays(np.int64, shape, elements=st.sampled_from([0, 0, 0, 1, -1, 2]), fill=st.nothing())


@given(st.data(), st.integers(1, 5), st.integers(1, 2), st.integers(1, 2), st.booleans())
def test_linear_ranks_are_kalmans(data, n, m, p, has_alphabet):
    A, B, C = (data.draw(whole_numbers(*shape)) for shape in [(n, n), (n, m), (p, n)])
    powers = [np.linalg.matrix_power(A, k) for k in range(n)]
    reach = sympy.Matrix(np.hstack([power @ B for power in powers]))
    sight = sympy.Matrix(np.vstack([C @ power for power in powers]))
    net, letters = rt.ODERNN(A, B, C, activation="identity"), np.vstack([np.zeros(m), np.eye(m)])
    found = rt.analyze(net, letters if has_alphabet else None, seed=0)
    order = (sight * reach).rank()
    assert ranks(found) == [sight.rank(), sight.rank(), reach.rank(), reach.rank(), order]
    assert (found.observable, found.accessible) == (sight.rank() == n, reach.rank() == n)
    assert found.trdeg_io == order
    assert rt.reduce(net, seed=0).dim == max(order, 1)


@pytest.mark.parametrize("seed", range(12))
def test_polynomial_ranks_match_words_and_brackets(seed):
    rng, x = np.random.default_rng(seed), sympy.Matrix(sympy.symbols("x:3"))
    monomials = [1, *x, *(a * b for a, b in product(x, x))]

    def sparse(count):
        return sympy.Matrix(
            [rng.choice(monomials) * int(rng.integers(-1, 3)) for _ in range(count)]
        )

    fields, y, x0 = [sparse(3), sparse(3)], sparse(1) + sparse(1), rng.integers(0, 2, 3).tolist()
    functions, brackets = list(y), list(fields)
    newest, latest = functions, brackets
    for _ in range(5):
        newest = {
            sympy.expand((sympy.Matrix([h]).jacobian(x) * f)[0]) for h in newest for f in fields
        }
        latest = {
            (g.jacobian(x) * f - f.jacobian(x) * g).expand().as_immutable()
            for g in latest
            for f in fields
        }
        functions, brackets = [*functions, *newest], [*brackets, *latest]
    gradients, start = sympy.Matrix(functions).jacobian(x), dict(zip(x, x0, strict=True))
    sight, reach = gradients.xreplace(start), sympy.Matrix.hstack(*brackets).xreplace(start)
    generic = gradients.xreplace(dict(zip(x, [17, -23, 41], strict=True)))
    system = rt.PolynomialSystem.from_sympy(list(map(list, fields)), list(x), output=list(y), x0=x0)
    bounds = rt.analyze(system, seed=0).rank_bounds
    truths = [generic, sight, reach, None, sight * reach]
    for name, matrix in zip(RANKS, truths, strict=True):
        assert matrix is None or bounds[name][0] == matrix.to_DM().rank(), name


@pytest.mark.parametrize(
    "net",
    [
        *(random_rnn(activation=name) for name in ("softplus", "silu", "gelu", "exp")),
        random_rnn(activation=rt.Activation([1, 0, -0.5], 0.1)),
        random_rnn(activation=rt.Activation([1, 0, 0, 0, -1], 0)),
        random_lstm(2),
        random_cells(rt.GRUODE),
        random_cells(rt.LEM, 2),
        random_neural_ode(),
        random_neural_ode(activation="silu"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("alphabet", [LETTERS, None])
def test_a_random_network_is_minimal(net, alphabet):
    found = rt.analyze(net, alphabet, seed=0)
    assert ranks(found) == [net.dim] * 5
    assert (found.minimal, found.sigma_minimal, found.lost) == (True, True, {})


@pytest.mark.parametrize(
    "activation", ["softplus", "silu", "gelu", rt.Activation([1, 0, 0, 0, -1], 0)]
)
def test_a_duplicate_is_found_for_any_activation(activation):
    net = realization_model(CASES["planted_duplicate"]).replace(activation=activation)
    found = rt.analyze(net, [-1, 0.5], seed=0)
    assert (found.accessibility_rank, found.lie_rank, found.minimal) == (2, 2, False)
    # SiLU is a product with the sigmoid, which has an exact law, so nothing is assumed of it.
    assert ("addition theorem" in found.reasons["lie_rank"]) == (activation != "silu")


def test_an_rnn_written_as_an_lstm_keeps_its_hankel_rank():
    net = random_rnn(3)
    one, other = (rt.analyze(own, LETTERS, seed=0) for own in (net, rt.ODELSTM.from_rnn(net)))
    assert (other.lie_rank, other.trdeg_io) == (one.lie_rank, one.trdeg_io) == (3, 6)


def test_a_last_bit_decides():
    net = realization_model(CASES["planted_duplicate"])
    nudged = net.replace(B=np.nextafter(net.B, [[0], [0], [2]]))
    assert rt.analyze(nudged, [-1, 0.5], seed=0).minimal is True


def test_the_alphabet_matters():
    net = rt.ODERNN(-np.eye(2), [[1, 0], [0, 1]], [1, 2])
    assert rt.analyze(net, [[0, 0], [1, 1], [2, 2]]).accessibility_rank == 1
    assert rt.analyze(net, [[0, 0], [1, 2]]).accessibility_rank == 2
    assert rt.analyze(net).accessibility_rank == 2
    many = [[k, k] for k in range(30)]
    assert rt.analyze(net, [*many, [0, 1]], seed=0).accessibility_rank == 2
    in_units = net.with_units(u=([0, 0], [1, 2]))
    assert rt.analyze(in_units, [[0, 0], [1, 2]]).accessibility_rank == 1
    late = realization_model(CASES["late_bracket"])
    assert rt.analyze(late, late.alphabet[:1]).accessibility_rank == 1


def test_each_rank_says_how_it_is_known():
    assert set(map(of_case("tanh_generic_3").basis.get, RANKS)) == {"proof"}
    assert of_case("planted_duplicate").basis["accessibility_rank"] == "proof"
    assert of_case("singular_weights_unobservable").basis["observability_rank"] == "probabilistic"
    assert of_case("lstm_one_unit").basis["lie_rank"] == "proof"
    nested = of_case("lstm_generic_2")
    assert (nested.basis["minimal"], nested.basis["observability_rank"]) == ("conditional", "proof")
    assert "Schanuel" in nested.reasons["minimal"]
    assert "Schanuel" in repr(nested)


@pytest.mark.parametrize(
    ("name", "rank", "text", "direction"),
    [
        ("planted_unobserved", "observability_rank", "x[2]", [0, 0, 1]),
        ("planted_sign_flip", "accessibility_rank", "x[0] + x[2]", [1, 0, 1]),
        ("singular_weights_unobservable", "observability_rank_x0", "x[0] - x[1]", [1, -1]),
    ],
)
def test_what_is_lost_is_named(name, rank, text, direction):
    found = of_case(name)
    assert found.lost[rank].directions.tolist() == [direction]
    assert found.lost[rank].states == tuple(np.flatnonzero(direction))
    assert f"lost: {text}" in repr(found)


def test_a_rank_that_cannot_be_settled_is_an_interval():
    """On the circle both letters turn, and off it the second also moves outwards."""
    x, y = sympy.symbols("x y")
    off = x**2 + y**2 - 1
    system = rt.PolynomialSystem.from_sympy([[-y, x], [off * x, off * y]], [x, y], x0=[1, 0])
    found = rt.analyze(system, seed=0)
    assert (found.accessibility_rank, found.rank_bounds["accessibility_rank"]) == (None, (1, 2))
    assert "between 1 and 2" in found.reasons["accessibility_rank"]
    assert found.algebraically_reachable is False
    assert found.accessible is False


def test_what_overruns_its_budget_is_none():
    found = rt.analyze(padded_rnn(random_rnn(), 20), LETTERS, budget=1e-9)
    assert {*ranks(found), found.trdeg_io, found.minimal, found.gramians} == {None}
    assert "time budget" in found.reasons["lie_rank"]
    assert "time budget" in found.reasons["gramians"]
    assert found.embedding.observable is None


def test_results_are_plain_and_portable():
    found = of_case("planted_cascade")
    data = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert (data["lie_rank"], data["minimal"], data["seed"]) == (2, False, 0)
    assert data["reasons"].keys() == data["basis"].keys() <= data.keys()
    assert pickle.loads(pickle.dumps(found)).embedding.observability_rank == 11


def test_an_embedding_is_analysed_from_its_exact_start():
    case = CASES["planted_duplicate"]
    found = rt.analyze(rt.embed(realization_model(case), case["alphabet"]), seed=0)
    assert ranks(found) == ranks(of_case("planted_duplicate").embedding)
    assert found.embedding is found
    without_letters = rt.analyze(random_rnn())
    assert without_letters.embedding is None
    assert "alphabet" in without_letters.reasons["embedding"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([random_rnn(activation="relu")], {}, "'relu' is not analytic"),
        ([random_neural_ode(activation="elu")], {}, "'elu' is not analytic"),
        ([random_dmm()], {}, "model must be"),
        ([random_rnn(), [1, 2, 3]], {}, "alphabet must have shape"),
        ([random_rnn(), [[0, np.nan]]], {}, "finite"),
        ([random_rnn()], {"budget": 0}, "budget must be positive"),
        ([random_rnn()], {"u": [1, 2, 3]}, "u must have shape"),
        ([scalar_system(1, alphabet=[0]), [3]], {}, "among the system's letters"),
        ([rt.ODERNN([[1]], activation=rt.Activation([1, 0, 1], 0), x0=[2])], {}, "not finite"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(rt.InputError, match=message):
        rt.analyze(*arguments, **options)
