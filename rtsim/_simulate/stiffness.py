"""Tell whether stiffness is what held an explicit method back."""

import numpy as np
import scipy

from .._engine import _kernels
from .._engine.tape import evaluate
from .._graph.autodiff import directional
from .._graph.graph import Graph
from .._models.base import Continuous
from .._validation import Floats
from .methods import Stepping
from .problem import MAX_STEPS, OK, Control, Paths, Problem

# A run that tries this many steps is looked into, even if it ends well.
SUSPECT_STEPS = 100_000
_MOST_DENSE_STATES, _PROBING_STEPS = 256, 200


def _fastest_decay(field: Graph, x: Floats, u: Floats) -> float:
    """The greatest size of an eigenvalue of the Jacobian that decays rather than oscillates."""
    derivative, n = directional(field), len(x)
    try:
        if n <= _MOST_DENSE_STATES:
            spectrum = np.linalg.eigvals(evaluate(derivative, x, u, np.eye(n)))
        else:
            jacobian = scipy.sparse.linalg.LinearOperator(
                (n, n), lambda v: evaluate(derivative, x, u, v.ravel()), dtype=np.float64
            )
            start = np.cos(np.arange(n))
            spectrum = scipy.sparse.linalg.eigs(jacobian, 1, v0=start, tol=0.01, maxiter=50)[0]
    except (np.linalg.LinAlgError, scipy.sparse.linalg.ArpackError):
        return 0.0
    return float(np.abs(spectrum[spectrum.real < -0.1 * np.abs(spectrum)]).max(initial=0))


def stiffness_of(
    model: Continuous, stepping: Stepping, control: Control, problem: Problem, paths: Paths
) -> list[str]:
    """Run the busiest member again to where it got, and set its next steps against the Jacobian."""
    member, probe = int(paths.steps.argmax()), Paths.empty(1, 2, model.dim)
    problem, reached = problem.of_member(member), paths.reached[member]

    def advance(begin: float, end: float, start: Floats, most: int) -> None:
        part = problem._replace(times=np.array([[begin, end]]), starts=start)
        limited = control._replace(max_steps=most)
        _kernels.Integrator(*stepping, *limited, *part, *probe).run(0, 1, None)

    begin, end = problem.times[0, [0, -1]]
    if paths.status[member] not in (OK, MAX_STEPS) or not reached > begin:
        return []
    middle = begin + 0.9 * (reached - begin)
    advance(begin, middle, problem.starts, 2 * paths.steps[member])
    if not np.isfinite(state := probe.x[:, 1].copy()).all():
        return []
    advance(middle, end, state, _PROBING_STEPS)
    held = problem.values[0, problem.switches[0].searchsorted(middle, "right") - 1]
    decay = control.rate * _fastest_decay(model._field, state[0], held)
    step = (probe.reached[0] - middle) / max(probe.steps[0], 1)
    # A mode that mattered would need steps well within its time constant.
    if not decay * step > 1:
        return []
    return [
        f"The model is stiff: a mode that decays within {1 / decay:.2g} held the steps to about "
        f"{step:.2g}. rt.simulate is spared that with method='radau' or 'lsoda'."
    ]
