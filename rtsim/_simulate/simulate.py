"""The verb that integrates a continuous model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InputError
from .._models.base import Continuous
from .._models.by_member import by_member
from .._models.embedding import Embedding
from .._models.events import Event
from .._models.signal import Signal
from .._validation import ArrayLike, as_choice, as_count, as_number, describe
from .advance import SWITCHING
from .arguments import require_continuous, switched_input, view_starts
from .devices import as_device
from .integrate import Options, integrate
from .methods import METHODS
from .schedule import as_stops, as_times
from .solution import Solution

CHOICES = (*SWITCHING, *METHODS)
RTOL, ATOL = 1e-8, 1e-10
_SMALLEST_RTOL, _SMALLEST_ATOL = 1e-14, 1e-200


def _as_tolerances(rtol: float, atol: float) -> tuple[float, float]:
    rtol = as_number(rtol, "rtol", zero_allowed=True)
    atol = as_number(atol, "atol", zero_allowed=True)
    if rtol == atol == 0:
        raise InputError("rtol and atol cannot both be zero.")
    return max(rtol, _SMALLEST_RTOL), max(atol, _SMALLEST_ATOL)


def _as_relift(relift: Any, model: Continuous) -> bool | None:
    if relift is None:
        return None
    if not isinstance(relift, bool | np.bool_):
        raise InputError(f"relift must be True, False or None, got {describe(relift)}.")
    if relift and not isinstance(model, Embedding):
        raise InputError(f"relift applies only to what rt.embed returns, got {model!r}.")
    return bool(relift)


def starts_of(model: Continuous, x0: Any) -> Any:
    """An embedding also takes its network's."""
    sizes = [model.network.dim] if isinstance(model, Embedding) else []
    return model.x0 if x0 is None else view_starts(x0, *sizes, model.dim)


def simulate(
    model: Continuous,
    t: ArrayLike,
    u: ArrayLike | Signal | None = None,
    x0: ArrayLike | None = None,
    *,
    rtol: float = RTOL,
    atol: float = ATOL,
    method: str = "auto",
    max_steps: int | None = None,
    relift: bool | None = None,
    threads: int | None = None,
    stop: Event | Sequence[Event] | None = None,
    parameters: Mapping[str, ArrayLike] | None = None,
    device: str = "cpu",
) -> Solution:
    """Integrate a continuous-time network or a polynomial system.

    Parameters
    ----------
    model : ODERNN, ODELSTM, GRUODE, LEM, NeuralODE or PolynomialSystem
    t : array_like
        The times to report, the start first. ``[start, end]`` stores nothing in between.
        Decreasing times run backwards.
        It may have a row for each member, and the rows may differ in length.
    u : array_like of shape (m,), Signal, or a list with a Signal for each member, optional
    x0 : array_like, shape (n,) or (batch, n), optional
        The model's own by default. An embedding takes its network's start, or a lifted one.
    rtol, atol : float
        Each step keeps each state's estimated error within ``atol + rtol * |x|``.
    method : {"auto", "dopri5", "vern8", "taylor", "radau", "lsoda"}
        "auto" takes the quickest of the next three that is safe for the model and the tolerance,
        and moves a member to "radau" while it is stiff. "lsoda" does the same.
    max_steps : int, optional
        The steps that a member may try; by default a million, and ten for each switch.
    relift : bool, optional
        By default, an embedding's member that starts as a lift stays one, and so cannot drift.
        True also replaces any other start by the lift of its projection. False integrates the
        polynomial field as it is.
    threads : int, optional
        All available cores by default. The result does not depend on it.
    stop : Exceeds or Leaves, or a list of them, optional
        A member ends at the first time that one of these holds, with the status "stopped".
    parameters : dict, optional
        For some names of the model's `parameters`, a value for each member on the first axis.
    device : {"cpu", "cuda"}
        A GPU has "dopri5" and "vern8", and refuses a model that is too stiff for them.
    """
    model, (times, padding) = require_continuous(model), as_times(t)
    options = Options(
        *_as_tolerances(rtol, atol),
        as_choice(method, "method", CHOICES),
        None if max_steps is None else as_count(max_steps, "max_steps", 1),
        _as_relift(relift, model),
        threads,
        as_device(device),
    )
    drive, starts = switched_input(model, u, times), starts_of(model, x0)
    model, constants = by_member(model, parameters)
    stops = None if stop is None else as_stops(stop, model)
    return integrate(model, times, drive, starts, options, stops, padding, constants)
