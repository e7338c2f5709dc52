from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from flint import fmpq

import rtsim as rt
from rtsim._algebras.modular import Field, Rates
from rtsim._graph import nodes
from rtsim._realization.ranks.budget import Budget
from rtsim._realization.ranks.model_on_alphabet import ModelOnAlphabet
from rtsim._realization.ranks.rational import rational_span
from rtsim._realization.ranks.spans import Span

PRIMES = [3, 65537, 2**61 - 1]


@pytest.mark.parametrize("prime", PRIMES)
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 70, 9), (2, 0, 3), (0, 2, 2), (4, 33, 0)])
@pytest.mark.parametrize("is_extreme", [False, True])
def test_products_match_python_integers(prime, shape, is_extreme):
    field, rng, (rows, terms, columns) = Field(prime), np.random.default_rng(0), shape
    a, b = field.random(rng, rows, terms), field.random(rng, terms, columns)
    if is_extreme:
        a[:] = b[:] = prime - 1
    assert (field.matmul(a, b) == a.astype(object) @ b.astype(object) % prime).all()
    assert (field.multiply(a, a) == a.astype(object) ** 2 % prime).all()
    series = a.T.astype(object)
    assert (field.cauchy(a.T, a.T) == (series[::-1] * series).sum(axis=0) % prime).all()


def test_floats_and_sparse_weights_are_exact():
    field = Field(PRIMES[-1])
    weight = np.array([[0.1, 0, -5e-324], [0, 0, 0], [1e308, -3, 0]])
    exact = np.array([[field.of_fraction(Fraction(w)) for w in row] for row in weight], object)
    x = field.random(np.random.default_rng(0), 3)
    for form in (weight, scipy.sparse.csr_array(weight)):
        node = nodes.Affine(3, (nodes.argument(3),), form, np.zeros(3))
        assert (Rates(field)(node, [x]) == exact @ x.astype(object) % field.prime).all()


def test_activations_keep_their_addition_theorems():
    net = rt.ODERNN([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0]], x0=[0.3, -1.7, 0])
    exact = ModelOnAlphabet(net, np.empty((1, 0)), np.random.default_rng(0))
    system, tower = exact.system, exact.tower
    values = tower.values(system.graph, exact.start(tower), np.empty((2, 0), np.uint64))
    a, b, middle = map(int, values[system.fields[0]][0])
    assert ((a + b) * (1 + middle**2) - 2 * middle * (1 + a * b)) % tower.field.prime == 0
    assert len({a, b, middle, 0}) == 4


def test_a_subspace_with_long_entries_is_recovered():
    entry, rng = Fraction(3**200, 7**90), np.random.default_rng(0)

    def draw():
        field = ModelOnAlphabet(rt.ODERNN([[1]]), None, rng).tower.field
        return Span.of(field, np.array([[1, field.of_fraction(entry), 0]], np.uint64))

    assert rational_span(draw, Budget(60)).rows.tolist() == [[1, fmpq(3**200, 7**90), 0]]
