"""A continuous model as a deep Markov model, by the Euler-Maruyama step."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph, fill_in
from .._graph.noise import additive_if_possible
from .._validation import ArrayLike, Floats, as_number, as_vector, describe, frozen
from .base import Continuous, Discrete, as_start
from .general import SDE
from .system import Parameters
from .units import Units


class Discretized(Discrete):
    """What `discretize` returns."""

    net: Continuous | SDE
    dt: float
    noise: Floats

    def __init__(
        self, net: Continuous | SDE, dt: float, noise: ArrayLike = 0.0, x0: ArrayLike | None = None
    ) -> None:
        if not isinstance(net, Continuous | SDE):
            raise InputError(f"net must be a continuous-time model, got {describe(net)}.")
        dt, noise = as_number(dt, "dt"), as_vector(noise, "noise", net.dim)
        if (noise < 0).any():
            raise InputError(f"noise must be zero or positive, got {noise.min():g}.")
        if noise.any() and isinstance(net, SDE):
            raise InputError("noise cannot be added to an SDE, which has its own.")
        self._keep(net=net, dt=dt, noise=noise, x0=as_start(x0, net.dim))
        self._set_sizes(net.dim, net._inputs, net._outputs)
        self._set(
            _units=replace(net._units, time=dt), _letters=net._letters, _reads_time=net._reads_time
        )
        if x0 is None:
            self._set(x0=frozen(np.array(net.x0)))

    @property
    def _length(self) -> float:
        """Of a step, in the net's own time."""
        return self.dt / (self.net._units.time or 1)

    def _input_of_net(self, u: nodes.Node) -> nodes.Node:
        return nodes.concatenate(u[:-1], self._length * u[-1]) if self._reads_time else u

    def _equations(self, p: Parameters) -> Graph:
        field, step = self.net._lowered(p.within("net")), self._length
        if self._reads_time:
            known: dict[nodes.Node, nodes.Node] = {field.input: self._input_of_net(field.input)}
            made = fill_in(known, field.nodes, nodes.with_sources)
            field = field.giving(**{name: made[node] for name, node in field.results.items()})
        if not isinstance(self.net, SDE):
            mean, std = field.state + step * field.result, np.sqrt(step) * p["noise"]
            return field.giving(mean=mean, std=std)
        drift, shock = field.results.values()
        following = field.state + step * drift + np.sqrt(step) * shock
        return additive_if_possible(field.giving(next=following))

    def _arrays(self, of_model: Any = None) -> dict[str, Floats]:
        found = super()._arrays(of_model)
        return {k: v for k, v in found.items() if k != "noise" or not isinstance(self.net, SDE)}

    def _output(self, p: Parameters, x: nodes.Node, u: nodes.Node) -> nodes.Node:
        return self.net._observed(p.within("net"), x, self._input_of_net(u))

    def _graph_input(self, u: Floats) -> Floats:
        return self.net._graph_input(u)

    def replace(self, **changes: Any) -> Self:
        """A model with another `net`, `dt`, `noise` or `x0`."""
        self._require_arguments(changes)
        return type(self)(**self._arguments | changes)

    def _in_units(self, units: Units) -> Self:
        dt = units.time or self.dt
        time = self.net._units.time if dt == self.dt else (self.net._units.time or 1) * dt / self.dt
        return self.replace(net=self.net._in_units(replace(units, time=time)), dt=dt)

    def _details(self) -> list[str]:
        return [*super()._details(), f"{type(self.net).__name__} with dt={self.dt:g}"]


def discretize(net: Continuous | SDE, dt: float, *, noise: ArrayLike = 0.0) -> Discretized:
    """The DMM ``x⁺ = x + dt f(x, u) + noise √dt ε``, with ``ε ~ N(0, I)``.

    Parameters
    ----------
    net : any continuous-time model
        An SDE gives its Euler-Maruyama step, with its own g in place of `noise`.
    dt : float
        In the user's units. In the formula it counts the model's own time.
    noise : float or array_like, shape (n,)
    """
    return Discretized(net, dt, noise)
