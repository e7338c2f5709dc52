"""Models that an analysis builds from another model's graph, to run them on the same kernels."""

from dataclasses import replace

from .._graph.nodes import Graph
from .base import Continuous, Discrete


class DerivedDMM(Discrete):
    def __init__(
        self, transition: Graph, readout: Graph | None = None, scale_is_variance: bool = False
    ) -> None:
        dim = transition.state.size
        self._set(_transition=transition, _readout=readout, _scale_is_variance=scale_is_variance)
        self._set(dim=dim, _outputs=dim if readout is None else readout.result.size)


class DerivedODE(Continuous):
    """It reads inputs and times as `source` does."""

    def __init__(self, source: Continuous, field: Graph) -> None:
        self._set(_field=field, _readout=None, _graph_input=source._graph_input)
        self._set(dim=field.state.size, _inputs=source._inputs, _outputs=field.state.size)
        self._set(_units=replace(source._units, y=None), _letters=source._letters)
