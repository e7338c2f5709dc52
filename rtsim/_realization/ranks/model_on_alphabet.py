"""A model on an alphabet, with its exact start and the affine space that its paths keep to."""

from functools import cached_property

import numpy as np

from ..._algebras.modular import Residues, zeros
from ..._errors import InputError
from ..._models.alphabets import as_alphabet, letter_indices
from ..._models.base import Continuous
from ..._models.embedding import Embedding
from ..._models.network import Network
from ..._models.polynomial import PolynomialSystem
from ..._results import brief
from ..._validation import ArrayLike, Floats, frozen
from .budget import Budget
from .spans import Span
from .system import LetterSystem
from .tower import Tower

_BYTES_PER_NODE = 20_000


class Hull:
    """An affine space, with its `directions` at each level of a tower."""

    def __init__(self, tower: Tower, origin: Residues) -> None:
        self.origin = origin
        self.directions = [Span(field, origin.shape[1]) for field in tower.fields[: len(origin)]]

    @property
    def dim(self) -> int:
        return self.directions[0].rank

    def add(self, rows: Residues) -> bool:
        """From an array of shape (levels, count, size); true if the space grew."""
        return sum(span.add(level) for span, level in zip(self.directions, rows, strict=False)) > 0

    def random_point(self, rng: np.random.Generator) -> Residues:
        moves = (s.field.matmul(s.field.random(rng, 1, s.rank), s.basis) for s in self.directions)
        levels = zip(self.directions, self.origin, moves, strict=True)
        return np.array([span.field.add(origin, move[0]) for span, origin, move in levels])


class ModelOnAlphabet:
    """`letters` are in the user's units, and None stands for every input."""

    def __init__(self, model: Continuous, letters: Floats | None, rng: np.random.Generator) -> None:
        self.model, self.letters, self.dim, self._rng = model, letters, model.dim, rng

    @cached_property
    def system(self) -> LetterSystem:
        model, letters = self.model, self.letters
        inputs = None if letters is None else model._graph_input(letters)
        count = len(model._field.nodes) * (1 if inputs is None else len(inputs))
        Budget(np.inf).check(size=_BYTES_PER_NODE * count)
        return LetterSystem(model._field, model._readout, inputs)

    @cached_property
    def tower(self) -> Tower:
        return Tower(self.system, self._rng)

    def start(self, tower: Tower) -> Residues:
        return tower.of(self.model.x0)

    def random_point(self, rng: np.random.Generator) -> Residues:
        return self.tower.random(rng, self.dim)

    def invariant(self, hull: Hull, budget: Budget, rational: bool = False) -> Hull:
        """Grow a space until no field leaves it; with `rational`, also until it is rational."""
        system, rng, grew = self.system, self._rng, True
        while grew:
            budget.check()
            tower = self.tower.redrawn(rng) if rational else self.tower
            input = tower.random(rng, system.input.size)
            values = tower.values(system.graph, hull.random_point(rng), input)
            grew = hull.add(np.stack([values[node] for node in system.fields], axis=1))
        return hull

    def hull(self, budget: Budget, rational: bool = False) -> Hull:
        """An affine space that holds every reachable state."""
        return self.invariant(Hull(self.tower, self.start(self.tower)), budget, rational)

    def hull_with_point(self, budget: Budget) -> tuple[Hull, Residues]:
        """Also a generic point of an invariant set through the start."""
        hull = self.hull(budget)
        return hull, hull.random_point(self._rng)


class Lifted(ModelOnAlphabet):
    """An embedding. Its start is the exact lift, which no float is."""

    def __init__(self, model: Embedding, letters: Floats, rng: np.random.Generator) -> None:
        super().__init__(model, letters, rng)
        self.network, self._lift = ModelOnAlphabet(model.network, letters, rng), model._lifting.lift

    @cached_property
    def lift(self) -> LetterSystem:
        """Its one field is the lift."""
        return LetterSystem(self._lift, None, None)

    @cached_property
    def tower(self) -> Tower:
        return self.network.tower

    def _lifted(self, tower: Tower, x: Residues) -> Residues:
        return tower.values(self.lift.graph, x, zeros(len(x), 0))[self.lift.fields[0]][:1]

    def start(self, tower: Tower) -> Residues:
        return self._lifted(tower, self.network.start(tower))

    def random_point(self, rng: np.random.Generator) -> Residues:
        return super().random_point(rng)[:1]

    def _hull_over(self, base: Hull, budget: Budget, rational: bool) -> Hull:
        hull, rng, grew = Hull(self.tower, self.start(self.tower)), self._rng, True
        while grew:
            budget.check()
            tower = self.tower.redrawn(rng) if rational else self.tower
            origin = self.start(tower) if rational else hull.origin
            point = self._lifted(tower, base.random_point(rng))
            grew = hull.add(tower.field.subtract(point, origin)[:, None])
        return hull

    def hull(self, budget: Budget, rational: bool = False) -> Hull:
        return self._hull_over(self.network.hull(budget, rational), budget, rational)

    def hull_with_point(self, budget: Budget) -> tuple[Hull, Residues]:
        base, point = self.network.hull_with_point(budget)
        return self._hull_over(base, budget, False), self._lifted(self.tower, point)


def as_letters(model: Network | PolynomialSystem, alphabet: ArrayLike | None) -> Floats | None:
    """The inputs that a question is about, with None for all."""
    if isinstance(model, Network):
        return None if alphabet is None and model._inputs else model._as_letters(alphabet)
    if alphabet is None or not model._inputs:
        return model.alphabet
    chosen = as_alphabet(alphabet, "alphabet", model._inputs)
    try:
        return frozen(model.alphabet[letter_indices(model.alphabet, chosen)])
    except InputError:
        raise InputError(
            f"alphabet must be among the system's letters {brief(model.alphabet)}, got "
            f"{brief(chosen)}."
        ) from None


def on_alphabet(
    model: Continuous, letters: Floats | None, rng: np.random.Generator
) -> ModelOnAlphabet:
    if isinstance(model, Embedding) and letters is not None:
        return Lifted(model, letters, rng)
    return ModelOnAlphabet(model, letters, rng)
