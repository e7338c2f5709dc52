"""An embedding after `reduce`: a smaller polynomial system that still knows its network."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._validation import ArrayLike, Floats, as_shaped, describe
from .base import Model, restore
from .embedding import Embedding, Lifted, relative_distance
from .parameters import Arrays
from .polynomial import PolynomialSystem

_LINKS = ("embedding", "state_map", "spread", "shift")


class ReducedEmbedding(Lifted):
    """Its state is ``z = state_map @ v``, for the state v of `embedding`.

    The lifted state ``spread @ z + shift`` has the same outputs as v.
    """

    embedding: Embedding
    state_map: Floats
    spread: Floats
    shift: Floats

    def __init__(
        self,
        embedding: Embedding,
        state_map: ArrayLike,
        spread: ArrayLike,
        shift: ArrayLike,
        **system: Any,
    ) -> None:
        if not isinstance(embedding, Embedding):
            raise InputError(f"embedding must be what rt.embed returns, got {describe(embedding)}.")
        super().__init__(**system)
        if self._inputs != embedding._inputs:
            raise InputError(f"alphabet must have the inputs of {embedding!r}.")
        links = {
            "embedding": embedding,
            "state_map": as_shaped(state_map, "state_map", self.dim, embedding.dim),
            "spread": as_shaped(spread, "spread", embedding.dim, self.dim),
            "shift": as_shaped(shift, "shift", embedding.dim),
        }
        self._set(_arguments=self._arguments | links, network=embedding.network, **links)

    @cached_property
    def _lift(self) -> Graph:
        lift = self.embedding._lift
        return lift.giving(reduced=nodes.affine(lift.result, self.state_map))

    def _network_starts(self, starts: Floats) -> tuple[Floats, Floats]:
        """A reduction may drop states of the network, but its own start is always known."""
        x, distance = self.embedding._network_starts(starts @ self.spread.T + self.shift)
        from_own = relative_distance(starts, self.state_map @ self.embedding.x0)
        is_own = (from_own <= distance) | np.isnan(distance)
        return np.where(is_own[:, None], self.network.x0, x), np.fmin(from_own, distance)

    @cached_property
    def _plain(self) -> PolynomialSystem:
        arguments = {name: value for name, value in self._arguments.items() if name not in _LINKS}
        system: PolynomialSystem = restore(PolynomialSystem, arguments, self._units)
        return system

    def _arrays(self, of_model: Callable[[Model], Arrays] | None = None) -> dict[str, Floats]:
        return self._plain._arrays(of_model)

    def replace(self, **changes: Any) -> Any:
        """Any change but that of `x0` gives a plain PolynomialSystem."""
        is_linked = changes.keys() <= {"x0"}
        return super().replace(**changes) if is_linked else self._plain.replace(**changes)
