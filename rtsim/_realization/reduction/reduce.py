"""The verb that shrinks a model."""

from typing import Any

import numpy as np

from ..._errors import InputError, quietly, warn
from ..._models.base import Continuous
from ..._models.formula import Formula
from ..._models.network import Network
from ..._models.neural_ode import NeuralODE
from ..._models.polynomial import PolynomialSystem
from ..._validation import ArrayLike, Floats, as_number, as_seed, describe, frozen
from ..ranks.budget import SECONDS, Budget, Overrun
from ..ranks.model_on_alphabet import as_letters
from .inputs import Inputs
from .reduction import Reduction, Removal


def _exactly(net: Continuous, letters: Floats | None, seed: int, budget: float) -> Reduction:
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


def _within(net: Network, exact: Reduction, inputs: Inputs, tol: float) -> Reduction:
    from .approximation import approximate

    first: Any = exact.model
    with quietly(), np.errstate(all="ignore"):
        model, cells, error = approximate(
            net, first, inputs, tol, np.random.default_rng(exact.seed)
        )
    state_map, removed = np.eye(net.dim), []
    if cells is not None:
        parts = getattr(net, "_PARTS", 1)
        state_map = exact.state_map.reshape(parts, -1, net.dim)[:, cells].reshape(-1, net.dim)
        survivors = np.setdiff1d(
            range(net.dim // parts), [removal.index for removal in exact.removed]
        )
        reason = "the others stand in for it, within the tolerance"
        dropped = [Removal(int(i), "approximated", reason) for i in np.delete(survivors, cells)]
        removed = sorted([*exact.removed, *dropped], key=lambda removal: removal.index)
    found = frozen(state_map), tuple(removed)
    return Reduction(
        model, model.dim, net.dim, *found, False, exact.alphabet, error, None, exact.seed
    )


def reduce(
    net: Network | PolynomialSystem,
    alphabet: ArrayLike | None = None,
    *,
    tol: float | None = None,
    u: Any = None,
    seed: int | None = None,
    budget: float = SECONDS,
) -> Reduction:
    """A smaller model with the same outputs from its start, or with outputs within `tol`.

    A network loses its duplicate, sign-flipped, dead and unobserved neurons. A linear one gets
    Kalman's decomposition, and a neural ODE loses its dead and unobserved states. A polynomial
    system loses its constant and repeated coordinates, and is then lumped.

    Parameters
    ----------
    net : ODERNN, ODELSTM, GRUODE, LEM, NeuralODE or PolynomialSystem
    alphabet : array_like, shape (K, m), optional
        The inputs for which the outputs must be the same; the model's own letters, or else all.
    tol : float, optional
        The RMS error allowed in each output of a network, in the user's units.
    u : Signal, Box or array_like, optional
        With `tol`, what the inputs are like. Random words of the alphabet serve without it.
    seed : int, optional
    budget : float
        Seconds that the exact part may take.
    """
    from .cells import WIRED

    if not isinstance(net, Network | PolynomialSystem):
        raise InputError(
            "net must be an ODERNN, an ODELSTM, a GRUODE, an LEM, a NeuralODE or a "
            f"PolynomialSystem; got {describe(net)}."
        )
    if isinstance(net, Network):
        net._require_state_space_form()
    if not isinstance(net, (*WIRED, NeuralODE, PolynomialSystem)):
        emission = None if net._readout is None else Formula.of(net._readout)
        net = NeuralODE(Formula.of(net._field), emission=emission, x0=net.x0)._in_units(net._units)
    letters, seed, budget = as_letters(net, alphabet), as_seed(seed), as_number(budget, "budget")
    if tol is None:
        if u is not None:
            raise InputError("u has no use without tol: an exact reduction takes an alphabet.")
        found = _exactly(net, letters, seed, budget)
        if found.verification is not None and not found.verification.ok:
            warn(
                f"The reduced model's paths are {found.verification.max_error:.2g} from the "
                "original's. The model magnifies the rounding of its weights, as a saturated "
                "embedding does."
            )
        return found
    if not isinstance(net, Network):
        raise InputError("tol applies to networks: reduce the network, and embed the result.")
    if u is None and letters is None:
        raise InputError("tol needs u, a Signal or a Box that says what the inputs are like.")
    tol, inputs = as_number(tol, "tol"), Inputs(net, u, letters)
    return _within(net, _exactly(net, letters, seed, budget), inputs, tol)
