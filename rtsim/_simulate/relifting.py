"""Keep an embedding's paths from drifting, by integrating its network and lifting the result."""

import numpy as np

from .._models.embedding import Lifted
from .._validation import Floats
from .clock import advance_in_time
from .devices import evaluate_on
from .problem import Control, Paths, Problem
from .schedule import Stops


def advance_by_network(
    model: Lifted,
    starts: Floats,
    problem: Problem,
    control: Control,
    method: str,
    threads: int | None,
    stops: Stops | None,
    members: int,
    device: str,
) -> tuple[Paths, str]:
    """From the network's `starts`, in place of the problem's."""
    network, lift = model.network, model._lift
    values = model._units.own_input(model.alphabet)[problem.values[..., 0].astype(int)]
    problem = problem._replace(starts=starts, values=np.ascontiguousarray(values))
    if stops is not None:
        stops = stops._replace(scores=lift.giving(scores=stops.scores(state=lift.result)))
    paths = Paths.empty(members, problem.times.shape[1], network.dim, stops is not None, device)
    method = advance_in_time(
        device, network._field, problem, paths, control, method, threads, stops
    )

    def lifted(x: Floats) -> Floats:
        v = evaluate_on(device, lift, x, threads)
        v[np.isnan(x[..., 0])] = np.nan
        return v

    stop_x = None if paths.stop_x is None else lifted(paths.stop_x)
    return paths._replace(x=lifted(paths.x), stop_x=stop_x), method
