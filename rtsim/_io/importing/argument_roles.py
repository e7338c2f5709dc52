"""Tell the state from the input, by the names of a function's arguments."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import InputError
from ..._validation import describe

TIME_NAMES = ("t", "time", "_t", "t_", "_")
_STATE = re.compile(r"\b(h|hx|ht|hid|hidden|states?|carry|mem|memory|latents?)\b")
_INPUT = re.compile(r"\b(u|ut|inp|inputs?|act|actions?|controls?|ctrl|force|torque|t|time)\b")
# Usually the state, but a recurrent cell's input is x too.
_LETTER = re.compile(r"\b(x|xt|y|z|zt|s|q)\b")
_STEP = re.compile(r"(?<=_)t(m1)?(?![a-z])")


def _leaning(name: str) -> int:
    """From 2, surely the state, down to -2, surely not."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    words = re.sub(r"[^a-z]+", " ", _STEP.sub("", spaced))
    is_state, is_input = _STATE.search(words), _INPUT.search(words)
    return 2 if is_state else -2 if is_input else int(bool(_LETTER.search(words)))


def is_state_name(name: str) -> bool:
    return _leaning(name) == 2


def is_input_name(name: str) -> bool:
    return _leaning(name) == -2


def input_among(names: Sequence[str], fits: Callable[[str], bool]) -> str:
    """Whether the input is before or after the state's tensors: "us..." or "s...u"."""
    states = "s" * (len(names) - 1)
    orders, first, last = ["u" + states, states + "u"], _leaning(names[0]), _leaning(names[-1])
    # Beside an h and a c, an x is a cell's input.
    is_cell = first == 1 and _leaning(names[1]) == 2
    by_name = orders[1] if last == -2 != first else orders[0] if first == -2 or is_cell else ""
    if by_name and fits(by_name):
        return by_name
    if len(fitting := list(filter(fits, orders))) < 2:
        return (*fitting, by_name or orders[0])[0]
    raise InputError(
        f"either of its arguments {names[0]!r} and {names[-1]!r} may be the input; name that u."
    )


def is_step(sizes: list[int], states: int, kind: str | None) -> bool:
    """Whether results of these sizes suit a model with so many states."""
    is_pair = sizes[0] == states or (kind is not None and sizes == [2 * states])
    return sum(sizes) == states or (kind not in ("ode", "map") and is_pair)


def order_of(
    names: Sequence[str], chosen: Any, fits: Callable[[str], bool], by_names: bool = True
) -> str:
    """Whether two arguments are "xu" or "ux". `fits` says if the sizes allow an order."""
    if chosen is not None:
        chosen = int(chosen) if chosen in ("0", "1") and chosen not in names else chosen
        if isinstance(chosen, bool) or chosen not in (*names, 0, 1):
            raise InputError(
                f"state_argument must be 0, 1 or one of {list(names)}, got {describe(chosen)}."
            )
        return "xu" if chosen in (0, names[0]) else "ux"
    first, second = map(_leaning, names) if by_names else (0, 0)
    by_name = (
        "xu" if first > second else "ux" if first < second and (first, second) != (0, 1) else ""
    )
    if by_name and fits(by_name):
        return by_name
    if len(fitting := [order for order in ("xu", "ux") if fits(order)]) < 2:
        return (*fitting, by_name or "xu")[0]
    raise InputError(
        f"either of its arguments {names[0]!r} and {names[1]!r} may be the state. Say which, as "
        f"state_argument={names[0]!r} or state_argument={names[1]!r}."
    )
