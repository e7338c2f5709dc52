"""Make a model of traced results, and check it against its source."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._engine.tape import evaluate
from ..._errors import InputError, warn
from ..._graph.graph import Graph
from ..._models.base import Continuous, Discrete, Dynamical
from ..._models.formula import Formula
from ..._models.function import Function
from ..._models.markov import DMM, NOISES, GatedDMM, GeneralDMM
from ..._models.neural_ode import NeuralODE
from ..._models.odelstm import ODELSTM
from ..._models.odernn import ODERNN
from ..._validation import Floats, as_choice
from .recognition import Recogniser
from .trace import Symbols

KINDS = ("dmm", "ode", "map")
NEEDS_KIND = (
    "it returns a single tensor, which may be a derivative or the next state. Say which: "
    "kind='ode' or kind='map' (for a file, also 'rtsim convert --kind')."
)
# Some probes are far out, where clamps and saturation show.
_PROBE_SCALES = np.repeat([0.3, 1, 3, 10], 16)


def check_options(kind: str | None, noise: str) -> None:
    as_choice(noise, "noise", NOISES)
    if kind is not None and as_choice(kind, "kind", KINDS) != "dmm" and noise != "std":
        raise InputError(f"noise={noise!r} describes a scale, and kind={kind!r} has none.")


def function_of(graph: Graph) -> Function:
    return Recogniser(graph).mlp(graph.result) or Formula.of(graph)


def discrete_of(graph: Graph, noise: str) -> Discrete:
    recogniser = Recogniser(graph)
    if plain := recogniser.plain_dmm():
        return DMM(**plain, noise=noise)
    if noise == "std" and (gated := recogniser.gated_dmm()):
        return GatedDMM(**gated)
    return GeneralDMM(Formula.of(graph), noise=noise)


def continuous_of(graph: Graph) -> Continuous:
    recogniser = Recogniser(graph)
    if rnn := recogniser.rnn():
        return ODERNN(**rnn)
    if lstm := recogniser.lstm():
        return ODELSTM(**lstm)
    return NeuralODE(function_of(graph))


def _sizes(results: Sequence[Symbols]) -> str:
    return " and ".join(str(result.numbers.size) for result in results)


def model_of(results: Sequence[Symbols], kind: str | None, noise: str) -> Dynamical:
    graph = dynamics_of(results, kind)
    return continuous_of(graph) if kind == "ode" else discrete_of(graph, noise)


def dynamics_of(results: Sequence[Symbols], kind: str | None) -> Graph:
    """The velocity, or the mean and the scale, from the flat results of one member."""
    trace = results[0].trace
    n, sizes = trace.state.size, [result.numbers.size for result in results]
    whole = Symbols(trace, np.concatenate([result.numbers for result in results]))
    if kind in ("ode", "map"):
        if sum(sizes) != n:
            raise InputError(
                f"kind={kind!r} needs {n} values, as many as the state has, but it returns "
                f"{_sizes(results)}."
            )
        if kind == "ode":
            return trace.graph(whole)
        results = [whole, trace.symbols(np.zeros(n))]
    elif kind == "dmm" and sizes == [2 * n]:
        results = [Symbols(trace, half) for half in np.split(whole.numbers, 2)]
    elif len(results) == 1 and kind is None:
        raise InputError(NEEDS_KIND)
    elif sizes not in ([n, n], [n, 1]):
        raise InputError(
            f"a mean and a scale must each have {n} values, as the state has, but it returns "
            f"{_sizes(results)}. Parts of a next state need kind='map'."
        )
    mean, scale = results
    return trace.graph(mean, scale.moved(np.broadcast_to, n))


def _results_of(model: Any, x: Floats, u: Floats, columns: int) -> Floats:
    """What the source should return, as the finished model computes it."""
    if isinstance(model, Function):
        return model(np.hstack([x, u]))
    if isinstance(model, Continuous):
        return evaluate(model._field, x, u)
    as_given = model if getattr(model, "noise", "std") == "std" else model.replace(noise="std")
    return evaluate(as_given._transition, x, u)[:, :columns]


def _probes(model: Any) -> tuple[Floats, Floats]:
    width = model.dim + (0 if isinstance(model, Function) else model._inputs)
    points = np.random.default_rng(0).standard_normal((len(_PROBE_SCALES), width))
    x, u = np.hsplit(_PROBE_SCALES[:, None] * points, [model.dim])
    return x, u


def check_against(model: Any, source: Callable[[Floats, Floats], Floats], tolerance: float) -> None:
    """`source` maps batches of states and inputs to its results, side by side."""
    x, u = _probes(model)
    with np.errstate(all="ignore"):
        expected = source(x, u)
        found = _results_of(model, x, u, expected.shape[1])
        # Overflow comes at different sizes in different types.
        judged = np.isfinite(expected).all(axis=1) & (np.abs(expected).max(axis=1) < 1e30)
        sizes = np.maximum(1, np.abs(expected).max(axis=1, keepdims=True))
        errors = (
            np.abs(found - expected) / sizes if found.shape == expected.shape else np.inf * sizes
        )
    if not judged.any():
        raise InputError("it gives no finite result on random probes, so it cannot be checked.")
    if not (error := errors[judged].max()) <= tolerance:
        raise InputError(
            f"the imported model differs from it by {error:.2g} on random probes. Does it mix the "
            "members of a batch, keep a state, or compute outside its framework?"
        )
    warn_if_negative(model)


def warn_if_negative(model: Any) -> None:
    if not isinstance(model, Discrete) or (noise := getattr(model, "noise", "std")) == "logvar":
        return
    if (_results_of(model, *_probes(model), 2 * model.dim)[:, model.dim :] < 0).any():
        noun = "variance" if noise == "variance" else "standard deviation"
        warn(
            f"The {noun} comes out negative on some probes. If the scale is the logarithm of a "
            'variance, pass noise="logvar".'
        )
