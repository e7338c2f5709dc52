"""The verbs that convert from and to torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._errors import InputError, import_extra
from ..._models.base import Dynamical, Model
from ..._models.function import Function
from ..._models.general import CALCULI
from ..._validation import ArrayLike, as_choice, as_count, describe, read_array
from ..files import failing_as
from .assembly import (
    check_against,
    check_options,
    dynamics_of,
    function_of,
    model_of,
    with_hidden_held,
)
from .origin import keep_skips

if TYPE_CHECKING:
    from .torch_calling import Call

MOST_SIZE = 2**16
# Above torch's own error: its softplus is off by up to 2.1e-9.
_TOLERANCE = 1e-6
# `origin_of`, with the names of the parameters to keep.
Keep = Callable[..., Any]


def _function_from(call: "Call", keep: Keep) -> Function:
    results, is_normal, _ = call.traced(bounded_norms=False)
    if len(results) > 1:
        advice = "; wrap it in a module that returns the mean alone" * is_normal
        raise InputError(f"it must return one tensor, not {len(results)}{advice}.")
    function = function_of(results[0].trace.graph(results[0]))
    check_against(
        function, lambda both, _: call(both[:, : call.states], both[:, call.states :]), _TOLERANCE
    )
    function._set(_origin=keep(call, lambda found: found[0].trace.graph(*found), False))
    return function


def _dynamics_from(call: "Call", keep: Keep, kind: str | None, noise: str) -> Dynamical:
    from .torch_calling import DEVIATE, TIME

    bounded_norms = kind not in ("ode", "sde")
    results, is_normal, _ = call.traced(bounded_norms)
    if is_normal and noise != "std":
        raise InputError(f"a Normal's scale is its standard deviation, but noise={noise!r}.")
    model, graph = model_of(results, kind, noise), dynamics_of(results, kind)
    if hidden := graph.input.size - call.inputs:
        check_against(graph, partial(call.with_hidden, is_timed=model._reads_time), _TOLERANCE)
        # A whole batch shows whether it mixes its members.
        held = np.where(np.arange(hidden) < model._reads_time, TIME, DEVIATE)
        check_against(with_hidden_held(graph, held), call, _TOLERANCE)
    else:
        check_against(model, call, _TOLERANCE)
    model._set(_origin=keep(call, partial(dynamics_of, kind=kind), bounded_norms))
    keep_skips(model, graph)
    return model


def _converted(
    source: Any,
    root: str,
    parameters: Any,
    convert: Callable[["Call", Keep], Any],
    is_sde: bool = False,
) -> Any:
    """The call that `convert` gets has no sizes yet."""
    import_extra("torch")
    from .torch_calling import Call, require_eval
    from .torch_entries import entry_of, module_behind
    from .torch_parameters import as_names, origin_of, trainable_names
    from .torch_twins import twin_of

    module = module_behind(source, root, is_sde)
    with failing_as(f"Cannot import {root}"):
        names = trainable_names(module) if parameters is None else as_names(parameters, module)
        keep = partial(origin_of, names=names, are_required=parameters is not None)
        with twin_of(module) as twin:
            require_eval(twin, root)
            return convert(Call(twin, entry_of(source, twin), root, 0, 0), keep)


def sized(call: "Call", kind: str | None, state_argument: Any) -> "Call":
    """With its step, its convention, and any sizes that were left out."""
    from torch import nn

    from .torch_calling import first_width
    from .torch_conventions import convention_of, infer_states
    from .torch_entries import is_recurrent_layer, sizes_of_recurrent, step_of

    layer: Any = call.forward
    call = replace(call, forward=step_of(layer, kind))
    if is_recurrent_layer(layer):
        parts = sizes_of_recurrent(layer)
        call = replace(
            call, states=call.states or sum(parts), inputs=call.inputs or layer.input_size
        )
        if call.states != sum(parts):
            raise InputError(f"its state has {sum(parts)} values, but states is {call.states}.")
        if isinstance(layer, nn.RNNBase):
            return replace(call, convention="xu", parts=(), keys=())
        return replace(call, convention="up" if parts[1:] else "ux", parts=parts, keys=())
    if kind == "function" and not call.states:
        if (width := first_width(call.module)) is None:
            raise InputError("it has no Linear layer, so its size is unknown; give states=.")
        call = replace(call, states=width - call.inputs)
    call = replace(call, convention=convention_of(call, kind, state_argument))
    return replace(call, states=call.states or infer_states(call, kind))


def as_parts(states: Any) -> dict[str, Any]:
    """The fields of a `Call` that describe the state."""
    if not isinstance(states, tuple | list | Mapping):
        return {"states": 0 if states is None else as_count(states, "states", 1, MOST_SIZE)}
    sizes = states.values() if isinstance(states, Mapping) else states
    parts = tuple(as_count(size, "each of states", 1, MOST_SIZE) for size in sizes)
    keys = tuple(states) if isinstance(states, Mapping) else ()
    return {"states": as_count(sum(parts), "states", 1, MOST_SIZE), "parts": parts, "keys": keys}


def from_torch(
    module: Any,
    *,
    states: int | Sequence[int] | Mapping[str, int] | None = None,
    inputs: int = 0,
    kind: str | None = None,
    noise: str = "std",
    emission: Any = None,
    x0: ArrayLike | None = None,
    parameters: Sequence[str] | None = None,
    state_argument: str | int | None = None,
) -> Any:
    """Convert one step of a torch model, and check the result against it on random probes.

    What returns ``(mean, scale)`` or a distribution, or draws its own noise, becomes a DMM. A bare
    ``Sequential`` becomes an MLP. The module is not changed. docs/importing.md has the details.

    Parameters
    ----------
    module : torch.nn.Module or function
        It takes ``(x)``, x and u, or ``concat(x, u)``; an ODE may also take the time t.
    states, inputs : int
        The sizes of x and u. `states` may be left out if `x0` or the weights show it. For a state
        of several tensors it is a tuple or a dictionary of sizes, and the flat state joins them.
    kind : {"ode", "map", "dmm", "sde", "function"}, optional
        Whether a single tensor is the derivative, the next state, or ``concat(mean, scale)``.
        "sde" reads torchsde's f and g. "function" has no state, as a static controller.
    noise : {"std", "variance", "logvar"}
        What the scale is.
    emission : torch.nn.Module, function or MLP, optional
        From the state, or from the state and the input, to the output.
    x0 : array_like, shape (states,), optional
    parameters : list of str, optional
        The names that the model's `parameters` keep; by default all that training would change.
        Those of the emission are named "emission." and then as in its own module.
    state_argument : name, 0 or 1, optional
        Which of two arguments is the state, where neither their names nor their sizes show it.
    """
    check_options(kind, noise)
    sizes: dict[str, Any] = as_parts(states) | {"inputs": as_count(inputs, "inputs", 0, MOST_SIZE)}
    start = None if x0 is None else read_array(x0, "x0")
    # Modules often keep their start with a batch axis of one.
    if start is not None and start.size == max(start.shape, default=0):
        start = start.ravel()

    of_emission = None
    if emission is not None and isinstance(parameters, list | tuple):
        prefixed = [name for name in parameters if str(name).startswith("emission.")]
        of_emission = [name.removeprefix("emission.") for name in prefixed]
        parameters = [name for name in parameters if name not in prefixed]

    if not sizes["states"] and start is not None and start.ndim == 1:
        sizes["states"] = len(start)
    is_bare = (noise, inputs) == ("std", 0) and all(v is None for v in (kind, emission, states, x0))
    if is_bare and isinstance(module, (nn := import_extra("torch").nn).Sequential | nn.Linear):
        kind = "function"
    if kind == "function" and (emission is not None or x0 is not None):
        raise InputError("kind='function' has no state, and so no emission and no x0.")

    def convert(call: "Call", keep: Keep) -> Any:
        call = sized(replace(call, **sizes), kind, state_argument).workable()[0]
        sizes.update(states=call.states, inputs=call.inputs, parts=call.parts)
        return (
            _function_from(call, keep)
            if kind == "function"
            else _dynamics_from(call, keep, kind, noise)
        )

    def convert_emission(call: "Call", keep: Keep) -> Function:
        from .torch_conventions import emission_call

        return _function_from(emission_call(replace(call, **sizes)), keep)

    model = _converted(module, "module", parameters, convert, kind == "sde")
    if kind == "function":
        return model
    if emission is not None and not isinstance(emission, Function):
        emission = _converted(emission, "emission", of_emission, convert_emission)
    if kind == "sde":
        origin, calculus = model._origin, getattr(module, "sde_type", "ito")
        (model := model.replace(calculus=as_choice(calculus, "sde_type", CALCULI)))._set(
            _origin=origin
        )
    return model.replace(emission=emission, x0=start)


def to_torch(model: Model) -> Any:
    """A float64 module with a model's function, in the user's units.

    An MLP gives a ``Sequential``. Otherwise ``forward(x, u=None)`` returns a DMM's
    ``(mean, std)``, a draw where the noise is not additive, or an ODE's derivative;
    the module also has `emission` and `x0`.
    """
    if not isinstance(model, Model):
        raise InputError(f"model must be an rtsim model, got {describe(model)}.")
    import_extra("torch")
    from .torch_graphs import module_of

    return module_of(model)
