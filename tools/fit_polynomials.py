"""Write csrc/simd/coefficients.h: Chebyshev fits behind the vector functions.

Usage: python tools/fit_polynomials.py > csrc/simd/coefficients.h
"""

from collections.abc import Callable

import mpmath as mp

mp.mp.dps = 60
TAIL_SHIFT = 4


def atanh_ratio(square: mp.mpf) -> mp.mpf:
    return 2 * mp.atanh(mp.sqrt(square)) / mp.sqrt(square)


def normal_tail(centred: mp.mpf) -> mp.mpf:
    """Phi(-a) exp(a^2 / 2) (a + 4), as a function of (a - 4) / (a + 4)."""
    a = TAIL_SHIFT * (1 + centred) / (1 - centred)
    return mp.ncdf(-a) * mp.exp(a * a / 2) * (a + TAIL_SHIFT)


def fit(name: str, f: Callable[[mp.mpf], mp.mpf], span: list[float], terms: int) -> str:
    coefficients, error = mp.chebyfit(f, span, terms, error=True)
    body = "".join(f"    {float(c)!r},\n" for c in reversed(coefficients))
    return f"static const real {name}[] = {{ /* error {float(error):.0e} */\n{body}}};"


def fits(terms: tuple[int, ...], largest_tail: float) -> str:
    quarter = float(mp.pi / 4) ** 2
    tail_end = (largest_tail - TAIL_SHIFT) / (largest_tail + TAIL_SHIFT)
    problems = [
        ("LOG1P_SERIES", atanh_ratio, [1e-40, 1 / 9]),
        ("LOG_SERIES", atanh_ratio, [1e-40, 0.02944]),
        ("SINE_SERIES", lambda s: mp.sinc(mp.sqrt(s)), [0, quarter]),
        ("COSINE_SERIES", lambda s: mp.cos(mp.sqrt(s)), [0, quarter]),
        ("NORMAL_TAIL_SERIES", normal_tail, [-1, tail_end]),
    ]
    return "\n".join(fit(*p, n) for p, n in zip(problems, terms, strict=True))


if __name__ == "__main__":
    print("/* Written by tools/fit_polynomials.py. Constant terms come first. */")
    print("#pragma once\n\n#if RT_DOUBLE")
    print(fits((11, 8, 7, 8, 23), 38))
    print("#else")
    print(fits((5, 4, 4, 5, 10), 14))
    print("#endif")
