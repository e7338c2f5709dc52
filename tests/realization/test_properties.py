import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from scipy.integrate import quad_vec
from scipy.linalg import expm

import rtsim as rt
from rtsim._realization.isolation import call_within
from rtsim._realization.ranks.budget import Overrun
from tests.support import load_cases, padded_rnn, random_rnn, realization_model, scalar_system

CASES = load_cases("realization")
IMPLICATIONS = [
    ("accessible", "algebraically_reachable"),
    ("algebraically_reachable", "span_reachable"),
    ("algebraically_observable", "observable"),
    ("observable", "weakly_observable"),
    ("weakly_observable", "semi_algebraically_observable"),
    ("minimal", "sigma_minimal"),
]
KNOWN = {
    "square_output": {"observable": False, "weakly_observable": True},
    "hidden_rate": {"weakly_observable": False, "semi_algebraically_observable": True},
    "lstm_blind_line": {"weakly_observable": False, "semi_algebraically_observable": True},
    "lstm_padded": {"sigma_minimal": False, "trdeg_io": 4},
    "linear_free_modes": {"minimal": None, "sigma_minimal": True, "algebraically_reachable": False},
    "singular_weights_unobservable": {"minimal": None, "observable": False},
    "late_bracket": {"algebraically_observable": True},
    "example_4_2": {"algebraically_reachable": False},
    "example_4_3": {"accessible": False, "algebraically_reachable": None},
    "example_4_5": {"accessible": True, "observable": True},
}
x, y, z = sympy.symbols("x y z")


@pytest.mark.parametrize("name", CASES)
def test_cases(name):
    case, model = CASES[name], realization_model(CASES[name])
    found, truth = rt.analyze(model, case["alphabet"], seed=0), case["truth"]
    for key, value in KNOWN.get(name, {}).items():
        assert getattr(found, key) == value, found.reasons[key]
    assert found.accessible is (truth["accessibility_rank"] == model.dim)
    assert found.span_reachable is (truth["span_rank"] == model.dim)
    assert (found.minimal is True) is (truth["lie_rank"] == model.dim)
    assert (found.minimal is False) is (rt.reduce(model, case["alphabet"]).dim < model.dim)
    for own in (found, found.embedding):
        for stronger, weaker in IMPLICATIONS:
            assert getattr(own, stronger) is not True or getattr(own, weaker) is True
            assert getattr(own, weaker) is not False or getattr(own, stronger) is False
        for key, basis in own.basis.items():
            assert (getattr(own, key) is None) is (basis == "undecided")


@pytest.mark.parametrize(
    ("field", "output", "expected"),
    [
        ([y, x**3], x, (True, True, True)),
        ([y + x**2, z - x * y, x], x, (True, True, True)),
        # x² and x³ fix x, and no polynomial in them is x.
        ([0], [x**2, x**3], (False, True, True)),
        # It is one to one only on the reals.
        ([0], x**3 + x, (False, None, True)),
        ([0, 0], [x + y, x * y], (False, False, True)),
        ([0, 0], [x, x * y], (False, False, False)),
        # The rank is full everywhere, and the curve crosses itself.
        ([0], [x**2, x**3 - x], (False, False, True)),
    ],
)
def test_kinds_of_observability(field, output, expected):
    variables = [x, y, z][: len(field)]
    system = rt.PolynomialSystem.from_sympy(
        field, variables, output=output, x0=[3, 5, 7][: len(field)]
    )
    found = rt.analyze(system, seed=0)
    assert (found.algebraically_observable, found.observable, found.weakly_observable) == expected


def test_a_witness_gives_the_same_outputs():
    system = rt.PolynomialSystem.from_sympy([y, -x - y**3], [x, y], output=x**2, x0=[1, 1])
    reason = rt.analyze(system, seed=0).reasons["observable"]
    one, other = (np.array(part.split("]")[0].split(","), float) for part in reason.split("[")[1:])
    outputs = rt.simulate(system, np.linspace(0, 3, 7), x0=[one, other]).y
    assert (one != other).any()
    assert_allclose(*outputs, atol=1e-9)


def test_algebraic_reachability():
    circle = rt.PolynomialSystem.from_sympy([-y, x], [x, y], x0=[3, 4])
    assert "x0^2 - x1^2 + 25" in rt.analyze(circle).reasons["algebraically_reachable"]
    exponential = rt.PolynomialSystem.from_sympy([1, y], [x, y], x0=[0, 1])
    assert rt.analyze(exponential).algebraically_reachable is None
    one_letter = rt.analyze(realization_model(CASES["saturation"]), [0]).embedding
    assert (one_letter.algebraically_reachable, one_letter.minimal) == (True, True)


def test_distinct_input_rows_make_an_rnn_observable():
    net = random_rnn(20)
    assert "Albertini" in rt.analyze(net).reasons["observable"]
    assert rt.analyze(net.replace(B=np.ones((20, 2)))).observable is None


def test_a_slow_computation_is_stopped():
    with pytest.raises(Overrun, match="time budget"):
        call_within(0.5, pow, 7, 10**9)
    with pytest.raises(Overrun, match="ZeroDivisionError"):
        call_within(30, divmod, 1, 0)


def test_gramians_of_a_linear_system():
    net = realization_model(CASES["linear_minimal"])
    found = rt.analyze(net, u=[1], seed=0).gramians
    t = np.linspace(0, found.horizon, 65)
    slopes = np.vstack([net.C @ expm(net.A * own) for own in t])
    states = np.array([quad_vec(lambda s: expm(net.A * s) @ net.B[:, 0], 0, own)[0] for own in t])
    assert_allclose(found.observability, slopes.T @ slopes / len(t), atol=1e-7)
    assert_allclose(found.reachability, states.T @ states / len(t), atol=1e-7)
    product = found.reachability @ found.observability
    assert_allclose(found.hankel_values**2, np.sort(np.linalg.eigvals(product))[::-1])


def test_gramians_see_what_exact_ranks_cannot():
    near = rt.analyze(realization_model(CASES["near_duplicate_is_minimal"]), [-1, 0.5], seed=0)
    assert near.minimal
    assert 0 < near.gramians.reachability_margin < 0.01
    assert_allclose(abs(near.gramians.least_reachable @ [1, 0, -1]), 2**0.5, atol=0.02)
    padded = rt.analyze(padded_rnn(random_rnn(3), 9), seed=0).gramians
    assert max(padded.reachability_margin, padded.observability_margin) < 1e-7


def test_gramians_stop_short_of_a_blow_up():
    assert rt.analyze(scalar_system(0, 0, 1, x0=[1])).gramians.horizon < 1
