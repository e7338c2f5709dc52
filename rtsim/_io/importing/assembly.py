"""Make a model of traced results, and check it against its source."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._engine.tape import evaluate
from ..._errors import InputError, warn
from ..._graph import nodes
from ..._graph.graph import Graph
from ..._graph.noise import additive_if_possible
from ..._models.base import Continuous, Discrete, Dynamical
from ..._models.formula import Formula
from ..._models.function import Function
from ..._models.general import SDE, StochasticMap, TimeVaryingODE
from ..._models.markov import DMM, NOISES, GatedDMM, GeneralDMM
from ..._models.neural_ode import NeuralODE
from ..._models.odelstm import ODELSTM
from ..._models.odernn import ODERNN
from ..._validation import Floats, as_choice
from .recognition import Recogniser
from .simplify import Simplifier
from .trace import Symbols

KINDS = ("dmm", "ode", "map", "sde", "function")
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


def discrete_of(graph: Graph, noise: str, inputs: int) -> Discrete:
    """The graph gives a mean and a scale; or the next state, if deviates follow its `inputs`."""
    if graph.input.size > inputs:
        u, drawn = (
            nodes.argument(inputs, "input"),
            nodes.argument(graph.input.size - inputs, "noise"),
        )
        following = graph(input=nodes.concatenate(u, drawn))
        step = additive_if_possible(Graph([graph.state, u, drawn], next=following))
        if "noise" in step.arguments:
            return StochasticMap(Formula.of(graph), drawn.size)
        mean, std = step.rewritten(Simplifier()).results.values()
        std = nodes.constant(np.abs(std.values)) if isinstance(std, nodes.Constant) else std
        graph = step.giving(value=nodes.concatenate(mean, std))
    recogniser = Recogniser(graph)
    if plain := recogniser.plain_dmm():
        return DMM(**plain, noise=noise)
    if noise == "std" and (gated := recogniser.gated_dmm()):
        return GatedDMM(**gated)
    return GeneralDMM(Formula.of(graph), noise=noise)


def continuous_of(graph: Graph, inputs: int) -> Continuous:
    """The time may follow its `inputs`."""
    if graph.input.size > inputs:
        return TimeVaryingODE(Formula.of(graph))
    recogniser = Recogniser(graph)
    if rnn := recogniser.rnn():
        return ODERNN(**rnn)
    if lstm := recogniser.lstm():
        return ODELSTM(**lstm)
    return NeuralODE(function_of(graph))


def _sizes(results: Sequence[Symbols]) -> str:
    return " and ".join(str(result.numbers.size) for result in results)


def model_of(results: Sequence[Symbols], kind: str | None, noise: str) -> Dynamical:
    graph, trace = dynamics_of(results, kind), results[0].trace
    inputs = trace.input.size
    if kind == "sde":
        return SDE(Formula.of(graph), trace.noises, timed=graph.input.size > inputs + trace.noises)
    if graph.input.size > inputs and noise != "std":
        raise InputError(f"it draws its own noise, so noise={noise!r} has nothing to describe.")
    return continuous_of(graph, inputs) if kind == "ode" else discrete_of(graph, noise, inputs)


def draws_noise(result: Symbols) -> bool:
    return any(node.role == "noise" for node in result.trace.arguments_of(result))


def dynamics_of(results: Sequence[Symbols], kind: str | None) -> Graph:
    """From the flat results of one member, the graph that a kind of model is made of."""
    trace = results[0].trace
    n, sizes = trace.state.size, [result.numbers.size for result in results]
    whole = Symbols(trace, np.concatenate([result.numbers for result in results]))
    if kind == "sde":
        if sizes != [n, n]:
            raise InputError(
                f"f and g must each have {n} rows, as the state has, not {_sizes(results)}."
            )
        return trace.graph(*results, hidden=("time", "noise"))
    if kind != "ode" and sum(sizes) == n and draws_noise(whole):
        graph = trace.graph(whole, hidden=["noise"])
        if graph.input.size > trace.input.size:
            return graph
    if kind in ("ode", "map"):
        if sum(sizes) != n:
            raise InputError(
                f"kind={kind!r} needs {n} values, as many as the state has, but it returns "
                f"{_sizes(results)}."
            )
        if kind == "ode":
            return trace.graph(whole, hidden=["time"])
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
    if isinstance(model, Graph):
        return evaluate(model, x, u)
    if isinstance(model, Function):
        return model(np.hstack([x, u]))
    if isinstance(model, Continuous):
        return evaluate(model._field, x, u)
    as_given = model if getattr(model, "noise", "std") == "std" else model.replace(noise="std")
    return evaluate(as_given._transition, x, u)[:, :columns]


def _probes(model: Any) -> tuple[Floats, Floats]:
    if isinstance(model, Graph):
        n, m = model.state.size, model.input.size
    else:
        n, m = model.dim, 0 if isinstance(model, Function) else model._inputs
    points = np.random.default_rng(0).standard_normal((len(_PROBE_SCALES), n + m))
    x, u = np.hsplit(_PROBE_SCALES[:, None] * points, [n])
    return x, u


def with_hidden_held(graph: Graph, values: Floats) -> Graph:
    """With numbers for the time and the deviates at the end of its input."""
    u = nodes.argument(graph.input.size - len(values), "input")
    return Graph([graph.state, u], value=graph(input=nodes.concatenate(u, nodes.constant(values))))


def check_against(model: Any, source: Callable[[Floats, Floats], Floats], tolerance: float) -> None:
    """`source` maps batches of states and inputs to its results, side by side.

    A model that reads the time or draws noise comes as its graph, whose input holds those.
    """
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
    if (
        not isinstance(model, DMM | GatedDMM | GeneralDMM)
        or (noise := getattr(model, "noise", "std")) == "logvar"
    ):
        return
    if (_results_of(model, *_probes(model), 2 * model.dim)[:, model.dim :] < 0).any():
        noun = "variance" if noise == "variance" else "standard deviation"
        warn(
            f"The {noun} comes out negative on some probes. If the scale is the logarithm of a "
            'variance, pass noise="logvar".'
        )
