"""Search for a piecewise-quadratic Lyapunov function: fit, hunt for faults, refit, and prove.

Only ``V - E V(x⁺) > 0`` is fitted. V then comes out positive if the model is bounded, and negative
somewhere if it is not.
"""

from .cover import Piecewise, cover
from .drift import Verified
from .fit import Fit
from .ridges import Ridges
from .sampling import Critic, Sampling
from .skeleton import Obstacle, Skeleton

MOST_STATES = 6
MOST_BOXES = 800_000
# An estimate finds growth readily, so a proof of it gets few boxes.
_BOXES_FOR_GROWTH = 30_000
_MOST_ROUNDS, _RENEWING_ROUNDS = 40, 10
# Ridges for each dimension of the sphere: to choose a basis, at first, and as a last resort.
_TRIAL_RIDGES, _FIRST_RIDGES, _LAST_RIDGES = 8, 24, 128
_MORE_RIDGES, _MOST_RENEWED = 24, 48
# The penalties' levels at which ridges are exchanged, and at which more are added.
_STRAINED, _STRUGGLING = 3, 5


def _renewed(fit: Fit, sampling: Sampling) -> Ridges:
    count = len(fit.ridges)
    can_grow = fit.level >= _STRUGGLING and count < _MOST_RENEWED * (sampling.n - 1)
    more = min(_MORE_RIDGES, count) * can_grow
    fit.renew(count // 6 + more, count // 6, sampling.rng)
    return fit.solve()


def _is_hopeless(V: Ridges, margin: float, n: int) -> bool:
    """Whether V bends so much, beside its margin, that no affordable boxes are small enough."""
    return not V.total_weight < margin * 4e4 ** (3 / max(n - 1, 2))


def branch_and_bound(skeleton: Skeleton) -> list[Verified]:
    n, sides = skeleton.dim, skeleton.dim - 1
    if not skeleton.neurons:
        raise Obstacle
    if n > MOST_STATES:
        raise Obstacle(f"skipped as too large: {n} states, and the most is {MOST_STATES}")
    sampling = Sampling.rounded(skeleton, _TRIAL_RIDGES * sides + 1)
    fit = sampling.first_fit(_FIRST_RIDGES * sides + 1)
    critic = Critic(sampling, fit)
    budget, boxes, is_widened = min(MOST_BOXES, 1000 * 20**sides), 0, False
    for round_ in range(_MOST_ROUNDS):
        V = fit.solve()
        if sides and fit.level >= _STRAINED and round_ < _RENEWING_ROUNDS and not is_widened:
            V = _renewed(fit, sampling)
        least = fit.margins.min()
        if _is_hopeless(V, least, n):
            if is_widened or not sides:
                break
            fit.widen(_LAST_RIDGES * sides, sampling.rng)
            is_widened = True
            continue
        if critic.finds_fault(V, least):
            continue
        values = V.expected(fit.states, 0 * fit.states)
        is_positive = values.min() > 0
        rate = 1 - (fit.margins / values).min() / 8 if is_positive else 1.0
        allowed = budget if is_positive else _BOXES_FOR_GROWTH
        found = cover(skeleton, V, sampling.basis, rate, allowed - boxes)
        boxes += found.boxes
        claim = Piecewise(float(rate), V, sampling.basis, found.boxes, fit.states[values.argmin()])
        if found.floor is not None and (envelope := claim.envelope(found.floor)) is not None:
            return [(claim, envelope)]
        if boxes >= allowed:
            raise Obstacle(f"{allowed:,} boxes were too few", fit.hardest)
        critic.learn_from(found.unsettled)
    raise Obstacle("no piecewise-quadratic function was found that fits", fit.hardest)
