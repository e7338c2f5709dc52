import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import rtsim as rt
from tests.support import scalar_system

x, y = sympy.symbols("x y")


@given(st.integers(1, 6), st.integers(1, 30), st.integers(1, 3), st.integers(0, 5), st.booleans())
def test_field_and_tensors_match_numpy(dim, monomials, letters, power, as_sparse):
    rng = np.random.default_rng(dim * monomials)
    exponents = rng.integers(0, power + 1, (monomials, dim)) * (rng.random((monomials, dim)) < 0.5)
    shape = (letters, dim, monomials)
    coefficients = rng.standard_normal(shape) * (rng.random(shape) < 0.6)
    form = sparse.coo_matrix if as_sparse else np.asarray
    system = rt.PolynomialSystem([form(c) for c in coefficients], form(exponents))
    v = rng.uniform(-1, 1, (37, dim))
    for letter, matrix in enumerate(coefficients):
        expected = (v[:, None] ** exponents).prod(axis=2) @ matrix.T
        assert_allclose(system.field(v, letter), expected, atol=1e-13)
        total = np.zeros(dim)
        for degree in range(system.degree + 1):
            indices, values, shape = system.tensor(degree, letter)
            assert shape == (dim,) * (degree + 1)
            assert (np.diff(indices[:, 1:]) >= 0).all()
            assert len(np.unique(indices, axis=0)) == len(indices)
            np.add.at(total, indices[:, 0], values * v[0, indices[:, 1:]].prod(axis=1))
        assert_allclose(total, expected[0], atol=1e-13)
    assert sparse.issparse(system.exponents) == as_sparse


def test_sympy_round_trip():
    fields = [[y, -x + (1 - x**2) * y / 2], [0, 1]]
    system = rt.PolynomialSystem.from_sympy(fields, [x, y], alphabet=[0, 5], output=x * y)
    assert (system.dim, system.degree) == (2, 3)
    assert system.field([2, 3]).tolist() == [3, -6.5]
    back, variables, output = system.to_sympy()
    renamed = sympy.Matrix([*back, [*output, 0]]).subs(zip(variables, [x, y], strict=True))
    assert (renamed - sympy.Matrix([*fields, [x * y, 0]])).expand().is_zero_matrix


def test_editing_a_sparse_matrix_leaves_the_system_alone():
    system = rt.PolynomialSystem([sparse.csr_array([[2.0]])], [[1]])
    system.coefficients[0].data[:] = 0
    assert system.field([1]).tolist() == [2]


def test_units_rename_the_letters():
    system = rt.PolynomialSystem([[[1]], [[2]]], [[0]], alphabet=[0, 1]).with_units(u=(10, 5))
    assert system.alphabet.tolist() == [[10], [15]]
    assert rt.simulate(system, [0, 1], [15]).x[-1] == pytest.approx(2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rt.PolynomialSystem([[[1]]], [[-1]]), "exponents must be whole"),
        (lambda: rt.PolynomialSystem([[[1]]], [[0.5]]), "exponents must be whole"),
        (lambda: rt.PolynomialSystem([[[1]]], [[10**9]]), "degree 1e"),
        (lambda: rt.PolynomialSystem([[[1, 2]]], [[1]]), r"coefficients.*\(letters, 1, 1\)"),
        (lambda: rt.PolynomialSystem([sparse.csr_array([[np.nan]])], [[1]]), "finite"),
        (lambda: scalar_system(1, alphabet=[0, 1]), "alphabet must have shape"),
        (lambda: rt.PolynomialSystem([[[1]], [[2]]], [[1]], alphabet=[3, 3]), "each letter once"),
        (lambda: scalar_system(1).field([0], 1), "letter must be"),
        (lambda: rt.PolynomialSystem.from_sympy([sympy.sin(x)], [x]), "not a polynomial"),
        (lambda: rt.PolynomialSystem.from_sympy([x * y], [x]), "not a polynomial"),
        (lambda: rt.PolynomialSystem.from_sympy(["x"], [x]), "fields must list"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(rt.InputError, match=message):
        build()
