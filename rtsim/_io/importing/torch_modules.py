"""The verbs that convert from and to torch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..._errors import InputError, import_extra
from ..._models.base import Model
from ..._models.function import Function
from ..._validation import ArrayLike, as_count, describe, read_array
from ..files import failing_as
from .assembly import check_against, check_options, dynamics_of, function_of, model_of
from .origin import keep_skips

# Above torch's own error: its softplus is off by up to 2.1e-9.
_TOLERANCE = 1e-6
# `origin_of`, with the names of the parameters to keep.
Keep = Callable[..., Any]


def _function_from(root: str, width: int | None, module: Any, keep: Keep) -> Function:
    from .torch_calling import Call, first_width, require_eval

    require_eval(module, root)
    if (width := width or first_width(module)) is None:
        raise InputError("it has no Linear layer, so its size is unknown.")
    call = Call(module, root, width, 0, "x").workable()[0]
    results, is_normal, _ = call.traced(bounded_norms=False)
    if len(results) > 1:
        advice = "; wrap it in a module that returns the mean alone" * is_normal
        raise InputError(f"it must return one tensor, not {len(results)}{advice}.")
    function = function_of(results[0].trace.graph(results[0]))
    check_against(function, call, _TOLERANCE)
    function._set(_origin=keep(call, lambda found: found[0].trace.graph(*found), False))
    return function


def _converted(module: Any, root: str, parameters: Any, convert: Callable[[Any, Keep], Any]) -> Any:
    torch = import_extra("torch")
    from .torch_parameters import as_names, origin_of, trainable_names
    from .torch_twins import twin_of

    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{root} must be a torch.nn.Module, got {describe(module)}.")
    with failing_as(f"Cannot import {root}"):
        names = trainable_names(module) if parameters is None else as_names(parameters, module)
        keep = partial(origin_of, names=names, are_required=parameters is not None)
        with twin_of(module) as twin:
            return convert(twin, keep)


def from_torch(
    module: Any,
    *,
    states: int | None = None,
    inputs: int = 0,
    kind: str | None = None,
    noise: str = "std",
    emission: Any = None,
    x0: ArrayLike | None = None,
    parameters: Sequence[str] | None = None,
    state_argument: str | int | None = None,
) -> Any:
    """Convert a feed-forward torch module, and check the result against it on random probes.

    A module that returns ``(mean, scale)`` or a ``Normal`` becomes a DMM. A bare ``Sequential``
    becomes an MLP. The module is not changed. docs/importing.md lists the operations.

    Parameters
    ----------
    module : torch.nn.Module
        Its ``forward`` takes ``(x)``, ``(x, u)`` or ``concat(x, u)``; an ODE's may also take t.
    states, inputs : int
        The sizes of x and u. `states` may be left out if `x0` or the weights show it.
    kind : {"ode", "map", "dmm"}, optional
        Whether a single tensor is the derivative, the next state, or ``concat(mean, scale)``.
    noise : {"std", "variance", "logvar"}
        What the scale is.
    emission : torch.nn.Module or MLP, optional
        From the state to the output.
    x0 : array_like, shape (states,), optional
    parameters : list of str, optional
        The names that the model's `parameters` keep; by default all that training would change.
        Those of the emission are named "emission." and then as in its own module.
    state_argument : name, 0 or 1, optional
        Which of two arguments is the state, where neither their names nor their sizes show it.
    """
    check_options(kind, noise)
    states = None if states is None else as_count(states, "states", 1, 2**16)
    inputs = as_count(inputs, "inputs", 0, 2**16)
    start = None if x0 is None else read_array(x0, "x0")
    # Modules often keep their start with a batch axis of one.
    if start is not None and start.size == max(start.shape, default=0):
        start = start.ravel()

    of_emission = None
    if emission is not None and isinstance(parameters, list | tuple):
        prefixed = [name for name in parameters if str(name).startswith("emission.")]
        of_emission = [name.removeprefix("emission.") for name in prefixed]
        parameters = [name for name in parameters if name not in prefixed]

    def convert(module: Any, keep: Keep) -> Any:
        from .torch_calling import Call, convention_of, infer_states, require_eval

        nn = import_extra("torch").nn
        is_bare = kind is None and noise == "std" and emission is None and x0 is None
        if is_bare and not states and not inputs and isinstance(module, nn.Sequential | nn.Linear):
            return _function_from("module", None, module, keep)
        require_eval(module, "module")
        n, m = states or (len(start) if start is not None and start.ndim == 1 else 0), inputs
        if isinstance(module, nn.RNNCellBase):
            n = n or module.hidden_size * (1 + isinstance(module, nn.LSTMCell))
            m = m or module.input_size
        convention = convention_of(module, n, m, kind, state_argument)
        n = n or infer_states(module, m, convention, kind)
        call = Call(module, "module", n, m, convention).workable()[0]
        results, is_normal, _ = call.traced(bounded_norms=kind != "ode")
        if is_normal and noise != "std":
            raise InputError(f"a Normal's scale is its standard deviation, but noise={noise!r}.")
        check_against(model := model_of(results, kind, noise), call, _TOLERANCE)
        model._set(_origin=keep(call, partial(dynamics_of, kind=kind), kind != "ode"))
        keep_skips(model, dynamics_of(results, kind))
        return model

    model = _converted(module, "module", parameters, convert)
    if isinstance(model, Function):
        return model
    if emission is not None and not isinstance(emission, Function):
        emission = _converted(
            emission,
            "emission",
            of_emission,
            partial(_function_from, "emission", model.dim),
        )
    return model.replace(emission=emission, x0=start)


def to_torch(model: Model) -> Any:
    """A float64 module with a model's function, in the user's units.

    An MLP gives a ``Sequential``. Otherwise ``forward(x, u=None)`` returns a DMM's
    ``(mean, std)``, or an ODE's derivative; the module also has `emission` and `x0`.
    """
    if not isinstance(model, Model):
        raise InputError(f"model must be an rtsim model, got {describe(model)}.")
    import_extra("torch")
    from .torch_graphs import module_of

    return module_of(model)
