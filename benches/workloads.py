"""The seeded workloads, and how rtsim runs each."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

import rtsim as rt
from rtsim._simulate.methods import taylor_order

ACCURACIES = {"loose": 1e-6, "tight": 1e-10}
DTYPES = ("float32", "float64")
Run = Callable[[], Any]


@dataclass(frozen=True)
class Sampling:
    """Its result is the mean and the variance at every step."""

    model: Any
    samples: int
    steps: int

    @property
    def networks(self) -> list[Any]:
        gated = isinstance(self.model, rt.GatedDMM)
        names = ("gate", "proposal", "linear", "scale") if gated else ("mean", "scale")
        return [getattr(self.model, name) for name in names]

    @property
    def flops(self) -> int:
        """In the matrix products."""
        weights = sum(weight.size for network in self.networks for weight in network.weights)
        return 2 * weights * self.samples * self.steps

    def prepare(self, dtype: str, threads: int | None = 1, device: str = "cpu") -> Run:
        options = {"seed": 0, "dtype": dtype, "threads": threads, "device": device}

        def run() -> Any:
            found = rt.sample(self.model, self.steps, self.samples, **options)
            return found.mean, found.var

        return run


@dataclass(frozen=True)
class Integration:
    """Its result is every member's final state."""

    model: Any
    starts: Any
    # Letter word[i] holds from times[i] to times[i + 1].
    times: Any = field(default_factory=lambda: np.array([0.0, 1.0]))
    alphabet: Any = field(default_factory=lambda: np.empty((1, 0)))
    word: Any = (0,)
    relift: bool | None = None

    def solver(
        self, tolerance: float, threads: int | None = 1, method: str = "auto", device: str = "cpu"
    ) -> Run:
        u = rt.Signal(self.times[:-1], self.alphabet[list(self.word)])
        options = {"rtol": tolerance, "atol": tolerance, "method": method, "threads": threads}
        given = self.model, self.times[[0, -1]], u, self.starts
        return partial(rt.simulate, *given, relift=self.relift, device=device, **options)

    def prepare(
        self, tolerance: float, threads: int | None = 1, method: str = "auto", device: str = "cpu"
    ) -> Run:
        solve = self.solver(tolerance, threads, method, device)
        return lambda: solve().x[:, -1]

    def flops(self, tolerance: float) -> int:
        """In the matrix products, or a plain polynomial's terms, of all passes over the field."""
        model = getattr(self.model, "network", self.model)
        names = [name for name in ("A", "U0", "U", "coefficients") if hasattr(model, name)]
        weights = sum(np.count_nonzero(getattr(model, name)) for name in names)
        found = self.solver(tolerance)()
        # Taylor steps are counted at their highest order.
        passes = {"dopri5": 6, "vern8": 13, "taylor": taylor_order(-np.log10(tolerance))}
        return 2 * weights * int(found.steps.sum()) * passes[found.method]


def _gaussian(rng: Any, *shape: int) -> Any:
    return rng.standard_normal(shape) / np.sqrt(shape[-1])


def _mlp(rng: Any, sizes: list[int], gain: float, activation: str, output: str = "identity") -> Any:
    weights = [gain * _gaussian(rng, rows, columns) for columns, rows in pairwise(sizes)]
    return rt.MLP(weights, [0.1 * rng.standard_normal(n) for n in sizes[1:]], activation, output)


def _dmm(rng: Any, n: int, hidden: list[int], scale_hidden: int, activation: str) -> Any:
    mean = _mlp(rng, [n, *hidden, n], 0.9, activation)
    return rt.DMM(mean, _mlp(rng, [n, scale_hidden, n], 0.3, activation, "softplus"), x0=np.ones(n))


def _gated(rng: Any, n: int, hidden: int) -> Any:
    return rt.GatedDMM(
        _mlp(rng, [n, hidden, n], 0.9, "relu", "sigmoid"),
        _mlp(rng, [n, hidden, n], 0.9, "relu"),
        _mlp(rng, [n, n], 0.5, "relu"),
        _mlp(rng, [n, n], 0.3, "relu", "softplus"),
        x0=np.ones(n),
    )


def samplings(seed: int = 0) -> dict[str, Sampling]:
    rng = np.random.default_rng(seed)
    odd = rng.integers(11, 16), list(rng.integers(20, 61, 2)), rng.integers(20, 61)
    return {
        "dmm-small": Sampling(_dmm(rng, 2, [8, 8], 8, "relu"), 65_536, 200),
        "dmm-medium": Sampling(_dmm(rng, 16, [64, 64], 32, "tanh"), 16_384, 100),
        "dmm-odd": Sampling(_dmm(rng, *odd, "tanh"), 16_384, 100),
        "dmm-gated": Sampling(_gated(rng, 100, 200), 2048, 50),
    }


def odd_small_dmm(seed: int = 0) -> Sampling:
    rng = np.random.default_rng(seed)
    hidden = 2 * rng.integers(3, 6, 3) + 1
    return Sampling(_dmm(rng, 3, list(hidden[:2]), hidden[2], "relu"), 65_536, 200)


def rnn(rng: Any, n: int) -> Any:
    return rt.ODERNN(_gaussian(rng, n, n) - np.eye(n), _gaussian(rng, n, 2))


def lstm(rng: Any, n: int) -> Any:
    U0, U = 0.3 * _gaussian(rng, n, n) - 1.5 * np.eye(n), 0.5 * _gaussian(rng, 4, n, n)
    return rt.ODELSTM(U0, U, _gaussian(rng, 4, n, 2), 0.1 * rng.standard_normal((4, n)))


def _lorenz96(n: int) -> Any:
    """x_i' = (x_{i+1} - x_{i-2}) x_{i-1} - x_i + 8."""
    same = np.eye(n)
    ahead, behind, further = (np.roll(same, shift, axis=1) for shift in (1, -1, -2))
    exponents = np.vstack([ahead + behind, further + behind, same, np.zeros(n)])
    return rt.PolynomialSystem([np.hstack([same, -same, -same, np.full((n, 1), 8)])], exponents)


def integrations(seed: int = 0) -> dict[str, Integration]:
    rng = np.random.default_rng(seed)
    normal = rng.standard_normal
    alphabet, word = normal((4, 2)), rng.integers(0, 4, 20)
    # rtsim steps over a switch that changes nothing, so the peers are spared those too.
    changes = np.flatnonzero(np.diff(word, prepend=-1))
    u = (np.append(0.5 * changes, 10), alphabet, word[changes])
    small, odd = rnn(rng, 8), rnn(rng, rng.integers(11, 16))
    lifted = rt.embed(small, u[1])
    found = {
        "rnn-8": Integration(small, normal((4096, 8)), *u),
        "rnn-odd": Integration(odd, normal((4096, odd.dim)), *u),
        "rnn-64": Integration(rnn(rng, 64), normal((1024, 64)), *u),
        "lstm-16": Integration(lstm(rng, 16), normal((1024, 32)) / 2, *u),
        "embedded-8": Integration(lifted, lifted.lift(normal((1024, 8))), *u),
        "lorenz96-16": Integration(_lorenz96(16), 8 + normal((4096, 16))),
        "lorenz96-odd": Integration(_lorenz96(odd.dim | 1), 8 + normal((4096, odd.dim | 1))),
    }
    return found | {"embedded-8-raw": replace(found["embedded-8"], relift=False)}
