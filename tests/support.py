"""Seeded models, the case files, and NumPy versions of the models' equations."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import special
from scipy.integrate import solve_ivp

import rtsim as rt
from rtsim._graph import nodes
from rtsim._graph.graph import Graph
from rtsim._models.formula import Formula
from rtsim._models.markov import GeneralDMM

CASES = Path(__file__).parent / "cases"
TIGHT = {"rtol": 1e-12, "atol": 1e-14}
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
ACTIVATIONS = {
    "identity": lambda x: x,
    "zero": np.zeros_like,
    "one": np.ones_like,
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(x, 0),
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "selu": lambda x: SELU_SCALE * np.where(x > 0, x, SELU_ALPHA * np.expm1(np.minimum(x, 0))),
    "silu": lambda x: x * special.expit(x),
    "gelu": lambda x: x * special.ndtr(x),
    "exp": np.exp,
    "abs": np.abs,
}


def load_cases(name):
    return {case["name"]: case for case in json.loads((CASES / f"{name}_cases.json").read_text())}


def weights(rng, *shape):
    return rng.standard_normal(shape) / np.sqrt(max(shape[-1], 1))


def random_mlp(rng, sizes, activation="tanh", output="identity", gain=0.9):
    matrices = [gain * weights(rng, b, a) for a, b in pairwise(sizes)]
    biases = [0.1 * rng.standard_normal(size) for size in sizes[1:]]
    return rt.MLP(matrices, biases, activation, output)


def random_dmm(n=3, m=0, outputs=0, seed=0):
    rng = np.random.default_rng(seed)
    mean = random_mlp(rng, [n + m, 9, n])
    scale = random_mlp(rng, [n + m, 5, n], "relu", "softplus", 0.3)
    emission = random_mlp(rng, [n, 4, outputs]) if outputs else None
    return rt.DMM(mean, scale, emission=emission, x0=np.ones(n))


def random_gated(n=3, m=1, seed=0):
    rng = np.random.default_rng(seed)
    return rt.GatedDMM(
        random_mlp(rng, [n + m, 6, n], "relu", "sigmoid"),
        random_mlp(rng, [n + m, 6, n], "relu"),
        random_mlp(rng, [n + m, n], gain=0.5),
        random_mlp(rng, [n, n], output="softplus", gain=0.3),
    )


def scalar_dmm(a, scale, x0=0.0, **options):
    """x+ = a x + scale * noise."""
    return rt.DMM(rt.MLP([[[a]]]), rt.MLP([[[0]]], [[scale]]), x0=[x0], **options)


def random_rnn(n=5, m=2, activation="tanh", seed=0):
    rng = np.random.default_rng(seed)
    return rt.ODERNN(
        weights(rng, n, n) - np.eye(n),
        weights(rng, n, m),
        weights(rng, 2, n),
        bias=0.3 * rng.standard_normal(n),
        leak=rng.uniform(0, 1, n),
        offset=[0.5, -1],
        activation=activation,
        x0=0.5 * rng.standard_normal(n),
    )


def random_lstm(n=3, m=2, seed=0, **options):
    rng = np.random.default_rng(seed)
    return rt.ODELSTM(
        0.3 * weights(rng, n, n) - 1.5 * np.eye(n),
        0.5 * weights(rng, 4, n, n),
        weights(rng, 4, n, m),
        0.1 * rng.standard_normal((4, n)),
        weights(rng, 1, 2 * n),
        x0=0.5 * rng.standard_normal(2 * n),
        **options,
    )


def linear_ode(A, **options):
    return rt.ODERNN(A, activation="identity", **options)


def formula_ode(velocity, n, m=0, **options):
    """`velocity` lists the entries of the field, from those of x and then u, as nodes."""
    x, u = nodes.argument(n), nodes.argument(m, "input")
    entries = velocity(*(x[i] for i in range(n)), *(u[i] for i in range(m)))
    field = Graph([x, u], velocity=nodes.concatenate(*map(x[0].like, entries)))
    return rt.NeuralODE(Formula.of(field), **options)


def in_tolerances(found, exact, rtol=1e-8, atol=1e-10):
    """The worst error."""
    return np.max(np.abs(found - exact) / (atol + rtol * np.abs(exact)))


def scalar_system(*coefficients, **options):
    """x' = c0 + c1 x + c2 x^2 + ..."""
    return rt.PolynomialSystem([[coefficients]], np.arange(len(coefficients))[:, None], **options)


def numpy_mlp(mlp, x):
    for index, (weight, bias) in enumerate(zip(mlp.weights, mlp.biases, strict=True)):
        last = index == len(mlp.weights) - 1
        x = ACTIVATIONS[mlp.output if last else mlp.activation](x @ weight.T + bias)
    return x


def numpy_field(net, state, u):
    if isinstance(net, rt.ODERNN):
        return ACTIVATIONS[net.activation](net.A @ state + net.B @ u + net.bias) - net.leak * state
    if isinstance(net, rt.NeuralODE):
        return numpy_mlp(net.field, np.r_[state, u])
    drive, sigmoid = net.W @ u + net.b, special.expit
    if isinstance(net, rt.GRUODE):
        reset, update = sigmoid(net.U[:2] @ state + drive[:2])
        return (1 - update) * (np.tanh(net.U[2] @ (reset * state) + drive[2]) - state)
    x, z = np.split(state, 2)
    if isinstance(net, rt.LEM):
        a = net.U[:3] @ x + drive[:3]
        x_rate = sigmoid(a[1]) * (np.tanh(net.U[3] @ z + drive[3]) - x)
        return np.r_[x_rate, sigmoid(a[0]) * (np.tanh(a[2]) - z)]
    *sigma, squash = (ACTIVATIONS[name] for name in net.activations)
    g = [sigma[i](net.U[i] @ (z * squash(x)) + net.W[i] @ u + net.b[i]) for i in range(4)]
    return np.concatenate([net.U0 @ x + g[1] * x + g[2] * g[0], g[3]])


def scipy_states(net, t, signal, x0):
    """The states at the times `t`, by SciPy's DOP853 from one time or switch to the next."""
    knots = np.union1d(t, signal.t[(signal.t > t[0]) & (signal.t < t[-1])])
    states = [np.asarray(x0, float)]
    for span in pairwise(knots):
        u = signal.values[np.searchsorted(signal.t, span[0], "right") - 1]
        field = lambda _, x, u=u: numpy_field(net, x, u)  # noqa: E731
        states.append(solve_ivp(field, span, states[-1], "DOP853", rtol=1e-13, atol=1e-14).y[:, -1])
    return np.array(states)[np.searchsorted(knots, t)]


def every_model():
    rnn = random_rnn().with_units(([1, 2], [3, 4]), (5, 6), 40, rt.Box(-9, 9))
    custom = random_lstm(activations=[rt.Activation([1, 0, -0.5], 0.1), *["sigmoid"] * 3, "tanh"])
    embedding = rt.embed(rnn, [[0, 1], [1, 0], [2, 2]])
    return {
        "mlp": random_mlp(np.random.default_rng(0), [3, 4, 5, 2], ["elu", "gelu"]),
        "dmm": random_dmm(m=1, outputs=2).replace(noise="logvar").with_units((1, 2), (3, 4), 0.5),
        "gated": random_gated(),
        "bare_rnn": rt.ODERNN([[-1, 2], [0, -1]]),
        "rnn": rnn,
        "lstm": custom,
        "dense_polynomial": scalar_system(0.5, -1, 0, -1, output=[1, 0, 2, 0], x0=[0.3]),
        "sparse_polynomial": embedding.replace(output=embedding.output),
        "embedding": embedding,
        "discretized": rt.discretize(rnn, 4, noise=0.1),
        "gru": random_cells(rt.GRUODE),
        "lem": random_cells(rt.LEM).with_units(time=2),
        "neural_ode": random_neural_ode(activation="softplus"),
        **general_models(),
    }


def general_models():
    """Models that hold only their graph, with every kind of step."""
    rng = np.random.default_rng(0)
    steps = [
        ("gather", [0, 1], [0, 1, 2]),
        ("affine", [2], weights(rng, 2, 3), [0.1, -0.2]),
        ("activate", [3], "normal_cdf"),
        ("constant", [], [1, 2]),
        ("add", [4, 5]),
        ("activate", [6], "log"),
        ("multiply", [7, 4]),
        ("subtract", [8, 0]),
    ]
    pair = Formula([2, 1], [*steps, ("gather", [9, 4], [0, 1, 2, 3])])
    return {
        "general_ode": rt.NeuralODE(Formula([2, 1], steps), x0=[1, 2]),
        "general_dmm": GeneralDMM(pair, noise="variance", emission=random_mlp(rng, [2, 1])),
    }


def behaviour(model):
    """Numbers that depend on every part of a model."""
    if isinstance(model, rt.MLP):
        return model(np.linspace(-1, 1, model.dim))
    u = model.alphabet[-1] if isinstance(model, rt.PolynomialSystem) else np.ones(model._inputs)
    if hasattr(model, "transition"):
        runs = rt.sample(model, 3, 10, u, seed=0)
        return np.append(runs.y_mean[-1], runs.t[-1])
    return rt.simulate(model, [0, 2], u, **TIGHT).y[-1]


def case_model(case):
    mean, scale = (rt.MLP(**case[part]) for part in ("mean", "scale"))
    return rt.DMM(mean, scale, noise=case["noise"], x0=case["x0"])


def realization_model(case):
    if case["kind"] == "ode_rnn":
        return rt.ODERNN(
            *(case[key] for key in "ABC"), activation=case["activation"], x0=case["x0"]
        )
    if case["kind"] == "ode_lstm":
        matrices = (case[key] for key in ("U0", "U", "W", "b", "C"))
        return rt.ODELSTM(*matrices, activations=case["activations"], x0=case["x0"] + case["z0"])
    groups = [*case["fields"], case["output"]]
    exponents = sorted({tuple(e) for group in groups for terms in group for _, e in terms})
    *fields, output = (
        [[sum(c for c, e in terms if tuple(e) == own) for own in exponents] for terms in group]
        for group in groups
    )
    return rt.PolynomialSystem(
        fields, exponents, alphabet=case["alphabet"], output=output, x0=case["x0"]
    )


def linear_dmm(A, G=None, h=1.0, **options):
    """x+ = A x + (G x + h) * noise; further columns of A read the input."""
    A = np.atleast_2d(np.array(A, float))
    G = np.zeros_like(A) if G is None else np.atleast_2d(G)
    return rt.DMM(rt.MLP([A]), rt.MLP([G], [np.broadcast_to(h, len(A))]), **options)


def two_slopes(left, right):
    """The network x -> left * x below zero, and right * x above."""
    return rt.MLP([[[1], [-1]], [[right, -left]]])


def padded_rnn(net, size, seed=0):
    """The same outputs from `size` neurons: copies, mirror images, dead and unobserved ones."""
    rng, n = np.random.default_rng(seed), net.dim
    extra = (size - n) // 3
    source = np.r_[np.arange(n), np.arange(extra) % n]
    sign = np.r_[np.ones(n), rng.choice([-1, 1], extra)]
    # Halves of a weight are exact, so the copies together are read as the original was.
    share = np.ones(n + extra)
    for copy in range(n, n + extra):
        share[copy] = share[source[copy]] = share[source[copy]] / 2
    live, dead = slice(n + extra), slice(n + extra, n + 2 * extra)
    A, B, C = (
        weights(rng, size, size),
        weights(rng, size, net._inputs),
        weights(rng, len(net.C), size),
    )
    bias, leak, x0 = rng.standard_normal(size), rng.uniform(size=size), rng.standard_normal(size)
    A[: dead.stop], B[dead], C[:, dead.stop :], bias[dead], leak[dead] = 0, 0, 0, 0, 0
    A[live, live] = sign[:, None] * net.A[source][:, source] * sign * share
    B[live], C[:, live] = sign[:, None] * net.B[source], net.C[:, source] * sign * share
    bias[live], leak[live], x0[live] = (
        sign * net.bias[source],
        net.leak[source],
        sign * net.x0[source],
    )
    A[live, dead] = sign[:, None] * weights(rng, n, extra)[source]
    bias[live] -= sign * ((sign[:, None] * A[live, dead])[:n] @ x0[dead])[source]
    order, offset = rng.permutation(size), net.offset - C[:, dead] @ x0[dead]
    vectors = {"B": B, "bias": bias, "leak": leak, "x0": x0}
    shuffled = {name: value[order] for name, value in vectors.items()}
    return net.replace(A=A[order][:, order], C=C[:, order], offset=offset, **shuffled)


def padded_cells(net, sources):
    """A gated network whose cell i copies `sources[i]`; each cell is used once or twice."""
    sources, parts = np.array(sources), net._PARTS
    share = 1 / np.bincount(sources)[sources]
    states = np.arange(net.dim).reshape(parts, -1)[:, sources].ravel()
    squares = {
        name: getattr(net, name)[..., sources, :][..., sources] * share
        for name in {"U0", "U"} & net._arguments.keys()
    }
    if "U0" in squares:
        # Without this decay, any gap between two copies would grow.
        squares["U0"] += 2 * ((sources[:, None] == sources) * share - np.eye(len(sources)))
    C = net.C[:, states] * np.tile(share, parts)
    return net.replace(**squares, W=net.W[:, sources], b=net.b[:, sources], C=C, x0=net.x0[states])


def random_cells(kind, n=3, m=2, seed=0):
    """A GRUODE or an LEM."""
    rng, gates, dim = np.random.default_rng(seed), kind._GATES, kind._PARTS * n
    matrices = weights(rng, gates, n, n), weights(rng, gates, n, m), weights(rng, gates, n)
    return kind(*matrices, weights(rng, 1, dim), x0=0.5 * rng.standard_normal(dim))


def random_neural_ode(n=3, m=2, activation="tanh", seed=0):
    rng = np.random.default_rng(seed)
    field, emission = (
        random_mlp(rng, sizes, activation) for sizes in ([n + m, 5, 4, n], [n, 3, 1])
    )
    return rt.NeuralODE(field, emission=emission, x0=0.5 * rng.standard_normal(n))
