"""What the continuous-time models that `embed` takes share."""

import numpy as np

from .._engine.tape import evaluate
from .._errors import InputError
from .._graph import nodes
from .._graph.autodiff import along, partials
from .._graph.graph import Graph
from .._graph.lifting import Layout
from .._validation import ArrayLike, Floats, read_array
from .alphabets import as_alphabet
from .base import Continuous

NETWORKS = "an ODERNN or an ODELSTM, or else a GRUODE, LEM or NeuralODE"


class Network(Continuous):
    """A model that `embed` takes."""

    def _layout(self, letters: int) -> Layout:
        """Where activations of `_field` stand in the embedding's state, if a paper fixes that."""
        return {}

    def _as_letters(self, alphabet: ArrayLike | None) -> Floats:
        """A model without input has one letter, which is empty."""
        if not self._inputs and (alphabet is None or not read_array(alphabet, "alphabet").size):
            alphabet = np.empty((1, 0))
        return as_alphabet(alphabet, "alphabet", self._inputs)

    def _require_state_space_form(self) -> None:
        """That of realization theory: ``x' = f(x, u)`` and ``y = h(x)``."""
        self._require_time_invariance(
            "realization theory does not apply; rt.embed gives it a clock"
        )
        if self._has_feedthrough:
            raise InputError(
                "The model's emission reads the input, and realization theory needs one that reads "
                "the state alone; try model.replace(emission=None)."
            )

    @property
    def _field_and_output(self) -> Graph:
        self._require_state_space_form()
        x = self._field.state
        output = self._readout(state=x) if self._readout else x
        return self._field.giving(velocity=self._field.result, output=output)

    def _require_analytic_at_start(self, letters: Floats) -> None:
        """That no function has a pole or a branch point there, as a root has at zero."""
        graph, inputs = self._field_and_output, self._graph_input(letters)
        moving = graph.depending_on(graph.state)
        for node in graph.maps:
            if node.function.is_singular:
                pairs = zip(partials(node, closed=True), node.sources, strict=True)
                slopes = [along(w, node.like(1)) for w, source in pairs if source in moving]
                checked = graph.giving(all=nodes.concatenate(node, *filter(None, slopes)))
                if not np.isfinite(evaluate(checked, self.x0, inputs)).all():
                    raise InputError(
                        f"The function {node.name!r} is not analytic at the network's start, or "
                        "not defined there; give it another x0."
                    )
