"""A continuous model as a deep Markov model, by the Euler-Maruyama step."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._validation import ArrayLike, Floats, as_number, as_vector, describe, frozen
from .base import Continuous, Discrete, as_start
from .system import Parameters
from .units import Units


class Discretized(Discrete):
    """What `discretize` returns."""

    net: Continuous
    dt: float
    noise: Floats

    def __init__(
        self, net: Continuous, dt: float, noise: ArrayLike = 0.0, x0: ArrayLike | None = None
    ) -> None:
        if not isinstance(net, Continuous):
            raise InputError(f"net must be a continuous-time model, got {describe(net)}.")
        dt, noise = as_number(dt, "dt"), as_vector(noise, "noise", net.dim)
        if (noise < 0).any():
            raise InputError(f"noise must be zero or positive, got {noise.min():g}.")
        self._keep(net=net, dt=dt, noise=noise, x0=as_start(x0, net.dim))
        self._set_sizes(net.dim, net._inputs, net._outputs)
        self._set(_units=replace(net._units, time=dt), _letters=net._letters)
        if x0 is None:
            self._set(x0=frozen(np.array(net.x0)))

    def _equations(self, p: Parameters) -> Graph:
        field, step = self.net._equations(p.within("net")), self.dt / (self.net._units.time or 1)
        return field.giving(mean=field.state + step * field.result, std=np.sqrt(step) * p["noise"])

    def _output(self, p: Parameters, x: nodes.Node) -> nodes.Node:
        return self.net._output(p.within("net"), x)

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


def discretize(net: Continuous, dt: float, *, noise: ArrayLike = 0.0) -> Discretized:
    """The DMM ``x⁺ = x + dt f(x, u) + noise √dt ε``, with ``ε ~ N(0, I)``.

    Parameters
    ----------
    net : any continuous-time model
    dt : float
        In the user's units. In the formula it counts the model's own time.
    noise : float or array_like, shape (n,)
    """
    return Discretized(net, dt, noise)
