"""Run the compiled integrators, and move each member between them as its stiffness asks."""

from .._engine import _kernels
from .._engine.tape import tape_of
from .._graph.graph import Graph
from .._validation import has_memory
from .methods import choose_stepping, has_letters, quickest, radau_memory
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
    members, times, states = paths.x.shape
    across = members == 1 and stops is None and relift is None and not has_letters(field)
    current = used = explicit = method
    if may_switch := method in SWITCHING:
        interpolates = times > 2 or stops is not None
        current = used = explicit = quickest(field, control, across, interpolates)
        may_switch = has_memory(radau_memory(states, members) * 2)
    waiting, resumes = members, False
    while waiting:
        stepping = choose_stepping(field, current, control, waiting, across, stops)
        lift = None if relift is None else tape_of(relift, stepping.field.target.kind)
        integrator = _kernels.Integrator(
            stepping, control, problem, paths, lift, may_switch, resumes
        )
        waiting = _run(integrator, members, stepping.field.target.lanes, threads)
        if waiting:
            current, used, resumes = explicit if current == "radau" else "radau", "radau", True
    return used if method == "auto" else method
