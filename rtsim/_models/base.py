"""What every model shares, and what the verbs need of continuous and discrete ones."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from types import MappingProxyType
from typing import Any, Protocol, Self

import numpy as np

from .._algebras.symbolic import exactly, expressions_of, symbol, symbols
from .._engine.tape import evaluate
from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._graph.noise import drawing, is_affine_in, without_noise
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

    def equations(self, model: Any, free: Mapping[str, nodes.Node]) -> Graph | None:
        """With nodes for the `free` parameters, and numbers for the rest; None if it reads none."""

    def readout(self, model: Any, free: Mapping[str, nodes.Node]) -> Graph | None:
        """The same for the output."""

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

    def _output(self, p: Parameters, x: nodes.Node, u: nodes.Node) -> nodes.Node:
        return x

    def _naming_origin(self, p: Parameters) -> Origin | None:
        """The origin, if some parameters are free and go by its names."""
        return self._origin if p.free and self._origin and self._origin.has_names else None

    def _lowered(self, p: Parameters) -> Graph:
        """`_equations`, for any parameters that are free."""
        if (origin := self._naming_origin(p)) is None:
            return self._equations(p)
        return origin.equations(self, p.free_here) or self._equations(replace(p, free={}))

    def _observed(self, p: Parameters, x: nodes.Node, u: nodes.Node) -> nodes.Node:
        """The same for `_output`."""
        if (origin := self._naming_origin(p)) is None:
            return self._output(p, x, u)
        readout = origin.readout(self, p.free_here)
        return readout(state=x, input=u) if readout else self._output(replace(p, free={}), x, u)

    def _arrays(self, of_model: Callable[["Model"], Arrays] | None = None) -> dict[str, Floats]:
        """The parameters by the names that `_equations` reads, unless `of_model` has others."""
        found: dict[str, Floats] = {}
        for name, value in self._arguments.items():
            if name not in _FIXED:
                found |= named_arrays(value, name, of_model or (lambda part: part._arrays()))
        return found

    @cached_property
    def _system(self) -> System:
        equations = self._equations(p := Parameters(self._arrays()))
        x, u = nodes.argument(self.dim), nodes.argument(equations.input.size, "input")
        y = self._output(p, x, u)
        readout = None if y is x else Graph([x, u], output=y).without_unread_input()
        return System(equations, readout, p.taken)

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
    # If so, the graphs' input ends with the model's own time, which counts a DMM's steps.
    _reads_time = False

    def _set_sizes(self, dim: int, inputs: int, outputs: int) -> None:
        x0 = self._arguments["x0"]
        self._set(dim=dim, _inputs=inputs, _outputs=outputs)
        self._set(x0=as_vector(0, "x0", dim) if x0 is None else x0)

    @cached_property
    def _readout(self) -> Graph | None:
        return self._system.bound_readout

    @cached_property
    def _by_member(self) -> dict[tuple[str, ...], Any]:
        """What `by_member` has made of it, by the parameters' names."""
        return {}

    @property
    def _has_feedthrough(self) -> bool:
        """Whether the output reads the graphs' input."""
        return self._readout is not None and self._readout.input.size > 0

    def _graph_arguments(self) -> tuple[nodes.Argument, nodes.Argument]:
        return nodes.argument(self.dim), nodes.argument(self._inputs + self._reads_time, "input")

    def _require_time_invariance(self, consequence: str) -> None:
        if self._reads_time:
            raise InputError(f"The model reads the time, so {consequence}.")

    def _require_input(self, u: object) -> None:
        if u is None and self._inputs:
            raise InputError(f"u is needed: the model has {counted(self._inputs, 'input')}.")

    def _graph_input(self, u: Floats) -> Floats:
        """What the field or the transition reads for inputs ``(..., m)`` in the user's units."""
        return self._units.own_input(u)

    def _output_of(self, x: Floats, u: Floats) -> Floats:
        """`u` is as the graphs read it."""
        if (readout := self._readout) is not None:
            x = evaluate(readout, x, u) if self._has_feedthrough else evaluate(readout, x)
        return self._units.users_output(x)

    def _in_sympy(self, graph: Graph) -> tuple[list[Any], list[Any], list[Any]]:
        if self._letters is not None:
            raise InputError("It is built on a polynomial system; convert that system itself.")
        x, u = symbols("x", self.dim), symbols("u", self._inputs)
        t = [symbol("t")] if self._reads_time else []
        noise = (
            symbols("epsilon", graph.arguments["noise"].size)
            if graph.arguments.get("noise")
            else []
        )
        given = [*self._own_symbols(u), *(time / exactly([self._units.time or 1])[0] for time in t)]
        results = expressions_of(graph, x, given, noise)
        y = x if self._readout is None else expressions_of(self._readout, x, given)
        return results, [*x, *u, *t, *noise], self._users_expressions(y)

    def _details(self) -> list[str]:
        sizes = {"state": self.dim, "input": self._inputs, "output": self._outputs}
        return [counted(size, noun) for noun, size in sizes.items()]


class Continuous(Dynamical):
    @cached_property
    def _field(self) -> Graph:
        return self._system.bound_equations

    def _slopes_of(self, u: object) -> Floats | None:
        """Of a signal that is not held constant, in the model's units for each unit of t."""
        if not isinstance(u, Signal) or u.hold == "constant":
            return None
        if self._letters is not None:
            raise InputError(
                "u has hold='linear', but the model takes only the letters of its alphabet; use "
                "signal.quantize(alphabet)."
            )
        return u._slopes if self._units.u is None else u._slopes / self._units.u[1]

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
        slopes = self._slopes_of(u)

        def velocity(t: float, x: ArrayLike) -> Floats:
            if t < switches[0]:
                raise InputError(f"u starts at {switches[0]}, but is needed at t = {t}.")
            states = np.asarray(read_array(x, "x"), float).T
            if states.shape[-1:] != (self.dim,):
                refuse_shape("x", f"({self.dim},) or ({self.dim}, k)", states.T.shape)
            row = switches.searchsorted(t, "right") - 1
            now = inputs[row] if slopes is None else inputs[row] + slopes[row] * (t - switches[row])
            now = np.append(now, rate * t) if self._reads_time else now
            return rate * evaluate(self._field, states, now).T

        return velocity

    def to_sympy(self) -> tuple[list[Any], list[Any], list[Any]]:
        """``(field, variables, output)`` in the user's units; the variables are x, u, and any t."""
        field, variables, output = self._in_sympy(self._field)
        (time,) = exactly([self._units.time or 1])
        return [rate / time for rate in field], variables, output


class Discrete(Dynamical):
    @cached_property
    def _transition(self) -> Graph:
        return self._system.bound_equations

    @property
    def _noises(self) -> int:
        """The deviates that a step reads; 0 if its noise is additive, or if it has none."""
        noise = self._transition.arguments.get("noise")
        return noise.size if noise else 0

    @cached_property
    def _noise_free_transition(self) -> Graph:
        return without_noise(self._transition)

    @cached_property
    def _step(self) -> Graph:
        """From the state, the input and standard normal "noise" to the "next" state."""
        return drawing(self._transition)

    def _next_without_noise(self, x: Floats, u: Floats) -> Floats:
        """`u` is as the graphs read it."""
        return evaluate(self._noise_free_transition, x, u)[..., : self.dim]

    def _mean_and_std(self, x: Floats, u: Floats) -> Floats:
        if not (count := self._noises):
            return evaluate(self._transition, x, u)
        step = self._transition
        if not is_affine_in(step, step.arguments["noise"]):
            raise InputError(
                "The model's noise passes through a nonlinearity, so its next state has no mean "
                "and std in closed form; rt.sample(model, 1, samples, u, x) estimates them."
            )
        draws = np.eye(count + 1, count)
        *shocked, mean = np.moveaxis(evaluate(step, x[..., None, :], u[..., None, :], draws), -2, 0)
        return np.concatenate([mean, np.hypot.reduce(np.abs(shocked - mean))], axis=-1)

    def transition(self, x: ArrayLike, u: ArrayLike | None = None) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of the next state.

        Parameters
        ----------
        x : array_like, shape (..., n)
        u : array_like, shape (..., m), optional
            The leading axes of `x` and `u` broadcast.
        """
        self._require_time_invariance("its step has no single mean; use rt.sample")
        self._require_input(u)
        x = as_points(np.atleast_1d(read_array(x, "x")), "x", self.dim)
        u = as_points(np.atleast_1d(read_array([] if u is None else u, "u")), "u", self._inputs)
        try:
            np.broadcast_shapes(x.shape[:-1], u.shape[:-1])
        except ValueError:
            raise InputError(f"x of shape {x.shape} cannot pair with u of {u.shape}.") from None
        self._units.warn_if_untrained(u)
        mean, std = np.split(self._mean_and_std(x, self._graph_input(u)), 2, axis=-1)
        return mean, std

    def to_sympy(self) -> tuple[tuple[list[Any], list[Any]], list[Any], list[Any]]:
        """``((mean, std), variables, output)`` in the user's units; the variables are x, then u.

        Noise that is not additive is part of the mean, and its deviates are the last variables.
        """
        results, variables, output = self._in_sympy(self._transition)
        std = results[self.dim :] or exactly(np.zeros(self.dim))
        return (results[: self.dim], std), variables, output
