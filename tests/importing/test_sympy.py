import subprocess
import sys

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import rtsim as rt

x, y, u, k, t = sp.symbols("x y u k t")
EXPRESSIONS = [
    x * sp.sin(y) / (2 + sp.cos(x)) ** 2 + sp.tan(x / 2) + sp.pi,
    sp.sqrt(1 + x**2) * sp.exp(-y) + sp.log(2 + x) + (2 + x) ** y + 2**x + sp.log(3 + y, 10),
    sp.Abs(x) + sp.sign(y) + sp.Heaviside(x) + sp.Max(x, y, 0.2) - sp.Min(x, -y),
    sp.atan2(y, x) + sp.atan(x) + sp.asin(x) + sp.acos(y) + sp.erf(x) + sp.erfc(y),
    sp.sinh(x) + sp.cosh(y) + sp.tanh(x) + sp.asinh(y) + sp.atanh(x) + sp.sec(x) + sp.cot(y),
    sp.Piecewise((x, (x > 0) & (y <= 0.3)), (y, (x < -0.5) | (y > 0.5)), (1, True)),
    sp.Piecewise((sp.sqrt(x), x > 0), (-sp.sqrt(-x), True)) + (2 + y) ** sp.Rational(-1, 3),
    sp.Derivative(x**3 * y, x).doit(),
    sp.floor(3 * x) + sp.ceiling(y) + sp.Mod(x, 0.3),
    sp.Integer(3),
]


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=range(len(EXPRESSIONS)))
def test_an_expression_has_sympy_s_values(expression):
    points = np.random.default_rng(0).uniform(-0.95, 0.95, (40, 2))
    expected = [float(expression.subs({x: a, y: b})) for a, b in points]
    found = rt.from_sympy(expression, [x, y], kind="function")(points)
    assert_allclose(found[:, 0], expected, rtol=1e-12, atol=1e-14)


def test_lagrange_s_equations_as_mechanics_writes_them():
    from sympy.physics.mechanics import LagrangesMethod, dynamicsymbols

    angle = dynamicsymbols("theta")
    method = LagrangesMethod(angle.diff() ** 2 / 2 - k * angle**2 / 2, [angle])
    method.form_lagranges_equations()
    model = rt.from_sympy(method.rhs(), [angle, angle.diff()], parameters={k: 4}, x0=[1, 0])
    assert rt.simulate(model, [0, 1]).x[-1, 0] == pytest.approx(np.cos(2), abs=1e-7)


def test_a_symbol_is_one_parameter_of_the_field_and_the_output(tmp_path):
    rt.save(rt.from_sympy(-k * x, x, output=k * x, parameters={"k": 1}, x0=[1]), tmp_path / "m.npz")
    model = rt.load(tmp_path / "m.npz")
    assert dict(model.parameters) == {"k": 1}
    found = rt.simulate(model.with_parameters({"k": 2}), [0, 1])
    assert found.y[-1, 0] == pytest.approx(2 * np.exp(-2), rel=1e-7)


def test_the_way_back():
    field = [y, u - sp.sin(x) - y / 4]
    found, variables, _ = rt.from_sympy(field, [x, y], u).to_sympy()
    point = [0.3, -0.7, 0.2]
    assert_allclose(sp.lambdify(variables, found)(*point), sp.lambdify([x, y, u], field)(*point))


def test_geometric_brownian_motion_has_its_moments():
    sde = rt.from_sympy((-x / 2, 0.4 * x), x, kind="sde", x0=[1])
    found = rt.sample(rt.discretize(sde, 0.01), 100, 200_000, seed=0)
    assert found.t[-1] == pytest.approx(1)
    assert found.mean[-1, 0] == pytest.approx(np.exp(-0.5), rel=0.005)
    assert found.second_moment[-1] == pytest.approx(np.exp(-1 + 0.16), rel=0.01)


def test_one_brownian_motion_may_drive_two_states():
    sde = rt.from_sympy(([0, 0], sp.Matrix([[1, 0, 0], [2, 0, 1]])), [x, y], kind="sde")
    ends = rt.sample(rt.discretize(sde, 0.25), 4, 100_000, keep=100_000, seed=0).paths[:, -1]
    assert_allclose(np.cov(ends.T), [[1, 2], [2, 5]], rtol=0.02)


@pytest.mark.parametrize(("spread", "verdict"), [(0.5, "stable"), (0.8, "unstable")])
def test_multiplicative_noise_is_judged_by_its_second_moment(spread, verdict):
    model = rt.from_sympy(([0.8 * x], [spread * sp.Abs(x)]), x, kind="dmm", x0=[1])
    with pytest.warns(rt.Warning, match="heavy tails"):
        assert rt.study(model, seed=0).verdict == verdict


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((-k * x, x), {}, "symbol k is none"),
        (("__import__('os')", x), {}, "SymPy expressions"),
        ((sp.besselj(0, x), x), {}, "besselj"),
        ((sp.I * x, x), {}, "not a real"),
        (([x, x], x), {}, "2"),
        ((x, [x, x]), {}, "distinct"),
        ((x, x + 1), {}, "symbols"),
        ((x, x), {"parameters": {k: 1}}, "do not read"),
        ((x, x), {"kind": "dmm"}, "pair"),
        ((x + t, x), {"kind": "map"}, "time"),
    ],
)
def test_what_cannot_be_read_is_named(arguments, options, message):
    with pytest.raises(rt.InputError, match=message):
        rt.from_sympy(*arguments, **options)


def test_it_needs_no_torch():
    code = (
        "import sys; sys.modules['torch'] = None; import rtsim as rt, sympy; x, u = sympy.symbols("
        "'x u'); loop = rt.feedback(rt.from_sympy(u, x, u), rt.MLP([[[-1.0]]], [[1.0]])); "
        "print(rt.simulate(loop, [0, 30]).x[-1, 0].round(6))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "1.0"
