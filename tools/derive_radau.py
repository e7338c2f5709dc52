"""Write csrc/steppers/radau_tableau.h: the Radau IIA method, in the eigenvectors of its matrix.

See Hairer and Wanner, "Solving Ordinary Differential Equations II", IV.5 and IV.8. With an even
number of stages, the eigenvalues come in conjugate pairs, and one of each pair is enough.

Usage: python tools/derive_radau.py > csrc/steppers/radau_tableau.h
"""

from collections.abc import Iterable

import mpmath as mp

mp.mp.dps = 50
STAGES = 4


def listed(numbers: Iterable[mp.mpf]) -> str:
    return "{" + ", ".join(repr(float(number)) for number in numbers) + "}"


def print_table(name: str, rows: list[list[mp.mpf]], comment: str) -> None:
    print(f"/* {comment} */\nstatic const double RADAU_{name}[][{len(rows[0])}] = {{")
    print(*(f"    {listed(row)}," for row in rows), "};", sep="\n")


def in_parts(vectors: list[list[mp.mpc]]) -> list[list[mp.mpf]]:
    """A row of real parts and one of imaginary parts, for each vector."""
    return [[part(entry) for entry in vector] for vector in vectors for part in (mp.re, mp.im)]


if __name__ == "__main__":
    span = range(STAGES)
    series = mp.taylor(lambda c: mp.jacobi(STAGES - 1, 1, 0, 2 * c - 1), 0, STAGES - 1)
    nodes = [*sorted(map(mp.re, mp.polyroots(series[::-1]))), mp.mpf(1)]
    powers = mp.matrix([[c ** (k + 1) for k in span] for c in nodes])
    slopes = mp.matrix([[(k + 1) * c**k for k in span] for c in nodes])
    to_series = powers**-1
    values, vectors = mp.eig(slopes * to_series)
    upper = sorted((k for k in span if mp.im(values[k]) > 0), key=lambda k: mp.im(values[k]))
    inverse = vectors**-1

    print("/* Written by tools/derive_radau.py. */\n#pragma once\n")
    print(f"static const double RADAU_NODES[] =\n    {listed(nodes)};")
    eigenvalues = [[mp.re(values[k]), mp.im(values[k])] for k in upper]
    print_table("EIGENVALUES", eigenvalues, "Of the inverse of the method's matrix.")
    to_modes = in_parts([[inverse[k, j] for j in span] for k in upper])
    print_table("TO_MODES", to_modes, "From the stages to each mode's real and imaginary part.")
    from_modes = in_parts([[2 * mp.conj(vectors[j, k]) for j in span] for k in upper])
    print_table("TO_STAGES", [list(row) for row in zip(*from_modes, strict=True)], "And back.")
    series_of_modes = to_series * mp.matrix(from_modes).T
    print_table("TO_SERIES", series_of_modes.tolist(), "From the modes to the powers 1 and up.")
