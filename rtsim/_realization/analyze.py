"""The verb that decides observability, reachability and minimality."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._engine.tape import evaluate
from .._errors import InputError
from .._models.embedding import Embedding
from .._models.network import NETWORKS, Network
from .._models.polynomial import PolynomialSystem
from .._validation import ArrayLike, Floats, as_number, as_seed, describe
from .ranks.budget import SECONDS
from .ranks.model_on_alphabet import as_letters
from .reduction.inputs import Inputs

if TYPE_CHECKING:
    from .analysis import Analysis


_TYPICAL_INPUT = 0.318


def _require_smooth_start(net: Network, letters: Floats | None) -> None:
    net._field_and_output.require_analytic("ranks at a point say nothing of the network")
    # Any input that is no special case stands for all.
    typical = net._units.users_input(np.full((1, net._inputs), _TYPICAL_INPUT))
    net._require_analytic_at_start(letters := typical if letters is None else letters)
    if not np.isfinite(evaluate(net._field, net.x0, net._graph_input(letters))).all():
        raise InputError("model's field is not finite at its start; give it another x0.")


def analyze(
    model: Network | PolynomialSystem,
    alphabet: ArrayLike | None = None,
    *,
    seed: int | None = None,
    u: Any = None,
    budget: float = SECONDS,
) -> "Analysis":
    """Decide whether a model is observable, reachable and minimal, in exact arithmetic.

    Parameters
    ----------
    model : ODERNN, ODELSTM, GRUODE, LEM, NeuralODE or PolynomialSystem
        Its activations must be analytic.
    alphabet : array_like, shape (K, m), optional
        The inputs that may be applied, in the user's units. Without it they are the model's own
        letters, or else all of its input space.
    seed : int, optional
    u : Signal, Box or array_like, optional
        What the inputs are like for `.gramians`; by default they switch at random.
    budget : float
        Seconds for the ranks, and for each later question. What would take longer is None.
    """
    from .analysis import Analysis
    from .inquiry import Inquiry

    if not isinstance(model, Network | PolynomialSystem):
        raise InputError(f"model must be a PolynomialSystem, {NETWORKS}; got {describe(model)}.")
    letters = as_letters(model, alphabet)
    if isinstance(net := model.network if isinstance(model, Embedding) else model, Network):
        _require_smooth_start(net, letters)
    inputs = Inputs(model, u, letters)
    return Analysis.of(Inquiry(model, letters, as_seed(seed), as_number(budget, "budget")), inputs)
