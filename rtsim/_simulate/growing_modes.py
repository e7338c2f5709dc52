"""Keep Radau from damping an unstable mode that is still too small for its error control to see."""

import numpy as np

from .._engine.tape import evaluate
from .._graph.graph import Graph
from .._validation import Floats, Integers
from .methods import derivative_of
from .problem import HANDED_OVER, Control, Paths, Problem

# A step this long, in units of a mode's own time, follows it to seven digits.
_RESOLVING_STEP = 0.7
# By then a mode that began as a rounding error has come into sight.
_LOG_GROWTH = 40
_ENTRIES_AT_ONCE = 2**20


def _rows(array: Floats, members: Integers) -> Floats:
    return array[members % len(array)]


def _inputs_at(problem: Problem, members: Integers, t: Floats) -> Floats:
    if len(problem.switches) == 1:
        segments = problem.switches[0].searchsorted(t, "right")
    else:
        segments = np.count_nonzero(problem.switches[members] <= t[:, None], axis=1)
    inputs: Floats = problem.values[members % len(problem.values), segments - 1]
    constants = problem.constants
    return inputs if constants is None else np.hstack([inputs, _rows(constants, members)])


def _all_dissipate(jacobians: Floats) -> bool:
    """Whether a diagonal Lyapunov function serves each, at a tenth of the eigenvalues' cost."""
    scaled = jacobians / np.abs(np.diagonal(jacobians, axis1=1, axis2=2))[..., None]
    try:
        return bool(np.isfinite(np.linalg.cholesky(-scaled - scaled.mT)).all())
    except np.linalg.LinAlgError:
        return False


def _ceilings(jacobians: Floats, time_left: Floats) -> Floats:
    if _all_dissipate(jacobians := np.nan_to_num(jacobians, posinf=0, neginf=0)):
        return np.zeros((len(jacobians), 2))
    eigenvalues = np.linalg.eigvals(jacobians)
    grows = eigenvalues.real * time_left[:, None] > 1
    fastest = np.abs(eigenvalues).max(axis=1, where=grows, initial=0)
    slowest = eigenvalues.real.min(axis=1, where=grows, initial=np.inf)
    return np.column_stack([_RESOLVING_STEP / fastest, _LOG_GROWTH / slowest])


@np.errstate(all="ignore")
def step_ceilings(
    field: Graph, problem: Problem, paths: Paths, control: Control, resumes: bool
) -> Floats:
    """For each member, its longest step and how long that holds, from where Radau takes it."""
    count, _, n = paths.x.shape
    reports, ceilings = paths.reports, np.zeros((count, 2))
    taken = np.flatnonzero(reports["status"] == HANDED_OVER) if resumes else np.arange(count)
    for members in np.array_split(
        taken, min(-(-len(taken) * n * n // _ENTRIES_AT_ONCE), len(taken))
    ):
        first, last = _rows(problem.times[:, [0, -1]], members).T
        x = (
            paths.x[members, reports["outputs"][members]]
            if resumes
            else _rows(problem.starts, members)
        )
        t = reports["reached"][members] if resumes else first
        u = _inputs_at(problem, members, t)
        columns = evaluate(derivative_of(field), x[:, None], u[:, None], np.eye(n))
        ceilings[members] = _ceilings(control.rate * columns.mT, last - t)
    return ceilings
