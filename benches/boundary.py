"""Random ReLU models near the boundary of stability."""

from itertools import pairwise

import numpy as np

import rtsim as rt


def _network(rng, sizes, activation, output):
    weights = [rng.normal(0, (2 / a) ** 0.5, (b, a)) for a, b in pairwise(sizes)]
    return rt.MLP(weights, [rng.normal(0, 0.3, size) for size in sizes[1:]], activation, output)


def _scaled(network, gain):
    return network.replace(weights=[*network.weights[:-1], gain * network.weights[-1]])


def far_field_rate(mean, scale, rng, members=5000, steps=80):
    """By cloning in NumPy, independently of the engine."""

    def far(network, x):
        leak = 0.01 * (network.activation == "leaky_relu")
        for weight in network.weights[:-1]:
            x = np.maximum(x @ weight.T, leak * x @ weight.T)
        return x @ network.weights[-1].T

    x, logs = rng.standard_normal((members, mean.dim)), []
    for _ in range(steps):
        x /= np.linalg.norm(x, axis=1, keepdims=True)
        x = far(mean, x) + np.maximum(far(scale, x), 0) * rng.standard_normal(x.shape)
        if not (sizes := np.square(x).sum(axis=1)).any():
            return 0
        logs.append(np.log(sizes.mean()))
        places = (np.arange(members) + rng.random()) / members * sizes.sum()
        x = x[np.searchsorted(np.cumsum(sizes)[:-1], places, "right")]
    return np.exp(np.mean(logs[steps // 4 :]))


def boundary_models(count, low, high, seed=0):
    """Pairs of a far-field rate between `low` and `high`, and a model of 2 to 4 states with it."""
    rng = np.random.default_rng(seed)
    while count:
        n, activation = 2 + count % 3, str(rng.choice(["relu", "leaky_relu"]))
        mean = _network(
            rng, [n, *rng.integers(4, 17, rng.integers(1, 3)), n], activation, "identity"
        )
        scale = _network(rng, [n, rng.integers(4, 17), n], activation, "softplus")
        scale = _scaled(scale, rng.uniform(0.4, 0.85))
        if (rate := far_field_rate(mean, scale, rng)) > 0.01:
            wanted, count = rng.uniform(low, high), count - 1
            gain = np.sqrt(wanted / rate)
            yield wanted, rt.DMM(_scaled(mean, gain), _scaled(scale, gain), x0=np.ones(n))
