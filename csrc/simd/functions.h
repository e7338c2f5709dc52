/* Elementary functions on vectors. NaN passes through all but `logarithm`. */
#pragma once

#include "vector.h"

#include "coefficients.h"

#define LOG_2 0.6931471805599453094
#if RT_DOUBLE
#define LOG_2_HIGH 0x1.62e42fee00000p-1 /* short enough that its multiples are exact */
#define LOG_2_LOW 0x1.a39ef35793c76p-33
#define TANH_IS_ONE 20
#define NORMAL_TAIL_IS_ZERO 38
#define LEADING_BITS 0xfffffffff8000000u
/* The Pade approximant of tanh r is r ODD(r^2) / EVEN(r^2). */
static const real TANH_ODD[] = {1, 1260. / 10395, 21. / 10395};
static const real TANH_EVEN[] = {1, 4725. / 10395, 210. / 10395, 1. / 10395};
#else
#define LOG_2_HIGH 0x1.62e4p-1
#define LOG_2_LOW 0x1.7f7d1cf79abcap-20
#define TANH_IS_ONE 10
#define NORMAL_TAIL_IS_ZERO 14
#define LEADING_BITS 0xfffff000u
static const real TANH_ODD[] = {1, 1. / 15};
static const real TANH_EVEN[] = {1, 6. / 15};
#endif
/* Arguments at which the power of two in exp becomes 0 and infinite. */
#define EXP_LOW (-EXPONENT_BIAS * LOG_2)
#define EXP_HIGH ((EXPONENT_BIAS + 1) * LOG_2)

INLINE vec horner(vec x, const real *coefficients, int count)
{
    vec sum = splat(coefficients[count - 1]);
    UNROLL for (int i = count - 2; i >= 0; i--) sum = mul_add(sum, x, splat(coefficients[i]));
    return sum;
}
#define SERIES(x, table) horner(x, table, sizeof(table) / sizeof(real))

INLINE vec clamp(vec x, real low, real high)
{
    return smaller(splat(high), larger(splat(low), x));
}

/* exp(2y) = 2^n (even + odd) / (even - odd), with tanh(y - n log(2) / 2) = odd / even.
 * Keeping the fraction open lets each function below pay for one division only. */
typedef struct {
    bits exponent; /* n, biased */
    vec even, odd;
} exp_parts;

INLINE vec power_of_two(bits exponent) { return (vec)(exponent << MANTISSA_BITS); }

INLINE exp_parts split_exp(vec y, int exact_reduction)
{
    const real rounder = ROUNDER + EXPONENT_BIAS;
    vec shifted = mul_add(y, splat(2 / LOG_2), splat(rounder));
    vec n = shifted - rounder;
    vec r = exact_reduction
                ? mul_add(n, splat(-LOG_2_LOW / 2), mul_add(n, splat(-LOG_2_HIGH / 2), y))
                : mul_add(n, splat(-LOG_2 / 2), y);
    vec square = r * r;
    return (exp_parts){(bits)shifted, SERIES(square, TANH_EVEN), r * SERIES(square, TANH_ODD)};
}

INLINE exp_parts split_clamped_exp(vec x, real high)
{
    return split_exp(clamp(x, EXP_LOW, high) * (real)0.5, 1);
}

INLINE vec exponential(vec x)
{
    exp_parts p = split_clamped_exp(x, EXP_HIGH + 0.25);
    /* Halve a large power of two: 2^n overflows a little before exp does. */
    mask large = x > 1;
    vec power = power_of_two(p.exponent + (bits)large);
    return power * (1 + (p.odd + p.odd) / (p.even - p.odd)) * choose(large, splat(2), splat(1));
}

/* exp(x) - 1 for x <= 0. */
INLINE vec exp_minus_one(vec x)
{
    exp_parts p = split_clamped_exp(x, 0);
    vec power = power_of_two(p.exponent);
    return mul_add(power, (p.odd + p.odd) / (p.even - p.odd), power - 1);
}

INLINE vec hyperbolic_tangent(vec x)
{
    /* tanh flattens faster than the error of a one-term reduction grows. */
    exp_parts p = split_exp(clamp(x, -TANH_IS_ONE, TANH_IS_ONE), 0);
    vec power = power_of_two(p.exponent), below = power - 1, above = power + 1;
    return mul_add(below, p.even, above * p.odd) / mul_add(above, p.even, below * p.odd);
}

INLINE vec sigmoid(vec x)
{
    exp_parts p = split_exp(clamp(x * (real)-0.5, EXP_LOW / 2, EXP_HIGH / 2), 1);
    vec lower = p.even - p.odd;
    return lower / mul_add(power_of_two(p.exponent), p.even + p.odd, lower);
}

/* max(x, 0) + log(1 + e) with e = exp(-|x|), and log(1 + e) = 2 atanh(e / (2 + e)). */
INLINE vec softplus(vec x)
{
    exp_parts p = split_exp(larger(splat(EXP_LOW / 2), magnitude(x) * (real)-0.5), 1);
    vec upper = power_of_two(p.exponent) * (p.even + p.odd);
    vec z = upper / mul_add(splat(2), p.even - p.odd, upper);
    return mul_add(z, SERIES(z * z, LOG1P_SERIES), larger(splat(0), x));
}

/* The standard normal distribution function. */
INLINE vec normal_cdf(vec x)
{
    vec a = smaller(splat(NORMAL_TAIL_IS_ZERO), magnitude(x));
    /* The square of `high` is exact; rounding a^2 would cost a^2 / 2 ulps. */
    vec high = (vec)((bits)a & LEADING_BITS);
    vec density = exponential(high * high * (real)-0.5)
                  * exponential((high - a) * (high + a) * (real)0.5);
    vec tail = density * (SERIES((a - 4) / (a + 4), NORMAL_TAIL_SERIES) / (a + 4));
    return choose(x > 0, 1 - tail, tail);
}

/* log(x) for normal, positive x. */
INLINE vec logarithm(vec x)
{
    /* Split x = 2^n m with m in [sqrt(1/2), sqrt(2)). */
    bits exponent = ((bits)x + ((bits)splat(1) - (bits)splat(0.70710678118654752))) >> MANTISSA_BITS;
    vec m = (vec)((bits)x + (bits)splat(1) - (exponent << MANTISSA_BITS));
    vec n = (vec)(exponent | (bits)splat(ROUNDER)) - (ROUNDER + EXPONENT_BIAS);
    vec z = (m - 1) / (m + 1);
    return mul_add(n, splat(LOG_2), z * SERIES(z * z, LOG_SERIES));
}
