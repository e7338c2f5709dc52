"""Imported arithmetic is true arithmetic, and every verb takes it or refuses it by name."""

import numpy as np
import pytest
import sympy
import torch
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import rtsim as rt
from tests.modules import Tanks, module_of
from tests.support import TIGHT

X = [[0.5, -1.5, 2.0]]
METHODS = ["auto", "dopri5", "vern8", "taylor", "radau", "lsoda"]


def imported(function, states=3, kind="map", **options):
    return rt.from_torch(module_of(function), states=states, kind=kind, **options)


def assert_as_torch(function, x=X, tolerance=4e-15):
    expected = function(torch.tensor(x, dtype=torch.float64))
    assert_allclose(imported(function).transition(x)[0], expected, tolerance, np.finfo(float).tiny)


def test_a_clamp_above_100():
    capped = imported(lambda x: x.exp().clamp(max=1000), 1)
    assert_allclose(capped.transition([[30.0], [45.0], [1000.0]])[0], 1000)


def test_a_clamp_leaves_small_values_alone():
    assert_as_torch(lambda x: x.clamp(-1, 1), [[1e-12, -1e-18, 0.5]])


@pytest.mark.parametrize("function", [torch.expm1, torch.erf, lambda x: x.abs().log1p()])
def test_small_arguments_keep_their_digits(function):
    assert_as_torch(function, [[1e-12, -1e-18, 0.5]])


def test_a_bound_on_some_states_only():
    assert_as_torch(lambda x: x.clamp(min=x.new_tensor([0, -np.inf, 0])))


def test_division_is_division():
    found = imported(lambda x: 1 / x, 1).transition([[1e-160], [1e160], [0.0]])[0]
    assert_allclose(found, [[1e160], [1e-160], [np.inf]], 1e-15)


def test_a_tank_drains_and_stays_empty():
    tanks = rt.from_torch(Tanks(), states=2, inputs=1, kind="ode", x0=[1, 0])
    for method in ("auto", "radau"):
        assert_allclose(rt.simulate(tanks, [0, 200], [0], method=method).x[-1], 0, atol=1e-6)
    assert rt.study(tanks, rt.Box(0, 1), seed=0).verdict != "unstable"


EXTREMES = [[1e-200, -1e200, 0.0], [np.inf, -np.inf, np.nan], [-0.7, 1e19, 3.0], [-2, 1e-9, 1e100]]
AT_EXTREMES = {
    **{f.__name__: f for f in (torch.sqrt, torch.rsqrt, torch.log, torch.log1p, torch.expm1)},
    **{f.__name__: f for f in (torch.sin, torch.cos, torch.tan, torch.atan, torch.erf, torch.sign)},
    **{f"power {k}": lambda x, k=k: x**k for k in (-17, -3, -1, -0.3, 1.5, 2, 7, 16, 21)},
    "powers": lambda x: x ** x.new_tensor([2, 0.5, -1]),
    "exponent": lambda x: 2**x,
    "both": lambda x: x.abs() ** x.roll(1, -1),
    "quotient": lambda x: x / x.roll(1, -1),
    "by_zero": lambda x: torch.where(x.abs() > 100, x / 0, x),
    "atan2": lambda x: torch.atan2(x, x.roll(1, -1)),
    "maximum": lambda x: torch.maximum(x, x.roll(1, -1)),
    "rectified": lambda x: x.clamp(min=0),
    "far_bound": lambda x: x.clamp(max=1e150),
    "guarded": lambda x: torch.where(x > 0, x.log(), 0),
    "capped": lambda x: torch.where(x > 1000, 1000, x),
    "sinc": lambda x: torch.where(x == 0, 1, x.sin() / x),
    "logic": lambda x: torch.where((x > -1) & ~(x >= 1) | (x == 3), x, 7),
    "masked": lambda x: x.masked_fill(x < 0, 5),
    "indicator": lambda x: (x <= 0).double() + (x != 3),
}


@pytest.mark.parametrize("name", AT_EXTREMES)
def test_extreme_arguments(name):
    assert_as_torch(AT_EXTREMES[name], EXTREMES)


def test_softmax_cannot_overflow():
    x = [[1e3, -1e3, 999], [1e200, 1e200, 0], [-1e9, 1, 2], [-np.inf, 0, 1]]
    assert_as_torch(lambda x: x.softmax(-1), x)
    assert_as_torch(lambda x: (x + x.new_tensor([0, -np.inf, 0])).softmax(-1))
    assert_as_torch(lambda x: x.log_softmax(-1), x[:3], 1e-14)


def mass(x):
    """With a zero where elimination would need a pivot."""
    a, b = x[..., 0], x[..., 1]
    return torch.stack([0 * a, 2 + b.sin(), 1 + a * a, b], -1).unflatten(-1, (2, 2))


ANALYTIC = {
    "divide": lambda x: x.flip(-1) / (2 + x * x) - x,
    "sqrt": lambda x: 1 - x.sqrt() * x.flip(-1),
    "power": lambda x: 1 - x * x.flip(-1) ** 1.7,
    "both": lambda x: 1 - x ** x.flip(-1),
    "log": lambda x: -x.log() + x.flip(-1).log1p() / 4,
    "expm1": lambda x: (-x.flip(-1)).expm1() / 2,
    "erf": lambda x: x.flip(-1).erf() - x,
    "sin": lambda x: x.flip(-1).sin() - x.cos() * x,
    "tan": lambda x: (x.flip(-1) / 2).tan() - x,
    "atan": lambda x: x.flip(-1).atan() - x * x,
    "atan2": lambda x: torch.atan2(x.flip(-1), 1 + x * x) - x,
    "softmax": lambda x: (3 * x).softmax(-1) - x * x.flip(-1),
    "solve": lambda x: -torch.linalg.solve(mass(x), x),
    "inverse": lambda x: -(torch.linalg.inv(mass(x)) @ x[..., None])[..., 0],
}
KINKED = {
    "maximum": lambda x: torch.maximum(x, 1 - x.flip(-1)) - 2 * x,
    "minimum": lambda x: x.flip(-1).clamp(max=0.8) - 2 * x,
    "greater": lambda x: torch.where(x > 0.5, -x, -x.flip(-1) / 4),
}
FIELDS, START = ANALYTIC | KINKED, np.array([0.7, 1.3])


def field(name):
    return imported(FIELDS[name], 2, "ode", x0=START, emission=rt.MLP([[[1, 0]]]))


def by_scipy(name):
    def velocity(_, x):
        return FIELDS[name](torch.tensor(x)).numpy()

    return solve_ivp(velocity, [0, 1], START, "DOP853", rtol=1e-13, atol=1e-14).y[:, -1]


@pytest.mark.parametrize("name", FIELDS)
def test_every_integrator(name):
    net, expected = field(name), by_scipy(name)
    for method in METHODS:
        if method == "taylor" and name in KINKED:
            with pytest.raises(rt.InputError, match=name):
                rt.simulate(net, [0, 1], method=method)
            continue
        for x0 in (START, np.tile(START, (11, 1))):
            run = rt.simulate(net, [0, 1], x0=x0, method=method, rtol=1e-10, atol=1e-12)
            # A jump is found only by the control of the error, which misses some of it.
            is_rough = name == "greater" and method in ("vern8", "radau")
            assert_allclose(run.x[..., -1, :] - expected, 0, atol=1e-5 if is_rough else 2e-8)


@pytest.mark.parametrize("name", ANALYTIC)
def test_embedding_and_analysis(name, tmp_path):
    rt.save(rt.embed(net := field(name)), tmp_path / "system")
    system = rt.load(tmp_path / "system")
    assert rt.verify(system, seed=0).ok
    assert_allclose(
        system.project(rt.simulate(system, [0, 1], **TIGHT).x[-1]), by_scipy(name), 1e-9
    )
    assert rt.analyze(net, seed=0).observability_rank == 2


@pytest.mark.parametrize("name", KINKED)
@pytest.mark.parametrize("verb", [rt.embed, rt.analyze])
def test_a_kink_is_refused_by_name(name, verb):
    with pytest.raises(rt.InputError, match=f"'{name}' is not analytic"):
        verb(field(name))


@pytest.mark.parametrize("name", FIELDS)
def test_the_way_back(name):
    net, expected = field(name), FIELDS[name](torch.tensor(START))
    assert_allclose(rt.to_torch(net)(torch.tensor(START)).detach(), expected, 1e-13)
    expressions, variables, _ = net.to_sympy()
    assert_allclose(sympy.lambdify(variables, expressions, cse=True)(*START), expected, 1e-13)


@pytest.mark.parametrize("method", METHODS)
def test_an_overdamped_pendulum(method):
    net, t = imported(lambda x: -x.sin(), 1, "ode", x0=[3.0]), np.linspace(0, 8, 17)
    expected = 2 * np.arctan(np.tan(1.5) * np.exp(-t))
    system = rt.embed(net, None)
    assert (system.dim, system.degree, rt.verify(system, seed=0).ok) == (3, 2, True)
    for model in (net, system):
        run = rt.simulate(model, t, method=method, rtol=1e-11, atol=1e-13)
        assert_allclose(run.y[:, 0], expected, atol=1e-8)


def test_analysis_knows_the_addition_theorems():
    def hidden(x):
        a, b = x.unbind(-1)
        return torch.stack([(a + b).sin() - a.cos() * b.sin() + a.sin() * (1 - b.cos()), -b], -1)

    def cancelled(x):
        a, b = x.unbind(-1)
        return torch.stack([(a * b) / b - a * a, -b], -1)

    for function in (hidden, cancelled):
        net = imported(function, 2, "ode", x0=START, emission=rt.MLP([[[1, 0]]]))
        assert rt.analyze(net, seed=0).observability_rank == 1
    lifted = rt.analyze(rt.embed(imported(lambda x: -x.sin(), 1, "ode", x0=[3.0])), seed=0)
    assert lifted.algebraically_reachable is False


def test_singular_points_and_branch_cuts_are_named():
    at_zero = imported(lambda x: 1 - x.sqrt(), 1, "ode")
    for verb in (rt.analyze, lambda net: rt.verify(rt.embed(net))):
        with pytest.raises(rt.InputError, match="'sqrt' is not analytic at the network's start"):
            verb(at_zero)
    with pytest.raises(rt.InputError, match=r"'atan2'.*branch cut"):
        rt.embed(imported(lambda x: torch.atan2(x, x.flip(-1)), 2, "ode", x0=START))


def noisy(function):
    return rt.from_torch(module_of(lambda x: (function(x), 0.1)), states=2)


@pytest.mark.parametrize(
    ("function", "contracts"),
    [
        (lambda x: 0.5 * x + 0.4 * x.flip(-1).sin(), True),
        (lambda x: 0.5 * x + 3 * x.atan() + x.softmax(-1), False),
        (lambda x: 0.9 * torch.maximum(x, x.flip(-1) / 4), True),
        (lambda x: 0.9 * x.clamp(min=x.new_tensor([0, -np.inf])), True),
        (lambda x: 0.5 * x + x.sign(), False),
        (lambda x: torch.where(x > 1, 0.6 * x, 0.2 * x - 1), False),
        (lambda x: x / (2 + x.cos().square()), False),
        (lambda x: 0.1 * torch.atan2(x, -5 - x.cos()), False),
    ],
)
def test_proofs_take_the_new_functions(function, contracts):
    certificate = rt.certify(dmm := noisy(function))
    assert certificate.check()
    assert (certificate.contraction_rate is not None) is contracts
    assert rt.sample(dmm, 100, 500, seed=0).second_moment[-1] <= certificate.moment_bound


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 1.1 * torch.maximum(x, -x.flip(-1)),
        lambda x: 1.1 * x.clamp(max=3),
        lambda x: torch.where(x > 1, 1.1 * x, 0.2 * x),
        lambda x: (1 / x).tanh(),
        lambda x: x.sqrt().tanh(),
        lambda x: x.tanh().mul(2).tan(),
    ],
)
def test_nothing_is_proved_of_what_grows_or_is_undefined(function):
    assert not rt.certify(noisy(function)).holds
