"""Random weights with bounded norms, by the factorisations of Drgoňa et al."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from .._errors import InputError
from .._graph.activations import ActivationLike
from .._models.markov import DMM
from .._models.mlp import MLP
from .._validation import Floats, as_choice, as_count, as_list, as_number, as_seed, require_memory

Shape = tuple[int, int]


def as_limits(low: float, high: float) -> tuple[float, float]:
    low, high = as_number(low, "low", zero_allowed=True), as_number(high, "high", zero_allowed=True)
    if low > high:
        raise InputError(f"low must not exceed high, got {low!r} and {high!r}.")
    return low, high


def require_square(shape: Shape) -> None:
    if shape[0] != shape[1]:
        raise InputError(
            f"The gershgorin factorisation needs square weights, got the shape {shape}."
        )


def _orthonormal(rows: int, columns: int, rng: np.random.Generator) -> Floats:
    q, r = np.linalg.qr(rng.standard_normal((rows, columns)))
    return np.asarray(q * np.sign(np.diag(r)))


def _svd(shape: Shape, low: float, high: float, rng: np.random.Generator) -> Floats:
    left, right = (_orthonormal(side, min(shape), rng) for side in shape)
    return left * rng.uniform(low, high, min(shape)) @ right.T


def _perron_frobenius(shape: Shape, low: float, high: float, rng: np.random.Generator) -> Floats:
    shares = np.exp(rng.standard_normal(shape))
    return np.asarray(shares / shares.sum(axis=1, keepdims=True) * rng.uniform(low, high, shape))


def _gershgorin(shape: Shape, low: float, high: float, rng: np.random.Generator) -> Floats:
    require_square(shape)
    offsets = rng.standard_normal(shape)
    offsets *= rng.random((shape[0], 1)) / np.abs(offsets).sum(axis=1, keepdims=True)
    return (low + high) / 2 * np.eye(shape[0]) + (high - low) / 2 * offsets


FACTORISATIONS: dict[str, Callable[[Shape, float, float, np.random.Generator], Floats]] = {
    "svd": _svd,
    "perron_frobenius": _perron_frobenius,
    "gershgorin": _gershgorin,
}


def _drawer(
    factorisation: str, low: float, high: float, rng: np.random.Generator
) -> Callable[[int, int], Floats]:
    draw = FACTORISATIONS[as_choice(factorisation, "factorisation", FACTORISATIONS)]
    low, high = as_limits(low, high)

    def weight(rows: int, columns: int) -> Floats:
        require_memory(
            32 * rows * columns, f"Weights of shape {rows, columns}", "make them smaller"
        )
        return draw((rows, columns), low, high, rng)

    return weight


def stable_weights(
    shape: int | Shape,
    factorisation: str = "svd",
    *,
    low: float = 0.0,
    high: float = 1.0,
    seed: int | None = None,
) -> Floats:
    """A random matrix, out × in, with limits ``0 <= low <= high``.

    Parameters
    ----------
    shape : int or (int, int)
    factorisation : {"svd", "perron_frobenius", "gershgorin"}
        "svd" bounds the 2-norm: every singular value is within the limits.
        "perron_frobenius" bounds the ∞-norm: no entry is negative, and every row sum is within the
        limits. The 2-norm can reach ``√out high``.
        "gershgorin" bounds the ∞-norm of a square matrix, and keeps its eigenvalues in the disc
        on [low, high]. The 2-norm can exceed `high`.
    """
    sides = as_list(shape if np.iterable(shape) else [shape] * 2, "shape", "out and in", 2)
    weight = _drawer(factorisation, low, high, np.random.default_rng(as_seed(seed)))
    return weight(*(as_count(side, "shape", 1) for side in sides))


def require_room_for_dmm(n: int, width: int, depth: int, inputs: int) -> None:
    count = 2 * (n + inputs + depth * width) * max(n, width)
    require_memory(32 * count, f"About {count:,} weights", "make the model smaller")


def random_dmm(
    n: int,
    factorisation: str = "svd",
    *,
    low: float = 0.5,
    high: float = 0.99,
    activation: ActivationLike = "relu",
    width: int | None = None,
    depth: int = 2,
    inputs: int = 0,
    bias: float = 0.1,
    noise: float = 0.3,
    seed: int | None = None,
) -> DMM:
    """A DMM with `n` states, whose every weight matrix comes from `stable_weights`.

    As in the paper's Figure 1, the mean has `depth` layers, and the variance's network g has one
    more. The variance is ``noise² |g|``.

    Parameters
    ----------
    width : int, optional
        Of the hidden layers; `n` by default, which "gershgorin" needs.
    inputs : int
        Their weights are N(0, 1 / inputs).
    bias : float
        The standard deviation of the biases.
    """
    n, depth, m = (
        as_count(n, "n", 1),
        as_count(depth, "depth", 1, 999),
        as_count(inputs, "inputs", 0),
    )
    width, rng = (
        n if width is None else as_count(width, "width", 1),
        np.random.default_rng(as_seed(seed)),
    )
    bias, noise = (
        as_number(bias, "bias", zero_allowed=True),
        as_number(noise, "noise", zero_allowed=True),
    )
    weight = _drawer(factorisation, low, high, rng)
    require_room_for_dmm(n, width, depth, m)

    def network(layers: int, gain: float, output: str) -> MLP:
        sizes = [n, *[width] * (layers - 1), n]
        weights = [weight(rows, columns) for columns, rows in pairwise(sizes)]
        biases = [rng.normal(0, bias, size) for size in sizes[1:]]
        weights[0] = np.hstack([weights[0], rng.normal(0, max(m, 1) ** -0.5, (sizes[1], m))])
        weights[-1], biases[-1] = gain * weights[-1], gain * biases[-1]
        return MLP(weights, biases, activation, output)

    return DMM(network(depth, 1, "identity"), network(depth + 1, noise**2, "abs"), noise="variance")
