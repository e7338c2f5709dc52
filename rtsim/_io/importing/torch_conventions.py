"""Find out in which way a module's `forward`, or a function, takes the state and the input."""

import inspect
from dataclasses import replace
from typing import Any

import torch

from ..._errors import InputError
from .argument_roles import TIME_NAMES, input_among, is_input_name, is_state_name, is_step, order_of
from .torch_calling import Call

_MOST_SIZES_TRIED = 24


class _Signature:
    def __init__(self, forward: Any) -> None:
        if isinstance(forward, torch.jit.ScriptModule):
            method: Any = forward.forward
            names = [argument.name for argument in method.schema.arguments[1:]]
            listed = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
        elif inspect.isbuiltin(forward):
            listed = [inspect.Parameter("x", inspect.Parameter.POSITIONAL_ONLY)]
        else:
            function = forward.forward if isinstance(forward, torch.nn.Module) else forward
            listed = list(inspect.signature(function).parameters.values())
        named = [a for a in listed if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
        self.names = [argument.name for argument in named]
        self.needed = sum(argument.default is argument.empty for argument in named)
        self.is_open = any(argument.kind == argument.VAR_POSITIONAL for argument in listed)

    def place_of_time(self, others: int, has_input: bool) -> int | None:
        """Where so many `others` are not the time."""
        names = self.names
        times = [i for i, name in enumerate(names[: others + 1]) if name in TIME_NAMES]
        is_optional_input = times and times[0] and len(names) <= others
        if times and len(names) > 1 and not is_optional_input:
            return times[0]
        if self.needed > others and "u" not in names[:2]:
            return None if is_state_name(names[1]) and not has_input else 0
        return None


def _runs(call: Call, kind: str | None) -> bool:
    """And returns what a model of that kind should."""
    try:
        call = call if call.states else replace(call, states=infer_states(call, kind))
        sizes = call.workable()[1]
    except InputError:
        return False
    return kind == "function" or is_step(sizes, call.states, kind)


def convention_of(call: Call, kind: str | None, state_argument: Any) -> str:
    """As `Call` describes it."""
    signature, has_input = _Signature(call.forward), bool(call.inputs)
    names, may_read_time = signature.names, kind in ("ode", "sde")
    has_time = may_read_time and not set(names).isdisjoint(TIME_NAMES)
    is_spread = signature.needed - has_time == len(call.parts) + has_input and len(call.parts) > 1
    others = (len(call.parts) if is_spread else 1) + has_input
    time = signature.place_of_time(others, has_input) if may_read_time else None
    rest = [name for i, name in enumerate(names) if i != time]
    hides_state = others == 1 and any(map(is_state_name, rest[1:2])) and not is_state_name(rest[0])
    if signature.needed - (time is not None and time < signature.needed) > others or hides_state:
        raise InputError(
            f"its forward takes ({', '.join(names)}). It must take (x), or (x, u) with the input's "
            "size as inputs=; with kind='ode', it may also take the time t. For a state of "
            "several tensors, give states= as a tuple."
        )

    def spelt(letters: str) -> str:
        letters = letters.replace("x", "p") if call.parts else letters
        return letters if time is None else f"{letters[:time]}t{letters[time:]}"

    def fits(letters: str) -> bool:
        return _runs(replace(call, convention=spelt(letters)), kind)

    if is_spread:
        return spelt(input_among(rest[:others], fits) if has_input else "s" * others)
    if not has_input or (len(rest) < 2 and not signature.is_open):
        return spelt("v" if has_input else "x")
    return spelt(order_of(rest[:2] if len(rest) > 1 else ["x", "u"], state_argument, fits))


def emission_call(call: Call) -> Call:
    """It reads the state, flat or in its parts, and the input only if it must."""
    alone = replace(call, inputs=0, parts=(), keys=())
    tries = [alone, *[replace(call, inputs=0)] * bool(call.parts)]
    tries += [replace(alone, inputs=call.inputs), call] * bool(call.inputs)
    names = _Signature(call.forward).names
    # An input that has a default is still meant to be read.
    if call.inputs and len(names) == 2 and is_input_name(names[1]):
        tries.reverse()
    failures = []
    for attempt in tries:
        try:
            return replace(attempt, convention=convention_of(attempt, "function", None)).workable()[
                0
            ]
        except InputError as error:
            failures.append(error)
    raise failures[-1 if len(names) > 1 and tries[0] is alone else 0]


def infer_states(call: Call, kind: str | None) -> int:
    """The one size, among those of its weights, for which it returns a state of that size."""
    sizes = {size for weight in call.module.parameters() for size in weight.shape}
    candidates = sorted({n for s in sizes for n in (s, s - call.inputs, 2 * s) if n > 0})
    fitting = [n for n in candidates[:_MOST_SIZES_TRIED] if _runs(replace(call, states=n), kind)]
    if len(fitting) != 1:
        raise InputError(
            "the size of its state does not show in its weights; give states= and inputs=."
        )
    return fitting[0]
