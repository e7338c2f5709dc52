"""Sets of inputs, and random starts."""

from typing import TypeGuard

import numpy as np

from .._errors import InputError
from .._results import brief
from .._validation import ArrayLike, Floats, Immutable, as_array, frozen

# Beyond it, a box's width would overflow.
_FARTHEST = 1e300


def _as_pair(
    first: ArrayLike, second: ArrayLike, names: tuple[str, str], finite: bool = True
) -> list[Floats]:
    a, b = as_array(first, names[0], finite=finite), as_array(second, names[1], finite=finite)
    if max(a.ndim, b.ndim) > 1 or (a.size != b.size and 1 not in (a.size, b.size)):
        raise InputError(
            f"{names[0]} and {names[1]} must be numbers or vectors of one length, got shapes "
            f"{a.shape} and {b.shape}."
        )
    return [frozen(array.copy()) for array in np.broadcast_arrays(a, b)]


class Box(Immutable):
    """Every input with ``low <= u <= high``. A number stands for all channels.

    Only in `Leaves` may an end be infinite.
    """

    low: Floats
    high: Floats

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        low, high = _as_pair(low, high, ("low", "high"), finite=isinstance(self, Uniform))
        if np.isnan([low, high]).any() or (low == np.inf).any() or (high == -np.inf).any():
            raise InputError(
                f"low and high must be finite, or open to the outside; got {brief(low)} and "
                f"{brief(high)}."
            )
        if (low > high).any():
            raise InputError(f"low must not exceed high, got {brief(low)} and {brief(high)}.")
        if np.nan_to_num(np.abs([low, high]), posinf=0).max(initial=0) > _FARTHEST:
            raise InputError(f"A box must lie within ±1e300, got {brief(low)} to {brief(high)}.")
        self._set(low=low, high=high)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({brief(self.low)}, {brief(self.high)})"


class Uniform(Box):
    """An input that is drawn afresh at each step, uniformly from `low` to `high`.

    Whatever covers every input in a box, such as a proof, takes it as that box.
    """


def is_any_input(u: object) -> TypeGuard[Box]:
    """Whether `u` stands for every input within a box, and not for random draws from it."""
    return isinstance(u, Box) and not isinstance(u, Uniform)


def box_from_ends(ends: ArrayLike, name: str) -> Box | None:
    """From the low ends, followed by the high ones. One pair serves every channel."""
    if len(ends) % 2:
        raise InputError(f"{name} takes low ends and as many high ends, got {len(ends)} numbers.")
    return Box(*map(np.squeeze, np.reshape(ends, (2, -1)))) if len(ends) else None


class Gaussian(Immutable):
    """A random start with independent components. A number stands for all components."""

    mean: Floats
    std: Floats

    def __init__(self, mean: ArrayLike, std: ArrayLike) -> None:
        mean, std = _as_pair(mean, std, ("mean", "std"))
        if (std < 0).any():
            raise InputError(f"std must be zero or positive, got {brief(std)}.")
        self._set(mean=mean, std=std)

    def __repr__(self) -> str:
        return f"Gaussian({brief(self.mean)}, {brief(self.std)})"
