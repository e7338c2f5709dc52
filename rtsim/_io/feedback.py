"""The verb that closes a loop. It lives here, since a controller may be torch code."""

import inspect
from typing import Any

from .._errors import InputError
from .._models.base import Continuous, Discrete, Model
from .._models.loop import ContinuousLoop, DiscreteLoop, Loop, as_sensor_noise
from .._validation import ArrayLike, describe
from .importing.torch_modules import from_torch


def _imported(controller: Any, outputs: int) -> Any:
    """A second argument is a set point, with an entry for each output."""
    if not callable(controller):
        raise InputError(f"controller must be a model or a function, got {describe(controller)}.")
    if hasattr(controller, "in_features") or hasattr(controller, "__getitem__"):
        return from_torch(controller, kind="function")
    function = getattr(controller, "forward", controller)
    listed = () if inspect.isbuiltin(function) else inspect.signature(function).parameters.values()
    has_set_point = sum(a.default is a.empty and a.kind < a.VAR_POSITIONAL for a in listed) > 1
    sizes: dict[str, Any] = {"states": outputs, "inputs": outputs * has_set_point}
    return from_torch(controller, kind="function", state_argument=0, **sizes)


def feedback(plant: Any, controller: Any, *, sensor_noise: ArrayLike = 0.0) -> Loop:
    """The plant with its input set by a controller that reads its output, as one model.

    The loop's state is the plant's and then the controller's. Its inputs are those of the
    controller beyond y, such as a set point. Its output is the plant's, without the sensor's noise.

    Parameters
    ----------
    plant : any model with a state and an input
    controller : MLP, function or model
        From ``concat(y, further inputs)`` to u, in the plant's units. Its sign is its own: no minus
        is added. A model with a state must be discrete or continuous as the plant is. A torch
        function takes y, or y and a set point.
    sensor_noise : float or array_like, shape (p,)
        The standard deviation of what is added to y at each step of a discrete plant.
    """
    if not isinstance(plant, Continuous | Discrete) or not plant._inputs:
        found = repr(plant) if isinstance(plant, Model) else describe(plant)
        raise InputError(
            f"plant must be an ODE or a DMM that has an input, got {found}. rt.discretize makes a "
            "DMM of an SDE."
        )
    if not isinstance(controller, Model):
        controller = _imported(controller, plant._outputs)
    if isinstance(plant, Discrete):
        return DiscreteLoop(plant, controller, sensor_noise)
    if as_sensor_noise(sensor_noise, plant) is not None:
        raise InputError(
            "sensor_noise is drawn at each step, and a continuous plant has none; close the loop "
            "round rt.discretize(plant, dt)."
        )
    return ContinuousLoop(plant, controller)
