"""A model with another gain, noise level or activation. docs/sweeps.md defines each."""

from typing import Any

import numpy as np

from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._graph.readers import bypasses_layers, with_scaled_readers
from .._validation import as_number
from .base import Discrete, Dynamical
from .discretized import Discretized
from .formula import Formula
from .general import SDE, StochasticMap, TimeVaryingODE
from .loop import DiscreteLoop, Loop
from .markov import DMM, GatedDMM, GeneralDMM
from .mlp import MLP
from .neural_ode import NeuralODE
from .odernn import ODERNN
from .recurrent import Gated

# The networks that carry the state forward.
_CARRIERS: dict[type, tuple[str, ...]] = {
    DMM: ("mean",),
    GatedDMM: ("proposal", "linear"),
    NeuralODE: ("field",),
}


def _reading(function: Any, gain: float, states: int) -> Any:
    if isinstance(function, MLP):
        first, *rest = function.weights
        factors = np.where(np.arange(function.dim) < states, gain, 1)
        return function.replace(weights=[first * factors, *rest])
    return Formula.of(_scaled_graph(function._graph, gain, has_scale=False))


def _has_scale(traced: Graph) -> bool:
    """Or a diffusion, beside its mean or its drift."""
    return traced.result.size == 2 * traced.state.size


def _scaled_graph(graph: Graph, gain: float, has_scale: bool) -> Graph:
    if not has_scale:
        return graph.giving(value=with_scaled_readers(graph, graph.result, gain))
    mean, scale = nodes.halves(graph.result)
    return graph.giving(mean=with_scaled_readers(graph, mean, gain), scale=scale)


def _with_halves(model: GeneralDMM, mean: nodes.Node, scale: nodes.Node) -> GeneralDMM:
    return model.replace(formula=Formula.of(model.formula._graph.giving(mean=mean, scale=scale)))


def hides_skip(model: Dynamical, traced: Graph) -> bool:
    """Whether importing has merged a leak or a skip connection of the graph into weights."""
    formula = getattr(model, "field", None) or getattr(model, "formula", None)
    if isinstance(model, Gated) or isinstance(formula, Formula):
        return False
    drift = nodes.halves(traced.result)[0] if _has_scale(traced) else traced.result
    keeps_leak = isinstance(model, ODERNN) and model.activation != "identity"
    return bypasses_layers(traced, drift, leak_allowed=keeps_leak)


def _scaled(model: Dynamical, gain: float) -> Dynamical:
    if (origin := model._origin) and (traced := origin.graph) and hides_skip(model, traced):
        graph = _scaled_graph(traced, gain, _has_scale(traced))
        scaled: Dynamical = origin.recognised(model, graph)
        return scaled
    match model:
        case Discretized():
            return model.replace(net=_scaled(model.net, gain))
        case ODERNN():
            return model.replace(A=gain * model.A)
        case Gated():
            return model.replace(U=gain * model.U)
        case GeneralDMM() | StochasticMap() | TimeVaryingODE() | SDE():
            graph = _scaled_graph(model.formula._graph, gain, _has_scale(model.formula._graph))
            return model.replace(formula=Formula.of(graph))
        case Loop():
            return model.replace(plant=_scaled(model.plant, gain))
    if not (names := _CARRIERS.get(type(model))):
        raise InputError("it is not a network whose layers are known")
    return model.replace(**{k: _reading(getattr(model, k), gain, model.dim) for k in names})


def with_gain(model: Dynamical, gain: float) -> Dynamical:
    """The weights that read the state are multiplied, and no leak, skip or carried state is."""
    if (gain := as_number(gain, "gain", zero_allowed=True)) == 1:
        return model
    try:
        return _scaled(model, gain)
    except InputError as error:
        raise InputError(
            f"{model!r} has no gain: {str(error).rstrip('.')}. Pass a function that builds the "
            "model, by .with_parameters for example."
        ) from None


def _mapped(scale: MLP, factor: float, shift: float) -> MLP:
    layers = scale._layers
    if scale.output != "identity":
        layers.append((np.eye(scale._outputs), np.zeros(scale._outputs), "identity"))
    layers[-1] = factor * layers[-1][0], factor * layers[-1][1] + shift, "identity"
    weights, biases, activations = zip(*layers, strict=True)
    return MLP(weights, biases, activations[:-1])


def _with_deviates_scaled(model: StochasticMap | SDE, level: float) -> Dynamical:
    graph = model.formula._graph
    factors = np.repeat([1, level], [graph.input.size - model.noises, model.noises])
    return model.replace(formula=Formula.of(graph.giving(value=graph(input=factors * graph.input))))


def with_noise(model: Dynamical, level: float) -> Dynamical:
    """The standard deviation is multiplied."""
    if (level := as_number(level, "noise", zero_allowed=True)) == 1:
        return model
    match model:
        case Discretized(net=SDE() as sde):
            return model.replace(net=_with_deviates_scaled(sde, level))
        case Discretized():
            return model.replace(noise=level * model.noise)
        case StochasticMap():
            return _with_deviates_scaled(model, level)
        case DiscreteLoop(plant=plant, controller=controller, sensor_noise=sensor):
            return model.replace(
                plant=with_noise(plant, level),
                controller=with_noise(controller, level)
                if isinstance(controller, Discrete)
                else controller,
                sensor_noise=None if sensor is None else level * sensor,
            )
    if not isinstance(model, DMM | GatedDMM | GeneralDMM):
        raise InputError(f"{model!r} has no noise; rt.discretize gives it some.")
    kind = model._arguments.get("noise", "std")
    if kind == "logvar" and not level:
        model, kind = model.replace(noise="std"), "std"
    factor, shift = (
        {"std": level, "variance": level**2}.get(kind, 1),
        2 * np.log(level) if kind == "logvar" else 0,
    )
    if not isinstance(model, GeneralDMM):
        return model.replace(scale=_mapped(model.scale, factor, shift))
    mean, scale = nodes.halves(model.formula._graph.result)
    return _with_halves(model, mean, factor * scale + shift)


def with_activation(model: Dynamical, activation: Any) -> Dynamical:
    """In the hidden layers that carry the state forward."""
    if isinstance(model, Discretized):
        return model.replace(net=with_activation(model.net, activation))
    if isinstance(model, ODERNN):
        return model.replace(activation=activation)
    parts = {name: getattr(model, name) for name in _CARRIERS.get(type(model), ())}
    if not parts or not all(isinstance(part, MLP) for part in parts.values()):
        raise InputError(f"{model!r} has no one activation; pass a function that builds the model.")
    return model.replace(**{k: part.replace(activation=activation) for k, part in parts.items()})
