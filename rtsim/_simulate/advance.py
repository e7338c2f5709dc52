"""Run the compiled integrators, and move each member between them as its stiffness asks."""

from collections.abc import Hashable
from typing import NamedTuple

from .._engine import _kernels, targets
from .._engine.tape import tape_of
from .._graph.graph import Graph, once_per_graph
from .._validation import has_memory
from .growing_modes import step_ceilings
from .methods import Stepping, choose_stepping, has_letters, quickest, radau_memory
from .problem import Control, Paths, Problem
from .schedule import Stops
from .threads import progress, run_tasks, thread_count

# These begin with an explicit method, and go over to Radau IIA where that is quicker.
SWITCHING = ("auto", "lsoda")
# Many tasks even out the threads' loads, but lanes idle at the end of each.
_TASKS_PER_THREAD, _FEWEST_TILES = 8, 16


def _run(integrator: _kernels.Integrator, members: int, lanes: int, threads: int | None) -> int:
    """It returns how many members were handed over."""
    tiles = -(-members // lanes)
    threads = 1 if tiles == 1 and threads is None else thread_count(threads)
    if min(tiles, threads) == 1:
        return integrator.run(0, members, progress.get())
    tasks = threads * min(max(tiles // (threads * _FEWEST_TILES), 1), _TASKS_PER_THREAD)
    return sum(run_tasks(integrator.run, members, -(-tiles // tasks) * lanes, threads))


class _Plan(NamedTuple):
    method: str
    stepping: Stepping
    may_switch: bool


def _plan(
    field: Graph,
    control: Control,
    method: str,
    members: int,
    times: int,
    stops: Stops | None,
    drifts: bool,
) -> _Plan:
    across = members == 1 and stops is None and not drifts and not has_letters(field)
    if may_switch := method in SWITCHING:
        method = quickest(field, control, across, interpolates=times > 2 or stops is not None)
        may_switch = has_memory(2 * radau_memory(field.state.size, members))
    return _Plan(
        method, choose_stepping(field, method, control, members, across, stops), may_switch
    )


@once_per_graph
def _latest_plan(_: Graph) -> dict[Hashable, _Plan]:
    """Planning would take a good part of a short run that is called in a loop."""
    return {}


def advance(
    field: Graph,
    problem: Problem,
    paths: Paths,
    control: Control,
    method: str,
    threads: int | None,
    stops: Stops | None,
    relift: Graph | None = None,
) -> str:
    """Fill in the paths, and name the method: "radau" if any member was moved to it.

    With `relift`, each member's drift is measured.
    """
    members, times, _ = paths.x.shape
    known, key = _latest_plan(field), (control, method, members, times, relift is None, targets.isa)
    if stops is not None or (plan := known.get(key)) is None:
        plan = _plan(field, control, method, members, times, stops, relift is not None)
        known.clear()
        known.update({key: plan} if stops is None else {})
    (used, stepping, may_switch), resumes = plan, False
    while True:
        target = stepping.field.target
        lift = None if relift is None else tape_of(relift, target.kind)
        is_implicit = stepping.linearization is not None
        ceilings = step_ceilings(field, problem, paths, control, resumes) if is_implicit else None
        integrator = _kernels.Integrator(
            stepping, control, problem, paths, lift, ceilings, may_switch, resumes
        )
        if not (waiting := _run(integrator, members, target.lanes, threads)):
            return used if method == "auto" else method
        used, resumes = "radau", True
        if stepping is plan.stepping:
            stepping = choose_stepping(field, "radau", control, waiting, False, stops)
        else:
            stepping = plan.stepping
