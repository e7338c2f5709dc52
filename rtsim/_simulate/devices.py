"""Where a job runs. The code for a GPU is imported only when one is asked for."""

from collections.abc import Callable

import numpy as np

from .._engine.tape import evaluate
from .._errors import InputError
from .._graph.graph import Graph
from .._validation import Floats, describe
from .advance import advance
from .events import may_slide
from .problem import MAX_STEPS, STEP_UNDERFLOW, Control, Paths, Problem
from .schedule import Stops

DEVICES = ("cpu", "cuda")


def as_device(value: object) -> str:
    """A torch.device serves too."""
    if (name := str(value)) in DEVICES:
        return name
    advice = "; CUDA_VISIBLE_DEVICES chooses among cards" if name.startswith("cuda") else ""
    raise InputError(f"device must be 'cpu' or 'cuda', got {describe(value)}{advice}.")


def _advancing_on(device: str) -> Callable[..., str]:
    if device == "cpu":
        return advance
    from .cuda.integrator import advance_on_card

    return advance_on_card


def advance_on(
    device: str,
    field: Graph,
    problem: Problem,
    paths: Paths,
    control: Control,
    method: str,
    threads: int | None,
    stops: Stops | None,
    relift: Graph | None,
) -> str:
    """As `advance`. Members that chatter on a jump start again, and slide along it."""
    run = _advancing_on(device)
    used = run(field, problem, paths, control, method, threads, stops, relift)
    if field.kinks and may_slide(field, control):
        stuck = np.flatnonzero(np.isin(paths.reports["status"], (MAX_STEPS, STEP_UNDERFLOW)))
        if stuck.size:
            _, times, dim = paths.x.shape
            again = Paths.empty(stuck.size, times, dim, stops is not None, device)
            if stops is not None and len(stops.levels) > 1:
                stops = stops._replace(levels=stops.levels[stuck])
            problem, control = problem.of_members(stuck), control._replace(slides=True)
            run(field, problem, again, control, method, threads, stops, relift)
            paths.put(stuck, again)
    return used


def evaluate_on(device: str, graph: Graph, x: Floats, threads: int | None) -> Floats:
    if device == "cpu":
        return evaluate(graph, x)
    from .cuda.pieces import evaluate_on_card

    return evaluate_on_card(graph, x, threads)
