"""Where a job runs. The code for a GPU is imported only when one is asked for."""

from collections.abc import Callable

from .._engine.tape import evaluate
from .._errors import InputError
from .._graph.graph import Graph
from .._validation import Floats, describe
from .advance import advance

DEVICES = ("cpu", "cuda")


def as_device(value: object) -> str:
    """A torch.device serves too."""
    if (name := str(value)) in DEVICES:
        return name
    advice = "; CUDA_VISIBLE_DEVICES chooses among cards" if name.startswith("cuda") else ""
    raise InputError(f"device must be 'cpu' or 'cuda', got {describe(value)}{advice}.")


def advancing_on(device: str) -> Callable[..., str]:
    """`advance`, or its like."""
    if device == "cpu":
        return advance
    from .cuda.integrator import advance_on_card

    return advance_on_card


def evaluate_on(device: str, graph: Graph, x: Floats, threads: int | None) -> Floats:
    if device == "cpu":
        return evaluate(graph, x)
    from .cuda.pieces import evaluate_on_card

    return evaluate_on_card(graph, x, threads)
