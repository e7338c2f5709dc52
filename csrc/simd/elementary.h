/* Logarithms, powers and the error function, for any argument. They give what C's functions give
 * at zero, infinity and NaN, except that subnormals count as zero. */
#pragma once

#include <math.h>

#include "functions.h"

INLINE vec with_sign_of(vec size, vec x) { return (vec)((bits)size ^ ((bits)x & SIGN_BIT)); }
INLINE mask is_finite(vec x) { return magnitude(x) < (real)INFINITY; }

/* A number as a sum, in which `low` holds what rounding took from `high`. */
typedef struct {
    vec high, low;
} extended;

/* `a` must be zero, or no smaller than `b`. */
INLINE extended exact_sum(vec a, vec b)
{
    vec sum = a + b;
    return STRUCT(extended){sum, (a - sum) + b};
}

INLINE extended exact_product(vec a, vec b)
{
    vec product = a * b;
#ifdef __FMA__
    return STRUCT(extended){product, mul_add(a, b, -product)};
#else
    vec a1 = (vec)((bits)a & LEADING_BITS), a2 = a - a1;
    vec b1 = (vec)((bits)b & LEADING_BITS), b2 = b - b1;
    return STRUCT(extended){product, (((a1 * b1 - product) + a1 * b2) + a2 * b1) + a2 * b2};
#endif
}

/* `found` is the logarithm wherever x is normal and positive. */
INLINE vec with_special_logarithms(vec x, vec found)
{
    found = choose(x < (real)INFINITY, found, x);
    return choose(x < 0, splat(NAN), choose(x < LEAST_NORMAL, splat(-INFINITY), found));
}

INLINE vec any_logarithm(vec x) { return with_special_logarithms(x, logarithm(x)); }

INLINE vec log_one_plus(vec x)
{
    vec sum = 1 + x;
    vec found = with_special_logarithms(sum, logarithm(sum) + (x - (sum - 1)) / sum);
    return choose(sum == 1, x, found);
}

INLINE vec any_exp_minus_one(vec x)
{
    return choose(x > 1, exponential(x) - 1, choose(x == 0, x, exp_minus_one(x)));
}

/* log(x) for normal, positive x, with a dozen more bits than a power's exponent can use up. */
INLINE extended extended_logarithm(vec x)
{
    log_parts p = split_log(x);
    /* log m = 2 z + 2 z^3 / 3 + z^5 (...), with z = (m - 1) / (m + 1). */
    extended divisor = exact_sum(splat(1), p.mantissa);
    vec z = (p.mantissa - 1) / divisor.high;
    extended back = exact_product(z, divisor.high);
    vec z_low = ((((p.mantissa - 1) - back.high) - back.low) - z * divisor.low) / divisor.high;

    const real two_thirds = TWO_THIRDS[0], two_thirds_low = TWO_THIRDS[1];
    extended square = exact_product(z, z), cube = exact_product(square.high, z);
    extended third = exact_product(cube.high, splat(two_thirds));
    vec rest = cube.high * square.high * SERIES(square.high, LOG_TAIL_SERIES) + third.low
               + (cube.low + square.low * z) * two_thirds + cube.high * two_thirds_low
               + (z_low + z_low) / (1 - square.high);

    extended series = exact_sum(z + z, third.high);
    extended whole = exact_sum(p.exponent * (real)LOG_2_HIGH, series.high);
    return exact_sum(whole.high, whole.low + series.low + rest + p.exponent * (real)LOG_2_LOW);
}

INLINE mask is_whole(vec size)
{
    const real large = (real)((int64_t)1 << MANTISSA_BITS);
    return (size >= large) | ((size + large) - large == size);
}

INLINE vec raise_to(vec x, vec y)
{
    vec size = magnitude(x);
    extended log = extended_logarithm(size);
    extended exponent = exact_product(y, with_special_logarithms(size, log.high));
    vec low = choose(magnitude(exponent.high) < (real)1000, exponent.low + y * log.low, splat(0));
    /* Summed again, since at the edge of overflow `low` decides. */
    extended sum = exact_sum(exponent.high, low);
    vec found = exponential(sum.high);
    found = choose(is_finite(found) & (found > 0), found * (1 + sum.low), found);
    found = choose((size == 1) & (y == y), splat(1), found);

    mask whole = is_whole(magnitude(y)), odd = whole & ~is_whole(magnitude(y) * (real)0.5);
    found = choose(odd, with_sign_of(found, x), found);
    found = choose((x < 0) & is_finite(x) & ~whole, splat(NAN), found);
    return choose((y == 0) | (x == 1), splat(1), found);
}

INLINE vec error_function(vec x)
{
    vec size = magnitude(x);
    vec far = mul_add(normal_cdf(size * (real)-1.4142135623730950488), splat(-2), splat(1));
    return with_sign_of(choose(size < 1, size * SERIES(size * size, ERF_SERIES), far), x);
}
