"""The generated text against the tape, and against NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._engine.cuda.routines import routine_of
from rtsim._engine.tape import evaluate, tape_of
from rtsim._graph import nodes
from rtsim._graph.functions import FUNCTIONS
from rtsim._graph.graph import Graph
from rtsim._models.formula import Formula
from rtsim._simulate.cuda.pieces import evaluate_on_card
from tests.differential.graphs import BATCHES, SEEDS, SIZES, by_numpy, graphs
from tests.support import numpy_mlp, random_mlp, random_rnn

for_dtypes = pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-14), ("float32", 4e-6)])
SIZES_OF_NUMBERS = [0, 1e-30, 1e-9, 0.3, 1, 2, 9.7, 41, 88, 720, 5e3, 3e7, 1e30, np.inf]
SPECIAL = [np.nan, *SIZES_OF_NUMBERS, *np.negative(SIZES_OF_NUMBERS, dtype=float)]


@for_dtypes
@pytest.mark.parametrize("width", [1, 9])
def test_every_function(card, dtype, rtol, width):
    x, rng = nodes.argument(3 * width), np.random.default_rng(0)
    first, *others = nodes.split([x], 3)
    values = [first.map(name, *others[: row.arity - 1]) for name, row in FUNCTIONS.items()]
    values.append(first.map(rt.Activation([1, 0, -0.5], 0.1)))
    graph = Graph([x], values=nodes.concatenate(*values))
    assert bool(routine_of(graph, dtype).tile_rows) == (width > 1)

    special = [(a, b, 7) for a, b in itertools.product(SPECIAL, repeat=2)]
    usual = rng.standard_normal((999, 3)) * np.exp(3 * rng.standard_normal((999, 3)))
    points = np.repeat(np.vstack([special, usual]), width, axis=1)
    wanted = np.empty((len(points), graph.result.size))
    tape_of(graph, dtype).evaluate(points.ravel(), wanted.ravel())
    found = evaluate_on_card(graph, points, dtype=dtype)
    for place, name in enumerate([*FUNCTIONS, "custom"]):
        columns, tiny = slice(place * width, (place + 1) * width), np.finfo(dtype).tiny
        assert_allclose(found[:, columns], wanted[:, columns], rtol, 1e3 * tiny, err_msg=name)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 2e-4)])
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data(), SIZES, st.integers(0, 3), SIZES, BATCHES, SEEDS)
def test_random_graphs(card, dtype, tolerance, data, n, m, outputs, batch, seed):
    steps = data.draw(graphs(n, m, outputs))
    points = np.random.default_rng(seed).standard_normal((batch, n + m))
    found = evaluate_on_card(Formula([n, m], steps)._system.bound_equations, points, dtype=dtype)
    assert_allclose(found, by_numpy(steps, points[:, :n], points[:, n:]), tolerance, tolerance)


@for_dtypes
@pytest.mark.parametrize("sizes", [[5, 64, 63, 1], [33, 65, 130, 7], [3, 700, 2, 700]])
def test_wide_layers(card, dtype, rtol, sizes):
    """In place, in several panels, and in the scratch memory."""
    rng = np.random.default_rng(0)
    mlp, x = random_mlp(rng, sizes, "relu", "tanh"), rng.standard_normal((45, sizes[0]))
    found = evaluate_on_card(mlp._system.bound_equations, x, dtype=dtype)
    assert_allclose(found, numpy_mlp(mlp, x), atol=5 * rtol)


@pytest.mark.parametrize("n", [2, 31])
@pytest.mark.parametrize("expanded", [False, True])
def test_the_field_of_an_embedding(card, n, expanded):
    rng = np.random.default_rng(0)
    system = rt.embed(random_rnn(n), rng.standard_normal((3, 2)))
    field = (system.replace(output=system.output) if expanded else system)._field
    x, letters = rng.uniform(-1, 1, (70, system.dim)), rng.integers(3, size=(70, 1)).astype(float)
    assert bool(routine_of(field, "float64").tile_rows) == (n > 2)
    assert_allclose(
        evaluate_on_card(field, np.c_[x, letters]), evaluate(field, x, letters), 0, 1e-13
    )


def test_a_nan_stays_in_its_own_lane(card):
    rng = np.random.default_rng(0)
    graph, x = random_mlp(rng, [9, 50, 50, 3])._system.bound_equations, rng.standard_normal((40, 9))
    clean = evaluate_on_card(graph, x)
    x[5, 2] = np.nan
    clean[5] = np.nan
    assert np.array_equal(evaluate_on_card(graph, x), clean, equal_nan=True)
