"""Write csrc/simd/coefficients.h: Chebyshev fits behind the vector functions.

Usage: python tools/fit_polynomials.py > csrc/simd/coefficients.h
"""

from collections.abc import Callable

import mpmath as mp

mp.mp.dps = 60
TAIL_SHIFT = 4


def atanh_ratio(square: mp.mpf) -> mp.mpf:
    return 2 * mp.atanh(mp.sqrt(square)) / mp.sqrt(square)


def atanh_tail(square: mp.mpf) -> mp.mpf:
    """What `atanh_ratio` has beyond its first two terms, over their next power."""
    return (atanh_ratio(square) - 2 - 2 * square / 3) / square**2


def odd_ratio(f: Callable[[mp.mpf], mp.mpf]) -> Callable[[mp.mpf], mp.mpf]:
    return lambda square: f(mp.sqrt(square)) / mp.sqrt(square)


def normal_tail(centred: mp.mpf) -> mp.mpf:
    """Phi(-a) exp(a^2 / 2) (a + 4), as a function of (a - 4) / (a + 4)."""
    a = TAIL_SHIFT * (1 + centred) / (1 - centred)
    return mp.ncdf(-a) * mp.exp(a * a / 2) * (a + TAIL_SHIFT)


def table(name: str, coefficients: list[mp.mpf], error: mp.mpf) -> str:
    body = "".join(f"    {float(c)!r},\n" for c in coefficients)
    return f"static const real {name}[] = {{ /* error {float(error):.0e} */\n{body}}};"


def fit(name: str, f: Callable[[mp.mpf], mp.mpf], span: list[float], terms: int) -> str:
    coefficients, error = mp.chebyfit(f, span, terms, error=True)
    return table(name, coefficients[::-1], error)


def fit_tanh(degree: int) -> str:
    """tanh r = r ODD(r^2) / EVEN(r^2) for |r| <= log(2) / 4, with constant terms of exactly 1."""

    def ratio(square: mp.mpf) -> mp.mpf:
        return mp.tanh(mp.sqrt(square)) / mp.sqrt(square)

    # Chebyshev's nodes, stretched so that the first is 0.
    end, count, powers = (mp.log(2) / 4) ** 2, 2 * degree + 1, range(1, degree + 1)
    roots = [-mp.cospi((k + 0.5) / count) for k in range(count)]
    nodes = [end * (root - roots[0]) / (1 - roots[0]) for root in roots[1:]]
    rows = [[s**k for k in powers] + [-ratio(s) * s**k for k in powers] for s in nodes]
    solved = list(mp.lu_solve(rows, [ratio(s) - 1 for s in nodes]))
    odd, even = [1, *solved[:degree]], [1, *solved[degree:]]
    error = abs(mp.polyval(odd[::-1], end) / mp.polyval(even[::-1], end) - ratio(end))
    return f"{table('TANH_ODD', odd, error)}\n{table('TANH_EVEN', even, error)}"


def in_parts(name: str, number: mp.mpf, widths: list[int]) -> str:
    """Numbers with so many bits each, whose sum is `number`."""
    parts: list[mp.mpf] = []
    for width in widths:
        rest = number - mp.fsum(parts)
        with mp.workprec(width):
            parts.append(+rest)
    return table(name, parts, abs(number - mp.fsum(parts)))


def fits(terms: tuple[int, ...], largest_tail: float) -> str:
    quarter = float(mp.pi / 4) ** 2
    tail_end = (largest_tail - TAIL_SHIFT) / (largest_tail + TAIL_SHIFT)
    problems = [
        ("LOG1P_SERIES", atanh_ratio, [1e-40, 1 / 9]),
        ("LOG_SERIES", atanh_ratio, [1e-40, 0.02944]),
        ("SINE_SERIES", lambda s: mp.sinc(mp.sqrt(s)), [0, quarter]),
        ("COSINE_SERIES", lambda s: mp.cos(mp.sqrt(s)), [0, quarter]),
        ("NORMAL_TAIL_SERIES", normal_tail, [-1, tail_end]),
        ("LOG_TAIL_SERIES", atanh_tail, [1e-12, 0.02944]),
        ("ERF_SERIES", odd_ratio(mp.erf), [1e-40, 1]),
        ("ATAN_SERIES", odd_ratio(mp.atan), [1e-40, 0.17158]),
    ]
    return "\n".join(fit(*p, n) for p, n in zip(problems, terms, strict=True))


if __name__ == "__main__":
    print("/* Written by tools/fit_polynomials.py. Constant terms come first. */")
    print("#pragma once\n\n#if RT_DOUBLE")
    print(fit_tanh(2))
    print(fits((11, 8, 7, 8, 23, 8, 12, 12), 38))
    print(in_parts("HALF_PI", mp.pi / 2, [33, 33, 33, 53]))
    print(in_parts("TWO_THIRDS", mp.mpf(2) / 3, [53, 53]))
    print("#else")
    print(fit_tanh(1))
    print(fits((5, 4, 4, 5, 10, 3, 7, 6), 14))
    print(in_parts("HALF_PI", mp.pi / 2, [12, 12, 12, 24]))
    print(in_parts("TWO_THIRDS", mp.mpf(2) / 3, [24, 24]))
    print("#endif")
