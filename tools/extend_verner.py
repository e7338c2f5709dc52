"""Write csrc/steppers/verner.h: Verner's 8(7) pair, with a dense output of order 7.

The pair is the "most efficient" one of Verner, "Numerically Optimal Runge-Kutta Pairs with
Interpolants". The dense output is solved for here, from the order conditions on rooted trees.

Usage: python tools/extend_verner.py > csrc/steppers/verner.h
"""

import math
import textwrap
from functools import cache

import numpy as np
import scipy.linalg
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Tree = tuple["Tree", ...]

# fmt: off
STAGES = [
    [],
    [0.05],
    [-0.0069931640625, 0.1135556640625],
    [0.0399609375, 0, 0.1198828125],
    [0.36139756280045754, 0, -1.3415240667004928, 1.3701265039000352],
    [0.049047202797202795, 0, 0, 0.23509720422144048, 0.18085559298135673],
    [0.06169289044289044, 0, 0, 0.11236568314640277, -0.03885046071451367, 0.01979188712522046],
    [-1.767630240222327, 0, 0, -62.5, -6.061889377376669, 5.6508231982227635,
     65.62169641937624],
    [-1.1809450665549708, 0, 0, -41.50473441114321, -4.434438319103725, 4.260408188586133,
     43.75364022446172, 0.00787142548991231],
    [-1.2814059994414884, 0, 0, -45.047139960139866, -4.731362069449577, 4.514967016593808,
     47.44909557172985, 0.010592282971116612, -0.0057468422638446166],
    [-1.7244701342624853, 0, 0, -60.92349008483054, -5.951518376222393, 5.556523730698456,
     63.98301198033305, 0.014642028250414961, 0.06460408772358203, -0.0793032316900888],
    [-3.301622667747079, 0, 0, -118.01127235975251, -10.141422388456112, 9.139311332232058,
     123.37594282840426, 4.62324437887458, -3.3832777380682018, 4.527592100324618,
     -5.828495485811623],
    [-3.039515033766309, 0, 0, -109.26086808941763, -9.290642497400293, 8.43050498176491,
     114.20100103783314, -0.9637271342145479, -5.0348840888021895, 5.958130824002923, 0, 0],
    [0.04427989419007951, 0, 0, 0, 0, 0.3541049391724449, 0.2479692154956438,
     -15.694202038838084, 25.084064965558564, -31.738367786260277, 22.938283273988784,
     -0.2361324633071542, 0],
]
LOWER_ORDER = [0.044312615229089795, 0, 0, 0, 0, 0.35460956423432266, 0.2478480431366653,
     4.4481347324757845, 19.846886366118735, -23.58162337746562, 0, 0, -0.36016794372897754]
# fmt: on
# Only at the first of these times do the pair's own stages give a state of order 6.
EXTRA_TIMES = (0.31101776349538638, 0.1725, 0.7846)
# The last term's factor peaks at 0.0084, and the term after it is about ten times smaller.
DENSE_ERROR = 0.0008
# For null rules of these orders. They are fitted, so that steep tanh fields and sharp peaks keep
# within the tolerance while ordinary fields take a twentieth more steps.
FLOOR_SCALES = {6: 1.5e-4, 5: 1.5e-3}
# The stages that the result is made of, and the slope there; later ones are added.
USABLE = [0, 5, 6, 7, 8, 9, 10, 11, 13]


@cache
def trees(order: int) -> list[Tree]:
    """Rooted trees, each as the sorted tuple of its branches."""
    grafts = (
        tuple(sorted([*trunk, branch]))
        for size in range(1, order)
        for trunk in trees(order - size)
        for branch in trees(size)
    )
    return sorted(set(grafts)) or [()]


def nodes_in(tree: Tree) -> int:
    return 1 + sum(map(nodes_in, tree))


def density(tree: Tree) -> int:
    return nodes_in(tree) * math.prod(map(density, tree))


def stage_weights(tree: Tree, a: Floats) -> Floats:
    return math.prod((a @ stage_weights(branch, a) for branch in tree), start=np.ones(len(a)))


def solve(a: Floats, usable: list[int], moments: Floats) -> Floats:
    """Weights under which a tree of k + 1 nodes has the value moments[k] / its density."""
    forest = [tree for order in range(len(moments)) for tree in trees(order + 1)]
    matrix = np.array([stage_weights(tree, a)[usable] for tree in forest])
    wanted = np.array([moments[nodes_in(tree) - 1] / density(tree) for tree in forest])
    weights = np.zeros(len(a))
    for _ in range(3):
        weights[usable] += np.linalg.lstsq(matrix, wanted - matrix @ weights[usable], 1e-11)[0]
    residual = np.abs(matrix @ weights[usable] - wanted).max()
    if residual > 1e-14 * np.abs(weights).sum():
        raise ArithmeticError(f"The order conditions are missed by {residual}.")
    return weights


def null_rule(a: Floats, usable: list[int], order: int) -> Floats:
    """Weights that give 0 for all trees up to `order`.

    At the next order they give 1 for a quadrature, and as little as they can for the other trees.
    """
    lower = [stage_weights(tree, a)[usable] for k in range(order) for tree in trees(k + 1)]
    space = scipy.linalg.null_space(lower, 1e-11)
    following = (
        np.array([density(t) * stage_weights(t, a)[usable] for t in trees(order + 1)]) @ space
    )
    quadrature = (order + 1) * a.sum(axis=1)[usable] ** order @ space
    best = np.linalg.lstsq(following.T @ following, quadrature, 1e-13)[0]
    weights = np.zeros(len(a))
    weights[usable] = space @ best / (quadrature @ best)
    return weights


def extend() -> tuple[Floats, list[Floats]]:
    """All stages, and the weights of the terms that follow the cubic Hermite interpolant."""
    a, usable = np.zeros((len(STAGES) + len(EXTRA_TIMES),) * 2), list(USABLE)
    for stage, weights in enumerate(STAGES):
        a[stage, :stage] = weights
    for stage, time in enumerate(EXTRA_TIMES, len(STAGES)):
        a[stage] = solve(a, usable, time ** np.arange(1, 7))
        usable.append(stage)
    # The basis is s, s (1 - s), s^2 (1 - s), ...; row j gives its share of each power of s.
    s = Polynomial([0, 1])
    basis = [s ** (j // 2 + 1) * (1 - s) ** ((j + 1) // 2) for j in range(7)]
    shares = np.linalg.inv([np.pad(term.coef[1:], (0, 7 - term.degree())) for term in basis]).T
    return a, [solve(a, usable, np.round(moments)) for moments in shares[3:]]


def braces(weights: Floats, indent: int) -> str:
    listed = ", ".join(repr(float(w)) if w else "0" for w in np.trim_zeros(weights, "b")) or "0"
    margins = {"initial_indent": " " * indent, "subsequent_indent": " " * (indent + 1)}
    return textwrap.fill(f"{{{listed}}},", 100, **margins)


if __name__ == "__main__":
    a, dense = extend()
    print("/* Written by tools/extend_verner.py. */\nstatic const tableau VERN8 = {")
    print("    .result = 13, .stages = 17, .dense_terms = 4, .brief = 2, .error_order = 8,")
    print(f"    .dense_error = {DENSE_ERROR},")
    print("    .error =", braces(np.subtract(STAGES[-1], LOWER_ORDER), 13).lstrip())
    floors = [scale * null_rule(a, [0, *range(5, 13)], k) for k, scale in FLOOR_SCALES.items()]
    for name, rows in (("floors", floors), ("a", a), ("dense", dense)):
        print(f"    .{name} = {{", *(braces(row, 8) for row in rows), "    },", sep="\n")
    print("};")
