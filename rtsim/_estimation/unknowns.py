"""What a fit may change, and the model's graphs that read it."""

from collections.abc import Collection
from typing import Any

import numpy as np

from .._engine.tape import evaluate
from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._graph.noise import without_noise
from .._models.base import Discrete, Dynamical
from .._models.discretized import Discretized
from .._models.loop import DiscreteLoop, Loop
from .._models.parameters import require_parameter
from .._models.system import Parameters, bound
from .._validation import Floats, Integers, describe
from .records import Record

START = "x0"
_PROBES = 32


def has_noise(model: Dynamical, record: Record) -> bool:
    """A scale network may give zero, so this tries some states, under the record's inputs."""
    if not isinstance(model, Discrete):
        return False
    rng, step = np.random.default_rng(0), model._step
    x = (
        model.x0
        + rng.standard_normal((_PROBES, model.dim)) * np.geomspace(1e-3, 1e3, _PROBES)[:, None]
    )
    u = record.inputs[np.linspace(0, record.steps, _PROBES).astype(int)]
    noise = rng.standard_normal((_PROBES, step.arguments["noise"].size))
    if model._noises:
        return bool(
            (np.abs(evaluate(step, x, u, noise) - evaluate(step, x, u, 0 * noise)) > 0).any()
        )
    return bool((evaluate(model._transition, x, u)[:, model.dim :] != 0).any())


def _deviations(model: Any, prefix: str = "") -> set[str]:
    """The standard deviations that a constructor refuses below zero. Their sign has no effect."""
    if isinstance(model, Discretized):
        return {prefix + "noise"}
    if not isinstance(model, Loop):
        return set()
    parts = (_deviations(getattr(model, k), f"{prefix}{k}.") for k in ("plant", "controller"))
    return set.union(
        {prefix + "sensor_noise"} if isinstance(model, DiscreteLoop) else set(), *parts
    )


def _as_names(free: Any, model: Dynamical) -> list[str]:
    names = [free] if isinstance(free, str) else list(free) if np.iterable(free) else [free]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"free must list the names of parameters, got {describe(free)}.")
    for name in names:
        require_parameter(name, {**model.parameters, START: model.x0})
    return list(dict.fromkeys(names))


class Unknowns:
    """A vector of them holds the free parameters, and then each record's start if that is free.

    A likelihood puts the sensors' deviations in between, as further `arguments`.
    """

    def __init__(self, model: Dynamical, free: Any, is_noisy: bool) -> None:
        names = [*model.parameters, START] if free is None else _as_names(free, model)
        if not names and not is_noisy:
            raise InputError(f"free must name at least one parameter, or {START!r}.")
        self.model = model
        given = {
            name: nodes.argument(model.parameters[name].size, "direction", f"free {name}")
            for name in names
            if name in model.parameters
        }
        p, (x, u) = Parameters(model._arrays(), free=given), model._graph_arguments()
        self.equations = self.noise_free = bound(model._lowered(p), p.values)
        if isinstance(model, Discrete):
            quiet = without_noise(self.equations)
            self.noise_free = quiet.giving(next=quiet.results["mean"])
        self.readout = bound(Graph([x, u], output=model._observed(p, x, u)), p.values)

        read = {*(self.equations if is_noisy else self.noise_free).nodes, *self.readout.nodes}
        self.arguments = {name: node for name, node in given.items() if node in read}
        # A parameter of the user's own may have the start's name; the default frees both.
        self.has_start = free is None or (START in names and START not in self.arguments)
        if free is not None and (
            unread := [name for name in given if name not in (*self.arguments, START)]
        ):
            hint = "; if it sets the noise, start it above zero" * isinstance(model, Discrete)
            raise InputError(f"The output does not depend on the parameter {unread[0]!r}{hint}.")
        self.size = sum(node.size for node in self.arguments.values())

    @property
    def guess(self) -> Floats:
        return np.concatenate([[], *(self.model.parameters[k].ravel() for k in self.arguments)])

    def _places(self, names: Collection[str]) -> Integers:
        places = self.by_name(np.arange(self.size, dtype=float))
        return np.concatenate([[], *(places[k].ravel() for k in places if k in names)]).astype(int)

    @property
    def signless_places(self) -> Integers:
        """Of the standard deviations among them."""
        return self._places(_deviations(self.model))

    @property
    def noise_places(self) -> Integers:
        """Of those that act only on the noise."""
        read = {*self.noise_free.nodes, *self.readout.nodes}
        return self._places([name for name, node in self.arguments.items() if node not in read])

    def by_name(self, vector: Floats) -> dict[str, Floats]:
        """The parameters' part of it."""
        ends = np.cumsum([node.size for node in self.arguments.values()], dtype=int)
        parts = zip(self.arguments, np.split(vector[: self.size], ends), strict=False)
        return {name: part.reshape(self.model.parameters[name].shape) for name, part in parts}

    def values(self, vector: Floats) -> dict[str, Floats]:
        """As the model's constructor takes them."""
        signless = _deviations(self.model)
        return {k: np.abs(v) if k in signless else v for k, v in self.by_name(vector).items()}

    def fitted(self, vector: Floats, start: Floats) -> Any:
        model = self.model.with_parameters(self.values(vector)) if self.size else self.model
        return model.replace(x0=start) if self.has_start else model


def root_mean_square(values: Floats) -> float:
    """hypot cannot overflow where the squares would."""
    return float(np.hypot.reduce(np.abs(values), axis=None) / np.sqrt(values.size))
