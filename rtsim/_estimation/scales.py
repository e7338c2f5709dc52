"""How far each unknown may be expected to move."""

import numpy as np

from .._validation import Floats
from .objective import Objective
from .unknowns import Unknowns, root_mean_square

# The loss of a row that is ten spreads off.
_ASTRAY = 50


def scales_of(unknowns: Unknowns, objective: Objective, guess: Floats, is_network: bool) -> Floats:
    """Its own size, if the guess gives it one. If not, what moves the outputs by their spread.

    `objective` is that of the free run. A start, and a network's weights, may be small by chance.
    """
    if (is_astray := objective.losses_by_step(guess) > _ASTRAY).any():
        part = objective.until(max(int(is_astray.argmax()), 20))
        objective = part if part.count and np.isfinite(part.loss(guess)) else objective
    # A start's effect may fade within a few rows.
    counts = np.where(
        np.arange(len(guess)) < unknowns.size, objective.count, min(objective.count, 20)
    )
    reaches = np.sqrt(counts) / objective.effects(guess)
    reaches = np.where((reaches > 0) & (reaches < 1e12), reaches, 1)

    found = []
    for array, reach in zip(
        *map(dict.values, map(unknowns.by_name, (guess, reaches))), strict=True
    ):
        size = root_mean_square(array)
        if is_network and (array.size > 1 or not size):
            found.append(np.full(array.size, max(size, min(1, 10 * np.median(reach)))))
        else:
            found.append(np.full(array.size, size) if size else reach.ravel())
    starts = reaches[unknowns.size :]
    starts = np.minimum(starts, 1) if is_network else starts
    return np.concatenate([*found, np.maximum(np.abs(guess[unknowns.size :]), starts)])
