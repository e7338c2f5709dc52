"""Integrate on a GPU, by an explicit Runge-Kutta method; see csrc/cuda/integrate.cuh."""

import numpy as np

from ..._engine.cuda.kernels import Kernel, routine_for
from ..._engine.cuda.queue import Queue, packed
from ..._errors import InputError
from ..._graph.graph import Graph
from ..._validation import Floats, as_array
from ..events import watched_events
from ..methods import METHODS, quickest
from ..problem import CARD_REPORTS, HANDED_OVER, MANY_STEPS, STOPPED, Control, Paths, Problem
from ..schedule import Stops
from .pieces import in_pieces, warps_for

_STAGES = {"dopri5": 7, "vern8": 17}
# The stages are unrolled if their text has at most so many operations.
MOST_UNROLLED_COST = 12_000
_REPORTS = tuple(CARD_REPORTS)


def _chosen(method: str, field: Graph, control: Control) -> str:
    if method == "auto":
        return "dopri5" if quickest(field, control, False, False) == "dopri5" else "vern8"
    if method not in _STAGES:
        raise InputError(
            f"method={method!r} does not run on device='cuda', which has the explicit methods "
            "'dopri5' and 'vern8'; take one of those, or leave device at 'cpu'."
        )
    return method


def _kernel(
    field: Graph,
    problem: Problem,
    control: Control,
    method: str,
    stops: Stops | None,
    relift: Graph | None,
) -> Kernel:
    watched = watched_events(field, stops, control)
    velocity = routine_for(field if watched is None else watched.field)
    events = routine_for(watched and watched.events)
    assert velocity is not None
    numbers = 27 * field.state.size + 2 * velocity.guards + field.input.size
    numbers += 0 if events is None else 9 * events.results + 2 * events.guards
    return Kernel(
        "integrate",
        {"field": velocity, "events": events, "lift": routine_for(relift)},
        numbers,
        METHOD=METHODS.index(method),
        CHANNELS=problem.values.shape[2],
        CONSTANTS=field.input.size - problem.values.shape[2],
        STOPS=0 if stops is None else stops.levels.shape[1],
        HAS_JUMPS=watched is not None and watched.has_jumps,
        GIVES_UP=watched is not None and watched.gives_up,
        INTERPOLATES=watched is not None or problem.times.shape[1] > 2,
        UNROLLS_STAGES=not velocity.tile_rows
        and _STAGES[method] * (velocity.cost + 10 * velocity.results) <= MOST_UNROLLED_COST,
    )


def _refuse_stiffness(rate: float, step: float) -> None:
    raise InputError(
        f"The model is stiff: a mode that decays within {1 / rate:.2g} holds the steps to about "
        f"{step:.2g}, so they would pass max_steps. device='cuda' has no implicit method; leave "
        "device at 'cpu', or raise max_steps."
    )


def advance_on_card(
    field: Graph,
    problem: Problem,
    paths: Paths,
    control: Control,
    method: str,
    threads: int | None,
    stops: Stops | None,
    relift: Graph | None = None,
) -> str:
    """As `advance`. The starts are checked here, piece by piece."""
    used = _chosen(method, field, control)
    kernel = _kernel(field, problem, control, used, stops, relift)
    optional = problem.constants, stops and stops.levels
    given: list[Floats] = [*problem[:4], *(np.empty((1, 0)) if a is None else a for a in optional)]
    sizes = method == "auto", problem.times.shape[1], problem.switches.shape[1]
    rate, rtol, atol, max_steps, _ = control

    def task(queue: Queue, piece: slice) -> None:
        parts = [array if len(array) == 1 else array[piece] for array in given]
        if not np.isfinite(parts[1]).all():
            as_array(problem.starts, "x0")
        inputs = [f for part in parts for f in (queue.upload(part), part[0].size * (len(part) > 1))]
        x, stop_x = paths.x[piece], np.empty(0) if paths.stop_x is None else paths.stop_x[piece]
        reports = {name: paths.reports[name][piece] for name in _REPORTS}
        states = queue.empty(x.nbytes), queue.empty(stop_x.nbytes)
        found = {name: queue.zeros(report.nbytes) for name, report in reports.items()}
        how = float(rate), float(rtol), float(atol), max_steps
        job = packed(len(x), *how, *sizes, *inputs, *states, *found.values())
        kernel.run(queue, warps_for(len(x)), job)

        status, steps, _ = (queue.download(found[name], reports[name]) for name in _REPORTS[:3])
        if relift is not None:
            queue.download(found["drift"], reports["drift"])
        if status.max() > STOPPED or steps.max() >= min(max_steps, MANY_STEPS):
            rates, short = (queue.download(found[name], reports[name]) for name in _REPORTS[4:])
            for member in np.flatnonzero(status == HANDED_OVER)[:1]:
                _refuse_stiffness(rates[member], short[member])
        for address, array in zip(states, (x, stop_x), strict=True):
            queue.download(address, array)

    member_bytes = sum(array[0].nbytes for array in [*given, paths.x] if len(array) > 1)
    in_pieces(task, kernel, len(paths.x), member_bytes + 8 * len(_REPORTS), threads)
    return used
