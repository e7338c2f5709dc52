"""What every model shares, and what the verbs need of continuous and discrete ones."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from types import MappingProxyType
from typing import Any, Protocol, Self

import numpy as np

from .._algebras.symbolic import exactly, expressions_of, symbols
from .._engine.tape import evaluate
from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._results import counted
from .._validation import (
    ArrayLike,
    Floats,
    Immutable,
    as_points,
    as_vector,
    read_array,
    refuse_shape,
)
from .distributions import Box
from .parameters import Arrays, as_changes, exchanged, named_arrays
from .signal import Signal
from .system import Parameters, System
from .units import Units

# The arguments that hold arrays, and yet are no parameters.
_FIXED = ("x0", "alphabet", "exponents")


class Origin(Protocol):
    """How an imported model's equations follow from the parameters of its source."""

    @property
    def parameters(self) -> Arrays: ...

    @property
    def has_names(self) -> bool:
        """If not, as from ONNX, the model's parameters are its own."""

    @property
    def graph(self) -> Graph | None:
        """The source's equations, before their terms were merged into layers."""

    def recognised(self, model: Any, graph: Graph) -> Any:
        """A model like `model`, with such equations in place of its own."""

    def rebuilt(self, model: Any, changes: Arrays) -> Any: ...

    def with_emission(self, emission: Any) -> "Origin": ...


def restore(
    kind: type["Model"], arguments: dict[str, Any], units: Units, origin: Origin | None = None
) -> Any:
    """A model from its constructor's arguments and its units."""
    model = kind(**arguments)
    model._set(_units=units.updated(model._inputs, model._outputs, {}), _origin=origin)
    return model


class Model(Immutable):
    dim: int
    _inputs: int
    _outputs: int
    _units = Units()
    _origin: Origin | None = None
    # The constructor's arguments, checked. A default stays None, so that it follows new sizes.
    _arguments: dict[str, Any]

    def _keep(self, **arguments: Any) -> None:
        self._set(_arguments=arguments, **arguments)

    def _require_arguments(self, changes: dict[str, Any]) -> None:
        if unknown := [name for name in changes if name not in self._arguments]:
            raise InputError(
                f"{type(self).__name__} has no argument {unknown[0]!r}; it has "
                f"{', '.join(self._arguments)}."
            )

    def replace(self, **changes: Any) -> Self:
        """A model with some of the constructor's arguments changed, and the same units."""
        self._require_arguments(changes)
        origin = self._origin if changes.keys() <= {"x0", "emission"} else None
        if origin is not None and "emission" in changes:
            origin = origin.with_emission(changes["emission"])
        model: Self = restore(type(self), self._arguments | changes, self._units, origin)
        return model

    def _equations(self, p: Parameters) -> Graph:
        """As `System` describes them. An architecture needs only this and its constructor."""
        raise NotImplementedError

    def _output(self, p: Parameters, x: nodes.Node) -> nodes.Node:
        return x

    def _arrays(self, of_model: Callable[["Model"], Arrays] | None = None) -> dict[str, Floats]:
        """The parameters by the names that `_equations` reads, unless `of_model` has others."""
        found: dict[str, Floats] = {}
        for name, value in self._arguments.items():
            if name not in _FIXED:
                found |= named_arrays(value, name, of_model or (lambda part: part._arrays()))
        return found

    @cached_property
    def _system(self) -> System:
        p, x = Parameters(self._arrays()), nodes.argument(self.dim)
        y = self._output(p, x)
        return System(self._equations(p), None if y is x else Graph([x], output=y), p.taken)

    @cached_property
    def parameters(self) -> Mapping[str, Floats]:
        """The weights by dotted names, such as ``"leak"`` or ``"mean.weights.0"``; read-only.

        A model from torch has torch's names. The start and the units are no parameters.
        """
        if self._origin is not None and self._origin.has_names:
            return MappingProxyType(self._origin.parameters)
        return MappingProxyType(self._arrays(attrgetter("parameters")))

    def with_parameters(self, values: Mapping[str, ArrayLike]) -> Self:
        """The same model with new values for some of its `parameters`, each in its old shape.

        A number fills a whole array. The kernels' program is not made again.
        """
        changes = as_changes(values, self.parameters)
        if self._origin is not None and self._origin.has_names:
            rebuilt: Self = self._origin.rebuilt(self, changes)
            return rebuilt
        model, system = self._with_arrays(changes), self._system
        # The graphs serve again, unless a name is that of an imported part's source.
        if all(system.parameters.get(name) is self.parameters[name] for name in changes):
            model._set(_system=replace(system, parameters={**system.parameters, **changes}))
        return model

    def _with_arrays(self, changes: Arrays) -> Self:
        names = self._arguments.keys() & {name.split(".")[0] for name in changes}
        return self.replace(**{k: exchanged(self._arguments[k], k, changes) for k in names})

    def with_units(
        self,
        u: tuple[ArrayLike, ArrayLike] | None = None,
        y: tuple[ArrayLike, ArrayLike] | None = None,
        time: float | None = None,
        trained_on: Box | None = None,
    ) -> Self:
        """The same model, taking and giving inputs, outputs and times in the user's units.

        Parameters
        ----------
        u, y : (mean, std), optional
            The model itself reads ``(u - mean) / std``, and its output becomes ``mean + std * y``.
        time : float, optional
            The length of one step, or of one unit of model time.
        trained_on : Box, optional
            An input outside it gets a warning.

        Notes
        -----
        What is left out stays as it was. States and weights are always the model's own.
        """
        changes = {"u": u, "y": y, "time": time, "trained_on": trained_on}
        return self._in_units(self._units.updated(self._inputs, self._outputs, changes))

    def _in_units(self, units: Units) -> Self:
        model: Self = restore(type(self), self._arguments, units, self._origin)
        return model

    def _own_symbols(self, u: list[Any]) -> list[Any]:
        if self._units.u is None:
            return u
        scalings = zip(u, *map(exactly, self._units.u), strict=True)
        return [(given - mean) / std for given, mean, std in scalings]

    def _users_expressions(self, y: list[Any]) -> list[Any]:
        if self._units.y is None:
            return y
        scalings = zip(y, *map(exactly, self._units.y), strict=True)
        return [mean + std * value for value, mean, std in scalings]

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (type(self), self._arguments, self._units, self._origin)

    def _details(self) -> list[str]:
        raise NotImplementedError

    def __repr__(self) -> str:
        units = ["with units"] if self._units.given() else []
        return f"{type(self).__name__}({', '.join([*self._details(), *units])})"


def as_start(x0: ArrayLike | None, dim: int) -> Floats | None:
    return None if x0 is None else as_vector(x0, "x0", dim)


class Dynamical(Model):
    """A model with a state."""

    x0: Floats
    # The only inputs that the model takes, if it does not take all.
    _letters: Floats | None = None

    def _set_sizes(self, dim: int, inputs: int, outputs: int) -> None:
        x0 = self._arguments["x0"]
        self._set(dim=dim, _inputs=inputs, _outputs=outputs)
        self._set(x0=as_vector(0, "x0", dim) if x0 is None else x0)

    @cached_property
    def _readout(self) -> Graph | None:
        return self._system.bound_readout

    def _graph_arguments(self) -> tuple[nodes.Argument, nodes.Argument]:
        return nodes.argument(self.dim), nodes.argument(self._inputs, "input")

    def _require_input(self, u: object) -> None:
        if u is None and self._inputs:
            raise InputError(f"u is needed: the model has {counted(self._inputs, 'input')}.")

    def _graph_input(self, u: Floats) -> Floats:
        """What the field or the transition reads for inputs ``(..., m)`` in the user's units."""
        return self._units.own_input(u)

    def _output_of(self, x: Floats) -> Floats:
        return self._units.users_output(x if self._readout is None else evaluate(self._readout, x))

    def _in_sympy(self, graph: Graph) -> tuple[list[Any], list[Any], list[Any]]:
        if self._letters is not None:
            raise InputError("It is built on a polynomial system; convert that system itself.")
        x, u = symbols("x", self.dim), symbols("u", self._inputs)
        results = expressions_of(graph, x, self._own_symbols(u))
        y = x if self._readout is None else expressions_of(self._readout, x, [])
        return results, [*x, *u], self._users_expressions(y)

    def _details(self) -> list[str]:
        sizes = {"state": self.dim, "input": self._inputs, "output": self._outputs}
        return [counted(size, noun) for noun, size in sizes.items()]


class Continuous(Dynamical):
    @cached_property
    def _field(self) -> Graph:
        return self._system.bound_equations

    def rhs(self, u: ArrayLike | Signal | None = None) -> Callable[[float, ArrayLike], Floats]:
        """The velocity as ``f(t, x)``, for ``scipy.integrate.solve_ivp``, in the user's time.

        `x` is ``(n,)``, or ``(n, k)`` as with ``vectorized=True``. A signal's switches are jumps
        that the solver does not know of, so give it a `max_step`.
        """
        if u is None and self._letters is not None and len(self._letters) == 1:
            u = self._letters[0]
        self._require_input(u)
        if not isinstance(u, Signal):
            switches, values = (
                np.array([-np.inf]),
                as_vector([] if u is None else u, "u", self._inputs)[None],
            )
        elif u._timed and u.t.ndim == 1 and u.values.shape[1:] == (self._inputs,):
            u._require_no_gaps()
            switches, values = u.t, u.values
        else:
            wanted = f"one signal with times and {counted(self._inputs, 'channel')}"
            raise InputError(f"u must be {wanted}, got {u!r}.")
        self._units.warn_if_untrained(values)
        inputs, rate = self._graph_input(values), 1 / (self._units.time or 1)

        def velocity(t: float, x: ArrayLike) -> Floats:
            if t < switches[0]:
                raise InputError(f"u starts at {switches[0]}, but is needed at t = {t}.")
            states = np.asarray(read_array(x, "x"), float).T
            if states.shape[-1:] != (self.dim,):
                refuse_shape("x", f"({self.dim},) or ({self.dim}, k)", states.T.shape)
            held = inputs[switches.searchsorted(t, "right") - 1]
            return rate * evaluate(self._field, states, held).T

        return velocity

    def to_sympy(self) -> tuple[list[Any], list[Any], list[Any]]:
        """``(field, variables, output)`` in the user's units; the variables are x and then u."""
        field, variables, output = self._in_sympy(self._field)
        (time,) = exactly([self._units.time or 1])
        return [rate / time for rate in field], variables, output


class Discrete(Dynamical):
    @cached_property
    def _transition(self) -> Graph:
        return self._system.bound_equations

    @cached_property
    def _noise_free_transition(self) -> Graph:
        mean = self._transition.results["mean"]
        return self._transition.giving(mean=mean, std=mean.like(0))

    @cached_property
    def _step(self) -> Graph:
        """From the state, the input and standard normal "noise" to the "next" state."""
        graph, noise = self._transition, nodes.argument(self.dim, "noise")
        following = graph.results["std"] * noise + graph.results["mean"]
        return Graph([graph.state, graph.input, noise], next=following)

    def transition(self, x: ArrayLike, u: ArrayLike | None = None) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of the next state.

        Parameters
        ----------
        x : array_like, shape (..., n)
        u : array_like, shape (..., m), optional
            The leading axes of `x` and `u` broadcast.
        """
        self._require_input(u)
        x = as_points(np.atleast_1d(read_array(x, "x")), "x", self.dim)
        u = as_points(np.atleast_1d(read_array([] if u is None else u, "u")), "u", self._inputs)
        try:
            np.broadcast_shapes(x.shape[:-1], u.shape[:-1])
        except ValueError:
            raise InputError(f"x of shape {x.shape} cannot pair with u of {u.shape}.") from None
        self._units.warn_if_untrained(u)
        mean, std = np.split(evaluate(self._transition, x, self._graph_input(u)), 2, axis=-1)
        return mean, std

    def to_sympy(self) -> tuple[tuple[list[Any], list[Any]], list[Any], list[Any]]:
        """``((mean, std), variables, output)`` in the user's units; the variables are x, then u."""
        results, variables, output = self._in_sympy(self._transition)
        return (results[: self.dim], results[self.dim :]), variables, output
