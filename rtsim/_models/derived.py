"""Models that an analysis builds from another model's graph, to run them on the same kernels."""

from .._graph.graph import Graph
from .base import Continuous, Discrete
from .units import Units


class DerivedDMM(Discrete):
    """Its transition may also be a step that reads its noise, as `Discrete._step` does."""

    def __init__(self, transition: Graph, readout: Graph | None = None) -> None:
        dim = transition.state.size
        self._set(_transition=transition, _readout=readout)
        self._set(dim=dim, _outputs=dim if readout is None else readout.result.size)


class DerivedODE(Continuous):
    def __init__(self, field: Graph, time: float | None) -> None:
        dim = field.state.size
        self._set(_field=field, _readout=None, dim=dim, _outputs=dim, _units=Units(time=time))
