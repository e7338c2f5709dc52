"""Every row of the table of functions, against mpmath, NumPy, torch and SymPy."""

from functools import cache
from itertools import product

import mpmath as mp
import numpy as np
import pytest
import sympy
import torch
from numpy.testing import assert_allclose
from scipy import special

from rtsim._algebras.interval import INTERVALS, Range
from rtsim._algebras.symbolic import expressions_of, symbols
from rtsim._algebras.tensors import in_torch
from rtsim._engine.tape import apply, evaluate, tape_of
from rtsim._graph import nodes
from rtsim._graph.autodiff import along, partials
from rtsim._graph.functions import FUNCTIONS
from rtsim._graph.graph import Graph
from tools.list_functions import HEADER, header_text

SELU_SCALE, SELU_ALPHA = "1.0507009873554804934193349852946", "1.6732632423543772848170429916717"


def _exp(x):
    """mpmath would work out every digit of a huge exponent."""
    return mp.exp(max(min(x, 10**4), -(10**4)))


def _expm1(x):
    return mp.expm1(x) if abs(x) < 10**4 else _exp(x) - 1


def _ncdf(x):
    return mp.ncdf(max(min(x, 100), -100))


def _power(a, b):
    size = _exp(b * mp.log(abs(a)))
    return size if a > 0 else mp.nan if b % 1 else -size if b % 2 else size


EXACT = {
    "identity": lambda x: x,
    "zero": lambda x: 0,
    "one": lambda x: 1,
    "tanh": mp.tanh,
    "sigmoid": lambda x: 1 / (1 + _exp(-x)),
    "softplus": lambda x: max(x, 0) + mp.log1p(_exp(-abs(x))),
    "relu": lambda x: max(x, 0),
    "leaky_relu": lambda x: max(x, x / 100),
    "elu": lambda x: x if x > 0 else _expm1(x),
    "selu": lambda x: mp.mpf(SELU_SCALE) * (x if x > 0 else mp.mpf(SELU_ALPHA) * _expm1(x)),
    "silu": lambda x: x / (1 + _exp(-x)),
    "gelu": lambda x: x * _ncdf(x),
    "exp": _exp,
    "abs": abs,
    "normal_cdf": _ncdf,
    "step": lambda x: x > 0,
    "floored_log": mp.log,
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "masked_multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "reciprocal": lambda x: 1 / x,
    "sqrt": mp.sqrt,
    "power": _power,
    "log": mp.log,
    "log1p": mp.log1p,
    "expm1": _expm1,
    "erf": lambda x: mp.erf(max(min(x, 100), -100)),
    "sin": mp.sin,
    "cos": mp.cos,
    "tan": mp.tan,
    "atan": mp.atan,
    "atan2": mp.atan2,
    "minimum": min,
    "maximum": max,
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "equal": lambda a, b: a == b,
    "where": lambda c, a, b: a if c else b,
    "floor": mp.floor,
}
IEEE = {
    **{
        name: getattr(np, name)
        for name in (
            *("add", "subtract", "multiply", "divide", "reciprocal", "sqrt", "power", "exp", "log"),
            *("log1p", "expm1", "sin", "cos", "tan", "atan", "atan2", "tanh", "abs", "minimum"),
            *("maximum", "greater", "greater_equal", "equal", "where", "floor"),
        )
    },
    "erf": special.erf,
}
each_row = pytest.mark.parametrize("name", FUNCTIONS)


def exactly(name, *operands):
    value = EXACT[name](*map(mp.mpf, operands))
    return mp.nan if isinstance(value, mp.mpc) else mp.mpf(value)


def graph_of(name, result=lambda node: node):
    x = nodes.argument(FUNCTIONS[name].arity)
    first, *others = nodes.split([x], x.size)
    return Graph([x], value=result(first.map(name, *others)))


def hard_cases(name, rng, reach):
    """Where a careless algorithm loses its digits."""
    if name in ("sin", "cos", "tan"):
        return np.rint(10 ** rng.uniform(0, 7, (600, 1))) * (np.pi / 2)
    if name in ("log", "log1p"):
        near = 10 ** rng.uniform(-15, 0, (300, 1)) * rng.choice([-1, 1], (300, 1))
        return near + (1 if name == "log" else -1)
    if name == "power":
        base = np.r_[rng.uniform(0.5, 2, 900), 1 + 10 ** rng.uniform(-6, 0, 300)]
        largest = np.column_stack([base, rng.uniform(-reach, reach, len(base)) / np.log(base)])
        whole = np.column_stack([-rng.uniform(0, 9, 200), rng.integers(-30, 30, 200)])
        return np.vstack([largest, whole])
    return rng.integers(-2, 3, (50, FUNCTIONS[name].arity)) * 1.0 + (name != "where") * 0.5


@cache
def reference(name, dtype):
    rng, shape = np.random.default_rng(0), (400, FUNCTIONS[name].arity)
    decades, reach = 200 if dtype == "float64" else 30, np.log(np.finfo(dtype).max)
    wide = [10 ** rng.uniform(-k, k, shape) * rng.choice([-1, 1], shape) for k in (decades, 8)]
    spans = [rng.uniform(-end, end, shape) for end in (1, 4, 40, reach)]
    x = np.vstack([*wide, *spans, hard_cases(name, rng, reach)]).astype(dtype).astype(float)
    with mp.workdps(40):
        return x, np.array([float(exactly(name, *row)) for row in x])


def test_the_kernels_are_listed_from_the_table():
    assert HEADER.read_text() == header_text()
    assert EXACT.keys() == FUNCTIONS.keys()


@each_row
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 4e-15), ("float32", 2e-6)])
def test_values(name, dtype, tolerance, isa):
    (x, exact), limits = reference(name, dtype), np.finfo(dtype)
    found = np.empty(len(x))
    tape_of(graph_of(name), dtype).evaluate(x.ravel(), found)
    exact = np.where(np.abs(exact) > limits.max, np.copysign(np.inf, exact), exact)
    # Subnormals are flushed, so near them the error is absolute.
    floor = 2**12 * float(limits.tiny)
    normal = ~(np.abs(exact) < floor)
    assert_allclose(found[normal], exact[normal], tolerance)
    assert (np.abs(found[~normal]) <= 2 * floor).all()


@pytest.mark.parametrize("name", IEEE)
def test_zero_infinity_and_nan(name, isa):
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1e300, -1e300]
    operands = np.array(list(product(special, repeat=FUNCTIONS[name].arity))).T
    with np.errstate(all="ignore"):
        expected = IEEE[name](*operands).astype(float)
    assert_allclose(found := apply(name, *operands), expected, 4e-15)
    # NumPy does not order the two zeros.
    signed = ~np.isnan(expected) & ~(operands == 0).all(axis=0) if "imum" in name else expected == 0
    assert np.array_equal(np.signbit(found[signed]), np.signbit(expected[signed]))


def ordinary(name, count=40):
    """Arguments within the domain, and the values there."""
    x = np.random.default_rng(1).uniform(-3, 3, (4 * count, FUNCTIONS[name].arity))
    x[::2, 0] *= name != "where"
    values = np.array([float(exactly(name, *row)) for row in x])
    return x[np.isfinite(values)][:count], values[np.isfinite(values)][:count]


@each_row
@pytest.mark.parametrize("closed", [False, True])
def test_partial_derivatives(name, closed):
    x, _ = ordinary(name)
    for place in range(name == "where", x.shape[1]):

        def slope(node, place=place):
            return along(partials(node, closed)[place], node.like(1)) or node.like(0)

        orders = np.eye(x.shape[1], dtype=int)[place].tolist()
        with mp.workdps(30):
            exact = [
                float(mp.diff(lambda *a: exactly(name, *a), row, orders)) for row in x.tolist()
            ]
        assert_allclose(evaluate(graph_of(name, slope), x)[:, 0], exact, 1e-12, 1e-14)


@each_row
def test_enclosures(name):
    rng, graph = np.random.default_rng(2), graph_of(name)
    ends = [-np.inf, -30, -2, -1, -0.3, 0, 0, 0.4, 1, 1.5, 30, np.inf]
    for _ in range(60):
        low, high = np.sort(rng.choice(ends, (2, graph.state.size)), axis=0)
        if not ((low < np.inf) & (high > -np.inf)).all():
            continue
        with np.errstate(all="ignore"):
            found = graph.interpret(INTERVALS, state=Range(low, high))
        points = np.clip(rng.standard_cauchy((200, len(low))), low, high)
        values = evaluate(graph, points)
        slack = 4e-15 * np.where(np.isfinite(values), np.abs(values), 0)
        assert not ((values + slack < found.low) | (values - slack > found.high)).any()


@each_row
def test_stated_facts(name):
    row, (x, values) = FUNCTIONS[name], ordinary(name)
    if row.exact_form is not None:
        rewritten = graph_of(name, lambda node: row.exact_form(*node.sources))
        assert_allclose(evaluate(rewritten, x)[:, 0], values, 1e-12)
    if row.at_zero is not None:
        assert exactly(name, 0) == row.at_zero
    if row.parity is not None:
        constant, slope, sign = row.parity
        g, mirrored = (apply(name, z) - constant - slope * z for z in (x, -x))
        assert_allclose(mirrored, sign * g, atol=1e-14)
    if row.arity == 1:
        z = np.linspace(-40, 40, 16_001) + 1e-3
        y, (_, slopes, far, gap) = apply(name, z), row.bounds
        secants = np.diff(y) / np.diff(z)
        assert not ((secants < slopes[0] - 1e-9) | (secants > slopes[1] + 1e-9)).any()
        off = y - np.where(z < 0, *far or (np.nan, np.nan)) * z
        assert not ((off < gap[0] - 1e-12) | (off > gap[1] + 1e-12)).any()


@each_row
def test_counterparts_in_torch_and_sympy(name):
    (x, values), variables = ordinary(name), symbols("x", FUNCTIONS[name].arity)
    assert_allclose(in_torch(FUNCTIONS[name], *torch.tensor(x.T)), values, 1e-12, 1e-15)
    (expression,) = expressions_of(graph_of(name), variables, [])
    function = sympy.lambdify(variables, expression, ["scipy", "numpy"])
    assert_allclose([function(*row) for row in x], values, 1e-12, 1e-15)
