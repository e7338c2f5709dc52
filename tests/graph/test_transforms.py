"""Derivatives against torch's, jets against closed forms, and refusals of what is unknown."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._algebras import polynomial, symbolic
from rtsim._algebras.interval import INTERVALS, Range
from rtsim._algebras.rational import Exact, rationals
from rtsim._algebras.tensors import Tensors
from rtsim._engine.tape import evaluate
from rtsim._graph import nodes
from rtsim._graph.autodiff import directional, jacobian, jvp, vjp
from rtsim._graph.graph import Graph
from rtsim._graph.jets import jet
from rtsim._models.formula import Formula
from rtsim._models.system import bound
from rtsim._stability.proofs.enclosure import program_of
from rtsim._stability.proofs.norms import norm_products
from rtsim._stability.proofs.quadratic import Lifted
from rtsim._stability.proofs.skeleton import Skeleton
from tests.modules import STEPS, M, N, step_module
from tests.support import every_model, random_rnn, scalar_system

RNG = np.random.default_rng(0)
X, U = RNG.standard_normal(N), RNG.standard_normal(M)


def imported(name):
    module = step_module(name).double()
    return module, rt.from_torch(module, states=N, inputs=M, kind="ode")


@pytest.mark.parametrize("name", STEPS)
def test_jacobians_in_both_modes(name):
    module, net = imported(name)
    u, field = torch.tensor(U)[None], net._field
    expected = torch.autograd.functional.jacobian(lambda x: module(x[None], u)[0], torch.tensor(X))
    forward = evaluate(jacobian(field), X, U).reshape(N, N)
    reverse = evaluate(jacobian(field.giving(rows=field.result[1:])), X, U).reshape(N - 1, N)
    assert_allclose(forward, expected, 1e-7, 1e-12)
    assert_allclose(reverse, expected[1:], 1e-7, 1e-12)
    assert_allclose(evaluate(directional(field), X, U, np.eye(N)).T, expected, 1e-7, 1e-12)


@pytest.mark.parametrize("name", ["embedding", "sparse_polynomial", "dense_polynomial", "lstm"])
def test_reverse_mode_is_the_transpose_of_forward_mode(name):
    field = every_model()[name]._field
    x, weights = np.random.default_rng(1).uniform(-1, 1, (2, field.state.size))
    u = np.full(field.input.size, float(name != "dense_polynomial"))
    (gradient,) = vjp(field.result, nodes.constant(weights), [field.state])
    expected = evaluate(directional(field), x, u, np.eye(len(x))) @ weights
    assert_allclose(evaluate(field.giving(gradient=gradient), x, u), expected, 1e-12, 1e-14)


def test_derivatives_by_parameters():
    net = random_rnn(N, M)
    module, system = rt.nn.ODERNN.from_model(net), net._system
    graph, weights = system.equations, np.arange(1.0, N + 1)
    module(torch.tensor(X), torch.tensor(U)).backward(torch.tensor(weights))
    for parameter in (node for node in graph.nodes if getattr(node, "role", "") == "parameter"):
        expected, change = getattr(module, parameter.key).grad.ravel(), np.arange(parameter.size)
        (gradient,) = vjp(graph.result, nodes.constant(weights), [parameter])
        moved = jvp(graph.result, {parameter: parameter.like(change)})
        found = evaluate(bound(graph.giving(a=gradient, b=moved), system.parameters), X, U)
        assert_allclose(found[:-N], expected, 1e-12)
        assert_allclose(found[-N:] @ weights, expected.numpy() @ change, 1e-12)


def test_a_branch_that_is_not_taken_spoils_no_derivative():
    x = nodes.argument(2)
    y = x.map("greater", 0).map("where", x.map("sqrt"), x) + x.map("maximum", 0).map("sqrt")
    for result in (jvp(y, {x: x.like(1)}), *vjp(y, y.like(1), [x])):
        assert evaluate(Graph([x], slope=result), np.array([-1.0, 4])).tolist() == [1, 0.5]


def test_jets_are_the_series_of_closed_forms():
    x = nodes.argument(1)
    k = np.arange(7)
    factorials = np.array([math.factorial(i) for i in k])
    cases = [
        (x * x, 2.0, 2.0 ** (k + 1)),  # 2 / (1 - 2 t)
        ((-x).map("exp"), 0.0, np.r_[0, -((-1.0) ** k[1:]) / k[1:]]),  # log(1 + t)
        (x.map("cos"), 0.0, np.array([0, 1, 0, -1, 0, 5, 0]) / factorials),  # Gudermann's function
        (2 * x.map("sqrt"), 1.0, [1, 2, 1, 0, 0, 0, 0]),
        (x.like(1) / x, 1.0, np.array([1, 1, -1, 3, -15, 105, -945]) / factorials),  # √(1 + 2 t)
    ]
    for velocity, start, expected in cases:
        found = evaluate(jet(Graph([x], velocity=velocity), 6), np.array([start]))
        assert_allclose(found, expected, 1e-13, 1e-14)
    found = evaluate(jet(scalar_system(0, 0, 1)._field, 6), np.array([2.0]), np.zeros(1))
    assert_allclose(found, cases[0][2])


@pytest.mark.parametrize("n", [1, 2, 3, 7, 16])
def test_solve(n):
    rng, both = np.random.default_rng(n), nodes.argument(n * n + n)
    A, b = rng.standard_normal((20, n, n)), rng.standard_normal((20, n))
    A[0] = np.eye(n)[::-1]
    graph = Graph([both], x=nodes.solve(both[: n * n], both[n * n :]))
    found, expected = (
        evaluate(graph, np.hstack([A.reshape(20, -1), b])),
        np.linalg.solve(A, b[..., None]),
    )
    errors = np.abs(found - expected[..., 0]).max(axis=1) / np.abs(expected).max(axis=(1, 2))
    assert (errors < 1e-15 * np.linalg.cond(A)).all()


@dataclass(frozen=True, eq=False)
class Unknown(nodes.Node):
    rule = "convolution"


def skeleton_of(graph):
    step = graph.giving(mean=graph.result, std=graph.result)
    return Skeleton(step, *np.ones((4, 2)), is_flow=False)


@pytest.mark.parametrize(
    "interpreter",
    [
        lambda graph: evaluate(graph, np.ones(2)),
        lambda graph: graph.interpret(INTERVALS, state=Range.between(0, 1, 2)),
        lambda graph: graph.interpret(Exact(), state=rationals(np.ones(2))),
        lambda graph: graph.interpret(Tensors(torch.ones(2)), state=torch.ones(2)),
        lambda graph: symbolic.expressions_of(graph, symbolic.symbols("x", 2), []),
        lambda graph: polynomial.expand(graph, 0),
        polynomial.measure,
        directional,
        lambda graph: vjp(graph.result, graph.state, [graph.state]),
        Formula.of,
    ],
)
def test_no_interpreter_guesses_at_a_node(interpreter):
    x = nodes.argument(2)
    with pytest.raises(rt.InputError, match="'convolution'"):
        interpreter(Graph([x], value=Unknown(2, (x, x))))


@pytest.mark.parametrize("proof", [Lifted, norm_products, program_of])
def test_no_proof_guesses_at_a_node(proof):
    x = nodes.argument(2)
    for node in (Unknown(2, (x,)), x.map("sin"), x * x):
        with pytest.raises(rt.Error, match=node.name):
            proof(skeleton_of(Graph([x], value=node)))
