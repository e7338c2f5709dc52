"""Reverse mode in the kernels, against torch's autograd and closed forms."""

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

from rtsim._algebras.tensors import Tensors
from rtsim._graph import nodes
from rtsim._graph.graph import Graph
from rtsim._simulate.gradients.recursion import Pointwise, Recursion
from rtsim._simulate.gradients.runge_kutta import (
    ADAPTIVE_METHODS,
    FIXED_METHODS,
    runge_kutta_step,
)
from tests.differential.graphs import BATCHES, SEEDS, SIZES, graphs


class Parameters:
    """Hands out nodes, and keeps their values."""

    def __init__(self):
        self.nodes, self.values = [], []

    def __call__(self, values):
        values = np.ravel(values).astype(float)
        self.nodes.append(nodes.argument(len(values), "parameter", f"p{len(self.nodes)}"))
        self.values.append(values)
        return self.nodes[-1]

    @property
    def theta(self):
        return np.concatenate([np.zeros(0), *self.values])


def graph_of(steps, n, m, rng, free=0.7):
    """Some weights are parameters, some follow from parameters, and some are numbers."""
    p, x, u = Parameters(), nodes.argument(n), nodes.argument(m, "input")

    def weight(array):
        if rng.random() > free:
            return nodes.constant(array.ravel())
        return p(array).map("sin") if rng.random() < 0.2 else p(array)

    values = [x, u]
    for kind, sources, *rest in steps:
        given = [values[source] for source in sources]
        if kind == "affine":
            values.append(nodes.matvec(weight(rest[0]), given[0], weight(rest[1])))
        elif kind == "gather":
            values.append(nodes.gather(given, rest[0]))
        elif kind == "constant":
            values.append(weight(rest[0]))
        else:
            values.append(given[0].map(rest[0] if kind == "activate" else kind, *given[1:]))
    return Graph([x, u], next=values[-1]), p


class InTorch(Tensors):
    def __init__(self, p, theta):
        super().__init__(theta)
        self._given = dict(zip(p.nodes, theta.split([node.size for node in p.nodes]), strict=True))

    def argument(self, node):
        return self._given[node] if node in self._given else super().argument(node)

    def affine(self, node, x):
        return x @ torch.tensor(node.weight).T + torch.tensor(node.bias)

    def matvec(self, node, W, x, bias):
        return (W.unflatten(-1, (node.size, -1)) @ x[..., None])[..., 0] + bias


def by_autograd(graph, p, x0, w, cotangent):
    theta, x0, w = (torch.tensor(array, requires_grad=True) for array in (p.theta, x0, w))
    algebra, path = InTorch(p, theta) if p.nodes else Tensors(theta), [x0]
    algebra.affine = lambda node, x: InTorch.affine(None, node, x)
    for row in w.unbind(1):
        path.append(graph.interpret(algebra, state=path[-1], input=row).expand_as(x0))
    x = torch.stack(path, 1)
    found = torch.autograd.grad(
        (x * torch.tensor(cotangent)).sum(), (theta, x0, w), materialize_grads=True
    )
    return x.detach().numpy(), *(part.numpy() for part in found)


def assert_close(found, expected, tolerance=1e-9):
    scale = max(np.abs(expected).max(initial=0), 1e-3)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def check_against_autograd(graph, p, x0, w, rng, dtype="float64"):
    """With the steps' inner values kept, and with them worked out again."""
    recursion = Recursion(graph, p.nodes)
    cotangent = rng.standard_normal((len(x0), w.shape[1] + 1, x0.shape[1]))
    expected = by_autograd(graph, p, x0, w, cotangent)
    for keeps in (False, True):
        run = recursion.run(p.theta, x0, w, dtype=dtype, for_gradient=keeps)
        found = run.x, *run.pull_back(cotangent, by_input=True)
        for ours, theirs in zip(found, expected, strict=True):
            assert_close(ours, theirs, 1e-9 if dtype == "float64" else 2e-4)
    return run


def network(sizes, rng, leak=0):
    p, n = Parameters(), sizes[-1]
    x, u = nodes.argument(n), nodes.argument(sizes[0] - n, "input")
    value = nodes.concatenate(x, u)
    for i, size in enumerate(sizes[1:]):
        W = p(rng.standard_normal((size, value.size)) / np.sqrt(value.size))
        value = nodes.matvec(W, value.map("tanh") if i else value, p(rng.normal(0, 0.1, size)))
    return Graph([x, u], next=value - p([leak] * n) * x if leak else value), p


@settings(max_examples=40)
@given(st.data(), SIZES, st.integers(0, 3), BATCHES, SEEDS)
def test_random_graphs_have_the_gradients_of_autograd(data, n, m, members, seed):
    rng = np.random.default_rng(seed)
    graph, p = graph_of(data.draw(graphs(n, m, n)), n, m, rng)
    x0, w = rng.standard_normal((members, n)), rng.standard_normal((members, 3, m))
    check_against_autograd(graph, p, x0, w, rng)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("members", [1, 7, 45, 64])
@pytest.mark.parametrize("sizes", [(5, 32, 32, 4), (20, 50, 21, 19), (3, 70, 2)])
def test_networks_in_every_layout(isa, sizes, members, dtype):
    rng = np.random.default_rng(0)
    graph, p = network(sizes, rng)
    x0, w = rng.standard_normal((members, sizes[-1])), rng.standard_normal((members, 19, 1))
    assert check_against_autograd(graph, p, x0, w, rng, dtype).x.dtype == dtype


@pytest.mark.parametrize("members", [1, 19])
def test_weights_that_move_and_other_composites(members):
    rng, p = np.random.default_rng(1), Parameters()
    x, u = nodes.argument(3), nodes.argument(1, "input")
    W = nodes.matvec(p(rng.standard_normal(27) / 3), x).map("tanh")
    shared = p(rng.standard_normal(9))
    mixed = nodes.matvec(W, x) + nodes.matvec(shared, nodes.softmax(x), x.map("abs"))
    turned = nodes.matvec(shared[np.arange(9).reshape(3, 3).T], p([1, 2, 3]), mixed.map("sin"))
    following = turned * nodes.spread(u * p([0.3]).map("exp"), 3) / (2 + x * x)
    x0, w = rng.standard_normal((members, 3)), rng.standard_normal((members, 4, 1))
    check_against_autograd(Graph([x, u], next=following), p, x0, w, rng)


@pytest.mark.parametrize("members", [1, 19])
def test_a_layer_that_comes_again_as_it_is_and_transposed(members):
    rng, p = np.random.default_rng(0), Parameters()
    x, u = nodes.argument(3), nodes.argument(1, "input")
    W, bias, value = p(rng.standard_normal(9)), p(rng.standard_normal(3)), x
    for weight in (W, W[np.arange(9).reshape(3, 3).T.ravel()], W):
        value = nodes.matvec(weight, value, bias).map("tanh")
    x0, w = rng.standard_normal((members, 3)), np.zeros((members, 4, 1))
    check_against_autograd(Graph([x, u], next=value), p, x0, w, rng)


def test_nothing_passes_through_a_detached_value():
    x, p = nodes.argument(1), Parameters()
    graph = Graph([x], next=p([3]) * x * nodes.detached(x * p([5])))
    run = Recursion(graph, p.nodes).run(p.theta, np.array([[2.0]]), np.zeros((1, 1, 0)))
    found = run.pull_back(np.array([[[0.0], [1.0]]]))
    assert (run.x[0, 1, 0], *found.parameters, found.start[0, 0]) == (60, 20, 0, 30)


@pytest.mark.parametrize("members", [1, 21])
@pytest.mark.parametrize("method", FIXED_METHODS)
def test_fixed_steps_have_the_gradients_of_autograd(method, members):
    rng = np.random.default_rng(2)
    field, p = network((5, 9, 3), rng, leak=1)
    x0, w = rng.standard_normal((members, 3)), rng.normal(0, 0.3, (members, 4, 5))
    check_against_autograd(runge_kutta_step(field, method, ramps=True), p, x0, w, rng)


@pytest.mark.parametrize(
    ("method", "order"),
    [("euler", 1), ("midpoint", 2), ("heun2", 2), ("heun3", 3), ("rk4", 4), ("rk4_3/8", 4)],
)
def test_fixed_steps_have_their_order(method, order):
    """x' = t x² has the solution 2 / (4 - t²)."""
    x, t = nodes.argument(1), nodes.argument(1, "input")
    recursion = Recursion(runge_kutta_step(Graph([x, t], v=t * x * x), method, ramps=True), [])

    def error(steps):
        w = np.column_stack([np.arange(steps) / steps, np.ones(steps), np.full(steps, 1 / steps)])
        return recursion.run([], np.array([[0.5]]), w[None]).x[0, -1, 0] - 2 / 3

    assert np.log2(error(100) / error(200)) == pytest.approx(order, abs=0.2)


@pytest.mark.parametrize("members", [1, 19])
@pytest.mark.parametrize("method", ADAPTIVE_METHODS)
def test_adaptive_steps_give_the_derivative_of_the_exponential(isa, method, members):
    """The rows take from one step to more than are kept at once."""
    rng, p, x = np.random.default_rng(3), Parameters(), nodes.argument(2)
    A = np.array([[-0.05, 2], [-1.5, 0.02]])
    rtol, tolerance = (1e-11, 1e-8) if method == "dopri5" else (1e-7, 1e-4)
    step = runge_kutta_step(Graph([x], v=nodes.matvec(p(A), x)), method, rtol=rtol, atol=rtol)
    lengths = np.array([0.3, 0, 9, -0.01, 1e-9]) * rng.uniform(0.3, 1, (members, 5))
    x0, weights = rng.standard_normal((2, members, 2))
    run = Recursion(step, p.nodes).run(p.theta, x0, lengths[..., None])
    assert run.steps[:, 1].max() == 1
    assert run.steps.max() > 128
    cotangent = np.zeros(run.x.shape)
    cotangent[:, -1] = weights
    found = run.pull_back(cotangent, by_input=True)

    by_A = np.zeros((2, 2))
    for member, t in enumerate(lengths.sum(axis=1)):
        flow, slope = scipy.linalg.expm_frechet(t * A.T, t * np.outer(weights[member], x0[member]))
        by_A += slope
        assert_close(run.x[member, -1], x0[member] @ flow, tolerance)
        assert_close(found.start[member], flow @ weights[member], tolerance)
        by_length = weights[member] @ A @ flow.T @ x0[member]
        np.testing.assert_allclose(found.input[member, :, 0], by_length, atol=10 * tolerance)
    assert_close(found.parameters, by_A.ravel(), tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_state_at_rest_has_the_gradient_of_its_linearisation(dtype):
    x = nodes.argument(2)
    pendulum = Graph([x], v=nodes.concatenate(x[1], -9 * x[0].map("sin") - 0.2 * x[1]))
    run = Recursion(runge_kutta_step(pendulum, "dopri5"), []).run(
        [], np.zeros((1, 2)), np.full((1, 1, 1), 10.0), dtype=dtype
    )
    expected = scipy.linalg.expm(10 * np.array([[0, 1], [-9, -0.2]]))
    assert_close(run.sensitivities()[0, -1], expected, 1e-4)
    assert_close(run.pull_back(np.array([[[0.0, 0], [1, 0]]])).start[0], expected[0], 1e-4)


@pytest.mark.parametrize("method", ADAPTIVE_METHODS)
@pytest.mark.parametrize("rows", [2, 1700])
def test_a_stiff_field_has_a_true_gradient(method, rows):
    """Robertson's kinetics. Steps that are chosen by their error alone give 1e85."""

    def rates(k, y):
        first, second = k * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] * y[1]
        return -first, first - second, second

    def end(k):
        options = {"method": "LSODA", "rtol": 1e-11, "atol": 1e-14}
        return solve_ivp(lambda _, y: rates(k, y), (0, 5), [1, 0, 0], **options).y[0, -1]

    x, p = nodes.argument(3), Parameters()
    field = Graph([x], v=nodes.concatenate(*rates(p([0.04]), x)))
    recursion = Recursion(runge_kutta_step(field, method, rtol=1e-5, atol=1e-7), p.nodes)
    run = recursion.run(p.theta, np.eye(1, 3), np.full((1, rows, 1), 5 / rows))
    cotangent = np.zeros(run.x.shape)
    cotangent[0, -1, 0] = 1
    expected = (end(0.04001) - end(0.03999)) / 2e-5
    assert run.pull_back(cotangent).parameters[0] == pytest.approx(expected, rel=1e-3)
    assert run.sensitivities()[0, -1, 0, 0] == pytest.approx(expected, rel=1e-3)


def test_adaptive_steps_have_the_gradient_of_the_computed_path():
    """At a loose tolerance, each row after the first is one step, which torch can retrace."""
    rng = np.random.default_rng(4)
    field, p = network((4, 8, 3), rng, leak=1)
    step = runge_kutta_step(field, "dopri5", rtol=0.1, atol=0.1)
    w = np.dstack([rng.standard_normal((5, 6)), np.full((5, 6), 0.4)])
    w[:, 0, 1] = 1e-3
    run = Recursion(step, p.nodes).run(p.theta, rng.standard_normal((5, 3)), np.tile(w, (1, 2, 1)))
    assert (run.steps[:, 7:] == 1).all()
    cotangent = np.zeros(run.x.shape)
    cotangent[:, -1] = 1
    whole_rows = np.dstack([w[:, 1:], np.zeros((5, 5)), np.ones((5, 5))])
    plain = step.giving(next=step.results["next"])
    expected = by_autograd(plain, p, run.x[:, 7], whole_rows, cotangent[:, 7:])[3]
    assert_close(run.pull_back(cotangent, by_input=True).input[:, 7:], expected[..., :2])


@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize("method", ["rk4", "dopri5"])
def test_sensitivities_contract_to_the_gradient(method, members):
    rng = np.random.default_rng(5)
    field, p = network((4, 6, 3), rng, leak=1)
    field = field.giving(next=field.result * nodes.spread(p([0.2]).map("exp"), 3))
    w = np.dstack([rng.standard_normal((1, 30)), rng.uniform(0, 1, (1, 30))])
    recursion = Recursion(runge_kutta_step(field, method, rtol=1e-8), p.nodes)
    run = recursion.run(p.theta, rng.standard_normal((members, 3)), w)
    cotangent = rng.standard_normal(run.x.shape)
    found, expected = (
        np.einsum("bki,bkij->bj", cotangent, run.sensitivities()),
        run.pull_back(cotangent),
    )
    assert_close(found[:, :-3].sum(axis=0), expected.parameters)
    assert_close(found[:, -3:], expected.start)


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize(("n", "outputs"), [(3, 1), (2, 40)])
def test_a_readout_and_its_derivatives(n, outputs, rows):
    rng, p, x = np.random.default_rng(6), Parameters(), nodes.argument(n)
    C, states, w = (
        rng.standard_normal((outputs, n)),
        rng.standard_normal((rows, n)),
        np.ones((rows, 1)),
    )
    readout = Pointwise(Graph([x], y=nodes.matvec(p(C), x).map("sin")), p.nodes)
    slopes, cotangent = np.cos(states @ C.T), rng.standard_normal((rows, outputs))
    assert_close(readout.values(p.theta, states, w), np.sin(states @ C.T))
    found = readout.pull_back(p.theta, states, w, cotangent)
    assert_close(found.parameters, ((slopes * cotangent).T @ states).ravel())
    assert_close(found.start, (slopes * cotangent) @ C)
    by_state, by_C = readout.jacobians(p.theta, states, w)
    assert_close(by_state, slopes[..., None] * C)
    assert_close(np.einsum("ki,kij->j", cotangent, by_C), found.parameters)


def test_runs_that_are_alive_together_keep_their_own_values():
    rng = np.random.default_rng(9)
    graph, p = network((4, 9, 3), rng)
    recursion, w, runs = Recursion(graph, p.nodes), rng.standard_normal((1, 5, 1)), []
    for x0 in rng.standard_normal((6, 20, 3)):
        runs = [*runs[-2:], recursion.run(p.theta, x0, w, for_gradient=True)]
    for run in runs:
        expected = by_autograd(graph, p, run.x[:, 0], w, run.x)[1]
        assert_close(run.pull_back(run.x).parameters, expected)


@pytest.mark.parametrize("method", ["rk4", "dopri5"])
def test_threads_change_no_bit(method):
    rng = np.random.default_rng(7)
    field, p = network((5, 32, 32, 4), rng, leak=1)
    w = np.dstack([rng.standard_normal((150, 100)), np.full((150, 100), 0.2)])
    x0, cotangent = rng.standard_normal((150, 4)), rng.standard_normal((150, 101, 4))
    recursion = Recursion(runge_kutta_step(field, method), p.nodes)
    options = {"dtype": "float32", "for_gradient": True}
    runs = [recursion.run(p.theta, x0, w, threads=count, **options) for count in (1, 3)]
    one, other = ((run.x, *run.pull_back(cotangent, by_input=True)) for run in runs)
    assert all(map(np.array_equal, one, other))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("method", "rate", "cause"),
    [
        ("euler", 1, "member 1 diverges: its state is not finite"),
        ("dopri5", 1, "member 1 diverges in row 0"),
        ("dopri5", -1e9, "member 1 needs more than 1,000 steps"),
    ],
)
def test_a_path_that_fails_names_the_cause_and_spares_the_others(method, rate, cause, dtype):
    x = nodes.argument(1)
    step = runge_kutta_step(Graph([x], v=rate * x * (x - 1) * (x - 1)), method)
    x0, w = np.array([[1.0], [3.0 if rate > 0 else 0.5], [1.0]]), np.ones((1, 20, 1))
    run = Recursion(step, []).run([], x0, w, dtype=dtype, max_steps=1000)
    assert cause in run.fault
    assert (run.x[::2] == 1).all()


@pytest.mark.parametrize("members", [1, 9])
def test_steps_without_an_operation(members):
    rng, x = np.random.default_rng(8), nodes.argument(2)
    arrays = rng.standard_normal((members, 2)), np.zeros((members, 3, 0))
    check_against_autograd(Graph([x], next=x), Parameters(), *arrays, rng)
    p = Parameters()
    check_against_autograd(Graph([x], next=p([1, 2])), p, *arrays, rng)
