"""A plant and its controller as one model."""

from typing import Any, Self

import numpy as np

from .._errors import InputError
from .._graph import nodes
from .._graph.entries import needed_entries
from .._graph.graph import Graph
from .._graph.nodes import Node
from .._graph.noise import additive_if_possible, drawing
from .._results import brief, counted
from .._validation import ArrayLike, Floats, as_vector, describe, frozen
from .base import Continuous, Discrete, Dynamical, as_start
from .function import Function
from .network import Network
from .system import Parameters
from .units import Scaling, Units

Controller = Function | Dynamical


def _in_own_units(value: Node, scaling: Scaling | None) -> Node:
    return value if scaling is None else (1 / scaling[1]) * (value - scaling[0])


def _in_users_units(value: Node, scaling: Scaling | None) -> Node:
    return value if scaling is None else scaling[1] * value + scaling[0]


def _reads_input(model: Controller, channels: int) -> bool:
    """Whether its output depends at once on any of the first channels of its input."""
    if isinstance(model, Function):
        needed = needed_entries(graph := model._graph, by_weights=True)
        return bool(np.r_[needed[graph.state], needed[graph.input]][:channels].any())
    readout = model._readout
    return bool(readout and readout.input.size) and bool(
        readout and needed_entries(readout, by_weights=True)[readout.input][:channels].any()
    )


def _require_fit(plant: Dynamical, controller: Controller) -> None:
    if plant._letters is not None or getattr(controller, "_letters", None) is not None:
        raise InputError("A loop needs every input, not an alphabet; pass the network itself.")
    if controller._outputs != plant._inputs or controller._inputs < plant._outputs:
        raise InputError(
            f"controller must read the plant's {counted(plant._outputs, 'output')}, and then any "
            f"inputs of its own, and give the plant's {counted(plant._inputs, 'input')}; it reads "
            f"{controller._inputs} and gives {controller._outputs}."
        )
    if _reads_input(plant, plant._inputs) and _reads_input(controller, plant._outputs):
        raise InputError(
            "It is an algebraic loop: the plant's output reads its input at once, and so does the "
            "controller's. Give one of them a state in between."
        )


class Loop(Dynamical):
    plant: Dynamical
    controller: Controller
    _KIND: type[Dynamical]

    def _finish(self, plant: Dynamical, controller: Controller, x0: Any, **others: Any) -> None:
        if not isinstance(plant, self._KIND) or not isinstance(controller, Function | self._KIND):
            raise InputError(
                f"plant and controller must both be {self._KIND.__name__.lower()}, unless the "
                f"controller has no state; got {describe(plant)} and {describe(controller)}. "
                "rt.discretize makes a discrete model of a continuous one."
            )
        _require_fit(plant, controller)
        parts = [part for part in (plant, controller) if isinstance(part, Dynamical)]
        dim = sum(part.dim for part in parts)
        self._keep(plant=plant, controller=controller, **others, x0=as_start(x0, dim))
        self._set_sizes(dim, controller._inputs - plant._outputs, plant._outputs)
        self._set(_reads_time=any(part._reads_time for part in parts), _parts=parts)
        self._set(_units=Units(y=plant._units.y, time=self._time_of(plant, controller)))
        if x0 is None:
            self._set(x0=frozen(np.concatenate([part.x0 for part in parts])))

    @staticmethod
    def _time_of(plant: Dynamical, controller: Controller) -> float | None:
        return plant._units.time

    def replace(self, **changes: Any) -> Self:
        """A loop with another `plant`, `controller`, `sensor_noise` or `x0`."""
        self._require_arguments(changes)
        loop, before = type(self)(**self._arguments | changes), type(self)(**self._arguments)
        # What the user gave the loop stays, and the rest follows the plant.
        units = self._units.given().items()
        kept = {k: v for k, v in units if not np.array_equal(v, getattr(before._units, k))}
        return loop.with_units(**kept) if kept else loop

    def _pace(self, part: Dynamical) -> float:
        """A part's own time in one unit of the loop's."""
        return (self._time_of(self.plant, self.controller) or 1) / (part._units.time or 1)

    def _input_of(self, part: Controller, given: Node, time: Node) -> Node:
        own = _in_own_units(given, part._units.u)
        if isinstance(part, Function) or not part._reads_time:
            return own
        return nodes.concatenate(own, self._pace(part) * time)

    def _signals(self, p: Parameters, x: Node, given: Node, error: Node | None) -> dict[str, Node]:
        """The plant's output, and each part's input as its graphs read it."""
        plant, controller = self.plant, self.controller
        extra, time = given[: self._inputs], given[self._inputs :]

        def of_plant(u: Node) -> Node:
            return plant._observed(p.within("plant"), x[: plant.dim], u)

        def to_controller(y: Node) -> Node:
            measured = _in_users_units(y, plant._units.y)
            measured = measured if error is None else measured + error
            return self._input_of(controller, nodes.concatenate(measured, extra), time)

        def to_plant(reading: Node) -> Node:
            q = p.within("controller")
            if isinstance(controller, Function):
                u = controller._applied(q, reading)
            else:
                u = controller._observed(q, x[plant.dim :], reading)
            return self._input_of(plant, _in_users_units(u, controller._units.y), time)

        # One of the two outputs does not read the other, so zeros may stand in for that.
        if _reads_input(plant, plant._inputs):
            u = to_plant(to_controller(nodes.constant(np.zeros(plant._outputs))))
            return {"plant": u, "y": (y := of_plant(u)), "controller": to_controller(y)}
        y = of_plant(self._input_of(plant, nodes.constant(np.zeros(plant._inputs)), time))
        return {"y": y, "controller": (reading := to_controller(y)), "plant": to_plant(reading)}

    def _output(self, p: Parameters, x: Node, u: Node) -> Node:
        return self._signals(p, x, u, None)["y"]

    def _parts_of(self, p: Parameters, x: Node) -> list[tuple[str, Dynamical, Graph, Node]]:
        """Each part that has a state, with its name, its equations and that state."""
        named = zip(("plant", "controller"), vars(self)["_parts"], strict=False)
        states = x[: self.plant.dim], x[self.plant.dim :]
        return [
            (name, part, part._lowered(p.within(name)), state)
            for (name, part), state in zip(named, states, strict=False)
        ]

    def _details(self) -> list[str]:
        return [*super()._details(), *(type(p).__name__ for p in (self.plant, self.controller))]


class ContinuousLoop(Loop, Network):
    """What `feedback` returns for a continuous plant."""

    _KIND = Continuous

    def __init__(
        self, plant: Continuous, controller: Controller, x0: ArrayLike | None = None
    ) -> None:
        self._finish(plant, controller, x0)

    def _equations(self, p: Parameters) -> Graph:
        x, given = self._graph_arguments()
        inputs, rates = self._signals(p, x, given, None), []
        for name, part, field, state in self._parts_of(p, x):
            rate = field(state=state, input=inputs[name])
            rates.append(rate if self._pace(part) == 1 else self._pace(part) * rate)
        return Graph([x, given], velocity=nodes.concatenate(*rates))


class DiscreteLoop(Loop, Discrete):
    """What `feedback` returns for a discrete plant."""

    _KIND = Discrete
    sensor_noise: Floats | None

    def __init__(
        self,
        plant: Discrete,
        controller: Controller,
        sensor_noise: ArrayLike | None = None,
        x0: ArrayLike | None = None,
    ) -> None:
        self._finish(plant, controller, x0, sensor_noise=as_sensor_noise(sensor_noise, plant))

    @staticmethod
    def _time_of(plant: Dynamical, controller: Controller) -> float | None:
        ours = plant._units.time
        theirs = controller._units.time if isinstance(controller, Dynamical) else None
        if ours and theirs and abs(ours - theirs) > 1e-9 * ours:
            raise InputError(f"plant steps by {ours:g}, but controller by {theirs:g}.")
        return ours or theirs

    def _pace(self, part: Dynamical) -> float:
        return 1

    def _equations(self, p: Parameters) -> Graph:
        """The noise holds the plant's deviates, the controller's, and then the sensor's."""
        x, given = self._graph_arguments()
        parts = [(name, drawing(step), state) for name, _, step, state in self._parts_of(p, x)]
        sizes = [step.arguments["noise"].size for _, step, _ in parts]
        sensor = p.get("sensor_noise")
        noise = nodes.argument(sum(sizes) + (sensor.size if sensor else 0), "noise")
        *draws, of_sensor = (noise[i] for i in np.split(np.arange(noise.size), np.cumsum(sizes)))
        inputs = self._signals(p, x, given, sensor and sensor * of_sensor)
        following = [
            step(state=state, input=inputs[name], noise=drawn)
            for (name, step, state), drawn in zip(parts, draws, strict=True)
        ]
        return additive_if_possible(Graph([x, given, noise], next=nodes.concatenate(*following)))


def as_sensor_noise(value: ArrayLike | None, plant: Dynamical) -> Floats | None:
    """None if there is none."""
    noise = as_vector(0 if value is None else value, "sensor_noise", plant._outputs)
    if (noise < 0).any():
        raise InputError(f"sensor_noise must be zero or positive, got {brief(noise)}.")
    return noise if noise.any() else None
