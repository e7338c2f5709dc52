"""The verb that shrinks a model."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..._errors import InputError, quietly, warn
from ..._models.alphabets import as_alphabet
from ..._models.base import Continuous, Discrete
from ..._models.formula import Formula
from ..._models.general import SDE
from ..._models.network import Network
from ..._models.neural_ode import NeuralODE
from ..._models.polynomial import PolynomialSystem
from ..._models.recurrent import Recurrent
from ..._simulate.arguments import require_dynamical
from ..._validation import ArrayLike, Floats, as_number, as_seed, describe, frozen
from ..ranks.budget import SECONDS, Budget, Overrun
from ..ranks.model_on_alphabet import as_letters
from .inputs import Inputs
from .reduction import Reduction, Removal


def _exactly(
    net: Continuous | Discrete, letters: Floats | None, seed: int, budget: float
) -> Reduction:
    from .plans import plan_for, verified

    try:
        plan = plan_for(net, letters, np.random.default_rng(seed), Budget(budget))
        assert plan is not None
        model, state_map = plan.build() if plan.removed else (net, np.eye(net.dim))
    except Overrun as limit:
        raise InputError(f"{net!r} cannot be reduced: {limit}.") from None
    except OverflowError:
        raise InputError(f"{net!r} cannot be reduced: a new weight would overflow.") from None
    check = verified(net, model, state_map, letters, seed)
    sizes = model.dim, net.dim
    return Reduction(
        model, *sizes, frozen(state_map), plan.removed, True, letters, 0.0, check, seed
    )


def _with_dropped(removed: tuple[Removal, ...], dropped: Iterable[int]) -> tuple[Removal, ...]:
    reason = "the others stand in for it, within the tolerance"
    more = [Removal(int(index), "approximated", reason) for index in dropped]
    return tuple(sorted([*removed, *more], key=lambda removal: removal.index))


def _by_cells(net: Recurrent, exact: Reduction, inputs: Inputs, tol: float) -> Reduction:
    from .approximation import approximate

    first: Any = exact.model
    with quietly(), np.errstate(all="ignore"):
        model, cells, error = approximate(
            net, first, inputs, tol, np.random.default_rng(exact.seed)
        )
    state_map, removed = np.eye(net.dim), tuple[Removal, ...]()
    if cells is not None:
        parts = getattr(net, "_PARTS", 1)
        state_map = exact.state_map.reshape(parts, -1, net.dim)[:, cells].reshape(-1, net.dim)
        survivors = np.setdiff1d(
            range(net.dim // parts), [removal.index for removal in exact.removed]
        )
        removed = _with_dropped(exact.removed, np.delete(survivors, cells))
    found = frozen(state_map), removed
    return Reduction(
        model, model.dim, net.dim, *found, False, exact.alphabet, error, None, exact.seed
    )


def _by_projection(
    net: Continuous | Discrete, u: Any, letters: Floats | None, tol: float, seed: int, budget: float
) -> Reduction:
    from .order_search import OrderSearch
    from .pruning import Pruning
    from .records import RecordSource

    source = RecordSource(net, u, letters)
    with quietly(), np.errstate(all="ignore"):
        pruning = Pruning(net)
        found = OrderSearch(net, source, tol, seed, budget).smallest(pruning.equations())
    model, state_map, kept, error = found or (net, np.eye(net.dim), np.arange(net.dim), 0.0)
    removed = pruning.removed if found else ()
    if kept is not None:
        gone = [*kept, *(removal.index for removal in removed)]
        removed = _with_dropped(removed, np.setdiff1d(range(net.dim), gone))
    sizes = model.dim, net.dim
    return Reduction(model, *sizes, frozen(state_map), removed, False, letters, error, None, seed)


def _letters_of(net: Any, alphabet: ArrayLike | None) -> Floats | None:
    """Also checks that it is a model that can be reduced."""
    if isinstance(net, Network | PolynomialSystem):
        return as_letters(net, alphabet)
    if isinstance(net, SDE):
        require_dynamical(net)
    if not isinstance(net, Discrete):
        raise InputError(f"net must be a model with a state, got {describe(net)}.")
    if net._letters is not None:
        raise InputError("net is built on a polynomial system; reduce that, and discretize it.")
    if alphabet is None or not net._inputs:
        return None
    return as_alphabet(alphabet, "alphabet", net._inputs)


def _as_neural_ode(net: Network) -> NeuralODE:
    if net._reads_time or net._has_feedthrough:
        what = "reads the time" if net._reads_time else "has an emission that reads the input"
        raise InputError(f"net {what}, so it has no exact reduction; give tol and u.")
    emission = None if net._readout is None else Formula.of(net._readout)
    return NeuralODE(Formula.of(net._field), emission=emission, x0=net.x0)._in_units(net._units)


def reduce(
    net: Continuous | Discrete,
    alphabet: ArrayLike | None = None,
    *,
    tol: float | None = None,
    u: Any = None,
    seed: int | None = None,
    budget: float = SECONDS,
) -> Reduction:
    """A smaller model with the same outputs from its start, or with outputs within `tol`.

    A network of cells loses its duplicate, sign-flipped, dead and unobserved neurons. A linear one
    gets Kalman's decomposition. A polynomial system loses its constant and repeated coordinates,
    and is then lumped. Any other model loses its dead and unobserved states.

    With `tol`, a network of cells loses further cells. Any other model is projected by its
    Gramians. Both are then fitted to the original's outputs.

    Parameters
    ----------
    net : any model with a state, continuous or discrete
    alphabet : array_like, shape (K, m), optional
        The inputs for which the outputs must be the same; the model's own letters, or else all.
    tol : float, optional
        The RMS error allowed in each output, in the user's units. For a DMM, it is that of the run
        without noise, and the noise is projected with the states.
    u : Signal, Box, Uniform or array_like, optional
        With `tol`, what the inputs are like. Random words of the alphabet serve without it.
    seed : int, optional
    budget : float
        Seconds that the exact part may take, or the search for a projection.
    """
    from .cells import WIRED
    from .plans import is_linear_network

    letters, seed, budget = _letters_of(net, alphabet), as_seed(seed), as_number(budget, "budget")
    if tol is None:
        if u is not None:
            raise InputError("u has no use without tol: an exact reduction takes an alphabet.")
        if isinstance(net, Network) and (
            net._has_feedthrough or not isinstance(net, (*WIRED, NeuralODE))
        ):
            net = _as_neural_ode(net)
        found = _exactly(net, letters, seed, budget)
        if found.verification is not None and not found.verification.ok:
            warn(
                f"The reduced model's paths are {found.verification.max_error:.2g} from the "
                "original's. The model magnifies the rounding of its weights, as a saturated "
                "embedding does."
            )
        return found
    if isinstance(net, PolynomialSystem):
        raise InputError("tol applies to networks: reduce the network, and embed the result.")
    if u is None and letters is None and net._inputs:
        raise InputError("tol needs u, a Signal or a Box that says what the inputs are like.")
    tol = as_number(tol, "tol")
    if not isinstance(net, WIRED) or is_linear_network(net):
        return _by_projection(net, u, letters, tol, seed, budget)
    inputs = Inputs(net, u, letters)
    return _by_cells(net, _exactly(net, letters, seed, budget), inputs, tol)
