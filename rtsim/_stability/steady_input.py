"""Read an input that is held constant."""

from typing import Any

from .._errors import InputError
from .._models.base import Dynamical
from .._models.distributions import Box
from .._models.signal import Signal
from .._simulate.arguments import checked_presence
from .._validation import Floats, as_array, as_vector


def held_input(model: Dynamical, u: Any) -> Floats:
    """In the user's units."""
    if isinstance(u, Box | Signal):
        raise InputError(f"u is held constant here, so it must be numbers, got {u!r}.")
    if not model._inputs and u is not None and len(as_array(u, "u").ravel()):
        raise InputError("u must be None: the model has no input.")
    u = checked_presence(model, u)
    held = as_vector([] if u is None else u, "u", model._inputs)
    model._units.warn_if_untrained(held)
    return held
